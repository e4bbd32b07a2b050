"""A running gang is stopped only for a pod that it has lost, and its later pods keep to its quota."""

import asyncio

import pytest

from slicewright.kube.objects import node_of
from tests.e2e.objects import GPU, block, gpu_job, in_group, job, queues, rack, template, tpu_job, with_spec
from tests.faults.scenes import Outage, change_leader, on_rack
from tests.testbed.api_server import Fault
from tests.testbed.cluster import on_testbed

LONG = 1000


def scale(cluster, name, pods):
    cluster.kube.patch(cluster.kube.get("Job", name), {"spec": {"parallelism": pods}})


def bound(cluster, name):
    return [pod for pod in cluster.pods(name) if node_of(pod)]


@pytest.mark.parametrize("leader_changes", [False, True])
@on_testbed
async def test_a_gang_that_cannot_replace_a_lost_pod_waits_whole(cluster, leader_changes):
    await cluster.start(rack("a", 3))
    lost, *_ = await cluster.run(gpu_job("train", 3))
    cluster.kill_node(lost)
    await asyncio.sleep(cluster.kubelets.toleration_seconds)
    await cluster.waits("train")
    if leader_changes:
        await change_leader(cluster)
    await cluster.until(cluster.suspended, "the gang is suspended", LONG)
    await cluster.event("RolledBack", "train", "could not be replaced")


@pytest.mark.parametrize("leader_changes", [False, True])
@on_testbed
async def test_a_pod_that_succeeds_is_not_lost(cluster, leader_changes):
    await cluster.start(rack("a", 5))
    dead, *_ = await cluster.run(gpu_job("train", 4))
    cluster.kill_node(dead)
    await asyncio.sleep(LONG)
    await cluster.running("train", 4)
    if leader_changes:
        await change_leader(cluster)
    cluster.kubelets.end(cluster.pods("train")[-1], "Succeeded")
    await asyncio.sleep(LONG)
    await cluster.running("train", 3)
    assert cluster.events("RolledBack") == []


@on_testbed
async def test_a_lost_pod_gets_the_only_free_node_when_a_lower_rank_has_succeeded(cluster):
    await cluster.start(rack("a", 4))
    nodes = await cluster.run(gpu_job("train", 4))
    cluster.kubelets.end(cluster.pods("train")[0], "Succeeded")
    await asyncio.sleep(LONG)
    cluster.kill_node(nodes[-1])
    await asyncio.sleep(LONG)
    assert await cluster.running("train", 3) == [*nodes[1:3], nodes[0]]
    assert cluster.events("RolledBack") == []


@on_testbed
async def test_a_job_of_short_pods_runs_on_although_one_always_waits(cluster):
    leader = await cluster.start(rack("a", 8), gangSeconds=20)
    await cluster.run(with_spec(gpu_job("sweep", 8), completions=1000))
    leader.connection.latency = 1.5
    for _ in range(60):
        cluster.kubelets.end(bound(cluster, "sweep")[0], "Succeeded")
        await asyncio.sleep(1)
    assert cluster.events("RolledBack") == []


@pytest.mark.parametrize("leader_changes", [False, True])
@pytest.mark.parametrize("sizes", [(2, 6), (4, 2, 3), (4, 2, 4)])
@on_testbed
async def test_a_job_that_is_scaled_up_keeps_its_pods_while_the_new_ones_wait(cluster, sizes, leader_changes):
    first, *between, last = sizes
    await cluster.start(rack("a", 4))
    await cluster.run(with_spec(gpu_job("train", first), completions=20))
    for pods in between:
        scale(cluster, "train", pods)
    await cluster.running("train", 2)
    await cluster.run(gpu_job("other", 2))
    before = cluster.uids("train")
    scale(cluster, "train", last)
    await cluster.waits("train")
    if leader_changes:
        await change_leader(cluster)
    await asyncio.sleep(LONG)
    assert set(before) < set(cluster.uids("train"))
    assert cluster.events("RolledBack") == []
    await cluster.settle(quiet=120)


@on_testbed
async def test_a_new_leader_does_not_stop_a_job_that_has_grown_only_in_part(cluster):
    await cluster.start(rack("a", 4))
    await cluster.run(with_spec(gpu_job("train", 2), completions=20))
    scale(cluster, "train", 6)
    await cluster.waits("train")
    await change_leader(cluster)
    await asyncio.sleep(LONG)
    assert (len(bound(cluster, "train")), cluster.events("RolledBack")) == (4, [])


@pytest.mark.parametrize("pause", [0, LONG])
@on_testbed
async def test_a_job_that_is_scaled_down_and_up_again_waits_for_its_quota(cluster, pause):
    await cluster.start(rack("a", 4), rack("b", 2), queues(GPU, team=32))
    await cluster.run(gpu_job("train", 4, queue="team", **on_rack("a")))
    scale(cluster, "train", 2)
    await asyncio.sleep(pause)
    await cluster.run(gpu_job("other", 2, queue="team", **on_rack("b")))
    scale(cluster, "train", 4)
    await cluster.waits("train", "queue team has 0 left")
    await asyncio.sleep(LONG)
    assert len(bound(cluster, "train")) == 2
    await cluster.finish("other")
    await cluster.running("train", 4)


@pytest.mark.parametrize(("quota", "starts"), [(8, False), (16, True)])
@on_testbed
async def test_a_replacement_that_asks_for_more_needs_the_quota(cluster, quota, starts):
    def enlarge(obj, old):
        if obj["kind"] == "Pod" and old is None:
            obj["spec"] = obj["spec"] | {"containers": template(GPU, 8)["spec"]["containers"]}

    await cluster.start(rack("a", 2), queues(GPU, team=quota))
    await cluster.run(job("train", 2, template(GPU, 4), "team"))
    cluster.kube.admit.append(enlarge)
    cluster.kubelets.end(cluster.pods("train")[0], "Failed")
    await asyncio.sleep(100)
    assert len(bound(cluster, "train")) == 1 + starts


@on_testbed
async def test_a_lost_pod_is_replaced_although_its_queue_has_shrunk(cluster):
    await cluster.start(rack("a", 3), queues(GPU, team=16))
    lost, _ = await cluster.run(gpu_job("train", 2, queue="team"))
    *_, smaller = queues(GPU, team=8)
    cluster.kube.patch(cluster.kube.get("ClusterQueue", "team"), {"spec": smaller["spec"]})
    cluster.kill_node(lost)
    await asyncio.sleep(LONG)
    assert lost not in await cluster.running("train", 2)


@on_testbed
async def test_a_group_on_slices_starts_again_whole_when_a_member_is_submitted_again(cluster):
    first, second = (in_group(tpu_job(name, "2x2x2"), "both", 4) for name in ("first", "second"))
    await cluster.start(block("a", 1), first, second)
    await cluster.running("first", 2)
    cluster.kube.delete(cluster.kube.get("Job", "first"))
    await cluster.settle()
    cluster.create(first)
    await cluster.running("first", 2, LONG)
    await cluster.running("second", 2)


@on_testbed
async def test_a_new_leader_that_gets_the_signing_key_late_still_sees_a_lost_pod(cluster):
    leader = await cluster.start(rack("a", 3))
    lost, *_ = await cluster.run(gpu_job("train", 3))
    cluster.kill_node(lost)
    await asyncio.sleep(cluster.kubelets.toleration_seconds + 5)
    leader.kill()
    cluster.start_replica().connection.intercept = Outage(lambda call: "/secrets" in call.path, Fault(403), 1)
    await cluster.until(cluster.suspended, "the gang is suspended", LONG)
