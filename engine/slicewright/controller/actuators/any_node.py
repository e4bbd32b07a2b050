"""The answer for a pod that is not ours to place."""

from collections.abc import Sequence
from dataclasses import dataclass

from slicewright.runtime import PodAnswer


@dataclass(frozen=True, slots=True)
class AnyNode(PodAnswer):
    """An answer that passes every node.

    An extender is called for every profile of its scheduler, so it must let other profiles' pods through.
    """

    workload: str = ""

    def filter(self, nodes: Sequence[str]) -> list[str]:
        return list(nodes)
