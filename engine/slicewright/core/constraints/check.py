"""The exact check of a placement against a workload's rules."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from slicewright.core.constraints.arrivals import arrival_order
from slicewright.core.constraints.classes import PodClass
from slicewright.core.constraints.rules import Apart, Near, Placed, Runs, Spread
from slicewright.core.constraints.state import Constraints
from slicewright.model import PodSetPlacement

BindOrder: TypeAlias = tuple[tuple[str, int], ...]


def bind_order(
    constraints: Constraints,
    pod_sets: Mapping[str, PodSetPlacement],
    is_out_of_time: Callable[[], bool] = lambda: False,
) -> BindOrder | None:
    """Return an order in which the pods can take these nodes, () if any will do, or None if none is found."""
    row_of, rows = constraints.fleet.nodes.rows, defaultdict[PodClass, list[int]](list)
    for name, parts in constraints.parts.items():
        nodes = pod_sets[name].nodes
        for pod_class, ranks in parts:
            rows[pod_class] += [row_of[nodes[rank]] for rank in ranks]
    placed = {pod_class: np.array(own, dtype=np.intp) for pod_class, own in rows.items()}
    if not _meets_rules_of_any_order(constraints, placed) or not _keeps_runs(constraints, pod_sets):
        return None
    in_turn = rules_in_turn(constraints)
    if not in_turn:
        return ()
    key = *[each.tobytes() for each in placed.values()], *[each.tobytes() for each in in_turn.values()]
    if (order := constraints.bind_orders.get(key) or arrival_order(in_turn, placed, is_out_of_time)) is None:
        return None
    constraints.bind_orders[key] = order
    if len(order) == 1 or not any(rule.counted for rule in in_turn):
        return ()
    pods = defaultdict[PodClass, list[tuple[str, int]]](list)
    for name, parts in constraints.parts.items():
        for pod_class, ranks in parts:
            pods[pod_class] += [(name, rank) for rank in ranks]
    return tuple([pods[pod_class][position] for pod_class, position in order])


def rules_in_turn(constraints: Constraints) -> dict[Near | Spread, NDArray[np.int32]]:
    """Return the rules that judge each pod as it arrives, with the rows of their running pods."""
    rules = [rule for rule in constraints.rules if isinstance(rule, Near | Spread)]
    return {rule: constraints.presence(rule).certain for rule in rules}


def _meets_rules_of_any_order(constraints: Constraints, placed: Placed) -> bool:
    return all(
        rule.holds(constraints.presence(rule).certain, placed)
        for rule in constraints.rules
        if isinstance(rule, Apart | Runs)
    ) and not any(
        constraints.unselected(pod_class)[rows].any()
        for pod_class, rows in placed.items()
        if pod_class.info.node_selectors
    )


def _keeps_runs(constraints: Constraints, pod_sets: Mapping[str, PodSetPlacement]) -> bool:
    """Return whether the ranks of each run are the ones that share a domain. The rules only count pods."""
    row_of = constraints.fleet.nodes.rows
    for name, domains, size in constraints.runs_of_ranks:
        runs = domains.of_row[[row_of[node] for node in pod_sets[name].nodes]].reshape(-1, size)
        if (runs != runs[:, :1]).any():
            return False
    return True
