"""Checks that the disruption budgets allow all the victims together."""

from collections.abc import Iterable, Iterator

from slicewright.audit.context import AuditContext
from slicewright.model import Phase


def budget_faults(context: AuditContext, victims: Iterable[str]) -> Iterator[str]:
    """A budget that is overdrawn already forbids only victims that would take more from it."""
    budgets = context.cluster.disruption_budgets
    if not budgets:
        return

    def is_leaving(name: str) -> bool:
        if (admission := context.admissions.get(name)) is None:
            return False
        # A workload's new run replaces its old one.
        return (
            admission.phase is not Phase.RUNNING or name in context.claimed or name == context.workload.name
        )

    evicted = {name for name in victims if name in context.admissions and not is_leaving(name)}
    for budget in budgets.values() if evicted else ():
        for name in sorted(evicted.intersection(budget.overlaps)):
            yield f"{name} may not be evicted: a pod is under disruption budget {budget.name} and another"
        if taken := sum(count for name, count in budget.pods if name in evicted):
            taken += sum(count for name, count in budget.pods if is_leaving(name))
            if taken > budget.allowed:
                yield f"disruption budget {budget.name} allows {budget.allowed} pods to go, not {taken}"
