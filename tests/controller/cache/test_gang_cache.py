"""What the engine sees of a live cluster: who may be planned, and who may be a victim."""

import pytest

from slicewright.controller import own_annotations
from slicewright.controller.cache.gang_state import Plan
from slicewright.manifests import HOLD_ANNOTATION
from slicewright.model import DisruptionBudget, Toleration
from tests.controller.fake_cache import FakeCache, pods_of, running_on
from tests.e2e.objects import (
    GPU,
    KUEUE,
    RACK,
    admitted_by_kueue,
    budget,
    gpu_job,
    in_group,
    pod,
    pod_group,
    queues,
    rack,
    template,
)

NODES = ["a-0", "a-1"]


def group_on(name, nodes):
    return list(map(running_on, pod_group(name, len(nodes), template(GPU, 8)), nodes))


def counted_budget(groups, *, healthy, desired):
    status = {"currentHealthy": healthy, "desiredHealthy": desired, "disruptionsAllowed": healthy - desired}
    return budget("budget", groups, desired) | {"status": status}


def suspend_by_us(cache, job):
    cache.put(job)
    job["metadata"]["annotations"] = cache.signer.signed(
        job, own_annotations.SUSPENDED, own_annotations.json_value()
    )
    job["spec"]["suspend"] = True
    cache.put(job)


def test_a_gang_is_planned_only_once_all_its_pods_exist():
    job = gpu_job("train", 2)
    first, second = pods_of(job)
    cache = FakeCache(job, first)
    assert cache.workload("train") is None
    assert cache.state("train").why_waiting == "not all of its pods exist yet"
    cache.put(second)
    assert cache.workload("train").pod_sets[0].count == 2


def test_pods_whose_owner_has_not_been_seen_are_no_gang_yet():
    assert FakeCache(*pods_of(gpu_job("train", 2))).engine.cluster.workloads == {}


def test_gated_pods_are_not_planned():
    job = gpu_job("train", 2)
    cache = FakeCache(job, *pods_of(job, schedulingGates=[{"name": "example.com/gate"}]))
    assert (cache.workload("train"), "gates" in cache.state("train").why_waiting) == (None, True)


def test_only_an_owner_that_we_suspended_is_planned_without_pods():
    theirs = gpu_job("theirs", 2)
    theirs["spec"]["suspend"] = True
    cache = FakeCache(theirs)
    suspend_by_us(cache, gpu_job("ours", 2))
    assert list(cache.engine.cluster.workloads) == ["default/ours"]


def test_a_victim_whose_scheduler_a_webhook_had_set_is_planned_again_and_known_once_resumed():
    job = gpu_job("train", 2, schedulerName="default-scheduler")
    pods = pods_of(job, NODES, schedulerName="slicewright")
    cache = FakeCache(*rack("a", 2), job, *pods)
    suspend_by_us(cache, job)
    for each in pods:
        cache.drop(each)
    for each_cache in (cache, FakeCache(job)):
        assert each_cache.state("train").gang.can_be_planned
    job["spec"]["suspend"], job["metadata"]["annotations"] = False, {}
    cache.put(job)
    assert cache.state("train").gang.owner is not None
    cache.put(*pods_of(job, NODES))
    assert (cache.states, len(cache.engine.cluster.occupants)) == ({}, 2)


def test_a_victim_keeps_its_name_beside_a_pod_group_of_that_name():
    metadata = {"name": "train", "namespace": "default"}
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": metadata}
    job = in_group(gpu_job("train", 2), "train", 2)
    cache = FakeCache(*rack("a", 2), group | {"spec": {"minMember": 2}}, job, *pods_of(job, NODES))
    suspend_by_us(cache, job)
    assert list(cache.engine.cluster.workloads) == ["default/train"]


def test_an_owner_that_joins_a_group_leaves_no_state_of_its_own():
    left, right = (in_group(gpu_job(name, 1), "pair", 2) for name in ("left", "right"))
    cache = FakeCache(left, *pods_of(left))
    assert list(cache.states) == ["default/left"]
    cache.put(right, *pods_of(right))
    cache.tick()
    cache.refresh()
    assert list(cache.states) == ["default/pair"]
    assert cache.state("pair").gang.can_be_planned


def test_selectors_and_tolerations_that_admission_adds_are_obeyed():
    job = gpu_job("train", 2)
    cache = FakeCache(
        job, *pods_of(job, nodeSelector={RACK: "b"}, tolerations=[{"key": "spot", "operator": "Exists"}])
    )
    node_filter = cache.workload("train").pod_sets[0].node_filter
    assert (node_filter.selector, node_filter.tolerations) == (
        ((RACK, "b"),),
        (Toleration("spot", "Exists"),),
    )


