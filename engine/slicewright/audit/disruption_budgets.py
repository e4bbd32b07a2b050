"""Checks that the disruption budgets allow all the victims together."""

from collections.abc import Iterable, Iterator

from slicewright.audit.context import AuditContext
from slicewright.audit.lookup import Lookup
from slicewright.model import DisruptionBudget, Phase

_BUDGETS_BY_WORKLOAD = Lookup[str, DisruptionBudget](
    (DisruptionBudget,), lambda budget: [*dict(budget.pods), *budget.overlaps]
)


def budget_faults(context: AuditContext, victims: Iterable[str]) -> Iterator[str]:
    """A budget that is overdrawn already forbids only victims that would take more from it."""

    def is_leaving(name: str) -> bool:
        if (admission := context.admissions.get(name)) is None:
            return False
        # A workload's new run replaces its old one.
        return (
            admission.phase is not Phase.RUNNING or name in context.claimed or name == context.workload.name
        )

    evicted = {name for name in victims if name in context.admissions and not is_leaving(name)}
    by_workload = context.totals.groups(_BUDGETS_BY_WORKLOAD)
    budgets = {each.name: each for name in evicted for each in by_workload.get(name, {}).values()}
    for _, budget in sorted(budgets.items()):
        for name in sorted(evicted.intersection(budget.overlaps)):
            yield f"{name} may not be evicted: a pod is under disruption budget {budget.name} and another"
        if taken := sum(count for name, count in budget.pods if name in evicted):
            taken += sum(count for name, count in budget.pods if is_leaving(name))
            if taken > budget.allowed:
                yield f"disruption budget {budget.name} allows {budget.allowed} pods to go, not {taken}"
