"""What the layers below the Scheduler need of it, and changes that last for one question."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import Protocol, TypeAlias

from msgspec.structs import replace

from slicewright.model import (
    Change,
    Cluster,
    Decision,
    Drop,
    Fit,
    Placement,
    Policy,
    Preempt,
    Slice,
    Workload,
)

LOWEST_PRIORITY = -(2**31)
HIGHEST_PRIORITY = 2**31 - 1

Decide: TypeAlias = Callable[[Workload, int], Decision]

Standing: TypeAlias = Sequence[tuple[bool, Fraction | float]]
"""From a workload's queue up to the root, with the workload added: whether each borrows, and its share."""


class SchedulerProtocol(Protocol):
    @property
    def policy(self) -> Policy: ...

    @property
    def cluster(self) -> Cluster: ...

    @property
    def incomplete(self) -> Collection[str]:
        """The admitted workloads that miss a pod."""

    def standing(self, workload: Workload) -> Standing: ...

    def apply(self, changes: Iterable[Change], /) -> Sequence[Change]: ...

    def enact(self, workload: Workload, decision: Decision, now: int, /) -> Sequence[Change]: ...


@contextmanager
def temporarily_applied(scheduler: SchedulerProtocol, changes: Iterable[Change]) -> Iterator[None]:
    undo = scheduler.apply(changes)
    try:
        yield
    finally:
        scheduler.apply(undo)


def variant(workload: Workload, purpose: object) -> Workload:
    """The same workload under another uid, so that the solver's answers to two questions are kept apart."""
    return replace(workload, uid=f"{workload.uid}/{purpose}")


def placement_of(decision: Decision) -> Placement | None:
    return decision.outcome.placement if isinstance(decision.outcome, Fit | Preempt) else None


def removal_changes(cluster: Cluster, names: Collection[str]) -> list[Change]:
    """These workloads end. Their Slices become idle, or go with them."""
    changes: list[Change] = [Drop(Workload, name) for name in names]
    for each in cluster.slices.values():
        if each.owner in names:
            stays = each.ours and not cluster.workloads[each.owner].deletes_slices
            changes.append(replace(each, owner="", ready=True) if stays else Drop(Slice, each.name))
    return changes
