"""The topology levels of a gang on ordinary nodes, numbered as the kernels number them."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from slicewright.core.placement.flavors import FlavoredPodSet
from slicewright.kernels import NONE
from slicewright.model import Layer, LimitError, Policy
from slicewright.model.names import HOSTNAME_LABEL
from slicewright.model.queues import MAX_TOPOLOGY_LEVELS


class Levels(Struct, frozen=True):
    """A gang's topology levels, widest first.

    Level 0 is the whole cluster, level n is the nth name, and level `depth` is the single nodes.
    """

    names: tuple[str, ...] = ()
    required: int = 0
    """The level at which all pods must share one domain."""
    counted: int = NONE
    """The narrowest level at which fewer domains are better; NONE for pods that ask for no topology."""
    costed: tuple[int, ...] = ()
    """The levels whose domains are the cost of a placement. Those that pod constraints add are not."""
    added: tuple[int, ...] = ()
    """The levels that pod constraints have added."""
    caps: tuple[tuple[int, int], ...] = ()
    """(level, the most pods that one of its domains may take) pairs."""
    runs: tuple[tuple[int, int], ...] = ()
    """(level, size) pairs that act as further layers."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the levels above the single nodes."""
        return self.names[: self.names.index(HOSTNAME_LABEL)] if HOSTNAME_LABEL in self.names else self.names

    @property
    def depth(self) -> int:
        return len(self.labels) + 1

    def number(self, name: str) -> int:
        own = (at for at, each in enumerate(self.names, 1) if each == name and at not in self.added)
        return min(next(own), self.depth)

    def steps(self, layers: Sequence[Layer]) -> list[int]:
        """Return, for each level, the number that a domain's count of pods must be a multiple of."""
        runs = [*self.runs, *[(self.number(layer.level), layer.size) for layer in layers]]
        return [max([size for at, size in runs if at >= level], default=1) for level in range(self.depth + 1)]

    def inserted(self, level: int, label: str) -> "Levels":
        """Return the levels with a label added as this level, which moves the narrower ones down."""

        def moved(number: int) -> int:
            return number + (number >= level)

        return Levels(
            (*self.names[: level - 1], label, *self.names[level - 1 :]),
            moved(self.required),
            moved(self.counted),
            tuple(map(moved, self.costed)),
            (*map(moved, self.added), level),
            tuple([(moved(at), cap) for at, cap in self.caps]),
            tuple([(moved(at), size) for at, size in self.runs]),
        )

    def on_one_node(self) -> "Levels":
        """Return the levels for pods that must all share a node."""
        if HOSTNAME_LABEL in self.names:
            return replace(self, required=self.depth, counted=self.depth)
        names, added = (*self.names, HOSTNAME_LABEL), (*self.added, self.depth)
        return replace(self, names=names, required=self.depth, counted=self.depth, added=added)


def levels_of(policy: Policy, gang: Sequence[FlavoredPodSet]) -> Levels:
    """Return a gang's levels: those of a flavor's Topology, else the policy's, else the ones it asks for."""
    asked = tuple(dict.fromkeys(level for each in gang for level in each.spec.topology.levels))
    if not asked:
        return Levels()
    known = (*(names for each in gang for names in each.topologies), policy.topology_levels)
    levels = Levels(next((names for names in known if set(asked) <= set(names)), asked))
    if len(levels.names) > MAX_TOPOLOGY_LEVELS:
        raise LimitError(f"the topology has {len(levels.names)} levels; the limit is {MAX_TOPOLOGY_LEVELS}")
    request = gang[0].spec.topology
    required = levels.number(request.required) if request.required else 0
    counted = max(required, levels.number(request.preferred or levels.names[-1]))
    return Levels(levels.names, required, counted, tuple(range(1, counted + 1)))
