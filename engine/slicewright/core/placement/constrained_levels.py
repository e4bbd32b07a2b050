"""Adds to a gang's topology levels what its pod constraints imply, so that the kernels respect that too.

Every placement that meets the constraints also meets these levels. What they leave out is checked afterwards.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from slicewright.core.constraints.rules import Apart, Classes, Rule, Runs, Spread
from slicewright.core.constraints.state import Constraints
from slicewright.core.index.eligibility import NodeRequirements
from slicewright.core.index.node_labels import Numbers
from slicewright.core.placement.identical_pods import IdenticalPods
from slicewright.core.placement.levels import Levels
from slicewright.model import Layer
from slicewright.model.matching import NODE_NAME_FIELD
from slicewright.model.names import HOSTNAME_LABEL

_MAX_ADDED = 4
_NODE_KEYS = (HOSTNAME_LABEL, NODE_NAME_FIELD)


def groups_of(constraints: Constraints, classes: Classes) -> list[Runs]:
    """Return the rules that keep all the pods of these classes in one domain."""
    rules = constraints.rules_of[min(classes, key=lambda each: each.number)]
    return [each for each in rules if isinstance(each, Runs) and each.is_one_run and classes <= each.subjects]


def with_groups(levels: Levels, groups: Sequence[Runs]) -> Levels:
    """Return the levels with a required one for each of these rules."""
    for key, domains in list({rule.keys[0]: rule.domains[0] for rule in groups}.items())[:_MAX_ADDED]:
        if key in _NODE_KEYS and domains.are_nodes:
            levels = levels.on_one_node()
        elif key and key not in _NODE_KEYS:
            levels = levels.inserted(1, key)
            required = max(1, levels.required)
            levels = replace(levels, required=required, counted=max(levels.counted, required))
    return levels


def with_caps(
    levels: Levels,
    constraints: Constraints,
    classes: Classes,
    requirements: NodeRequirements,
    layers: Sequence[Layer],
) -> Levels:
    """Return the levels with the limits on how many pods of one class a domain may take."""
    for rule, cap in list(_caps(constraints, classes))[:_MAX_ADDED]:
        domains = rule.domains[0]
        rows = np.flatnonzero(constraints.fleet.eligibility.mask(requirements).by_row() == 0)
        has_key = domains.has_domain[rows]
        if isinstance(rule, Apart) and not has_key.all():
            continue  # The nodes without the key may take any number.
        shaped, level = levels, levels.depth
        if not domains.are_nodes:
            found = _nesting_level(levels, constraints, rule, rows[has_key])
            if found is None:
                continue
            shaped, level = levels.inserted(found, rule.keys[0]), found
            shaped = replace(shaped, counted=max(0, shaped.counted))
        if isinstance(rule, Runs):
            if any(cap % step and step % cap for step in shaped.steps(layers)):
                continue
            shaped = replace(shaped, runs=(*shaped.runs, (level, cap)), counted=max(0, shaped.counted))
        levels = replace(shaped, caps=(*shaped.caps, (level, cap)))
    return levels


def spread_in_two_steps(member: IdenticalPods) -> tuple[IdenticalPods, IdenticalPods] | None:
    """Return two demands for pods that spread among themselves, or None for any other pods.

    The first is the pods that every domain must take, so it is a relaxation. The second is all the pods, with
    no domain further above that than the skew allows. Where there is room for both, the pods can spread.
    """
    constraints, levels = member.constraints, member.levels
    if not constraints or len(levels.caps) != 1 or member.steps[0] > 1:
        return None
    rule, *others = (each for each, _ in _caps(constraints, member.classes))
    if others or not isinstance(rule, Spread) or len(rule.running.rows) or rule.compared[0] < 0:
        return None
    domains, skew = len(rule.compared), rule.max_skew
    least = -((skew * (domains - 1) - member.count) // domains)
    if least < 1 or not rule.subjects == rule.counted == member.classes:
        return None

    def capped(pods: int, cap: int) -> IdenticalPods:
        shaped = replace(levels, caps=((levels.caps[0][0], cap),))
        return IdenticalPods(
            member.fleet, shaped, member.pod_sets, member.entries, member.requirements, (), pods, constraints
        )

    return capped(least * domains, least), capped(member.count, least + skew)


def _caps(constraints: Constraints, classes: Classes) -> Iterator[tuple[Rule, int]]:
    (pod_class,) = classes
    for rule in constraints.rules_of[pod_class]:
        if isinstance(rule, Runs):
            if rule.subjects == classes and not rule.is_one_run:
                yield rule, rule.size
        elif pod_class in rule.subjects and pod_class in rule.counted and pod_class.count > 1:
            if isinstance(rule, Spread):
                yield rule, rule.most_in_a_domain()
            elif isinstance(rule, Apart) and not (rule.domains[0].are_nodes and constraints.entries(classes)):
                yield rule, 1


def _nesting_level(levels: Levels, constraints: Constraints, rule: Rule, rows: Numbers) -> int | None:
    """Return the level that the rule's key can become without changing the others, or None."""
    if rule.keys[0] in ("", *_NODE_KEYS):
        return None
    if levels.required + 1 == levels.depth:
        return levels.depth
    tree, of_row = constraints.fleet.trees.tree(levels.labels), rule.domains[0].of_row[rows]

    def distinct(level: int, *, with_key: bool) -> int:
        return len(np.unique(tree.domains_of(rows, level) * rule.domains[0].count + of_row * with_key))

    # The domains that a spread spans vary, so the kernels would prefer fewer to a better placement.
    first = max(levels.required, *levels.costed, 0) if isinstance(rule, Spread) else levels.required
    wanted = distinct(levels.required, with_key=True)
    for level in range(first + 1, levels.depth + 1):
        is_below = distinct(level - 1, with_key=True) == wanted
        if is_below and distinct(level, with_key=True) == distinct(level, with_key=False):
            return level
    return None
