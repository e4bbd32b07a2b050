"""The life of a Slice. Every test also checks that none overlaps another or is deleted under a pod."""

import pytest

from tests.e2e.cluster import name_of
from tests.e2e.kube import JOBS, SLICES
from tests.e2e.objects import CUBE, GKE, block, foreign_slice, tpu_job
from tests.e2e.programs import eventually

pytestmark = pytest.mark.e2e

USED_BY = "kueue.gke.io/tpu-slice-used-by-workload"


def users(scene):
    return [each["metadata"].get("labels", {}).get(USED_BY) for each in scene.slices().values()]


def only_slice(scene):
    [found] = scene.slices().values()
    return found


def first_slice_turns(scene, state):
    states = iter([state])
    scene.gke.verdict = lambda _: next(states, "ACTIVE")


def test_a_second_job_reuses_an_idle_slice(scene):
    service = scene.start(block("a", 3))
    nodes = scene.run(tpu_job("first", "4x4x8"))
    uid = only_slice(scene)["metadata"]["uid"]
    assert users(scene) == ["first"]
    scene.finish("first")
    eventually(lambda: users(scene) == [None], "the Slice is idle")
    assert service.metric("slices", state="ACTIVE", reusable="true", in_use="false") == 1

    assert scene.run(tpu_job("second", "4x4x8")) == nodes
    assert (only_slice(scene)["metadata"]["uid"], users(scene)) == (uid, ["second"])
    counts = ("slices_created_total", "slices_reused_total", "slice_formation_seconds_count")
    assert [service.metric(name) for name in counts] == [1, 1, 1]


def test_a_slice_that_fails_to_form_is_replaced(scene):
    service = scene.start(block("a", 2))
    first_slice_turns(scene, "FAILED")
    nodes = scene.run(tpu_job("train", "4x4x4"))
    failed = scene.gke.slices.history[0][1]
    eventually(lambda: len(scene.slices()) == 1, "the failed Slice is gone")
    cubes = scene.label(CUBE)
    assert [cubes[nodes[0]]] == only_slice(scene)["spec"]["partitionIds"] != failed["spec"]["partitionIds"]
    assert scene.ever_bound("train") == set(nodes)
    assert (
        service.metric("slices_deleted_total")
        == service.metric("problems_total", problem="slice_failed")
        == 1
    )


def test_a_slice_that_fails_under_a_job_is_replaced_and_the_job_restarts_whole(scene):
    scene.start(block("a", 1))
    scene.run(tpu_job("train", "4x4x4"))
    failed, before = only_slice(scene), scene.uids("train")
    scene.gke.set_state(name_of(failed), "FAILED")
    scene.event("SliceFailed", "train")
    scene.event("Resumed", "train")
    scene.running("train", 16)
    assert set(before).isdisjoint(scene.uids("train"))
    assert only_slice(scene)["metadata"]["uid"] != failed["metadata"]["uid"]


def test_a_slice_that_does_not_activate_in_time_is_replaced(scene):
    scene.start(block("a", 2), activationSeconds=5)
    first_slice_turns(scene, "ACTIVATING")
    nodes = scene.run(tpu_job("train", "4x4x4"))
    assert scene.label(CUBE)[nodes[0]] not in scene.gke.slices.history[0][1]["spec"]["partitionIds"]
    scene.event("PlanFailed", "train", "did not turn Ready in time")


def test_an_idle_slice_is_collected_and_one_that_may_not_be_reused_goes_at_once(scene):
    service = scene.start(block("a", 1), idleSliceSeconds=3)
    scene.run(tpu_job("private", "2x2x2", labels={"kueue.gke.io/tpu-enforce-slice-deletion": "true"}))
    scene.run(tpu_job("plain", "2x2x4"))
    scene.finish("private")
    scene.finish("plain")
    eventually(lambda: service.metric("slice_teardown_seconds_count") == 2, "both Slices are gone")
    assert scene.slices() == {}
    assert [service.metric("slices_deleted_total", cause=cause) for cause in ("enforced", "idle")] == [1, 1]


def test_slices_in_the_way_are_torn_down_only_after_their_pods_have_ended(scene):
    scene.start(block("a", 1), preemptWithoutQueues=True)
    scene.run(tpu_job("victim", "2x4x4"))
    scene.run(tpu_job("done", "2x2x2"))
    scene.finish("done")
    scene.linger("victim")
    scene.kube.create(tpu_job("urgent", "4x4x4", priority="high"))
    scene.waits("urgent", "its victims have yet to leave")
    assert "2x4x4" in [each["spec"]["topology"] for each in scene.slices().values()]
    scene.kubelets.let_go()
    scene.running("urgent", 16)
    assert only_slice(scene)["spec"]["topology"] == "4x4x4"

    scene.kube.delete(f"{JOBS}/urgent")
    scene.running("victim", 8)


def test_someone_elses_slice_is_never_touched_and_serves_only_pods_that_name_it(scene):
    scene.start(block("a", 1), idleSliceSeconds=0, preemptWithoutQueues=True)
    scene.kube.create(foreign_slice("theirs", "4x4x4", "a-c0-4x4x4-0"))
    eventually(lambda: "status" in only_slice(scene), "the Slice is formed")
    scene.kube.create(tpu_job("stranger", "4x4x4", priority="high"))
    scene.waits("stranger")
    named = tpu_job("named", "4x4x4")
    named["spec"]["template"]["spec"]["nodeSelector"][f"{GKE}gke-tpu-slice"] = "theirs"
    scene.run(named)
    scene.finish("named")
    scene.pause()
    assert scene.ever_bound("stranger") == set()
    assert [call for call in scene.plane.service_writes() if call["requestURI"].startswith(SLICES)] == []
