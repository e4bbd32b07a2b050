"""A solver that runs out of time claims only what is true. The clock is a counter, so tests are exact."""

import pickle
from itertools import count
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from slicewright.core.solver import deadline, program, solve
from tests.core.solver.brute_force import best_cost, checked_cost
from tests.core.solver.random_problems import FAMILIES, Draw


def assert_honest(problem, solution, least):
    cost = None if solution.gangs is None else checked_cost(problem, solution)
    if solution.proved:
        assert cost == least
    elif least is not None:
        assert solution.bound <= least[: len(solution.bound)]


def test_no_budget_proves_nothing():
    problem = FAMILIES["nodes with victims"](Draw(1, huge=False))
    solution = solve(replace(problem, budget_ms=0))
    assert (solution.gangs, solution.proved, solution.bound) == (None, False, ())


@pytest.mark.parametrize("huge", [False, True], ids=["small", "huge"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_time_may_run_out_at_any_point(family, huge, monkeypatch):
    unproved_answers = 0
    for seed in range(12):
        problem = FAMILIES[family](Draw(seed, huge=huge))
        least, ticks = best_cost(problem), count()
        monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=ticks.__next__))
        needed = solve(replace(problem, budget_ms=10**9)).spent_ms // 1000
        for allowed in {needed // 2, *range(max(0, needed - 8), needed)}:
            solution = solve(replace(problem, budget_ms=allowed * 1000))
            assert_honest(problem, solution, least)
            unproved_answers += solution.gangs is not None and not solution.proved
    assert unproved_answers


@pytest.mark.parametrize("huge", [False, True], ids=["small", "huge"])
def test_a_search_cut_short_gives_a_true_bound(huge, monkeypatch):
    patient = program._parameters

    def hasty(*arguments):
        parameters = patient(*arguments)
        parameters.stop_after_first_solution = True
        parameters.linearization_level = 0
        return parameters

    monkeypatch.setattr(program, "_parameters", hasty)
    bounded = 0
    for family in FAMILIES.values():
        for seed in range(30):
            problem = family(Draw(seed, huge=huge))
            solution = solve(problem)
            assert_honest(problem, solution, best_cost(problem))
            bounded += any(solution.bound)
    assert bounded


def test_problems_and_solutions_cross_to_a_worker_process():
    problem = FAMILIES["fair sharing"](Draw(3, huge=True))
    assert pickle.loads(pickle.dumps(problem)) == problem
    solution = solve(problem)
    assert pickle.loads(pickle.dumps(solution)) == solution
