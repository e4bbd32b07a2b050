"""The topology levels of a gang on ordinary nodes, numbered as the kernels number them."""

from collections.abc import Sequence

from msgspec import Struct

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

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the levels above the single nodes."""
        return self.names[: self.names.index(HOSTNAME_LABEL)] if HOSTNAME_LABEL in self.names else self.names

    @property
    def depth(self) -> int:
        return len(self.labels) + 1

    def number(self, name: str) -> int:
        return min(self.names.index(name) + 1, self.depth)

    def steps(self, layers: Sequence[Layer]) -> list[int]:
        """Return, for each level, the number that a domain's count of pods must be a multiple of."""
        return [
            max([layer.size for layer in layers if self.number(layer.level) >= level], default=1)
            for level in range(self.depth + 1)
        ]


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
    return Levels(levels.names, required, max(required, levels.number(request.preferred or levels.names[-1])))
