"""Whatever dies, no node is booked twice and no gang stays half bound."""

from contextlib import contextmanager

import pytest

from tests.e2e.cluster import name_of, node_of
from tests.e2e.kube import JOBS, NODES
from tests.e2e.objects import GPU, block, gpu_job, job_set, jobs_of, pod, rack, template
from tests.e2e.programs import eventually

pytestmark = pytest.mark.e2e


def start_pair(cluster, *objects, **policy):
    """Start a leader and a standby. The scheduler calls the standby, which forwards while the other leads."""
    for each in objects:
        cluster.kube.create_all(each)
    cluster.release.install({"policy": {"cluster": {"leaseSeconds": 8} | policy}})
    leader = cluster.release.start_service()
    leader.wait_until(leader.leads, "the first replica leads")
    standby = cluster.release.start_service()
    # Calls fail while nobody leads, and the scheduler would then back off for ten seconds more.
    cluster.release.start_scheduler(standby, lambda config: config.update(podMaxBackoffSeconds=2))
    return leader, standby


@contextmanager
def killed_halfway_through_binding(cluster, leader):
    """Kill the leader with half a gang bound.

    The Bindings of ranks 4 to 7 are refused until the block ends.
    """
    with cluster.refusing_bindings("^train-[4-7]-", "train-4-probe"):
        cluster.kube.create(gpu_job("train", 8))
        eventually(lambda: len(cluster.ever_bound("train")) == 4, "half the gang is bound")
        leader.kill()
        cluster.kube.create(gpu_job("rival", 4, priority="high"))
        assert sum(bool(node_of(each)) for each in cluster.pods("train")) == 4
        yield


def test_the_standby_finishes_a_gang_whose_leader_was_killed_halfway_through_binding(cluster):
    leader, standby = start_pair(cluster, rack("a", 8))
    with killed_halfway_through_binding(cluster, leader):
        before = cluster.uids("train")
    assert len(set(cluster.running("train", 8))) == 8
    cluster.waits("rival")
    assert (cluster.uids("train"), cluster.ever_bound("rival")) == (before, set())
    assert standby.metric("plans_total", result="started") == 1


def test_the_standby_rolls_back_half_a_gang_that_cannot_be_finished(cluster):
    leader, standby = start_pair(cluster, rack("a", 8))
    with killed_halfway_through_binding(cluster, leader):
        lost = min(cluster.label("kubernetes.io/hostname").keys() - cluster.ever_bound("train"))
        cluster.cordon(lost)
    cluster.event("RolledBack", "train", lost)
    assert standby.metric("plans_total", result="rolled_back") == 1
    cluster.gone("train")
    cluster.running("rival", 4)

    cluster.finish("rival")
    cluster.cordon(lost, False)
    cluster.running("train", 8)


def test_a_leader_that_is_stopped_hands_a_preemption_over(cluster):
    leader, standby = start_pair(cluster, rack("a", 4), preemptWithoutQueues=True)
    taken = cluster.run(gpu_job("victim", 2))
    cluster.run(gpu_job("spared", 2, priority="middle"))
    cluster.linger("victim")
    cluster.kube.create(gpu_job("urgent", 2, priority="high"))
    cluster.event("Preempted", "victim")
    assert leader.stop() == 0
    standby.wait_until(standby.leads, "the standby leads")
    cluster.kubelets.end_lingering()
    assert sorted(cluster.running("urgent", 2)) == sorted(taken)
    assert (cluster.suspended(), standby.metric("preemptions_total")) == ({"victim"}, 0)
    cluster.finish("urgent")
    cluster.running("victim", 2)


def test_after_an_api_server_restart_the_index_equals_a_fresh_list(cluster):
    service = cluster.start(rack("a", 6))
    cluster.run(gpu_job("stays", 2))
    cluster.run(gpu_job("goes", 2))
    with service.frozen():
        cluster.plane.restart_api_server()
        cluster.kube.delete(f"{NODES}/a-5")
        cluster.kube.delete(f"{JOBS}/goes")
        cluster.cordon("a-4")
        cluster.kube.create_all(rack("b", 2))
        cluster.kube.create(pod("stranger", template(GPU, 8, schedulerName="other", nodeName="b-0")))
        cluster.gone("goes")
    fresh = cluster.release.start_service()
    expected = fresh.entities()
    assert {each.name for each in expected} >= {"b-1", "default/stays", "default/stranger"}
    assert {each.name for each in expected}.isdisjoint({"a-5", "default/goes"})
    eventually(lambda: service.entities() == expected, "the index equals a fresh one")

    fresh.stop()
    cluster.scheduler.stop()
    cluster.release.start_scheduler(service)
    assert sorted(cluster.run(gpu_job("later", 3))) == ["a-2", "a-3", "b-1"]


def test_a_kind_that_cannot_be_watched_pauses_only_its_own_gangs(cluster):
    """A conversion webhook that is down makes the API server answer 500 for one CRD."""
    proxy = cluster.proxy()
    service = cluster.start(block("a", 1), rack("r", 2), through=proxy, preemptWithoutQueues=True)
    cluster.run(gpu_job("victim", 2))
    with proxy.refusing("^GET .*/jobsets", 500):
        eventually(lambda: service.metric("stale_watches") == 1, "the watch is stale")
        jobs = cluster.kube.create_all(jobs_of(cluster.kube.create(job_set("multi", "2x2x2", replicas=2))))
        cluster.run(gpu_job("urgent", 2, priority="high"))
        for job in jobs:
            cluster.waits(name_of(job))
            assert cluster.ever_bound(name_of(job)) == set()
    assert len({node for job in jobs for node in cluster.running(name_of(job), 2)}) == 4
    assert service.metric("stale_watches") == 0
