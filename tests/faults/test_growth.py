"""Pods that are added to a running gang wait their turn, keep to the gang, and leave with it."""

import asyncio

import pytest

from slicewright.kube.objects import is_terminating, labels_of, node_of
from slicewright.model import Fit, Preempt
from tests.e2e.objects import (
    GKE,
    GPU,
    KUEUE,
    RACK,
    TPU,
    block,
    gpu_job,
    in_group,
    job,
    queues,
    rack,
    slice_template,
    template,
    with_spec,
)
from tests.faults.scenes import Outage, change_leader, custom, has_recorded_plan, on_rack, urgent
from tests.faults.test_held_quota import charged, queue_with_flavors
from tests.testbed.api_rules import merged
from tests.testbed.api_server import Fault
from tests.testbed.cluster import on_testbed
from tests.testbed.stand_ins.operators import RayClusterController, RayJobController, SparkOperator

LONG = 1000
IN_TEAM = {"metadata": {"labels": {f"{KUEUE}/queue-name": "team"}}}
ANY = [{"operator": "Exists"}]
HEAD = template("cpu", 1, tolerations=ANY)
V5P = {f"{GKE}gke-tpu-accelerator": "tpu-v5p-slice", f"{GKE}gke-tpu-topology": "2x2x2"}
STATIC_SLICE = {"hosts": 2, "pods": template(TPU, 4, nodeSelector=V5P)}


def pool(name, hosts):
    chips = {"metadata": {"labels": V5P | {f"{GKE}gke-nodepool": name}}}
    chips |= {"spec": {"taints": None}, "status": {"allocatable": {TPU: "4"}}}
    return [merged(node, chips) for node in rack(name, hosts)]


def scalable(pods, name="train", **options):
    return with_spec(gpu_job(name, pods, **options), completions=20)


def scale(cluster, pods, name="train"):
    cluster.kube.patch(cluster.kube.get("Job", name), {"spec": {"parallelism": pods}})


def bound(cluster, name="train"):
    return [node_of(pod) for pod in cluster.pods(name) if node_of(pod) and not is_terminating(pod)]


def workers(replicas, hosts=1, name="gpu", pods=None):
    return {
        "groupName": name,
        "replicas": replicas,
        "numOfHosts": hosts,
        "template": pods or template(GPU, 8),
    }


def autoscaled(*groups):
    return {
        "headGroupSpec": {"template": HEAD},
        "workerGroupSpecs": [*groups],
        "enableInTreeAutoscaling": True,
    }


def ray(*groups):
    return custom("ray.io/v1", "RayCluster", "ray", autoscaled(*groups))


def autoscale(cluster, *groups):
    [owner] = cluster.kube.list("RayCluster")
    cluster.kube.patch(owner, {"spec": {"workerGroupSpecs": [*groups]}})


def worker_nodes(cluster):
    return [node_of(pod) for pod in cluster.pods("ray") if node_of(pod) and "ray.io/group" in labels_of(pod)]


@pytest.mark.parametrize("leader_changes", [False, True])
@on_testbed
async def test_added_pods_wait_behind_an_older_gang_and_before_a_newer_one(cluster, leader_changes):
    await cluster.start(rack("a", 8), queues(GPU, team=32))
    for owner in (scalable(2, queue="team"), *(gpu_job(name, 1, queue="team") for name in ("one", "two"))):
        await cluster.run(owner)
    cluster.create(gpu_job("older", 1, queue="team"))
    await asyncio.sleep(5)
    scale(cluster, 3)
    await cluster.waits("train", "queue team has 0 left")
    cluster.create(gpu_job("newer", 1, queue="team"))
    if leader_changes:
        await change_leader(cluster)
    await cluster.finish("one")
    await cluster.running("older", 1)
    assert len(bound(cluster)) == 2
    await cluster.finish("two")
    await cluster.running("train", 3)
    await cluster.event("Grew", "train")
    assert await charged(cluster, "train") == ("team", {"any": 24})
    assert cluster.ever_bound("newer") == set()


