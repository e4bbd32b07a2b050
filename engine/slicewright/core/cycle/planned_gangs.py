"""Keeps the affinity and spread of planned gangs true until they start, so that nobody is evicted in vain.

A hold keeps its nodes from others. But affinity and spread also depend on pods elsewhere, which a later
decision could evict or add, and which may be leaving already.
"""

from collections.abc import Iterable
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from slicewright.core.cycle.trials import Trials
from slicewright.core.whatif.changes import removal_changes, temporarily_applied, variant, victim_names
from slicewright.core.whatif.pod_rules import selects
from slicewright.model import Decision, Drop, Fit, Hold, Method, Placement, WaitCode, WaitReason, Workload


class PlannedGang(Struct, frozen=True, cache_hash=True):
    """A gang with affinity or spread that has a hold, or got victims in this cycle.

    It implements `KeptRoom`.
    """

    owner: Workload
    placement: Placement

    def after(self, trials: Trials, workload: Workload, decision: Decision, is_detour: bool) -> Self | None:
        scheduler, name = trials.scheduler, self.owner.name
        known = scheduler.cluster.workloads
        if name == workload.name or not trials.has_started(name):
            return self
        if not any(
            selects(self.owner, each) for each in (workload, *map(known.__getitem__, victim_names(decision)))
        ):
            return self
        with temporarily_applied(scheduler, scheduler.enact(workload, decision, trials.now)):
            can_start = self._can_start(trials)
        return self if can_start or not self._can_start(trials) else None

    def detour(self, trials: Trials) -> list[Workload]:
        """Return the changes that protect every workload that the gang's rules count."""
        running = trials.index.holder_index.workload_of.values()
        return [
            replace(each, protected=True)
            for each in running
            if not each.protected and selects(self.owner, each)
        ]

    def refusal(self, workload: Workload, now: int) -> tuple[str, WaitReason]:
        name = self.owner.name
        message = f"it would break the pod affinity or spread of {name}, which is about to start"
        return message, WaitReason(WaitCode.RESERVED_FOR_EARLIER, name)

    def why_in_vain(self, trials: Trials, victims: Iterable[str]) -> tuple[str, WaitReason] | None:
        """Return the message and the reason if the gang relies on a workload that is leaving already."""
        known = trials.scheduler.cluster.workloads
        counted = [name for name in _leaving(trials) - {*victims} if selects(self.owner, known[name])]
        if not counted or self._can_start(trials, victims):
            return None
        message = f"its pod affinity or spread would hold only until {min(counted)} has left"
        return message, WaitReason(WaitCode.POD_CONSTRAINT, min(counted))

    def _can_start(self, trials: Trials, victims: Iterable[str] = ()) -> bool:
        """Return whether the gang could take its nodes without these victims and all who are leaving."""
        gang, scheduler = self.owner, trials.scheduler
        asked = replace(variant(gang, "once all have left"), cannot_preempt="it is only tried")
        gone = removal_changes(scheduler.cluster, (_leaving(trials) | {*victims}) - {gang.name})
        held = Hold(asked, Fit(self.placement), trials.now + 1)
        with temporarily_applied(scheduler, [*gone, Drop(Workload, gang.name), held]):
            return trials.decide(asked, trials.now).proof.method is Method.HOLD


def _leaving(trials: Trials) -> set[str]:
    holders = trials.index.holder_index
    return {holders.workload_of[holder].name for holder in holders.leaving()}