@pytest.mark.parametrize(
    ("added", "is_kept"),
    [
        ({}, True),
        ({"tolerations": []}, False),
        ({"nodeSelector": {RACK: "a"}}, True),
        ({"nodeSelector": {RACK: "b"}}, False),
    ],
)
def test_a_resumed_job_keeps_its_hold_while_its_real_pods_suit_the_nodes(added, is_kept):
    job, cache = gpu_job("train", 2), FakeCache(*rack("a", 2))
    suspend_by_us(cache, job)
    engine, workload = cache.engine, cache.workload("train")
    decision = engine.scheduler.decide(workload, engine.now())
    engine.hold(workload, decision, 60)
    cache.begin_plan(cache.state("train"), Plan(workload, decision.outcome.placement))
    job["spec"]["suspend"] = False
    cache.put(job, *pods_of(job, **({"tolerations": [{"key": GPU, "operator": "Exists"}]} | added)))
    assert engine.held_outcome("default/train") == (decision.outcome if is_kept else None)


@pytest.mark.parametrize(("priority", "is_barred"), [("patient", True), ("high", False)])
def test_a_suspended_job_keeps_the_preemption_policy_of_its_class(priority, is_barred):
    patient = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "patient"}}
    cache = FakeCache(patient | {"value": 900, "preemptionPolicy": "Never"})
    suspend_by_us(cache, gpu_job("train", 1, priority=priority))
    assert ("Never" in cache.workload("train").cannot_preempt) == is_barred


@pytest.mark.parametrize("node", ["", "a-0"])
def test_an_unmanaged_leader_pod_completes_its_group_but_does_not_start_it(node):
    leader, *workers = pod_group("group", 3, template(GPU, 8))
    leader["spec"] = template("cpu", 1, nodeName=node)["spec"]
    cache = FakeCache(*rack("a", 2), *workers, managed_resources=(GPU,))
    assert cache.workload("group") is None
    cache.put(leader)
    workload = cache.workload("group")
    assert (workload.admission, [each.count for each in workload.pod_sets]) == (None, [2])
    assert list(cache.engine.cluster.occupants) == ["default/group-0"] * bool(node)
    cache.drop(leader)
    assert (cache.workload("group"), cache.feed.unreadable) == (None, {})


