"""The guard against loops of evictions, each step of which Kueue's rules permit.

Evictions that go on for ever must form a cycle, and its step with the weakest right is refused by the second
time round. A first time is refused only to a preemptor that would borrow.
"""

from collections.abc import Callable

from msgspec.structs import replace

from slicewright.core.index import Index
from slicewright.core.index.holders import is_undisturbed
from slicewright.core.preemption.history import STRENGTH, EvictionHistory
from slicewright.core.whatif.changes import placement_of, variant
from slicewright.model import (
    Decision,
    Method,
    Preempt,
    Proof,
    Protection,
    Victim,
    VictimReason,
    Wait,
    WaitCode,
    WaitReason,
    Workload,
)

_STEPS_NAMED = 4
# The first search may have used the whole budget.
_BUDGET_DIVISOR = 5


def without_loop(
    index: Index,
    history: EvictionHistory,
    workload: Workload,
    decision: Decision,
    now: int,
    budget_ms: int,
    decide: Callable[[Workload, int], Decision],
) -> Decision:
    """Return `decision` unless it would close a loop, or else other victims or a wait.

    `decide` takes a workload and a budget, and knows no history.
    """
    if not isinstance(decision.outcome, Preempt) or decision.proof.method is Method.HOLD:
        return decision
    if history.has_other_rights(workload):
        return decision
    guard = _Guard(index, history, workload.joins or workload.name, now)
    if not (refused := guard.refused(decision)):
        return decision
    undo = index.apply([replace(each, protected=True) for each in guard.to_spare(decision.outcome)])
    try:
        other = decide(variant(workload, "without a loop"), budget_ms // _BUDGET_DIVISOR)
    finally:
        index.apply(undo)
    name, why = refused[0].workload, guard.why(refused[0])
    if placement_of(other) and not guard.refused(other):
        return replace(other, warnings=(*other.warnings, f"it spares cheaper victims: {why}"))
    reason = WaitReason(WaitCode.PREEMPTION_LOOP, name, count=len(refused))
    # The rules do permit an answer, so the wait is not proved.
    return Decision(workload.name, Wait(why, (reason,), (name,)), Proof(False), decision.warnings)


class _Guard:
    """What the history forbids one preemptor."""

    def __init__(self, index: Index, history: EvictionHistory, name: str, now: int) -> None:
        self._workloads, self._history, self._name, self._now = index.cluster.workloads, history, name, now

        def exists(other: str) -> bool:
            return not history.sees_pending or other in self._workloads or other in index.cluster.holds

        self._causes = {each: history.causes(name, each, now, exists) for each in set(STRENGTH.values())}
        # A workload that nobody has heard of is arriving, and so the cluster moves on.
        self._evicted_twice = set(history.evicted_twice(now) if exists(name) or name in history else ())

    def refused(self, decision: Decision) -> list[Victim]:
        victims = decision.outcome.victims if isinstance(decision.outcome, Preempt) else ()
        return [
            each
            for each in victims
            if each.tier.protection is not Protection.FREE
            if each.workload in self._evicted_twice or self._closes_loop(each.workload, each.reason)
        ]

    def to_spare(self, first: Preempt) -> list[Workload]:
        """Return the running workloads to leave out of a second search.

        A preemptor that would borrow spares the whole queue. That would take the room back as it did before,
        and the loop would only go on with victims that have more to lose.
        """
        own, own_queue = VictimReason.IN_CLUSTER_QUEUE, first.placement.cluster_queue
        across = next((each.reason for each in first.victims if each.reason is not own), None)
        names, queues = set(self._evicted_twice), set[str | None]()
        for each in filter(None, map(self._workloads.get, self._causes[0])):
            reason = own if _queue_of(each) == own_queue else across or VictimReason.RECLAMATION
            if each.admission and self._closes_loop(each.name, reason):
                names.add(each.name)
                if not STRENGTH[reason]:
                    queues.add(_queue_of(each))
        if queues:
            names.update(name for name, each in self._workloads.items() if _queue_of(each) in queues)
        found = filter(None, map(self._workloads.get, sorted(names)))
        return [each for each in found if is_undisturbed(each) and not each.protected]

    def why(self, victim: Victim) -> str:
        name = victim.workload
        if not self._closes_loop(name, victim.reason):
            return f"{name} has been evicted twice with no other change in the cluster, which may be a loop"
        victim_of, chain = self._causes[STRENGTH[victim.reason]], [name]
        while chain[-1] != self._name:
            chain.append(victim_of[chain[-1]])
        if len(chain) > _STEPS_NAMED + 1:
            chain[_STEPS_NAMED - 1 : -1] = ["others"]
        return f"evicting {name} would close a loop: {name} evicted {', which evicted '.join(chain[1:])}"

    def _closes_loop(self, victim: str, reason: VictimReason) -> bool:
        strength = STRENGTH[reason]
        if victim not in self._causes[strength]:
            return False
        return not strength or self._history.has_evicted(self._name, victim, self._now)


def _queue_of(workload: Workload) -> str | None:
    return workload.admission.cluster_queue if workload.admission else None
