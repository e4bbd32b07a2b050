"""Passes that pause for the solver and for other calls. The solver runs in this process."""

import asyncio

import pytest

from slicewright.core import solver
from slicewright.core.scheduler import Scheduler
from slicewright.model import Drop, Policy, Workload
from slicewright.runtime import UnavailableError, passes, plan_call
from slicewright.runtime.cycle_call import CycleCall
from tests.builders import NOW, full_name, job, node, nodes_of, pods, running
from tests.runtime.harness import engine_with, objects

pytestmark = pytest.mark.asyncio

NODES = [node(f"n{index}") for index in range(4)]
RUNNING = [running(job(f"t{index}"), [each.name], age=100 + index) for index, each in enumerate(NODES)]
URGENT = [job(name, priority=9, queued_at=at) for at, name in enumerate("abc")]
POLICY = Policy(budget_ms=30_000)


def solving_here(engine, meanwhile=lambda: None):
    async def solve(problem):
        await asyncio.sleep(0)
        meanwhile()
        return solver.solve(problem)

    engine.solver.solve = solve
    return engine


@pytest.fixture
def turns_taken(monkeypatch):
    """The workload of each turn that a pass takes, in order."""
    names, enact = [], Scheduler.enact

    def noted(scheduler, workload, *arguments):
        names.append(workload.name)
        return enact(scheduler, workload, *arguments)

    monkeypatch.setattr(Scheduler, "enact", noted)
    return names


@pytest.fixture
def always_pauses(monkeypatch):
    monkeypatch.setattr(passes, "_TURN_SECONDS", -1)
    monkeypatch.setattr(passes, "_WORK_PER_PAUSE", 0)


async def test_a_plan_takes_each_turn_once_and_hides_them_from_other_calls(clock, solver_only, turns_taken):
    engine, seen = engine_with(clock, NODES, RUNNING, policy=POLICY), []
    before = dict(engine.cluster.workloads)
    solving_here(
        engine,
        lambda: seen.append(engine.cluster.workloads == before and "extra" not in engine.cluster.nodes),
    )
    planned = await engine.plan(objects=objects(node("extra", cordoned=True), URGENT))
    assert [(nodes_of(each), each.proof.optimal) for each in planned.decisions] == [
        ([f"n{index}"], True) for index in range(3)
    ]
    assert turns_taken == [each.name for each in URGENT]
    assert len(seen) >= 3 and all(seen)


async def test_a_long_pass_lets_go_of_old_problems(clock, solver_only, monkeypatch):
    monkeypatch.setattr(passes, "_PROBLEMS_KEPT", 0)
    engine = solving_here(engine_with(clock, NODES, RUNNING, [job(name) for name in "abc"], policy=POLICY))
    turns = await engine.cycle(call := CycleCall(engine, (), {}))
    assert all(decision.proof.optimal for _, decision in turns)
    assert call._solutions and not call._problems.keys() >= call._solutions.keys()


async def test_a_cycle_takes_each_turn_once(clock, solver_only, turns_taken):
    engine = solving_here(engine_with(clock, NODES, RUNNING, [job(name) for name in "abc"], policy=POLICY))
    turns = await engine.cycle(CycleCall(engine, (), {}))
    assert turns_taken == [workload.name for workload, _ in turns] == list(map(full_name, "abc"))


@pytest.mark.parametrize("backfill", [False, True])
async def test_pauses_change_no_answer(clock, always_pauses, backfill):
    pending = [job("large", pods(4), queued_at=0), *URGENT[:2], job("small", queued_at=9)]
    engine = engine_with(clock, NODES, RUNNING[:3], pending, policy=Policy(backfill=backfill))
    before = dict(engine.cluster.workloads)
    alone = Scheduler(engine.policy, engine.cluster)
    task, looks = asyncio.create_task(engine.plan()), 0
    while not task.done():
        assert engine.cluster.workloads == before
        looks += 1
        await asyncio.sleep(0)
    assert looks > len(pending)
    assert task.result().decisions == alone.plan(alone.pending(), NOW)


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_an_abandoned_attempt_does_not_undo_a_real_change(
    clock, always_pauses, turns_taken, is_cancelled
):
    engine = engine_with(clock, NODES, RUNNING, URGENT)
    task = asyncio.create_task(engine.plan())
    while not turns_taken:
        await asyncio.sleep(0)
    engine.observe([Drop(Workload, each.name) for each in (URGENT[0], RUNNING[0])])
    after = dict(engine.cluster.workloads)
    if is_cancelled:
        task.cancel()
    await asyncio.wait([task])
    assert engine.cluster.workloads == after
    assert is_cancelled or [nodes_of(each) for each in task.result().decisions] == [["n0"], ["n1"]]


async def test_a_plan_that_would_keep_starting_again_ends_on_a_copy(clock, always_pauses, monkeypatch):
    monkeypatch.setattr(plan_call, "_PATIENCE_SECONDS", 0)
    async with engine_with(clock, NODES, RUNNING, URGENT) as engine:
        task, clusters = asyncio.create_task(engine.plan()), {}
        while not task.done():
            engine.sync(objects(node("spare", cordoned=engine.revision % 2 == 0)))
            clusters[engine.revision] = list(engine.cluster)
            await asyncio.sleep(0.01 if engine.plan_worker.calls else 0)
        planned = task.result()
        assert engine.plan_worker.calls == 1
    assert planned.revision < engine.revision
    assert planned.decisions == Scheduler(engine.policy, clusters[planned.revision]).plan(URGENT, NOW)


async def test_an_answer_without_the_solver_says_so(clock, solver_only):
    def die():
        raise UnavailableError("the solver process ended with status -9")

    engine = solving_here(engine_with(clock, NODES, RUNNING, URGENT[0]), die)
    [(_, in_cycle)] = await engine.cycle(CycleCall(engine, (), {}))
    for decision in (in_cycle, *(await engine.plan()).decisions, (await engine.reserve(URGENT[0])).decision):
        assert not decision.proof.optimal
        assert [each for each in decision.warnings if "the solver failed" in each]
