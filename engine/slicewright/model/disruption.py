"""PodDisruptionBudgets, as limits on which workloads may be victims together."""

from msgspec import Struct

from slicewright.model.errors import InputError


class DisruptionBudget(Struct, frozen=True):
    """A PodDisruptionBudget. A gang is evicted whole, so the budget must allow all of its pods to go.

    Workloads that are leaving already use it up: those being evicted, and the victims of earlier decisions.
    """

    name: str
    """The budget's namespace/name."""
    allowed: int = 0
    """How many of the pods in `pods` may be evicted."""
    pods: tuple[tuple[str, int], ...] = ()
    """(workload, how many of its pods count against `allowed`) pairs, sorted by workload."""
    overlaps: tuple[str, ...] = ()
    """The workloads with a pod that both this budget and another select. Kubernetes evicts no such pod."""

    def __post_init__(self) -> None:
        if not (0 <= self.allowed < 2**31 and all(0 < count < 2**31 for _, count in self.pods)):
            raise InputError(
                f"disruption budget {self.name}: allowed must be 0 to 2^31 - 1, "
                "and each count of pods 1 to 2^31 - 1"
            )
        if len(dict(self.pods)) != len(self.pods):
            raise InputError(f"disruption budget {self.name}: a workload is listed twice; list each once")
