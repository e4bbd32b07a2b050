"""Queues do not evict each other for ever."""

import asyncio

from slicewright.model import Policy
from tests.e2e.objects import GPU, gpu_job, queues, rack
from tests.testbed.cluster import on_testbed


@on_testbed
async def test_a_loop_of_three_gangs_goes_round_once_and_shadow_mode_sees_it_too(cluster):
    await cluster.start(rack("a", 8), queues(GPU, a=32, b=32), policy=Policy(fair_sharing=True))
    shadow = cluster.start_replica(shadow=True)
    await cluster.run(gpu_job("large", 6, queue="a", priority="high"))
    cluster.create(gpu_job("small", 4, queue="a"), gpu_job("rival", 5, queue="b"))
    await asyncio.sleep(600)
    assert len(cluster.events("Preempted")) == 3
    assert cluster.suspended() == {"small", "rival"}
    await cluster.event("Waiting", "rival", "would close a loop")
    assert (shadow.metric("shadow_waiting"), shadow.metric("shadow_preempting")) == (2, 0)
    cluster.kube.delete(cluster.kube.get("Job", "small"))
    await cluster.running("rival", 5)
