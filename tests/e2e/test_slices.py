"""The life of a Slice. Every test also checks that none overlaps another or is deleted under a pod."""

import pytest

from tests.e2e.cluster import name_of
from tests.e2e.kube import JOBS, PODS, SLICES
from tests.e2e.objects import CUBE, GKE, block, foreign_slice, gpu_job, rack, tpu_job, with_spec
from tests.e2e.programs import eventually

pytestmark = pytest.mark.e2e

USED_BY = "kueue.gke.io/tpu-slice-used-by-workload"


def users(cluster):
    return [each["metadata"].get("labels", {}).get(USED_BY) for each in cluster.slices().values()]


def only_slice(cluster):
    [found] = cluster.slices().values()
    return found


def first_slice_turns(cluster, state):
    states = iter([state])
    cluster.gke.initial_state = lambda _: next(states, "ACTIVE")


def test_a_second_job_reuses_an_idle_slice(cluster):
    service = cluster.start(block("a", 3))
    nodes = cluster.run(tpu_job("first", "4x4x8"))
    uid = only_slice(cluster)["metadata"]["uid"]
    assert users(cluster) == ["first"]
    cluster.finish("first")
    eventually(lambda: users(cluster) == [None], "the Slice is idle")
    assert service.metric("slices", state="ACTIVE", reusable="true", in_use="false") == 1

    assert cluster.run(tpu_job("second", "4x4x8")) == nodes
    assert (only_slice(cluster)["metadata"]["uid"], users(cluster)) == (uid, ["second"])
    counts = ("slices_created_total", "slices_reused_total", "slice_formation_seconds_count")
    assert [service.metric(name) for name in counts] == [1, 1, 1]


def test_a_slice_that_fails_to_form_is_replaced(cluster):
    service = cluster.start(block("a", 2))
    first_slice_turns(cluster, "FAILED")
    nodes = cluster.run(tpu_job("train", "4x4x4"))
    failed = cluster.gke.slices.history[0][1]
    eventually(lambda: len(cluster.slices()) == 1, "the failed Slice is gone")
    cubes = cluster.label(CUBE)
    assert [cubes[nodes[0]]] == only_slice(cluster)["spec"]["partitionIds"] != failed["spec"]["partitionIds"]
    assert cluster.ever_bound("train") == set(nodes)
    assert (
        service.metric("slices_deleted_total")
        == service.metric("problems_total", problem="slice_failed")
        == 1
    )


def test_a_slice_that_fails_under_a_job_is_replaced_and_the_job_restarts_whole(cluster):
    cluster.start(block("a", 1))
    cluster.run(tpu_job("train", "4x4x4"))
    failed, before = only_slice(cluster), cluster.uids("train")
    cluster.gke.set_state(name_of(failed), "FAILED")
    cluster.event("SliceFailed", "train")
    cluster.event("Resumed", "train")
    cluster.running("train", 16)
    assert set(before).isdisjoint(cluster.uids("train"))
    assert only_slice(cluster)["metadata"]["uid"] != failed["metadata"]["uid"]


def test_a_gang_restarts_when_its_slice_stays_unready_for_any_reason_but_not_after_a_blip(cluster):
    states = {"first": "DEACTIVATING", "second": "INACTIVE", "third": "SliceCreationFailed"}
    cluster.start(block("a", 1))
    for name in (*states, "blip"):
        cluster.run(with_spec(tpu_job(name, "2x2x2"), backoffLimit=0))
    before = {name: cluster.uids(name) for name in (*states, "blip")}
    slice_of = {each["metadata"]["labels"][USED_BY]: name for name, each in cluster.slices().items()}
    cluster.gke.set_state(slice_of["blip"], "INACTIVE")
    cluster.pause()
    cluster.gke.set_state(slice_of["blip"], "ACTIVE")
    for name, state in states.items():
        cluster.gke.set_state(slice_of[name], state)

    for name in states:
        cluster.event("SliceFailed", name)
        cluster.restarted(name, before[name])
        assert cluster.failures(name) == 0
    assert cluster.uids("blip") == before["blip"]