@on_testbed
async def test_a_snapshot_shows_what_the_controller_then_does(cluster):
    leader = await cluster.start(rack("a", 4), rack("b", 1), preemptWithoutQueues=True)
    await cluster.run(scalable(2, one_rack=True, priority="high"))
    await cluster.run(gpu_job("low", 1, **on_rack("a")))
    leader.kill()
    scale(cluster, 5)
    await asyncio.sleep(5)
    fit, preempt, _ = (each.outcome for each in await cluster.fresh_decisions())
    assert (type(fit), type(preempt), preempt.victims[0].workload) == (Fit, Preempt, "default/low")
    cluster.start_replica()
    await cluster.until(lambda: len(bound(cluster)) == 4, "it has grown by two")
    await cluster.settle()
    assert bound(cluster)[2:] == [each.placement.pod_sets[0].nodes[0] for each in (fit, preempt)]


@on_testbed
async def test_added_pods_stay_in_the_gangs_flavor(cluster):
    await cluster.start(rack("a", 2), rack("b", 3), queue_with_flavors(first="a", second="b"))
    await cluster.run(gpu_job("before", 2, queue="team"))
    await cluster.run(scalable(1, queue="team"))
    await cluster.finish("before")
    scale(cluster, 3)
    await asyncio.sleep(LONG)
    assert [node[0] for node in bound(cluster)] == ["b", "b"]
    assert await charged(cluster, "train") == ("team", {"second": 16})
    assert cluster.events("RolledBack") == []


@on_testbed
async def test_added_pods_prefer_the_domain_that_the_gang_is_in(cluster):
    await cluster.start(rack("a", 1), rack("b", 4))
    owner = scalable(2)
    owner["spec"]["template"]["metadata"]["annotations"] = {f"{KUEUE}/podset-preferred-topology": RACK}
    await cluster.run(owner)
    scale(cluster, 3)
    assert {node[0] for node in await cluster.running("train", 3)} == {"b"}
    scale(cluster, 5)
    await cluster.running("train", 5)


@on_testbed
async def test_runs_of_a_topology_layer_are_added_whole_and_a_lost_pod_returns_to_its_run(cluster):
    await cluster.start(rack("a", 2), rack("b", 1), rack("c", 1))
    owner = scalable(2)
    owner["spec"]["template"]["metadata"]["annotations"] = {
        f"{KUEUE}/podset-slice-required-topology": RACK,
        f"{KUEUE}/podset-slice-size": "2",
    }
    await cluster.run(owner)
    scale(cluster, 4)
    await cluster.waits("train")
    cluster.create(rack("d", 3))
    nodes = await cluster.running("train", 4)
    assert [node[0] for node in nodes] == [*"aadd"]
    cluster.kill_node(nodes[-1])
    await asyncio.sleep(LONG)
    assert [node[0] for node in await cluster.running("train", 4)] == [*"aadd"]


@on_testbed
async def test_a_gang_is_preempted_with_the_pods_that_it_has_gained_and_those_that_wait(cluster):
    await cluster.start(rack("a", 3), preemptWithoutQueues=True)
    await cluster.run(scalable(2))
    scale(cluster, 4)
    await cluster.until(lambda: len(bound(cluster)) == 3, "it has grown")
    await cluster.run(urgent(3))
    await cluster.settle()
    assert (cluster.pods("train"), cluster.retries_spent("train")) == ([], 0)


