"""A gang follows its volumes, and waits without harm for a claim or for its namespace's quota."""

from slicewright.model import Wait
from tests.e2e.objects import GPU, RACK, gpu_job, queues, rack
from tests.faults.scenes import is_left_alone, on_rack, urgent
from tests.manifests.documents import obj, priority_class
from tests.manifests.storage_objects import bound, csi_node, mounts
from tests.testbed.api_rules import merged
from tests.testbed.cluster import on_testbed

GPUS = f"requests.{GPU}"


def claim_in_rack(name):
    claim, volume = bound(where={RACK: name})
    return [merged(claim, {"metadata": {"namespace": "default"}}), volume]


def quota(gpus):
    return obj("ResourceQuota", "gpus", {"hard": {GPUS: str(gpus)}}, api_version="v1", namespace="default")


def reasons(cluster, gang):
    return " ".join(cluster.events("Waiting", gang))


@on_testbed
async def test_only_the_gang_in_the_rack_that_a_volume_reaches_is_preempted(cluster):
    await cluster.start(rack("a", 2), rack("b", 2), claim_in_rack("b"), preemptWithoutQueues=True)
    await cluster.run(gpu_job("near", 2, priority="middle", **on_rack("b")))
    await cluster.run(gpu_job("far", 2, **on_rack("a")))
    assert await is_left_alone(cluster, "far", urgent(2, **mounts("data")))
    assert sorted(await cluster.running("urgent", 2)) == ["b-0", "b-1"]


@on_testbed
async def test_a_gang_waits_for_its_claim_by_name_and_evicts_nobody_meanwhile(cluster):
    await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run(gpu_job("victim", 2))
    assert await is_left_alone(cluster, "victim", urgent(2, **mounts("data")))
    assert "PersistentVolumeClaim data does not exist" in reasons(cluster, "urgent")
    cluster.create(claim_in_rack("a"))
    await cluster.running("urgent", 2)


@on_testbed
async def test_a_suspended_job_is_not_resumed_while_the_quota_would_refuse_its_pods(cluster):
    await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run(gpu_job("middling", 2, priority="middle"))
    await cluster.run(urgent(2))
    cluster.create(quota(24), rack("b", 2))
    await cluster.settle(quiet=90)
    assert not cluster.uids("middling")
    assert "ResourceQuota default/gpus has 8 of 24" in reasons(cluster, "middling")
    [decision] = await cluster.fresh_decisions()
    assert isinstance(decision.outcome, Wait)
    await cluster.finish("urgent")
    await cluster.running("middling", 2)


@on_testbed
async def test_a_queued_gang_keeps_off_the_nodes_that_can_attach_no_more(cluster):
    limits = [csi_node("a-0", 0), csi_node("a-1", 1), csi_node("a-2", 0)]
    await cluster.start(rack("a", 3), claim_in_rack("a"), limits, queues(GPU, team=24))
    assert await cluster.run(gpu_job("train", 1, queue="team", **mounts("data"))) == ["a-1"]


@on_testbed
async def test_a_gang_whose_class_never_preempts_waits_for_room(cluster):
    polite = priority_class("polite", 10**6, preemptionPolicy="Never")
    await cluster.start(rack("a", 2), [polite], preemptWithoutQueues=True)
    await cluster.run(gpu_job("victim", 2))
    assert await is_left_alone(cluster, "victim", gpu_job("train", 2, priority="polite"))
    assert "preemptionPolicy is Never" in reasons(cluster, "train")
    await cluster.finish("victim")
    await cluster.running("train", 2)
