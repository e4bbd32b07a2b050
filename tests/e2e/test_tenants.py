"""What others in the cluster write: users, Kueue, and operators who add a CRD."""

import pytest

from tests.e2e.cluster import name_of
from tests.e2e.kube import JOBS, PODS, collection_of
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


def our_marks(obj):
    return {key: text for key, text in obj["metadata"].get("annotations", {}).items() if key.startswith(OURS)}


def test_users_gain_nothing_by_copying_our_annotations(scene):
    """The copies are of genuine marks, signatures included, and a new leader reads them."""
    first = scene.start(rack("a", 2), preemptWithoutQueues=True)
    scene.run(gpu_job("victim", 2))
    scene.linger("victim")
    scene.kube.create(gpu_job("urgent", 2, priority="high"))
    scene.waits("urgent", "its victims have yet to leave")
    [hold] = [marks for pod in scene.pods("urgent") if f"{OURS}hold" in (marks := our_marks(pod))]
    suspended = our_marks(scene.kube.get(f"{JOBS}/victim"))
    scene.kube.delete(f"{JOBS}/urgent")
    scene.gone("urgent")
    scene.kubelets.let_go()
    scene.event("Resumed", "victim")
    scene.running("victim", 2)
    before = scene.uids("victim")
    first.stop()
    scene.scheduler.stop()

    forger = gpu_job("urgent", 2, priority="low")
    forger["metadata"]["annotations"] = hold
    forger["spec"]["template"]["metadata"]["annotations"] = hold | {f"{OURS}planned": '{"node": "a-0"}'}
    parked = gpu_job("parked", 1, priority="high")
    parked["metadata"]["annotations"], parked["spec"]["suspend"] = suspended, True
    scene.kube.create_all([forger, parked])
    eventually(lambda: len(scene.pods("urgent")) == 2, "the forger's pods exist")
    scene.release.start_scheduler(scene.release.start_service())
    scene.event("Waiting", "urgent")
    scene.pause()
    assert (scene.uids("victim"), scene.suspended()) == (before, {"parked"})
    assert scene.ever_bound("urgent") == set()


def test_a_victim_cannot_stay_by_undoing_its_suspension(scene):
    """No JobSet controller runs here, so the suspension has had no effect when it is undone."""
    scene.start(block("a", 1), preemptWithoutQueues=True)
    owner = scene.kube.create(job_set("stubborn", "2x2x2", replicas=1))
    [job] = jobs_of(owner)
    scene.run(job)
    scene.kube.create(tpu_job("urgent", "4x4x4", priority="high"))
    scene.event("Preempted", "stubborn")
    scene.kube.patch(f"{collection_of(owner)}/stubborn", {"spec": {"suspend": False}})
    scene.running("urgent", 16)


def test_only_callers_with_the_charts_certificate_are_served_and_none_binds_off_the_plan(scene):
    service = scene.start(rack("a", 1))
    scene.kube.create(gpu_job("large", 2))
    scene.waits("large")
    target = scene.pods("large")[0]["metadata"]
    call = {"PodName": target["name"], "PodNamespace": "default", "PodUID": target["uid"], "Node": "a-0"}
    for path, body in (("/extender/bind", call), ("/volcano/jobReady", {}), ("/metrics", None), ("/", None)):
        assert service.request(path, body, certificate=False).status == 401
    assert "waits" in service.request("/extender/bind", call).json()["Error"]
    assert scene.ever_bound("large") == set()


def test_a_workload_that_kueue_admitted_is_charged_once_and_never_preempted(scene):
    scene.start(rack("a", 4), queues(GPU, team=24))
    job = scene.kube.create(gpu_job("admitted", 2, queue="team"))
    scene.running("admitted", 2)
    workload = admitted_by_kueue(job)
    path = f"/apis/{KUEUE}/v1beta2/namespaces/default/workloads/{name_of(scene.kube.create(workload))}"
    scene.kube.patch(f"{path}/status", {"status": workload["status"]})
    before = scene.uids("admitted")

    scene.run(gpu_job("third", 1, queue="team", priority="high"))
    scene.kube.create(gpu_job("urgent", 1, queue="team", priority="high"))
    scene.waits("urgent", "queue team has 0 left")
    scene.pause()
    assert (scene.uids("admitted"), scene.suspended()) == (before, set())


def test_a_job_that_kueue_has_just_admitted_is_placed_within_the_quota_that_it_holds(scene):
    scene.start(rack("a", 4), queues(GPU, team=16))
    job = gpu_job("admitted", 2, queue="team")
    job["spec"]["suspend"] = True
    workload = admitted_by_kueue(scene.kube.create(job))
    path = f"/apis/{KUEUE}/v1beta2/namespaces/default/workloads/{name_of(scene.kube.create(workload))}"
    scene.kube.patch(f"{path}/status", {"status": workload["status"]})
    scene.kube.create(gpu_job("rival", 1, queue="team", priority="high"))
    scene.waits("rival")
    scene.kube.patch(f"{JOBS}/admitted", {"spec": {"suspend": False}})
    scene.running("admitted", 2)
    assert scene.ever_bound("rival") == set()


def test_an_owner_that_makes_its_pods_one_by_one_starts_only_when_all_of_them_fit(scene):
    scene.start(rack("a", 2))
    scene.kube.create(stateful_set("servers", 3))
    scene.waits("servers")
    assert scene.ever_bound("servers") == set()
    scene.kube.create_all(rack("b", 1))
    nodes = scene.running("servers", 3)
    uids = scene.uids("servers")
    scene.kube.delete(f"{PODS}/servers-1")
    eventually(lambda: len(set(scene.uids("servers")) - set(uids)) == 1, "the pod is replaced")
    eventually(lambda: scene.running("servers", 3) == nodes, "it is back on its node")


def test_a_crd_that_is_installed_later_is_watched(scene):
    service = scene.start(rack("a", 1))
    scene.plane.define(definition(KUEUE, "v1beta2", "Cohort"))
    scene.kube.create({"apiVersion": f"{KUEUE}/v1beta2", "kind": "Cohort", "metadata": {"name": "late"}})
    eventually(lambda: "late" in [each.name for each in service.entities()], "the Cohort is known")