@pytest.mark.parametrize("leader_changes", [False, True])
@pytest.mark.parametrize(("hosts", "gpus"), [(1, 24), (2, 32), (1, 0)])
@on_testbed
async def test_a_ray_cluster_that_asked_for_too_much_comes_back_as_it_ran(
    cluster, hosts, gpus, leader_changes
):
    RayClusterController(cluster.kube)
    await cluster.start(rack("a", 4), quota(gpus), merged(ray(workers(0, hosts)), IN_TEAM))
    await cluster.running("ray", 1)
    autoscale(cluster, workers(6, hosts))
    await cluster.settle()
    await cluster.run(job("urgent", 4, template("cpu", 200, priority="high", tolerations=ANY), "team"))
    assert cluster.suspended("RayCluster") == {"ray"}
    if leader_changes:
        await change_leader(cluster)
    await cluster.finish("urgent")
    await cluster.settle()
    assert (len(bound(cluster, "ray")), await gpus_charged(cluster, "ray")) == (1 + gpus // 8, gpus)
    assert cluster.events("PlanFailed") + cluster.events("RolledBack") == []
    queue = cluster.kube.get("ClusterQueue", "team")
    cluster.kube.patch(queue, {"spec": quota(96)[-1]["spec"]})
    cluster.create(rack("b", 8))
    await cluster.running("ray", 1 + 6 * hosts)


@on_testbed
async def test_a_new_leader_finishes_the_preemption_for_an_added_pod(cluster):
    await cluster.start(rack("a", 4), preemptWithoutQueues=True)
    before = await cluster.run(scalable(2, priority="high"))
    for name in ("one", "two"):
        await cluster.run(gpu_job(name, 1))
        cluster.linger(name)
    scale(cluster, 3)
    victims = await cluster.until(cluster.suspended, "a victim is suspended")
    await change_leader(cluster)
    await asyncio.sleep(10)
    cluster.kubelets.end_lingering()
    assert (await cluster.running("train", 3))[:2] == before
    await cluster.settle()
    assert (cluster.suspended(), has_recorded_plan(cluster)) == (victims, False)


@on_testbed
async def test_a_lost_pod_is_replaced_ahead_of_the_added_pods(cluster):
    await cluster.start(rack("a", 2))
    await cluster.run(scalable(2))
    scale(cluster, 4)
    await cluster.waits("train")
    cluster.kubelets.end(cluster.pods("train")[1], "Failed")
    await asyncio.sleep(LONG)
    assert [bool(node_of(pod)) for pod in cluster.pods("train")] == [True, True, False, False]


@on_testbed
async def test_an_added_pod_does_not_take_the_node_that_a_lost_one_will_need(cluster):
    await cluster.start(rack("a", 2))
    lost, _ = await cluster.run(gpu_job("train", 2))
    cluster.kube.patch(cluster.kube.get("Job", "train"), {"spec": {"parallelism": 3, "completions": 3}})
    await cluster.waits("train")
    cluster.jobs.delay = 30
    cluster.cordon(lost)
    cluster.kubelets.end(cluster.pods("train")[0], "Failed")
    await asyncio.sleep(1)
    cluster.create(rack("b", 1))
    await asyncio.sleep(LONG)
    assert [node_of(pod) for pod in cluster.pods("train")] == ["b-0", "a-1", ""]


@on_testbed
async def test_nobody_is_evicted_to_grow_a_gang_that_has_a_pod_on_a_dead_node(cluster):
    await cluster.start(rack("a", 3), preemptWithoutQueues=True)
    lost, _ = await cluster.run(scalable(2, priority="high"))
    await cluster.run(gpu_job("other", 1))
    cluster.kill_node(lost)
    await asyncio.sleep(1)
    scale(cluster, 3)
    await cluster.until(cluster.suspended, "a gang is suspended", LONG)
    assert (cluster.suspended(), cluster.events("Preempted")) == ({"train"}, [])


@on_testbed
async def test_a_pod_on_a_dead_node_gets_the_free_node_before_an_added_pod(cluster):
    await cluster.start(rack("a", 3))
    lost, _ = await cluster.run(scalable(2))
    cluster.kill_node(lost)
    await asyncio.sleep(1)
    scale(cluster, 3)
    await asyncio.sleep(LONG)
    assert (len(bound(cluster)), cluster.events("Grew"), cluster.events("RolledBack")) == (2, [], [])


@on_testbed
async def test_the_last_pod_that_was_added_is_replaced_ahead_of_a_waiting_gang(cluster):
    await cluster.start(rack("a", 3))
    await cluster.run(scalable(2))
    scale(cluster, 3)
    nodes = await cluster.running("train", 3)
    cluster.create(gpu_job("other", 1))
    await cluster.settle()
    cluster.kubelets.end(cluster.pods("train")[2], "Failed")
    assert await cluster.running("train", 3) == nodes


@on_testbed
async def test_a_gang_runs_on_when_the_scheduler_refuses_its_added_pod(cluster):
    await cluster.start(rack("a", 3))
    before = await cluster.run(scalable(2))
    cluster.scheduler.allows = lambda pod, node: False
    scale(cluster, 3)
    await asyncio.sleep(LONG)
    assert (bound(cluster), cluster.events("RolledBack")) == (before, [])


@on_testbed
async def test_a_replica_of_several_hosts_is_added_whole_or_not_at_all(cluster):
    RayClusterController(cluster.kube)
    await cluster.start(rack("a", 5), ray(workers(1, hosts=2)))
    await cluster.running("ray", 3)
    autoscale(cluster, workers(3, hosts=2))
    await asyncio.sleep(LONG)
    assert (len(worker_nodes(cluster)), cluster.events("RolledBack")) == (4, [])
    cluster.create(rack("b", 1))
    await cluster.running("ray", 7)


@pytest.mark.parametrize("leader_changes", [False, True])
@on_testbed
async def test_a_replica_that_is_bound_in_part_is_completed(cluster, leader_changes):
    RayClusterController(cluster.kube)
    leader = await cluster.start(rack("a", 4), ray(workers(1, hosts=2)))
    await cluster.running("ray", 3)
    leader.connection.intercept = Outage(lambda call: call.path.endswith("00004/binding"), Fault(500), 20)
    autoscale(cluster, workers(2, hosts=2))
    await cluster.until(lambda: len(worker_nodes(cluster)) == 3, "one host is bound")
    cluster.create(gpu_job("other", 1))
    if leader_changes:
        await change_leader(cluster)
    await cluster.running("ray", 5)
    assert (cluster.ever_bound("other"), cluster.events("RolledBack")) == (set(), [])


@on_testbed
async def test_a_new_worker_group_starts_in_a_domain_with_room_for_it_and_stays_there(cluster):
    RayClusterController(cluster.kube)
    await cluster.start(rack("a", 1), rack("b", 2), rack("c", 3), ray())
    await cluster.running("ray", 1)
    in_one_rack = template(GPU, 8, annotations={f"{KUEUE}/podset-required-topology": RACK})
    autoscale(cluster, workers(2, pods=in_one_rack))
    await cluster.running("ray", 3)
    autoscale(cluster, workers(3, pods=in_one_rack))
    await cluster.waits("ray")
    assert sorted(worker_nodes(cluster)) == ["b-0", "b-1"]


@on_testbed
async def test_an_added_replica_gets_a_slice_that_belongs_to_the_gang(cluster):
    RayClusterController(cluster.kube)
    group = {"hosts": 2, "pods": slice_template("2x2x2")}
    await cluster.start(block("a", 1), ray(workers(1, **group)))
    await cluster.running("ray", 3)
    autoscale(cluster, workers(3, **group))
    await cluster.running("ray", 7)
    await asyncio.sleep(LONG)
    assert [each.owner for each in (await cluster.snapshot()).cluster.slices.values()] == ["default/ray"] * 3
    assert cluster.events("SliceFailed") == []
    cluster.fail_slice(max(cluster.slices()))
    await cluster.event("SliceFailed", "ray")


@on_testbed
async def test_an_added_replica_gets_a_static_tpu_pool_of_its_own(cluster):
    RayClusterController(cluster.kube)
    await cluster.start(pool("a", 2), pool("b", 1), pool("c", 1), ray(workers(1, **STATIC_SLICE)))
    await cluster.running("ray", 3)
    autoscale(cluster, workers(2, **STATIC_SLICE))
    await cluster.waits("ray")
    cluster.create(pool("d", 2))
    await cluster.running("ray", 5)
    assert [node[0] for node in worker_nodes(cluster)] == [*"aadd"]


@pytest.mark.parametrize("broken", ["a-0", "a-1"])
@on_testbed
async def test_a_replica_that_is_made_again_leaves_a_pool_that_has_lost_a_host(cluster, broken):
    RayClusterController(cluster.kube)
    await cluster.start(pool("a", 2), ray(workers(1, **STATIC_SLICE)))
    await cluster.running("ray", 3)
    cluster.create(pool("b", 2))
    cluster.cordon(broken)
    for pod in cluster.pods("ray")[1:]:
        cluster.kubelets.end(pod, "Failed")
    await cluster.running("ray", 3)
    assert sorted(worker_nodes(cluster)) == ["b-0", "b-1"]


@pytest.mark.parametrize("leader_changes", [False, True])
@on_testbed
async def test_the_first_workers_keep_their_victim_when_another_is_added(cluster, leader_changes):
    RayClusterController(cluster.kube)
    pods = template(GPU, 8, priority="high", annotations={f"{KUEUE}/podset-required-topology": RACK})
    head = {"headGroupSpec": {"template": {"spec": {"priorityClassName": "high"}}}}
    await cluster.start(rack("a", 2), rack("b", 4), merged(ray(), {"spec": head}), preemptWithoutQueues=True)
    await cluster.run(gpu_job("small", 2, **on_rack("a")))
    await cluster.run(gpu_job("large", 4, **on_rack("b")))
    cluster.linger("small")
    autoscale(cluster, workers(2, pods=pods))
    await cluster.until(cluster.suspended, "a victim is suspended")
    autoscale(cluster, workers(3, pods=pods))
    await asyncio.sleep(5)
    if leader_changes:
        await change_leader(cluster)
    cluster.kubelets.end_lingering()
    await asyncio.sleep(LONG)
    assert (sorted(worker_nodes(cluster)), cluster.suspended()) == (["a-0", "a-1"], {"small"})


@on_testbed
async def test_a_gang_is_no_victim_while_its_added_pod_waits_for_one(cluster):
    await cluster.start(rack("a", 3), preemptWithoutQueues=True)
    await cluster.run(scalable(2, priority="middle"))
    await cluster.run(gpu_job("victim", 1))
    cluster.linger("victim")
    scale(cluster, 3)
    await cluster.until(cluster.suspended, "the victim is suspended")
    cluster.create(urgent(2))
    await asyncio.sleep(20)
    assert cluster.suspended() == {"victim"}
    cluster.kubelets.end_lingering()
    await cluster.running("urgent", 2)


@on_testbed
async def test_a_ray_job_is_charged_for_the_workers_that_its_cluster_has(cluster):
    RayJobController(cluster.kube)
    spec = {"submissionMode": "HTTPMode", "rayClusterSpec": autoscaled(workers(2))}
    await cluster.start(rack("a", 5), quota(32), merged(custom("ray.io/v1", "RayJob", "ray", spec), IN_TEAM))
    await cluster.running("ray", 3)
    for replicas, gpus in ((5, 32), (1, 8), (3, 24)):
        autoscale(cluster, workers(replicas))
        await cluster.settle()
        assert (len(worker_nodes(cluster)), await gpus_charged(cluster, "ray")) == (gpus // 8, gpus)


@on_testbed
async def test_spark_executors_come_and_go_with_their_quota(cluster):
    def want(executors):
        cluster.kube.patch(
            cluster.kube.get("SparkApplication", "spark"), {"status": {"executors": executors}}
        )

    SparkOperator(cluster.kube)
    spec = {
        "driver": {"template": HEAD},
        "executor": {"instances": 2, "template": template(GPU, 8)},
        "dynamicAllocation": {"enabled": True},
    }
    application = custom("sparkoperator.k8s.io/v1beta2", "SparkApplication", "spark", spec)
    await cluster.start(rack("a", 6), quota(32), merged(application, IN_TEAM))
    await cluster.running("spark", 3)
    want(6)
    await cluster.waits("spark", "queue team has 0 left")
    assert await gpus_charged(cluster, "spark") == 32
    want(0)
    await cluster.run(gpu_job("other", 4, queue="team"))
    want(2)
    await asyncio.sleep(LONG)
    assert (len(bound(cluster, "spark")), cluster.events("RolledBack")) == (1, [])
    await cluster.finish("other")
    await cluster.running("spark", 3)


@on_testbed
async def test_a_group_that_cannot_get_back_a_member_waits_whole(cluster):
    first, second = (in_group(gpu_job(name, 2), "both", 4) for name in ("first", "second"))
    await cluster.start(rack("a", 4), first, second)
    await cluster.running("first", 2)
    cluster.kube.delete(cluster.kube.get("Job", "first"))
    await cluster.run(gpu_job("other", 1))
    cluster.create(first)
    await cluster.until(lambda: not bound(cluster, "second"), "the rest of the group is stopped", LONG)
    await cluster.event("RolledBack", "first")


def quota(gpus):
    """Return the queue `team`, with these GPUs and all the cores and memory that a test needs."""
    *others, queue = queues(GPU, team=gpus)
    [group] = queue["spec"]["resourceGroups"]
    group["coveredResources"] += ["cpu", "memory"]
    group["flavors"][0]["resources"] += [{"name": name, "nominalQuota": "1Ti"} for name in ("cpu", "memory")]
    return [*others, queue]


async def gpus_charged(cluster, name):
    await asyncio.sleep(15)
    views = (cluster.service.leader.engine, await cluster.snapshot())
    usages = (dict(each.cluster.workloads[f"default/{name}"].admission.usage) for each in views)
    [gpus] = {each.get(("any", GPU), 0) for each in usages}
    return gpus
