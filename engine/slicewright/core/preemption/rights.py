"""What a queue's preemption policy lets one of its workloads claim."""

from slicewright.core.index.holders import bounded
from slicewright.core.placement.context import Question
from slicewright.core.placement.flavor_options import Option
from slicewright.core.quota import Queue, QuotaTree
from slicewright.kernels import Charge, Claim

_NONE, _ALL = -(2**62), 2**62


def objection(question: Question, option: Option) -> str:
    """Why the workload may not preempt at all; empty if it may."""
    queue, quota, policy = option.queue, question.index.quota, question.index.policy
    if queue is None:
        return "a workload without a queue does not preempt"
    if not quota.has_queues:
        return "" if policy.preempt_without_queues else "preemption without a ClusterQueue is turned off"
    allowed = queue.spec.preemption
    if allowed.within_queue == allowed.reclaim_within_cohort == "Never":
        return f"queue {queue.name} has no preemption policy"
    may_borrow = allowed.borrow_within_cohort != "Never" or (
        policy.fair_sharing and allowed.reclaim_within_cohort != "Never"
    )
    for column, amount in option.charge.items():
        if amount > quota.ledger.available(queue.number, column):
            if amount > queue.potential(column):
                return f"queue {queue.name} can never have that much"
            if not may_borrow and not _is_owned(quota, queue, column, amount):
                return f"queue {queue.name} may not preempt to get more than its nominal quota"
    return ""


def claim_of(question: Question, option: Option, queue: Queue, has_room: bool) -> Claim:
    """`has_room` says that the nodes could take the workload as they are, so only quota is contested."""
    workload, quota, policy = question.workload, question.index.quota, question.index.policy
    allowed, ledger, claim = queue.spec.preemption, quota.ledger, Claim()
    contested = option.charge.items()
    if has_room:
        contested = [
            (column, amount)
            for column, amount in contested
            if column in option.topology_aware or amount > ledger.available(queue.number, column)
        ]
    claim.queue, claim.request, claim.contested = queue.number, option.charge, Charge(contested)
    claim.fair = policy.fair_sharing
    claim.chained = quota.every_column if policy.fair_sharing else claim.contested
    claim.priority = priority = workload.priority
    claim.own_below = _NONE if allowed.within_queue == "Never" else priority
    claim.newer_than = (
        bounded(workload.queued_at) if allowed.within_queue == "LowerOrNewerEqualPriority" else _ALL
    )
    claim.reclaim_below = {"Never": _NONE, "LowerPriority": priority, "Any": _ALL}[
        allowed.reclaim_within_cohort
    ]
    if allowed.borrow_within_cohort == "Never":
        claim.borrow_below = _NONE
        claim.takes_without_borrowing = all(
            ledger.usage(queue.number, column) < queue.quota.get(column, 0) for column, _ in contested
        )
    else:
        threshold = allowed.max_priority_threshold
        claim.borrow_below = priority if threshold is None else min(priority, bounded(threshold) + 1)
        claim.takes_without_borrowing = True
    claim.now, claim.restart, claim.victim_charge = (
        bounded(question.now),
        policy.restart_seconds,
        policy.victim_charge,
    )
    claim.min_run = policy.min_run_seconds
    claim.max_unsaved = _ALL if policy.max_unsaved_seconds is None else policy.max_unsaved_seconds
    return claim


def _is_owned(quota: QuotaTree, queue: Queue, column: int, amount: int) -> bool:
    """Within the queue's nominal quota, or free in the quota of a cohort below the root."""
    alone = Charge([(column, amount)])
    return amount <= queue.quota.get(column, 0) or any(
        quota.ledger.has_room(queue.number, cohort.number, alone) for cohort in queue.lineage[1:-1]
    )