def test_a_gang_goes_on_without_a_pod_that_stays_terminating_on_a_dead_host_and_names_it(cluster):
    cluster.start(block("a", 2), deadNodeSeconds=2)
    nodes = cluster.run(with_spec(tpu_job("train", "4x4x4"), backoffLimit=0))
    stuck, before = name_of(cluster.pods("train")[5]), cluster.uids("train")
    cluster.kubelets.die(nodes[5])
    cluster.gke.set_state(name_of(only_slice(cluster)), "FAILED")

    assert nodes[5] in cluster.event("PodStuck", "train", stuck)
    assert set(cluster.restarted("train", before)).isdisjoint(nodes)
    assert "deletionTimestamp" in cluster.kube.get(f"{PODS}/{stuck}")["metadata"]
    assert cluster.failures("train") == 0


def test_a_slice_with_no_partitions_stops_neither_preemption_nor_other_slices(cluster):
    cluster.gke.initial_state = lambda each: "ACTIVE" if each["spec"]["partitionIds"] else "ACTIVATING"
    cluster.start(block("a", 1), rack("r", 1), [foreign_slice("empty", "4x4x4")], preemptWithoutQueues=True)
    cluster.run(gpu_job("gpu-victim", 1))
    cluster.run(gpu_job("gpu-urgent", 1, priority="high"))
    cluster.run(tpu_job("tpu-victim", "2x2x2"))
    cluster.run(tpu_job("tpu-urgent", "4x4x4", priority="high"))
    assert cluster.suspended() == {"gpu-victim", "tpu-victim"}
    assert "deletionTimestamp" not in cluster.slices()["empty"]["metadata"]


def test_a_slice_that_does_not_activate_in_time_is_replaced(cluster):
    cluster.start(block("a", 2), activationSeconds=5)
    first_slice_turns(cluster, "ACTIVATING")
    nodes = cluster.run(tpu_job("train", "4x4x4"))
    assert cluster.label(CUBE)[nodes[0]] not in cluster.gke.slices.history[0][1]["spec"]["partitionIds"]
    cluster.event("PlanFailed", "train", "did not turn Ready in time")


def test_an_idle_slice_is_collected_and_one_that_may_not_be_reused_goes_at_once(cluster):
    service = cluster.start(block("a", 1), idleSliceSeconds=3)
    cluster.run(tpu_job("private", "2x2x2", labels={"kueue.gke.io/tpu-enforce-slice-deletion": "true"}))
    cluster.run(tpu_job("plain", "2x2x4"))
    cluster.finish("private")
    cluster.finish("plain")
    eventually(lambda: service.metric("slice_teardown_seconds_count") == 2, "both Slices are gone")
    assert cluster.slices() == {}
    assert [service.metric("slices_deleted_total", cause=cause) for cause in ("enforced", "idle")] == [1, 1]


def test_slices_in_the_way_are_torn_down_only_after_their_pods_have_ended(cluster):
    cluster.start(block("a", 1), preemptWithoutQueues=True)
    cluster.run(tpu_job("victim", "2x4x4"))
    cluster.run(tpu_job("done", "2x2x2"))
    cluster.finish("done")
    cluster.linger("victim")
    cluster.kube.create(tpu_job("urgent", "4x4x4", priority="high"))
    cluster.waits("urgent", "its victims have yet to leave")
    assert "2x4x4" in [each["spec"]["topology"] for each in cluster.slices().values()]
    cluster.kubelets.end_lingering()
    cluster.running("urgent", 16)
    assert only_slice(cluster)["spec"]["topology"] == "4x4x4"

    cluster.kube.delete(f"{JOBS}/urgent")
    cluster.running("victim", 8)


def test_someone_elses_slice_is_never_touched_and_serves_only_pods_that_name_it(cluster):
    cluster.start(block("a", 1), idleSliceSeconds=0, preemptWithoutQueues=True)
    cluster.kube.create(foreign_slice("theirs", "4x4x4", "a-c0-4x4x4-0"))
    eventually(lambda: "status" in only_slice(cluster), "the Slice is formed")
    cluster.kube.create(tpu_job("stranger", "4x4x4", priority="high"))
    cluster.waits("stranger")
    named = tpu_job("named", "4x4x4")
    named["spec"]["template"]["spec"]["nodeSelector"][f"{GKE}gke-tpu-slice"] = "theirs"
    cluster.run(named)
    cluster.finish("named")
    cluster.pause()
    assert cluster.ever_bound("stranger") == set()
    assert [call for call in cluster.plane.service_writes() if call["requestURI"].startswith(SLICES)] == []