def test_daemons_static_pods_and_other_schedulers_pods_are_only_occupants():
    daemon, static = (pod(name, template(GPU, 1)) for name in ("daemon", "static"))
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "u", "controller": True}
    daemon["metadata"]["ownerReferences"] = [owner]
    static["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "hash"}
    stranger = pod("stranger", template(GPU, 1, schedulerName="other"))
    cluster = FakeCache(*(running_on(each, "a-0") for each in (daemon, static, stranger))).engine.cluster
    assert (len(cluster.occupants), cluster.workloads) == (3, {})


@pytest.mark.parametrize(("desired", "allowed"), [(0, 2), (1, 1), (2, 0)])
def test_the_engine_sees_a_budget_for_as_long_as_it_exists(desired, allowed):
    guard = counted_budget(["train"], healthy=2, desired=desired)
    cache = FakeCache(*group_on("train", NODES), guard)
    expected = DisruptionBudget("default/budget", allowed, (("default/train", 2),))
    assert cache.engine.cluster.disruption_budgets == {expected.name: expected}
    cache.drop(guard)
    assert not cache.engine.cluster.disruption_budgets


def test_a_budget_that_cannot_be_read_protects_its_namespace():
    guard = counted_budget(["train"], healthy=2, desired=0)
    guard["spec"]["unhealthyPodEvictionPolicy"] = "SomethingNew"
    assert FakeCache(*group_on("train", NODES), guard).workload("train").protected


def test_a_pod_that_only_takes_up_room_keeps_its_budget_healthy():
    helper = running_on(pod("helper", template("cpu", 1)), "a-0")
    helper["metadata"]["labels"] = group_on("train", NODES)[0]["metadata"]["labels"]
    guard = counted_budget(["train"], healthy=3, desired=1)
    cache = FakeCache(*group_on("train", NODES), helper, guard, managed_resources=(GPU,))
    expected = DisruptionBudget("default/budget", 2, (("default/train", 2),))
    assert cache.engine.cluster.disruption_budgets == {expected.name: expected}


def test_a_cap_of_zero_protects_everyone():
    assert FakeCache(*group_on("train", NODES), evictions_per_minute=0).workload("train").protected


@pytest.mark.parametrize("made", [0, 1, 2], ids=["no pod yet", "some pods", "all running"])
def test_what_kueue_admitted_is_charged_once_and_protected(made):
    job = gpu_job("train", 2, queue="team")
    cache = FakeCache(*rack("a", 2), *queues(GPU, team=16), job)
    cache.put(admitted_by_kueue(job), *pods_of(job, NODES if made == 2 else ())[:made])
    [workload] = cache.engine.cluster.workloads.values()
    assert (workload.admission.usage, workload.protected) == (((("any", GPU), 16),), True)


def test_a_workload_that_kueue_has_not_admitted_is_not_planned():
    job = gpu_job("train", 2, queue="team")
    cache = FakeCache(*queues(GPU, team=16), job)
    cache.put(admitted_by_kueue(job) | {"status": {}}, *pods_of(job))
    assert cache.workload("train") is None


def test_a_lost_pods_node_is_kept_for_as_long_as_the_policy_says():
    pods = group_on("train", NODES)
    for seconds, kept in ((600, NODES), (0, NODES[:1])):
        cache = FakeCache(*rack("a", 2), *pods, replacement_seconds=seconds)
        cache.drop(pods[1])
        assert list(cache.workload("train").admission.assignments[0].nodes) == kept


def test_a_users_own_hold_and_state_count_for_nothing():
    [running], [waiting] = group_on("running", NODES[:1]), pod_group("waiting", 1, template(GPU, 8))
    running["metadata"]["annotations"][f"{own_annotations.PREFIX}state"] = '{"version": 1, "protected": true}'
    hold = '{"version": 1, "expiresAt": 9999999999, "podSets": [{"name": "main", "nodes": ["a-1"]}]}'
    waiting["metadata"]["annotations"][HOLD_ANNOTATION] = hold
    cache = FakeCache(*rack("a", 2), running, waiting)
    assert (cache.engine.cluster.holds, cache.workload("running").protected) == ({}, False)


def test_an_unreadable_queue_stops_preemption_until_it_is_fixed():
    job = gpu_job("train", 1, queue="team")
    *others, queue = queues(GPU, team=16)
    cache = FakeCache(*others, queue, job, *pods_of(job))
    cache.put(queue | {"spec": {"resourceGroups": "many"}})
    assert "ClusterQueue team cannot be read" in cache.workload("train").cannot_preempt
    assert "team" in cache.engine.cluster.cluster_queues
    cache.put(queue)
    assert cache.workload("train").cannot_preempt == ""


def test_one_tenants_unreadable_object_does_not_stall_another():
    job = gpu_job("train", 1)
    broken = {"apiVersion": f"{KUEUE}/v1beta2", "kind": "LocalQueue", "spec": {"clusterQueue": ["x"]}}
    cache = FakeCache(broken | {"metadata": {"name": "q", "namespace": "other"}}, job, *pods_of(job))
    assert (len(cache.feed.unreadable), cache.workload("train").cannot_preempt) == (1, "")


def owner_and_pod(api_version, kind, spec, labels):
    metadata = {"name": "app", "namespace": "default"}
    first = running_on(pod("app-first", template(GPU, 8), labels), "a-0")
    reference = {"apiVersion": api_version, "kind": kind, "name": "app", "uid": "uid-app", "controller": True}
    first["metadata"]["ownerReferences"] = [reference]
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}, first


# Their templates name no scheduler of ours, as when the operator or a webhook sets it on the pods.
ROLE = {"cores": 1, "memory": "1g"}
UNNAMED = template(GPU, 8, schedulerName="")
OWNERS = {
    "RayJob": (
        "ray.io/v1",
        {"shutdownAfterJobFinishes": True, "rayClusterSpec": {"headGroupSpec": {"template": UNNAMED}}},
        {"ray.io/node-type": "head"},
    ),
    "SparkApplication": (
        "sparkoperator.k8s.io/v1beta2",
        {"driver": ROLE, "executor": ROLE | {"instances": 1}},
        {"spark-role": "driver"},
    ),
    "JobSet": (
        "jobset.x-k8s.io/v1alpha2",
        {"replicatedJobs": [{"name": "w", "template": {"spec": {"template": UNNAMED}}}]},
        {},
    ),
}


@pytest.mark.parametrize("kind", OWNERS)
def test_these_owners_are_suspended_and_planned_again_without_pods(kind):
    api_version, spec, labels = OWNERS[kind]
    owner, first = owner_and_pod(api_version, kind, dict(spec), labels)
    cache = FakeCache(*rack("a", 2), owner, first)
    assert (bool(cache.state("app").gang.suspendable), cache.workload("app").protected) == (True, False)
    suspend_by_us(cache, owner)
    cache.drop(first)
    assert (cache.workload("app").admission, cache.workload("app").error) == (None, "")


def test_an_owner_short_of_the_size_that_its_pods_state_is_not_planned():
    left = in_group(gpu_job("left", 1), "pair", 2)
    cache = FakeCache(left, *pods_of(left))
    assert cache.workload("left") is None
    assert cache.state("left").why_waiting == "not all of its pods exist yet"
