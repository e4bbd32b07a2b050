"""One odd object or one stale watch pauses only what depends on it."""

import asyncio

import pytest

from slicewright.model import Fit
from tests.e2e.objects import GPU, KUEUE, block, foreign_slice, gpu_job, pod, queues, rack, template, tpu_job
from tests.faults.scenes import Outage, custom, gpu_job_set, is_left_alone, on_rack, urgent
from tests.testbed.api_rules import merged
from tests.testbed.api_server import Fault
from tests.testbed.cluster import on_testbed

MANY_RESOURCES = {f"example.com/r{index}": "1" for index in range(260)}


def foreign_pod(limits, node="odd-0"):
    containers = [{"name": "main", "resources": {"limits": limits}}]
    return pod("odd", template(GPU, 0, schedulerName="other", nodeName=node, containers=containers))


def odd_slice(**spec):
    return merged(foreign_slice("odd", "4x4x4", "elsewhere"), {"spec": spec})


ODD_OBJECTS = {
    "a bound pod with 260 resources": [*rack("odd", 1), foreign_pod(MANY_RESOURCES)],
    "one of our own bound pods with 260 resources": [
        *rack("odd", 1),
        merged(foreign_pod(MANY_RESOURCES | {GPU: "8"}), {"spec": {"schedulerName": "slicewright"}}),
    ],
    "a pending pod with 260 resources": [
        merged(foreign_pod(MANY_RESOURCES), {"spec": {"nodeName": None, "schedulerName": "slicewright"}})
    ],
    "a node with 260 resources": [merged(*rack("odd", 1), {"status": {"allocatable": MANY_RESOURCES}})],
    "a bound pod with a huge request": [*rack("odd", 1), foreign_pod({"memory": "9" * 30})],
    "a Slice with no partitions": [odd_slice(partitionIds=[])],
    "a Slice of no known shape": [odd_slice(topology="3x5")],
    "a RayJob of the wrong shape": [custom("ray.io/v1", "RayJob", "odd", {"rayClusterSpec": "none"})],
    "a PodGroup of no size": [custom("scheduling.x-k8s.io/v1alpha1", "PodGroup", "odd", {"minMember": -1})],
}


def make_stale(replica, kind):
    """Break the kind's watch, and fail every list of it. Set `seconds` of the result to 0 to end that."""
    outage = Outage(lambda call: call.method == "GET" and call.path.endswith(f"/{kind}"), Fault(500))
    replica.connection.intercept = outage
    replica.connection.break_watches(gone=True)
    return outage


@pytest.mark.parametrize("comes_first", [False, True])
@pytest.mark.parametrize("odd", ODD_OBJECTS)
@on_testbed
async def test_an_odd_object_stops_neither_scheduling_nor_preemption(cluster, odd, comes_first):
    # The odd pods take more than their node has, and no stand-in needs to judge them.
    cluster.checkers = [cluster.errors]
    cluster.create(ODD_OBJECTS[odd] if comes_first else ())
    leader = await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    cluster.create(() if comes_first else ODD_OBJECTS[odd])
    await asyncio.sleep(5)
    await cluster.run(gpu_job("victim", 2, **on_rack("a")))
    await cluster.run(urgent(2, **on_rack("a")))
    assert leader.leads()


@on_testbed
async def test_a_pod_with_260_resources_still_takes_its_gpus_and_plan_reads_the_rest(cluster):
    cluster.checkers = [cluster.errors]
    cluster.create(rack("a", 2), foreign_pod(MANY_RESOURCES | {GPU: "8"}, "a-0"), gpu_job("train", 1))
    await cluster.settle()
    [decision] = await cluster.fresh_decisions()
    assert isinstance(decision.outcome, Fit)
    await cluster.start()
    assert await cluster.running("train", 1) == ["a-1"]


@on_testbed
async def test_a_node_whose_pod_cannot_be_read_gets_no_gang_until_that_pod_goes(cluster):
    cluster.checkers = [cluster.errors]
    await cluster.start(rack("a", 1))
    [odd] = cluster.create(foreign_pod({"memory": "9" * 30, GPU: "8"}, "a-0"))
    cluster.create(gpu_job("train", 1))
    await cluster.waits("train")
    cluster.kube.delete(odd, grace=0)
    await cluster.running("train", 1)


@on_testbed
async def test_a_slice_with_no_partitions_does_not_stop_preemption_on_tpus(cluster):
    await cluster.start(block("a", 1), odd_slice(partitionIds=[]), preemptWithoutQueues=True)
    await cluster.run(tpu_job("victim", "4x4x4"))
    await cluster.run(tpu_job("urgent", "2x2x4", priority="high"))
    assert cluster.suspended() == {"victim"}


