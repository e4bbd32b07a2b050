"""The solver agrees with brute force on small random problems."""

import pytest
from msgspec.structs import replace

from slicewright.core.solver import solve
from tests.core.solver.brute_force import best_cost, checked_cost
from tests.core.solver.random_problems import FAMILIES, Draw

SEEDS = [
    pytest.param(range(80), id="quick"),
    pytest.param(range(80, 2000), id="thorough", marks=pytest.mark.slow),
]


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("huge", [False, True], ids=["small", "huge"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_proved_cost_is_the_least(family, huge, seeds):
    answered = 0
    for seed in seeds:
        problem = FAMILIES[family](Draw(seed, huge=huge))
        solution = solve(problem)
        assert solution.proved, seed
        cost = None if solution.gangs is None else checked_cost(problem, solution)
        assert cost == best_cost(problem), seed
        answered += cost is not None
    assert 0.1 < answered / len(seeds) < 0.98


@pytest.mark.parametrize("huge", [False, True], ids=["small", "huge"])
@pytest.mark.parametrize("family", FAMILIES)
def test_only_an_answer_cheaper_than_the_callers_is_returned(family, huge):
    for seed in range(25):
        draw = Draw(seed, huge=huge)
        problem = FAMILIES[family](draw)
        if (first := solve(problem)).gangs is None:
            continue
        least = checked_cost(problem, first)
        for to_beat in (
            least,
            *(tuple(max(0, each + draw.randint(-1, 1)) for each in least) for _ in range(3)),
        ):
            solution = solve(replace(problem, to_beat=to_beat))
            cost = None if solution.gangs is None else checked_cost(problem, solution)
            assert (solution.proved, cost) == (True, least if least < to_beat else None), (seed, to_beat)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_proved_answer_is_the_same_whatever_the_budget(family):
    for seed in range(15):
        problem = FAMILIES[family](Draw(seed, huge=False))
        first, second = solve(problem), solve(replace(problem, budget_ms=problem.budget_ms * 7))
        assert (first.gangs, first.victims) == (second.gangs, second.victims)
