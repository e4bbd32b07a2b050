"""A running gang is charged the quota that it was admitted with, whatever changes around it."""

import asyncio
import json

import pytest

from slicewright.kube.objects import annotations_of, node_of
from slicewright.manifests import PLANNED_ANNOTATION
from tests.e2e.objects import GPU, KUEUE, RACK, gpu_job, queues, rack, with_spec
from tests.faults.scenes import Outage, change_leader, gpu_job_set, is_left_alone
from tests.testbed.api_rules import merged
from tests.testbed.api_server import Fault
from tests.testbed.cluster import on_testbed


def queue_with_flavors(**racks):
    """Return the queue `team`, with 16 GPUs in each flavor. A flavor is one rack, or else any node."""
    any_flavor, local, queue = queues(GPU, team=16)
    flavors = [
        merged(any_flavor, {"metadata": {"name": name}, "spec": {"nodeLabels": {RACK: on} if on else {}}})
        for name, on in racks.items()
    ]
    quotas = [{"name": name, "resources": [{"name": GPU, "nominalQuota": 16}]} for name in racks]
    return [
        *flavors,
        local,
        with_spec(queue, resourceGroups=[{"coveredResources": [GPU], "flavors": quotas}]),
    ]


async def charged(cluster, name):
    """Return the gang's ClusterQueue and usage, on which the leader and a snapshot must agree."""
    await asyncio.sleep(5)
    views = (cluster.service.leader.engine, await cluster.snapshot())
    held = (each.cluster.workloads[f"default/{name}"].admission for each in views)
    [(queue, usage)] = {(each.cluster_queue, each.usage) for each in held}
    return queue, {flavor: amount for (flavor, _), amount in usage}


@pytest.mark.parametrize("leader_changes", [False, True])
@on_testbed
async def test_flavors_that_share_nodes_each_keep_their_quota(cluster, leader_changes):
    await cluster.start(rack("a", 6), queue_with_flavors(default="", spot="a"))
    await cluster.run(gpu_job("first", 2, queue="team"))
    await cluster.run(gpu_job("second", 2, queue="team"))
    if leader_changes:
        await change_leader(cluster)
    assert await charged(cluster, "second") == ("team", {"spot": 16})
    cluster.create(gpu_job("third", 2, queue="team"))
    await cluster.settle()
    assert cluster.ever_bound("third") == set()


@pytest.mark.parametrize("gone", [("Node", "b-0"), ("LocalQueue", "team")])
@on_testbed
async def test_a_gang_stays_charged_when_an_object_that_led_to_its_quota_goes(cluster, gone):
    await cluster.start(rack("b", 2), queue_with_flavors(first="a", second="b"))
    await cluster.run(gpu_job("train", 2, queue="team"))
    cluster.kube.delete(cluster.kube.get(*gone))
    assert await charged(cluster, "train") == ("team", {"second": 16})


@on_testbed
async def test_a_new_leader_that_cannot_list_an_owner_still_charges_its_pods(cluster):
    leader = await cluster.start(rack("a", 4), queues(GPU, team=16))
    await cluster.run(
        merged(gpu_job_set("first", 1, 2), {"metadata": {"labels": {f"{KUEUE}/queue-name": "team"}}})
    )
    leader.kill()
    cluster.create(gpu_job("second", 2, queue="team"))
    replica = cluster.start_replica()
    replica.connection.intercept = Outage(lambda call: "/jobsets" in call.path, Fault(500))
    await cluster.until(replica.leads, "the replica leads")
    await cluster.waits("second", "queue team has 0 left")
    assert cluster.ever_bound("second") == set()


@pytest.mark.parametrize("leader_changes", [False, True])
@on_testbed
async def test_a_job_that_started_with_fewer_pods_is_charged_only_for_those(cluster, leader_changes):
    await cluster.start(rack("a", 4), queues(GPU, team=16, other=16))
    await cluster.run(gpu_job("neighbour", 2, queue="other", priority="high"))
    least = {"metadata": {"annotations": {f"{KUEUE}/job-min-parallelism": "2"}}}
    cluster.create(merged(gpu_job("elastic", 4, queue="team"), least))
    await cluster.event("Started", "elastic")
    if leader_changes:
        await change_leader(cluster)
    assert await charged(cluster, "elastic") == ("team", {"any": 16})
    cluster.kube.delete(cluster.kube.get("Job", "neighbour"))
    assert await is_left_alone(cluster, "elastic", gpu_job("next", 2, queue="other"))


@on_testbed
async def test_quota_that_falls_free_goes_to_a_growing_gang_or_a_waiting_one_but_not_to_both(cluster):
    await cluster.start(rack("a", 8), queues(GPU, team=32))
    await cluster.run(gpu_job("train", 4, queue="team"))
    cluster.kube.patch(cluster.kube.get("Job", "train"), {"spec": {"parallelism": 2}})
    await cluster.run(gpu_job("first", 2, queue="team"))
    cluster.kube.patch(cluster.kube.get("Job", "train"), {"spec": {"parallelism": 4}})
    cluster.create(gpu_job("second", 2, queue="team"))
    await cluster.waits("train", "queue team has 0 left")
    assert await charged(cluster, "train") == ("team", {"any": 16})
    await cluster.finish("first")
    await cluster.settle()
    assert sum(bool(node_of(pod)) for name in ("train", "second") for pod in cluster.pods(name)) == 4


@on_testbed
async def test_a_gang_that_is_scaled_up_again_between_two_leaders_waits_for_its_quota(cluster):
    leader = await cluster.start(rack("a", 8), queues(GPU, team=32))
    await cluster.run(gpu_job("train", 4, queue="team"))
    cluster.kube.patch(cluster.kube.get("Job", "train"), {"spec": {"parallelism": 2}})
    await cluster.run(gpu_job("other", 2, queue="team"))
    await cluster.settle()
    leader.kill()
    cluster.kube.patch(cluster.kube.get("Job", "train"), {"spec": {"parallelism": 4}})
    cluster.start_replica()
    await cluster.waits("train", "queue team has 0 left")


@on_testbed
async def test_a_user_cannot_move_the_charge_to_another_queue(cluster):
    await cluster.start(rack("a", 2), queues(GPU, team=16, other=16))
    await cluster.run(gpu_job("train", 2, queue="team"))
    for pod in cluster.pods("train"):
        edited = json.loads(annotations_of(pod)[PLANNED_ANNOTATION]) | {"clusterQueue": "other"}
        cluster.kube.patch(pod, {"metadata": {"annotations": {PLANNED_ANNOTATION: json.dumps(edited)}}})
    assert await charged(cluster, "train") == ("team", {"any": 16})
