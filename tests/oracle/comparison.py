"""Compares a decision with those that brute force found."""

from collections.abc import Sequence

from slicewright.audit.checks import decision_faults
from slicewright.audit.context import AuditContext
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.model import Decision, Fit, Preempt
from tests.oracle.arrivals import Arrivals, has_pod_constraints
from tests.oracle.costs import PlacementCost, victim_cost
from tests.oracle.placements import nodes_by_pod_set
from tests.oracle.search import PlainAssignment, flavor_choices, resized


def objective_value(context: AuditContext, decision: Decision) -> tuple[object, ...]:
    """Return all that a proof of optimality covers. Two optimal decisions may differ in anything else."""
    outcome = decision.outcome
    if not isinstance(outcome, Fit | Preempt):
        return (type(outcome).__name__,)
    flavors = [(len(pod_set.nodes), sorted(pod_set.flavors)) for pod_set in outcome.placement.pod_sets]
    if isinstance(outcome, Fit):
        return "Fit", flavors, PlacementCost(context)(outcome.placement)
    return "Preempt", flavors, bool(outcome.victims), victim_cost(context.policy, outcome.victims)


def disagreements(context: AuditContext, decision: Decision, right: Sequence[Decision]) -> list[str]:
    """Return what is wrong with a decision.

    A valid one passes if it is optimal. If it does not claim to be, it must be no worse than Kueue's.
    """
    if faults := decision_faults(context, decision) or _arrival_faults(context, decision):
        return faults
    if not decision.proof.optimal:
        return _bound_disagreements(context, decision) + _worse_than_kueue(context, decision)
    found, best = objective_value(context, decision), [objective_value(context, each) for each in right]
    if found not in best:
        return [f"claims that {found} is optimal, but brute force finds {best}"]
    return [f"the victim {name} could be spared" for name in _spare_victims(context, decision)]


def gone_in(outcome: Fit | Preempt) -> set[str]:
    """Return the workloads that leave before the pods arrive."""
    if isinstance(outcome, Fit):
        return set()
    return {*(victim.workload for victim in outcome.victims), *outcome.awaits}


def _arrival_faults(context: AuditContext, decision: Decision) -> list[str]:
    """Check the rules between pods without the audit, which also tries only two orders of an empty one."""
    outcome = decision.outcome
    if not isinstance(outcome, Fit | Preempt) or not has_pod_constraints(context):
        return []
    listed = zip(context.workload.pod_sets, outcome.placement.pod_sets, strict=True)
    arrivals = Arrivals(context, [PlacedPodSet(context.cluster, *each) for each in listed], gone_in(outcome))
    nodes, order = nodes_by_pod_set(outcome.placement.pod_sets), outcome.placement.bind_order
    if not arrivals.are_compatible(nodes):
        return ["its pods break a constraint that the audit missed"]
    works = arrivals.works(nodes, order) if order else arrivals.every_order_works(nodes)
    return [] if works else [f"its bind order {order} does not work"]


def _spare_victims(context: AuditContext, decision: Decision) -> list[str]:
    if not isinstance(decision.outcome, Preempt):
        return []
    assignment = assignment_of(context, decision.outcome)
    names = {victim.workload for victim in decision.outcome.victims}
    return sorted(name for name in names if assignment.place_after(names - {name}))


def _bound_disagreements(context: AuditContext, decision: Decision) -> list[str]:
    if not isinstance(decision.outcome, Preempt) or not decision.outcome.victims:
        return []
    bound = decision.proof.bound
    if bound is None:
        return ["victims that are not proved the cheapest come without a bound"]
    best = assignment_of(context, decision.outcome).best()[0].outcome
    least = victim_cost(context.policy, best.victims if isinstance(best, Preempt) else ())
    if bound.cost and least < ((bound.tier, bound.cost),):
        return [f"claims {bound}, but brute force finds {least}"]
    return []


def _worse_than_kueue(context: AuditContext, decision: Decision) -> list[str]:
    """Kueue knows no pod constraints, so with them it has no answer to compare with."""
    if has_pod_constraints(context) or context.workload.preemption_bar or isinstance(decision.outcome, Fit):
        return []
    if not isinstance(decision.outcome, Preempt):
        found = (PlainAssignment(context, each).kueue_victims() for each in flavor_choices(context))
        return [f"waits, but Kueue would evict {sorted(each)}" for each in found if each is not None]
    assignment = assignment_of(context, decision.outcome)
    if (names := assignment.kueue_victims()) is None:
        return []
    theirs = victim_cost(context.policy, [assignment.candidates[name] for name in names])
    ours = victim_cost(context.policy, decision.outcome.victims)
    return [f"its victims cost {ours}, but Kueue's {theirs}"] if ours > theirs else []


def assignment_of(context: AuditContext, outcome: Preempt) -> PlainAssignment:
    pod_sets = outcome.placement.pod_sets
    counts = [len(each.nodes) for each in pod_sets]
    return PlainAssignment(resized(context, counts), {each.name: each.flavors for each in pod_sets})
