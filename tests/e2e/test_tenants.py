"""What others in the cluster write: users, Kueue, and operators who add a CRD."""

import pytest

from tests.e2e.cluster import name_of
from tests.e2e.kube import JOBS, PODS, WORKLOADS, collection_of
from tests.e2e.objects import (
    GPU,
    KUEUE,
    admitted_by_kueue,
    block,
    definition,
    gpu_job,
    job_set,
    jobs_of,
    queues,
    rack,
    stateful_set,
    tpu_job,
)
from tests.e2e.programs import eventually

pytestmark = pytest.mark.e2e

OURS = "slicewright.dev/"


def our_annotations(obj):
    return {key: text for key, text in obj["metadata"].get("annotations", {}).items() if key.startswith(OURS)}


def test_users_gain_nothing_by_copying_our_annotations(cluster):
    """The copies are of genuine annotations, signatures included, and a new leader reads them."""
    first = cluster.start(rack("a", 2), preemptWithoutQueues=True)
    cluster.run(gpu_job("victim", 2))
    cluster.linger("victim")
    cluster.kube.create(gpu_job("urgent", 2, priority="high"))
    cluster.waits("urgent", "its victims have yet to leave")
    [hold] = [ours for pod in cluster.pods("urgent") if f"{OURS}hold" in (ours := our_annotations(pod))]
    suspended = our_annotations(cluster.kube.get(f"{JOBS}/victim"))
    cluster.kube.delete(f"{JOBS}/urgent")
    cluster.gone("urgent")
    cluster.kubelets.end_lingering()
    cluster.event("Resumed", "victim")
    cluster.running("victim", 2)
    before = cluster.uids("victim")
    first.stop()
    cluster.scheduler.stop()

    forger = gpu_job("urgent", 2, priority="low")
    forger["metadata"]["annotations"] = hold
    forger["spec"]["template"]["metadata"]["annotations"] = hold | {f"{OURS}planned": '{"node": "a-0"}'}
    copycat = gpu_job("parked", 1, priority="high")
    copycat["metadata"]["annotations"], copycat["spec"]["suspend"] = suspended, True
    cluster.kube.create_all([forger, copycat])
    eventually(lambda: len(cluster.pods("urgent")) == 2, "the forger's pods exist")
    cluster.release.start_scheduler(cluster.release.start_service())
    cluster.event("Waiting", "urgent")
    cluster.pause()
    assert (cluster.uids("victim"), cluster.suspended()) == (before, {"parked"})
    assert cluster.ever_bound("urgent") == set()


def test_a_victim_cannot_stay_by_undoing_its_suspension(cluster):
    """No JobSet controller runs here, so the suspension has had no effect when it is undone."""
    cluster.start(block("a", 1), preemptWithoutQueues=True)
    owner = cluster.kube.create(job_set("stubborn", "2x2x2", replicas=1))
    [job] = jobs_of(owner)
    cluster.run(job)
    cluster.kube.create(tpu_job("urgent", "4x4x4", priority="high"))
    cluster.event("Preempted", "stubborn")
    cluster.kube.patch(f"{collection_of(owner)}/stubborn", {"spec": {"suspend": False}})
    cluster.running("urgent", 16)


def test_only_callers_with_the_charts_certificate_are_served_and_none_binds_off_the_plan(cluster):
    service = cluster.start(rack("a", 1))
    cluster.kube.create(gpu_job("large", 2))
    cluster.waits("large")
    target = cluster.pods("large")[0]["metadata"]
    call = {"PodName": target["name"], "PodNamespace": "default", "PodUID": target["uid"], "Node": "a-0"}
    for path, body in (("/extender/bind", call), ("/volcano/jobReady", {}), ("/metrics", None), ("/", None)):
        assert service.request(path, body, certificate=False).status == 401
    assert "waits" in service.request("/extender/bind", call).json()["Error"]
    assert cluster.ever_bound("large") == set()


def test_a_workload_that_kueue_admitted_is_charged_once_and_never_preempted(cluster):
    cluster.start(rack("a", 4), queues(GPU, team=24))
    job = cluster.kube.create(gpu_job("admitted", 2, queue="team"))
    cluster.running("admitted", 2)
    workload = admitted_by_kueue(job)
    path = f"{WORKLOADS}/{name_of(cluster.kube.create(workload))}"
    cluster.kube.patch(f"{path}/status", {"status": workload["status"]})
    before = cluster.uids("admitted")

    cluster.run(gpu_job("third", 1, queue="team", priority="high"))
    cluster.kube.create(gpu_job("urgent", 1, queue="team", priority="high"))
    cluster.waits("urgent", "queue team has 0 left")
    cluster.pause()
    assert (cluster.uids("admitted"), cluster.suspended()) == (before, set())


def test_a_job_that_kueue_has_just_admitted_is_placed_within_the_quota_that_it_holds(cluster):
    cluster.start(rack("a", 4), queues(GPU, team=16))
    job = gpu_job("admitted", 2, queue="team")
    job["spec"]["suspend"] = True
    workload = admitted_by_kueue(cluster.kube.create(job))
    path = f"{WORKLOADS}/{name_of(cluster.kube.create(workload))}"
    cluster.kube.patch(f"{path}/status", {"status": workload["status"]})
    cluster.kube.create(gpu_job("rival", 1, queue="team", priority="high"))
    cluster.waits("rival")
    cluster.kube.patch(f"{JOBS}/admitted", {"spec": {"suspend": False}})
    cluster.running("admitted", 2)
    assert cluster.ever_bound("rival") == set()


def test_an_owner_that_makes_its_pods_one_by_one_starts_only_when_all_of_them_fit(cluster):
    cluster.start(rack("a", 2))
    cluster.kube.create(stateful_set("servers", 3))
    cluster.waits("servers")
    assert cluster.ever_bound("servers") == set()
    cluster.kube.create_all(rack("b", 1))
    nodes = cluster.running("servers", 3)
    uids = cluster.uids("servers")
    cluster.kube.delete(f"{PODS}/servers-1")
    eventually(lambda: len(set(cluster.uids("servers")) - set(uids)) == 1, "the pod is replaced")
    eventually(lambda: cluster.running("servers", 3) == nodes, "it is back on its node")


def test_a_crd_that_is_installed_later_is_watched(cluster):
    service = cluster.start(rack("a", 1))
    cluster.plane.define(definition(KUEUE, "v1beta2", "Cohort"))
    cluster.kube.create({"apiVersion": f"{KUEUE}/v1beta2", "kind": "Cohort", "metadata": {"name": "late"}})
    eventually(lambda: "late" in [each.name for each in service.entities()], "the Cohort is known")
