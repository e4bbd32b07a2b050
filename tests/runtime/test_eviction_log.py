"""What the engine remembers of evictions, however its caller carries them out."""

from operator import methodcaller

import pytest
from msgspec.structs import replace

from slicewright.model import Drop, Policy, Preempt, VictimReason, WaitCode, Workload
from slicewright.runtime import Engine
from tests.builders import GPU, HOUR, flatten, job, nodes_of, queue, rack, running, victims_of
from tests.core.preemption.test_loops import LARGE, RIVAL, SMALL, on
from tests.scheduling import reasons, waits

NODES = rack("n", 8)
QUEUES = flatten([queue(name, {GPU: 32}, cohort="all") for name in "ab"])


@pytest.fixture
def engine(clock):
    engine = Engine(Policy(fair_sharing=True), clock=clock)
    engine.observe([*NODES, *QUEUES, on(LARGE, 1), SMALL, RIVAL])
    return engine


async def plan(engine, workload):
    return (await engine.plan([workload])).decisions[0]


async def by_sync(engine, workload, victim):
    decision = (await engine.reserve(workload)).decision
    engine.observe([victim])
    engine.commit(workload.name)
    engine.observe([running(workload, nodes_of(decision))])


async def by_deletion(engine, workload, victim):
    """The victim is deleted and made again, and Sync never shows the preemptor running."""
    await engine.reserve(workload)
    engine.release(victim.name)
    engine.observe([Drop(Workload, victim.name)])
    engine.commit(workload.name)


async def by_plan(engine, workload, victim):
    decision = await plan(engine, workload)
    engine.observe([victim])
    engine.observe([running(workload, nodes_of(decision))])


async def by_another_scheduler(engine, workload, victim):
    engine.apply([running(workload, nodes_of(await plan(engine, workload))), victim])


async def go_round(engine, step=by_sync):
    for workload, victim in (RIVAL, LARGE), (SMALL, RIVAL), (LARGE, SMALL):
        assert [f"default/{each}" for each in victims_of(await plan(engine, workload))] == [victim.name]
        await step(engine, workload, victim)


@pytest.mark.parametrize("step", [by_sync, by_deletion, by_plan, by_another_scheduler])
async def test_a_loop_goes_round_once(engine, step):
    if step is by_deletion:
        engine.observe([Drop(Workload, SMALL.name), Drop(Workload, RIVAL.name)])
    await go_round(engine, step)
    assert reasons(await plan(engine, RIVAL), WaitCode.PREEMPTION_LOOP)
    assert reasons((await engine.reserve(RIVAL)).decision, WaitCode.PREEMPTION_LOOP)


async def test_a_hold_that_is_given_up_leaves_no_trace(engine):
    assert isinstance((await engine.reserve(RIVAL)).decision.outcome, Preempt)
    engine.release(RIVAL.name)
    engine.observe([Drop(Workload, LARGE.name)])
    assert not engine.scheduler.evictions


@pytest.mark.parametrize(
    "change",
    [Drop(Workload, SMALL.name), replace(SMALL, priority=1), replace(QUEUES[0], strict_fifo=True)],
    ids=["a workload is deleted", "its priority changes", "a queue changes"],
)
async def test_a_change_to_the_loop_ends_the_wait_at_once(engine, change):
    await go_round(engine)
    engine.observe([change])
    assert victims_of(await plan(engine, RIVAL)) == {"large"}


@pytest.mark.parametrize("change", [job("new", queue="a"), replace(NODES[7], cordoned=True)])
async def test_another_change_ends_it_within_an_hour(engine, clock, change):
    await go_round(engine)
    engine.observe([change])
    assert waits(await plan(engine, RIVAL))
    clock.time += HOUR
    assert victims_of(await plan(engine, RIVAL)) == {"large"}


async def test_the_same_objects_again_are_no_change(engine, clock):
    await go_round(engine)
    clock.time += HOUR
    engine.observe(list(engine.cluster))
    assert waits(await plan(engine, RIVAL))


async def test_a_copy_of_the_cluster_has_the_history(engine):
    await go_round(engine)
    ask = methodcaller("decide", RIVAL, engine.now())
    async with engine:
        decision = await engine.plan_worker.run_on_copy(ask, engine.scheduler, list(engine.cluster))
    assert reasons(decision, WaitCode.PREEMPTION_LOOP)


async def test_a_loop_through_a_victim_that_never_came_back_lapses(engine, clock):
    engine.observe([Drop(Workload, SMALL.name), Drop(Workload, RIVAL.name)])
    await go_round(engine, by_deletion)
    assert waits(await plan(engine, RIVAL))
    clock.time += HOUR
    assert victims_of(await plan(engine, RIVAL)) == {"large"}


async def test_a_victim_that_comes_back_with_another_priority_starts_afresh(engine):
    engine.observe([Drop(Workload, SMALL.name), Drop(Workload, RIVAL.name)])
    await go_round(engine, by_deletion)
    assert victims_of(await plan(engine, replace(RIVAL, priority=1))) == {"large"}
    assert waits(await plan(engine, RIVAL))
    engine.observe([replace(SMALL, priority=1)])
    assert victims_of(await plan(engine, RIVAL)) == {"large"}


async def test_a_typed_workload_that_arrives_may_evict_one_that_was_evicted_twice(clock):
    engine, low, waiting = Engine(Policy(), clock=clock), job("low"), job("waiting", priority=1)
    engine.observe([*rack("n", 1), running(low, ["n1"]), waiting])
    for name in ("first", "second"):
        engine.scheduler.evictions.record(job(name), low, VictimReason.IN_CLUSTER_QUEUE, engine.now())
    assert reasons(await plan(engine, waiting), WaitCode.PREEMPTION_LOOP)
    assert victims_of((await engine.reserve(job("new", priority=1))).decision) == {"low"}
