"""The audit: an independent check that a decision breaks no rule.

It reads only the model, and shares no logic with the engine. It says whether a placement and its
victims are permitted, not whether they are the best. Each broken rule is reported as a fault: one sentence
that says what is wrong.
"""

from slicewright.audit.checks import decision_faults, header_faults
from slicewright.audit.context import AuditContext
from slicewright.model import AuditError, Cluster, Decision, Fit, Policy, Preempt, Workload

__all__ = ["audit", "violations"]

_FAULTS_SHOWN = 5
_STARTS = (Fit, Preempt)


def violations(
    cluster: Cluster, policy: Policy, workload: Workload, decision: Decision, now: int
) -> list[str]:
    """Return the rules that the decision breaks. `cluster` is as it is before the decision is carried out."""
    if not isinstance(decision.outcome, _STARTS):
        return header_faults(workload, decision)
    return decision_faults(AuditContext(cluster, policy, workload, now), decision)


def audit(cluster: Cluster, policy: Policy, workload: Workload, decision: Decision, now: int) -> None:
    """Raise AuditError if the decision breaks a rule."""
    if faults := violations(cluster, policy, workload, decision, now):
        more = f"; and {len(faults) - _FAULTS_SHOWN} more" if len(faults) > _FAULTS_SHOWN else ""
        raise AuditError(
            f"the decision for {workload.name} failed its audit: {'; '.join(faults[:_FAULTS_SHOWN])}{more}"
        )
