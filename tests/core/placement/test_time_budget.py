"""What a decision does as its budget runs out. The clock is a stand-in, so the tests are exact."""

import sys
from itertools import count

import pytest

from slicewright.core import solver
from slicewright.core.index import Index
from slicewright.core.placement import context
from slicewright.core.placement.context import DecisionContext
from slicewright.core.scheduler import Scheduler
from slicewright.core.solver import Problem, Solution
from slicewright.model import Flavor, Policy, Quota
from tests.builders import GPU, NOW, flatten, job, node, nodes_of, pods, queue, rack, running, victims_of


@pytest.fixture
def steps_only():
    """These tests are about the clocks, so they stay in place."""


@pytest.fixture
def clock(monkeypatch):
    """The time on both clocks, in a list of one."""
    now = [0.0]
    monkeypatch.setattr(context, "thread_time", lambda: now[0])
    monkeypatch.setattr(context, "wall_time", lambda: now[0])
    return now


def context_of(solve):
    return DecisionContext(Index(Policy(), ()), job("new"), NOW, solve, 100, True)


def test_work_that_charges_no_steps_still_uses_up_the_budget(clock):
    decision = context_of(None)
    assert not decision.is_over_budget
    clock[0] = 0.11
    assert decision.is_over_budget and decision.is_far_over_budget and decision.search_seconds < 0


def test_a_long_decision_is_not_charged_while_its_thread_waits(clock, monkeypatch):
    decision = context_of(None)
    clock[0] = 0.01
    assert not decision.is_over_budget
    monkeypatch.setattr(context, "wall_time", lambda: 60.0)
    assert not decision.is_over_budget


@pytest.mark.parametrize("seconds_here", [0, 0.04], ids=["elsewhere", "in this process"])
def test_the_solver_gets_what_is_left_and_is_charged_once(clock, seconds_here):
    budgets = []

    def build():
        clock[0] += 0.01
        return Problem("key", 0, (), ())

    def solve(problem):
        budgets.append(problem.budget_ms)
        clock[0] += seconds_here
        return Solution(spent_ms=40)

    decision = context_of(solve)
    for _ in range(3):
        decision.solve(build)
    assert budgets == pytest.approx([81, 36], abs=1)


@pytest.mark.usefixtures("clock")
def test_the_solver_is_not_asked_about_more_candidates_than_it_has_time_for():
    nodes = rack("a", 300)
    entities = [*nodes, *(running(job(each.name), [each.name]) for each in nodes)]
    scheduler, sizes = Scheduler(Policy(), entities, kernels=False), {20: [], 250: []}
    for budget_ms, seen in sizes.items():

        def solve(problem, seen=seen):
            seen.append(len(problem.candidates))
            return Solution(proved=not problem.candidates)

        scheduler.decide(job("new", priority=1), NOW, solve=solve, budget_ms=budget_ms)
    assert sizes == {20: [0], 250: [0, 300]}


def test_the_solver_is_not_imported_without_the_time_for_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "slicewright.core.solver.search")
    assert solver.solve(Problem("key", solver.IMPORT_MS - 1, (), ())) == Solution()
    assert "slicewright.core.solver.search" not in sys.modules


@pytest.mark.parametrize("is_full", [False, True])
def test_every_flavor_is_tried_after_the_budget_has_ended(monkeypatch, is_full):
    monkeypatch.setattr(context, "thread_time", count().__next__)
    monkeypatch.setattr(context, "wall_time", count().__next__)
    names = ["a", "b", "c", "d"]
    entities = flatten(
        [[Flavor(name, (("pool", name),)), node(name, labels={"pool": name})] for name in names],
        queue("q", [Quota(name, GPU, 8) for name in names]),
        [running(job(name, queue="q", priority=9), [name], flavor=name) for name in names[:3]],
        [running(job("low", queue="q"), ["d"], flavor="d")] if is_full else [],
    )
    decision = Scheduler(Policy(), entities).decide(job("new", pods(), queue="q", priority=1), NOW)
    assert (nodes_of(decision), victims_of(decision)) == (["d"], {"low"} if is_full else set())
