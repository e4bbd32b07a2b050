"""The controller starts what `plan` would start, whatever changes while it decides."""

import asyncio

import pytest

from slicewright.core.scheduler import Scheduler
from slicewright.model import Fit, Policy
from slicewright.runtime import passes
from tests.e2e.objects import GPU, gpu_job, queues, rack
from tests.faults.scenes import VOLUME, on_rack, urgent
from tests.testbed.api_rules import merged
from tests.testbed.api_server import Fault
from tests.testbed.cluster import on_testbed


async def started_by_plan(cluster):
    decisions = await cluster.fresh_decisions()
    return {each.workload.partition("/")[2] for each in decisions if isinstance(each.outcome, Fit)}


@on_testbed
async def test_the_owner_of_the_quota_starts_ahead_of_a_borrower_of_higher_priority(cluster):
    cluster.create(rack("a", 2), queues(GPU, a=0, b=16), urgent(2, "borrower", queue="a"))
    await asyncio.sleep(5)
    cluster.create(gpu_job("owner", 2, queue="b"))
    await asyncio.sleep(5)
    assert await started_by_plan(cluster) == {"owner"}
    await cluster.start()
    await cluster.running("owner", 2)
    await cluster.settle()
    assert cluster.ever_bound("borrower") == set()


@on_testbed
async def test_the_owner_of_the_quota_gets_the_room_that_falls_free(cluster):
    await cluster.start(rack("a", 2), queues(GPU, a=0, b=16))
    await cluster.run(urgent(2, "first", queue="b"))
    cluster.create(urgent(2, "borrower", queue="a"), gpu_job("owner", 2, queue="b"))
    await cluster.settle()
    await cluster.finish("first")
    await cluster.running("owner", 2)
    assert cluster.ever_bound("borrower") == set()


@pytest.mark.parametrize(
    ("fair_sharing", "winner", "loser"), [(True, "modest", "greedy"), (False, "greedy", "modest")]
)
@on_testbed
async def test_under_fair_sharing_the_queue_with_the_smaller_share_goes_first(
    cluster, fair_sharing, winner, loser
):
    policy = Policy(fair_sharing=fair_sharing)
    leader = await cluster.start(rack("a", 2), queues(GPU, a=0, b=0, lender=16), policy=policy)
    await cluster.run(urgent(1, "running", queue="a"))
    await leader.stop()
    cluster.create(urgent(1, "greedy", queue="a"), gpu_job("modest", 1, queue="b"))
    await asyncio.sleep(5)
    assert await started_by_plan(cluster) == {winner}
    await cluster.start(policy=policy)
    await cluster.running(winner, 1)
    await cluster.settle()
    assert cluster.ever_bound(loser) == set()


@on_testbed
async def test_a_strict_queue_lets_nothing_pass_its_first_gang(cluster):
    flavor, local, queue = queues(GPU, team=24)
    await cluster.start(
        rack("a", 3), flavor, local, merged(queue, {"spec": {"queueingStrategy": "StrictFIFO"}})
    )
    await cluster.run(gpu_job("running", 2, queue="team"))
    for name, pods in (("large", 3), ("small", 1)):
        cluster.create(gpu_job(name, pods, queue="team"))
        await cluster.settle()
    assert (await started_by_plan(cluster), cluster.ever_bound("small")) == (set(), set())
    await cluster.finish("running")
    await cluster.running("large", 3)


@pytest.mark.parametrize("nth_write", range(1, 9))
@on_testbed
async def test_room_that_falls_free_during_a_pass_goes_to_the_first_in_line(cluster, nth_write):
    leader = await cluster.start(rack("a", 1))
    await cluster.run(gpu_job("running", 1))
    between = [gpu_job(f"between{at}", 1, priority="middle", **on_rack("b")) for at in range(6)]
    cluster.create(urgent(1, **on_rack("a")), between, gpu_job("last", 1, **on_rack("a")))
    await cluster.settle()
    writes = []

    def end_the_job_during_a_slow_write(call):
        if call.method == "GET" or "/leases" in call.path:
            return None
        writes.append(call)
        if len(writes) == nth_write:
            cluster.kubelets.end(*cluster.pods("running"), "Succeeded")
        return Fault(200, delay=1.5)

    leader.connection.intercept = end_the_job_during_a_slow_write
    cluster.create(rack("b", 6))
    await cluster.running("urgent", 1)
    assert cluster.ever_bound("last") == set()


@on_testbed
async def test_room_that_falls_free_between_two_decisions_goes_to_the_first_in_line(cluster, monkeypatch):
    # Deciding takes no virtual time, so the pass would never pause by itself.
    monkeypatch.setattr(passes, "_TURN_SECONDS", -1)
    await cluster.start(rack("a", 1))
    await cluster.run(gpu_job("running", 1))
    cluster.create(
        urgent(1), (gpu_job(f"between{at}", 2, priority="middle") for at in range(20)), gpu_job("last", 1)
    )
    await cluster.settle()
    decide = Scheduler.decide

    def end_the_job_meanwhile(scheduler, workload, *args, **options):
        for each in cluster.pods("running") if workload.name == "default/between0" else ():
            cluster.kubelets.end(each, "Succeeded")
        return decide(scheduler, workload, *args, **options)

    monkeypatch.setattr(Scheduler, "decide", end_the_job_meanwhile)
    await cluster.running("urgent", 1)
    assert cluster.ever_bound("last") == set()


@pytest.mark.parametrize("options", [{}, VOLUME], ids=["plain", "volume"])
@on_testbed
async def test_the_first_in_line_keeps_its_turn_although_the_scheduler_is_slow_to_ask(cluster, options):
    await cluster.start(rack("a", 3))
    await cluster.run(gpu_job("running", 2))
    cluster.create(urgent(2, **options), gpu_job("last", 2))
    await cluster.settle()
    cluster.scheduler.cycle_seconds = 0.5
    await cluster.finish("running")
    await cluster.running("urgent", 2)
    assert cluster.ever_bound("last") == set()
