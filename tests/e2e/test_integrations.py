"""Schedulers that are set up differently from the chart's own, and owners other than a Job."""

import pytest

from tests.e2e.cluster import name_of, node_of
from tests.e2e.control_plane import NAMESPACE
from tests.e2e.kube import JOBS, PODS, collection_of
from tests.e2e.objects import (
    CUBE,
    GPU,
    block,
    gpu_job,
    in_group,
    job_set,
    jobs_of,
    pod_group,
    queues,
    rack,
    template,
    tpu_job,
)
from tests.e2e.programs import eventually

pytestmark = pytest.mark.e2e


def test_a_scheduler_that_binds_by_itself_follows_the_plan_and_evicts_nobody(cluster):
    """This is how Koordinator is set up. Its own preemption is on, and would take single pods if allowed."""

    def leave_binding_to_it(config):
        del config["profiles"][0]["plugins"], config["extenders"][0]["bindVerb"]
        config["extenders"][0]["preemptVerb"] = "preempt"

    cluster.kube.create_all([*rack("a", 2), *rack("b", 3)])
    cluster.release.install(
        {"policy": {"cluster": {"managedResources": [GPU], "preemptWithoutQueues": True}}}
    )
    service = cluster.release.start_service()
    cluster.release.start_scheduler(service, leave_binding_to_it)
    assert cluster.run(gpu_job("victim", 3, one_rack=True)) == ["b-0", "b-1", "b-2"]
    cluster.run(gpu_job("other", 2))
    before = cluster.uids("victim") + cluster.uids("other")
    cluster.kube.create(gpu_job("too-large", 6, priority="high"))
    cluster.waits("too-large")
    eventually(lambda: service.metric("http_calls_total", route="/extender/preempt"), "it asks to preempt")
    cluster.pause()
    assert cluster.uids("victim") + cluster.uids("other") == before

    assert cluster.run(gpu_job("urgent", 3, one_rack=True, priority="high")) == ["b-0", "b-1", "b-2"]
    assert cluster.suspended() == {"victim"}
    assert not [call for call in cluster.plane.service_writes() if call["requestURI"].endswith("/binding")]


def test_a_gang_does_not_wait_for_a_leader_that_the_scheduler_never_asks_about(cluster):
    cluster.start(rack("a", 2), managedResources=[GPU])
    leader, *workers = pod_group("group", 3, template(GPU, 8))
    plain = {"containers": [{"name": "main", "image": "none"}], "tolerations": [{"operator": "Exists"}]}
    cluster.run_group([leader | {"spec": leader["spec"] | plain}, *workers])


def test_volcanos_verbs_give_the_live_plan(cluster):
    """The calls are made here, in Volcano's format, and so are the Bindings that it would make."""
    cluster.kube.create_all([*rack("a", 1), *rack("b", 2)])
    cluster.release.install({"scheduler": {"enabled": False}})
    service = cluster.release.start_service()
    service.wait_until(service.leads, "the service leads")
    cluster.kube.create(gpu_job("train", 2, one_rack=True))
    eventually(lambda: len(cluster.pods("train")) == 2, "the pods exist")
    pods = cluster.pods("train")

    def passes(pod):
        calls = {node: {"task": {"Pod": pod}, "node": {"Name": node}} for node in ("a-0", "b-0", "b-1")}
        return [
            node
            for node, call in calls.items()
            if not service.request("/volcano/predicate", call).json()["status"]
        ]

    def is_ready(*statuses):
        tasks = {
            name_of(pod): {"Pod": pod, "Status": status} for pod, status in zip(pods, statuses, strict=True)
        }
        call = {"job": {"Name": "train", "Namespace": "default", "Tasks": tasks}}
        return service.request("/volcano/jobReady", call).json()["status"]

    eventually(lambda: list(map(passes, pods)) == [["b-0"], ["b-1"]], "each pod passes on its own node")
    assert (is_ready(2, 1), is_ready(2, 2)) == (False, True)
    for pod, node in zip(pods, ("b-0", "b-1"), strict=True):
        binding = {"metadata": {"name": name_of(pod)}, "target": {"name": node}}
        cluster.kube.call("POST", f"{PODS}/{name_of(pod)}/binding", binding)
    cluster.event("Started", "train")


def test_each_job_of_a_jobset_gets_a_slice_and_the_jobset_is_suspended_whole(cluster):
    """With no JobSet controller here, the test makes the Jobs and passes the suspension on to them."""
    cluster.start(block("a", 1), preemptWithoutQueues=True)
    owner = cluster.kube.create(job_set("multi", "2x2x2", replicas=2))
    jobs = list(map(name_of, cluster.kube.create_all(jobs_of(owner))))
    pairs = cluster.label(CUBE.replace("4x4x4", "2x2x2"))
    used = [[*{pairs[node] for node in cluster.running(job, 2)}] for job in jobs]
    assert sorted(used) == sorted(each["spec"]["partitionIds"] for each in cluster.slices().values())

    cluster.kube.create(tpu_job("urgent", "4x4x4", priority="high"))
    cluster.event("Preempted", "multi")
    assert cluster.kube.get(f"{collection_of(owner)}/multi")["spec"]["suspend"] is True
    assert cluster.suspended() == set()
    for job in jobs:
        cluster.kube.patch(f"{JOBS}/{job}", {"spec": {"suspend": True}})
    cluster.running("urgent", 16)

    cluster.finish("urgent")
    cluster.event("Resumed", "multi")
    for job in jobs:
        cluster.kube.patch(f"{JOBS}/{job}", {"spec": {"suspend": False}})
    assert len({node for job in jobs for node in cluster.running(job, 2)}) == 4


def test_a_group_of_two_jobs_starts_whole_and_is_evicted_whole(cluster):
    cluster.start(rack("a", 4), preemptWithoutQueues=True)
    cluster.kube.create(in_group(gpu_job("left", 2), "pair", 4))
    cluster.waits("left", "not all of its pods exist")
    assert cluster.ever_bound("left") == set()
    nodes = cluster.run(in_group(gpu_job("right", 2), "pair", 4)) + cluster.running("left", 2)
    assert len(set(nodes)) == 4
    before = {*cluster.uids("left"), *cluster.uids("right")}
    cluster.run(gpu_job("urgent", 1, priority="high"))
    assert before.isdisjoint(cluster.uids("left") + cluster.uids("right"))
    assert not any(node_of(pod) for name in ("left", "right") for pod in cluster.pods(name))


def test_a_job_that_joins_a_running_group_gets_no_more_than_the_queue_has(cluster):
    cluster.start(rack("a", 3), queues(GPU, team=16))
    cluster.run(in_group(gpu_job("first", 1, queue="team"), "group", 1))
    cluster.kube.create(in_group(gpu_job("joiner", 2, queue="team"), "group", 1))
    cluster.event("Grew", "first")
    cluster.pause()
    assert len(cluster.ever_bound("joiner")) == 1


def test_an_upgrade_keeps_the_certificates_and_the_signing_key(cluster):
    def secrets():
        names = ("slicewright-server", "slicewright-client", "slicewright-signing-key")
        return [cluster.kube.get(f"/api/v1/namespaces/{NAMESPACE}/secrets/{name}")["data"] for name in names]

    cluster.release.install({})
    service = cluster.release.start_service()
    service.wait_until(service.leads, "the service leads")
    before = secrets()
    cluster.release.install({"replicas": 3})
    assert secrets() == before
