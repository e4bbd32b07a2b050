"""The part of a wait's explanation that is about the constraints between pods."""

from collections import Counter
from collections.abc import Iterable

from slicewright.core.constraints.rules import Apart, Classes, Rule, Spread, count_pods
from slicewright.core.constraints.state import Constraints
from slicewright.core.decide.wait_reasons.builder import (
    WaitExplanation,
    by_number,
    count_of,
    join_names,
    short_label,
)
from slicewright.core.index.node_labels import Numbers
from slicewright.core.placement.context import DecisionContext
from slicewright.model import WaitCode, WaitReason
from slicewright.model.matching import NODE_NAME_FIELD

_VOLUMES = "its volumes or devices"


def explain_closed_nodes(
    context: DecisionContext,
    constraints: Constraints,
    classes: Classes,
    rows: Numbers,
    explanation: WaitExplanation,
) -> None:
    """Count, among these rows, the nodes that each constraint rules out. A node counts once."""
    counts, lacking = Counter[str](), Counter[tuple[str, str]]()
    for rule, refused in constraints.refused_by_cause(min(classes, key=lambda each: each.number)):
        closed, rows = rows[refused[rows]], rows[~refused[rows]]
        name = _name(rule) if rule else _VOLUMES
        for key in filter(None, rule.keys) if rule and not isinstance(rule, Apart) else ():
            has_key = context.index.fleet.labels.domains(key).has_domain[closed]
            if not has_key.all():
                lacking[key, name] += int((~has_key).sum())
                closed = closed[has_key]
        if len(closed):
            counts[name] += len(closed)
            if isinstance(rule, Apart | Spread):
                explanation.add_in_the_way(context, constraints.counted_near(rule, closed))
    for (key, name), count in lacking.items():
        clause = f"{count_of(count, 'node')} {by_number(count, 'lacks', 'lack')} the label {key}"
        explanation.add_cause(clause, WaitReason(WaitCode.POD_CONSTRAINT, name, count=count))
    for name, count in counts.items():
        clause = f"{count_of(count, 'node')} {by_number(count, 'is', 'are')} ruled out by {name}"
        explanation.add_cause(clause, WaitReason(WaitCode.POD_CONSTRAINT, name, count=count))


def explain_own_rules(
    constraints: Constraints, classes: Iterable[Classes], explanation: WaitExplanation
) -> None:
    """Name the constraints that limit how the workload's pods of these classes lie to each other."""
    rules = (rule for each in classes for pod_class in each for rule in constraints.rules_of[pod_class])
    if names := sorted({_name(rule) for rule in rules if _binds_own_pods(rule)}):
        explanation.add_cause(f"given {join_names(names)}", WaitReason(WaitCode.POD_CONSTRAINT, names[0]))


def _binds_own_pods(rule: Rule) -> bool:
    return bool(rule.counted) and count_pods(rule.subjects | rule.counted) > 1


def _name(rule: Rule) -> str:
    keys = [short_label(key) for key in rule.keys if key not in ("", NODE_NAME_FIELD)]
    return f"{rule.name} by {join_names(keys)}" if keys else rule.name
