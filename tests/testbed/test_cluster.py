"""The controller does its everyday work on the test bed."""

from tests.e2e.objects import GPU, block, gpu_job, job_set, pod_group, rack, template, tpu_job
from tests.testbed.cluster import on_testbed


@on_testbed
async def test_a_gang_starts_whole_once_there_is_room(cluster):
    service = await cluster.start(rack("a", 3))
    await cluster.run(gpu_job("first", 2))
    cluster.create(gpu_job("second", 2))
    await cluster.waits("second")
    await cluster.settle()
    assert cluster.ever_bound("second") == set()
    await cluster.finish("first")
    assert len(set(await cluster.running("second", 2))) == 2
    await cluster.event("Started", "second")
    assert service.metric("plans_total", result="started") == 2


@on_testbed
async def test_victims_are_suspended_or_evicted_and_spend_no_retry(cluster):
    await cluster.start(rack("a", 4), preemptWithoutQueues=True)
    await cluster.run(gpu_job("victim", 2))
    await cluster.run_group(pod_group("plain", 2, template(GPU, 8)))
    await cluster.run(gpu_job("urgent", 4, priority="high"))
    assert (cluster.suspended(), cluster.pods("plain")) == ({"victim"}, [])
    await cluster.finish("urgent")
    await cluster.running("victim", 2)
    assert cluster.retries_spent("victim") == 0


@on_testbed
async def test_a_gang_whose_slice_fails_restarts_on_a_new_one(cluster):
    await cluster.start(block("a", 1))
    await cluster.run(tpu_job("train", "2x2x4"))
    [failed], before = cluster.slices(), cluster.uids("train")
    cluster.fail_slice(failed)
    await cluster.event("SliceFailed", "train")
    await cluster.settle()
    await cluster.running("train", 4)
    assert set(before).isdisjoint(cluster.uids("train"))


@on_testbed
async def test_each_job_of_a_job_set_gets_a_slice(cluster):
    await cluster.start(block("a", 1))
    assert len(await cluster.run(job_set("train", "2x2x2", 3))) == 6
    assert len(cluster.slices()) == 3


@on_testbed
async def test_the_standby_finishes_the_preemption_of_a_killed_leader(cluster):
    leader = await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    standby = cluster.start_replica()
    await cluster.run(gpu_job("victim", 2))
    cluster.linger("victim")
    cluster.create(gpu_job("urgent", 2, priority="high"))
    await cluster.event("Preempted", "victim")
    leader.kill()
    cluster.kubelets.end_lingering()
    await cluster.running("urgent", 2)
    assert (cluster.service.leader, standby.metric("preemptions_total")) == (standby, 0)
