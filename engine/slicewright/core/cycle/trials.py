"""What a cycle asks its what-if questions with."""

from collections.abc import Hashable
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from slicewright.core.decide.requests import request_of
from slicewright.core.index import Index
from slicewright.core.whatif.changes import Decide, SchedulerProtocol
from slicewright.model import Decision, Wait, Workload


class Trials(Struct, frozen=True):
    """The scheduler, the time and the budget of one cycle. The index is only read."""

    scheduler: SchedulerProtocol
    index: Index
    now: int
    budget_ms: int | None
    decide: Decide
    """Decides a workload whose reasons nobody will read."""

    def key(self, *parts: Hashable) -> Hashable:
        """Return a key for the index's memo that holds only at this time and with this budget."""
        return self.now, self.budget_ms, *parts

    def has_started(self, name: str) -> bool:
        """Return whether the caller has carried out a decision, by admitting the workload or with a hold."""
        return name in self.index.cluster.holds or name in self.index.holder_index.holder_of


def sharing_unproved_waits(index: Index, decide: Decide) -> Decide:
    """Return a `decide` that runs out of time only once for all the workloads that ask for the same.

    Such a wait stays unproved, and is shared by this function alone, so the next cycle searches again.
    """
    mine, has_any = object(), False

    def key_of(workload: Workload) -> Hashable | None:
        request = request_of(index, workload)
        return request and (mine, request, workload.warnings)

    def shared(workload: Workload, now: int) -> Decision:
        nonlocal has_any
        if has_any and (known := index.memo.facts().get(key_of(workload))):
            return replace(cast(Decision, known), workload=workload.name)
        decision = decide(workload, now)
        if _ran_out_of_time(decision) and (key := key_of(workload)):
            index.memo.add(key, decision)
            has_any = True
        return decision

    return shared


def _ran_out_of_time(decision: Decision) -> bool:
    wait = decision.outcome
    if decision.proof.is_finished or not isinstance(wait, Wait):
        return False
    # The guard against loops judges a workload by its own past.
    return all(reason.code.value != "PREEMPTION_LOOP" for reason in wait.reasons)