@pytest.mark.parametrize(
    "kind", ["rayjobs", "sparkapplications", "podgroups", "slices", "jobsets", "statefulsets"]
)
@on_testbed
async def test_jobs_start_and_preempt_while_a_kind_that_they_do_not_use_is_stale(cluster, kind):
    leader = await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    make_stale(leader, kind)
    await asyncio.sleep(20)
    await cluster.run(gpu_job("victim", 2))
    await cluster.run(urgent(2))
    assert leader.metric("stale_watches") >= 1


@on_testbed
async def test_a_replica_starts_although_one_crd_cannot_be_listed(cluster):
    cluster.service.on_start = lambda replica: make_stale(replica, "rayjobs")
    await cluster.start(rack("a", 2))
    assert len(await cluster.run(gpu_job("train", 2))) == 2


@pytest.mark.parametrize(
    ("kind", "owner", "pods"),
    [
        ("pods", gpu_job("train", 2), 2),
        ("nodes", gpu_job("train", 2), 2),
        ("jobs", gpu_job("train", 2), 2),
        ("jobsets", gpu_job_set("train", 2, 1), 2),
        ("slices", tpu_job("train", "2x2x4"), 4),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@on_testbed
async def test_a_gang_waits_while_a_kind_that_it_depends_on_is_stale(cluster, kind, owner, pods):
    leader = await cluster.start(rack("a", 2), block("t", 1))
    outage = make_stale(leader, kind)
    await asyncio.sleep(20)
    cluster.create(owner)
    await asyncio.sleep(60)
    assert (cluster.ever_bound("train"), cluster.slices()) == (set(), {})
    outage.seconds = 0
    await cluster.running("train", pods)


@on_testbed
async def test_nobody_is_preempted_by_quotas_that_may_be_out_of_date(cluster):
    leader = await cluster.start(rack("a", 2), queues(GPU, a=0, b=16))
    await cluster.run(gpu_job("borrower", 2, queue="a"))
    outage = make_stale(leader, "clusterqueues")
    await asyncio.sleep(20)
    cluster.create(gpu_job("owner", 2, queue="b"))
    await asyncio.sleep(60)
    assert cluster.suspended() == set()
    outage.seconds = 0
    await cluster.running("owner", 2)


@on_testbed
async def test_an_unreadable_queue_pauses_no_queue_that_shares_no_quota(cluster):
    flavor, local, queue = queues(GPU, team=16)
    odd = merged(
        queue, {"metadata": {"name": "odd"}, "spec": {"cohortName": "apart", "resourceGroups": "none"}}
    )
    await cluster.start(rack("a", 2), flavor, local, merged(queue, {"spec": {"cohortName": None}}), odd)
    await cluster.run(gpu_job("victim", 2, queue="team"))
    await cluster.run(urgent(2, queue="team"))
    assert cluster.suspended() == {"victim"}


@pytest.mark.parametrize(
    ("kind", "name", "is_needed"),
    [
        ("ResourceFlavor", "any", True),
        ("ResourceFlavor", "unused", False),
        ("ClusterQueue", "peer", True),
        ("ClusterQueue", "unused", False),
        ("Topology", "unused", False),
    ],
)
@on_testbed
async def test_an_unreadable_kueue_object_stops_preemption_only_where_it_is_used(
    cluster, kind, name, is_needed
):
    await cluster.start(rack("a", 2), queues(GPU, team=16, peer=0))
    await cluster.run(gpu_job("victim", 2, queue="team"))
    nonsense = {"spec": {"nodeLabels": 1, "resourceGroups": 1, "levels": 1}}
    if is_needed:
        cluster.kube.patch(cluster.kube.get(kind, name, ""), nonsense)
    else:
        cluster.create(
            {"apiVersion": f"{KUEUE}/v1beta2", "kind": kind, "metadata": {"name": name}} | nonsense
        )
    assert await is_left_alone(cluster, "victim", urgent(2, queue="team")) == is_needed
    if is_needed:
        await cluster.event("Waiting", "urgent", f"{kind} {name} cannot be read")


@on_testbed
async def test_nobody_is_preempted_while_disruption_budgets_are_stale(cluster):
    leader = await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run(gpu_job("victim", 2))
    outage = make_stale(leader, "poddisruptionbudgets")
    await asyncio.sleep(20)
    assert await is_left_alone(cluster, "victim", urgent(2))
    outage.seconds = 0
    await cluster.running("urgent", 2)
