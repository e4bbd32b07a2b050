"""The translation of a flavor assignment into a solver problem, and of the answer into node choices."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from slicewright.core.constraints.solver_rules import open_rules, solver_rules
from slicewright.core.placement.context import DecisionContext, NoTimeToSolve
from slicewright.core.placement.flavor_options import FlavorAssignment
from slicewright.core.placement.gang import Answer
from slicewright.core.solver.problem import Host, PodRule, Problem

NodeChoices: TypeAlias = list[Any]
"""The node choice of each gang of a flavor assignment."""

_STEPS_PER_HOST = 200
_STEPS_PER_LIST = 2000


def placement_problem(
    context: DecisionContext,
    assignment: FlavorAssignment,
    purpose: object,
    candidates: Mapping[int, int],
) -> Problem:
    """Return a solver problem with its hosts, its gangs and the rules between their pods.

    `candidates` maps each holder that may be evicted to its position in the problem. Hosts that would be of
    no use even with all of those gone are left out. `DecisionContext.solve` fills in the budget.
    """
    if not context.has_time_to_solve(0, len(candidates)):
        raise NoTimeToSolve
    fleet, numbers = context.index.fleet, dict[int, int]()
    columns = sorted(
        {column for gang in assignment.gangs for entries in gang.pod_requests for column, _ in entries}
    )

    def number_hosts(rows: Iterable[int]) -> tuple[int, ...]:
        hosts = tuple([numbers.setdefault(row, len(numbers)) for row in rows])
        context.spend(_STEPS_PER_LIST + _STEPS_PER_HOST * len(hosts))
        if not context.has_time_to_solve(len(numbers), len(candidates)):
            raise NoTimeToSolve
        return hosts

    def freed_by(row: int) -> tuple[tuple[int, tuple[int, ...]], ...]:
        allocations = fleet.hosts.allocations_on(row, columns) if candidates else ()
        return tuple(
            sorted([(candidates[holder], taken) for holder, taken in allocations if holder in candidates])
        )

    partition_level = min([gang.partition_level for gang in assignment.gangs], default=0)
    constraints = assignment.constraints
    with assignment.choosing_among(candidates), fleet.holders.assumed_gone(candidates):
        groups = [classes for gang in assignment.gangs for classes in gang.classes]
        rules = open_rules(constraints, groups) if constraints else []
        partition_level = 0 if rules else partition_level
        gangs = tuple(
            [gang.to_spec(context, number_hosts, columns, partition_level) for gang in assignment.gangs]
        )
    pod_rules: tuple[PodRule, ...] = ()
    domains: list[tuple[int, ...]] = [()] * len(numbers)
    if constraints and rules:
        pod_rules, domains = solver_rules(constraints, rules, list(numbers), candidates)
    free = fleet.hosts.free_amounts()[list(numbers)][:, columns].tolist()
    hosts = [
        Host(fleet.nodes.names[row], tuple(free[host]), freed_by(row), domains[host])
        for row, host in numbers.items()
    ]
    # The key identifies this problem across changes to the cluster.
    key = context.workload.name, context.workload.uid, assignment.key, purpose
    return Problem(key, 0, tuple(hosts), gangs, pod_rules=pod_rules)


def read_answers(
    context: DecisionContext, assignment: FlavorAssignment, answers: Sequence[Answer] | None
) -> NodeChoices | None:
    """Return the node choices that the answers name, or None unless all of them can be taken now.

    The check is needed because an answer may come from an older state of the cluster.
    """
    if answers is None or len(answers) != len(assignment.gangs):
        return None
    trial, node_choices = context.index.trial_gangs, []
    try:
        for gang, answer in zip(assignment.gangs, answers, strict=True):
            if (node_choice := gang.read_answer(context, answer)) is None:
                return None
            gang.occupy(trial, node_choice)
            node_choices.append(node_choice)
    finally:
        context.index.fleet.vacate(trial)
    return node_choices if assignment.meets_constraints(context, node_choices) else None
