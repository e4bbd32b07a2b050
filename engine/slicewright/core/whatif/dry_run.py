"""Decisions that are carried out only in memory, so that each later one can build on them."""

from collections.abc import Iterable
from typing import Self

from msgspec.structs import replace

from slicewright.core.whatif.changes import SchedulerProtocol
from slicewright.model import Change, Decision, Workload


class DryRun:
    """A context manager that collects changes to the cluster, and undoes them at its end."""

    def __init__(self, scheduler: SchedulerProtocol) -> None:
        self._scheduler = scheduler
        self._undo: list[Iterable[Change]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def apply(self, changes: Iterable[Change]) -> None:
        if changes := list(changes):
            self._undo.append(self._scheduler.apply(changes))

    def carry_out(self, workload: Workload, decision: Decision, now: int) -> None:
        """Start the workload, if the decision does. No later decision may take it as a victim."""
        changes = self._scheduler.enact(replace(workload, protected=True), decision, now)
        self.apply(changes)
        # Added pods leave with their gang.
        if changes and (gang := self._scheduler.cluster.workloads.get(workload.joins)):
            self.apply([replace(gang, protected=True)])

    def undo(self) -> Iterable[Change]:
        """Undo everything so far, and return the changes that would do it again."""
        undo, self._undo = self._undo, []
        return self._scheduler.apply(each for changes in reversed(undo) for each in changes) if undo else ()
