"""Helpers that build a scheduler from a few entities and get checked decisions from it."""

from slicewright.audit import audit
from slicewright.core.scheduler import Scheduler
from slicewright.model import Decision, Policy, Wait, WaitCode, WaitReason, Workload
from tests.builders import LEVELS, NOW, flatten


def scheduler_of(*entities, **policy_fields) -> Scheduler:
    return Scheduler(Policy(topology_levels=LEVELS, budget_ms=60_000, **policy_fields), flatten(*entities))


def proved(scheduler: Scheduler, workload: Workload, now: int = NOW, **options) -> Decision:
    """Return the decision, after asserting that it passes the audit and is proved optimal."""
    decision = scheduler.decide(workload, now, **options)
    audit(scheduler.cluster, scheduler.policy, workload, decision, now)
    assert decision.proof.optimal, decision
    return decision


def decide(entities, workload: Workload, **policy_fields) -> Decision:
    return proved(scheduler_of(entities, **policy_fields), workload)


def waits(decision: Decision) -> bool:
    return isinstance(decision.outcome, Wait)


def reasons(decision: Decision, code: WaitCode) -> list[WaitReason]:
    assert isinstance(decision.outcome, Wait), decision
    return [reason for reason in decision.outcome.reasons if reason.code is code]
