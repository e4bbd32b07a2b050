"""Whatever dies, no node is booked twice and no gang stays half bound."""

from contextlib import contextmanager

import pytest

from tests.e2e.cluster import node_of
from tests.e2e.kube import JOBS, NODES
from tests.e2e.objects import GPU, gpu_job, pod, rack, template
from tests.e2e.programs import eventually

pytestmark = pytest.mark.e2e


def start_pair(scene, *objects, **policy):
    """The scheduler calls the standby, which passes each call on for as long as the other leads."""
    for each in objects:
        scene.kube.create_all(each)
    scene.release.install({"policy": {"cluster": {"leaseSeconds": 10} | policy}})
    leader = scene.release.start_service()
    leader.wait_until(leader.leads, "the first replica leads")
    standby = scene.release.start_service()
    scene.release.start_scheduler(standby)
    return leader, standby


@contextmanager
def killed_halfway_through_binding(scene, leader):
    """The API server refuses the Bindings of ranks 4 to 7 until the leader is dead."""
    with scene.refusing_bindings("^train-[4-7]-", "train-4-probe"):
        scene.kube.create(gpu_job("train", 8))
        eventually(lambda: len(scene.ever_bound("train")) == 4, "half the gang is bound")
        leader.kill()
        scene.kube.create(gpu_job("rival", 4, priority="high"))
        assert sum(bool(node_of(each)) for each in scene.pods("train")) == 4
        yield


def test_the_standby_finishes_a_gang_whose_leader_was_killed_halfway_through_binding(scene):
    leader, standby = start_pair(scene, rack("a", 8))
    with killed_halfway_through_binding(scene, leader):
        before = scene.uids("train")
    assert len(set(scene.running("train", 8))) == 8
    scene.waits("rival")
    assert (scene.uids("train"), scene.ever_bound("rival")) == (before, set())
    assert standby.metric("plans_total", result="started") == 1


def test_the_standby_rolls_back_half_a_gang_that_cannot_be_finished(scene):
    leader, standby = start_pair(scene, rack("a", 8))
    with killed_halfway_through_binding(scene, leader):
        lost = min(scene.label("kubernetes.io/hostname").keys() - scene.ever_bound("train"))
        scene.cordon(lost)
    scene.event("RolledBack", "train", lost)
    assert standby.metric("plans_total", result="rolled_back") == 1
    scene.gone("train")
    scene.running("rival", 4)

    scene.finish("rival")
    scene.cordon(lost, False)
    scene.running("train", 8)


def test_a_leader_that_is_stopped_hands_a_preemption_over(scene):
    leader, standby = start_pair(scene, rack("a", 4), preemptWithoutQueues=True)
    taken = scene.run(gpu_job("victim", 2))
    scene.run(gpu_job("spared", 2, priority="middle"))
    scene.linger("victim")
    scene.kube.create(gpu_job("urgent", 2, priority="high"))
    scene.event("Preempted", "victim")
    assert leader.stop() == 0
    standby.wait_until(standby.leads, "the standby leads")
    scene.kubelets.let_go()
    assert sorted(scene.running("urgent", 2)) == sorted(taken)
    assert (scene.suspended(), standby.metric("preemptions_total")) == ({"victim"}, 0)
    scene.finish("urgent")
    scene.running("victim", 2)


def test_after_an_api_server_restart_the_index_equals_a_fresh_list(scene):
    service = scene.start(rack("a", 6))
    scene.run(gpu_job("stays", 2))
    scene.run(gpu_job("goes", 2))
    with service.frozen():
        scene.plane.restart_api_server()
        scene.kube.delete(f"{NODES}/a-5")
        scene.kube.delete(f"{JOBS}/goes")
        scene.cordon("a-4")
        scene.kube.create_all(rack("b", 2))
        scene.kube.create(pod("stranger", template(GPU, 8, schedulerName="other", nodeName="b-0")))
        scene.gone("goes")
    fresh = scene.release.start_service()
    expected = fresh.entities()
    assert {each.name for each in expected} >= {"b-1", "default/stays", "default/stranger"}
    assert {each.name for each in expected}.isdisjoint({"a-5", "default/goes"})
    eventually(lambda: service.entities() == expected, "the index equals a fresh one")

    fresh.stop()
    scene.scheduler.kill()
    scene.release.start_scheduler(service)
    assert sorted(scene.run(gpu_job("later", 3))) == ["a-2", "a-3", "b-1"]
