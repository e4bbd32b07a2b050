"""The cost of an answer, as expressions to minimise one after another."""

from collections import defaultdict
from collections.abc import Iterable

from slicewright.core.solver.linear import ONE, ZERO, Linear, total, weighted
from slicewright.core.solver.problem import Problem
from slicewright.core.solver.program import Program
from slicewright.core.solver.variables import Variables


def victim_costs(problem: Problem, variables: Variables) -> list[Linear]:
    """Return the cost of the victims in each tier, the most protected first."""
    tiers: list[list[tuple[int, Linear]]] = [[] for _ in range(problem.tiers)]
    for candidate, evicted in zip(problem.candidates, variables.evicted, strict=True):
        tiers[candidate.tier].append((candidate.cost, evicted))
    return [weighted(tier) for tier in tiers]


def free_victims(problem: Problem, variables: Variables) -> Linear:
    """Return the number of victims that cost nothing. It breaks ties, so that none is evicted needlessly."""
    return total(
        flag for each, flag in zip(problem.candidates, variables.evicted, strict=True) if not each.cost
    )


def placement_costs(program: Program, variables: Variables) -> list[Linear]:
    """Return the entries of a placement's cost, in the order that `Problem` describes."""
    counted_levels = max((gang.counted_levels for gang in variables.node_gangs.values()), default=0)
    return [
        total(count for use, count in variables.uses() if use.degraded),
        _slices_formed(program, variables),
        _slices_deleted(program, variables),
        _distinct(
            program,
            ((use.breaks_cube, count) for use, count in variables.uses() if use.breaks_cube is not None),
        ),
        _distinct(program, ((block, count) for (_, _, block, _), count in variables.slices.items())),
        *(_domains_spanned(variables, level) for level in range(counted_levels)),
    ]


def _slices_formed(program: Program, variables: Variables) -> Linear:
    """Return the number of slices not reused, as a new variable: a cost may have no negative coefficient."""
    slices = sum(gang.slices for gang in variables.slice_gangs.values())
    formed = program.integer(slices)
    program.require_equal(formed + total(variables.reused.values()), ONE * slices)
    return formed


def _slices_deleted(program: Program, variables: Variables) -> Linear:
    reused: dict[int, Linear] = defaultdict(lambda: ZERO)
    for (gang, position), flag in variables.reused.items():
        reused[variables.slice_gangs[gang].reusable[position][0]] += flag
    deleted: dict[int, Linear] = defaultdict(program.flag)
    for use, count in variables.uses():
        for idle in use.idle_slices:
            program.require((deleted[idle] + reused[idle]) * program.extent(count)[1] - count)
    return total(deleted.values())


def _distinct(program: Program, counts: Iterable[tuple[int, Linear]]) -> Linear:
    """Return an expression that is at least the number of keys with a count above zero."""
    touched: dict[int, Linear] = defaultdict(program.flag)
    for key, count in counts:
        program.require(touched[key] * program.extent(count)[1] - count)
    return total(touched.values())


def _domains_spanned(variables: Variables, level: int) -> Linear:
    counting = (index for index, gang in variables.node_gangs.items() if level < gang.counted_levels)
    return total(variables.domains_spanned(index, level) for index in counting)
