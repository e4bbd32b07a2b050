"""Further resources, for claims that do not ask the same whole number of devices of every node.

They are in thousandths. A node has fewer than 1,000 pods, so what each loses to rounding down never adds up
to a device.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from slicewright.model.names import DEVICE_CLAIM_PREFIX, THOUSANDTHS_PREFIX
from slicewright.model.resources import WHOLE

MAX_SHARES = 64
"""How many are counted. The engine has a limit on resources."""
_UNLIMITED = 10**9


class Share(NamedTuple):
    """A fact about a gang: its pods take more of a resource than their requests for it can say.

    The resource is counted a second time under this name, and every request for it is charged to both.
    """

    name: str
    resource: str
    nodes: frozenset[str] | None = None
    """The nodes on which they take more. None means all."""


class Room(NamedTuple):
    """A fact about a pending gang: how many of its claims the free devices of each node can meet."""

    name: str
    counts: tuple[tuple[str, int], ...]


class Shares:
    """The shares and rooms that gangs have asked for."""

    def __init__(self, wanted: Mapping[str, Share | Room]) -> None:
        self.counted = {name: wanted[name] for name in sorted(wanted)[:MAX_SHARES]}
        self._shares = [each for each in self.counted.values() if isinstance(each, Share)]
        self._rooms = {
            each.name: dict(each.counts) for each in self.counted.values() if isinstance(each, Room)
        }

    def nodes_unlike(self, earlier: "Shares") -> set[str]:
        """Return the nodes whose room has changed, given that the same names are counted."""
        pairs = (own.items() ^ earlier._rooms[name].items() for name, own in self._rooms.items())
        return {node for each in pairs for node, _ in each}

    def of_node(self, node: str, allocatable: Mapping[str, int]) -> Iterator[tuple[str, int]]:
        for each in self._shares:
            if (count := allocatable.get(each.resource)) is not None:
                applies = each.nodes is None or node in each.nodes
                yield each.name, min(WHOLE * count, _UNLIMITED) if applies else _UNLIMITED
        yield from ((name, WHOLE * own[node]) for name, own in self._rooms.items() if node in own)

    def requests(self, asked: Counter[str]) -> Counter[str]:
        """Return a pod's requests. Under a share's name, `asked` has only what exceeds the whole devices."""
        total = Counter({name: each for name, each in asked.items() if name in self._rooms or is_whole(name)})
        for each in self._shares:
            more = sum(asked[name] for name in {each.name, THOUSANDTHS_PREFIX + each.resource})
            total[each.name] = min(WHOLE * asked[each.resource] + more, 2 * _UNLIMITED)
        return total


def is_whole(resource: str) -> bool:
    return not resource.startswith(DEVICE_CLAIM_PREFIX)
