"""Nobody is stopped for a gang that the scheduler may refuse, and a gang starts where it is accepted."""

import pytest

from tests.e2e.objects import GPU, RACK, gpu_job, queues, rack, volume_in_rack

pytestmark = pytest.mark.e2e

VOLUMES = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


def test_a_gang_starts_in_the_only_rack_that_its_volume_reaches(cluster):
    """The other racks are tighter, so they come first. One refusal must rule out all three."""
    racks = [*rack("a", 2), *rack("b", 4), *rack("c", 2), *rack("d", 3)]
    service = cluster.start(racks, volume_in_rack("data", "b"), preemptWithoutQueues=True)
    nodes = cluster.run(gpu_job("train", 2, one_rack=True, volumes=VOLUMES))
    assert set(nodes) == cluster.ever_bound("train")
    assert all(node.startswith("b-") for node in nodes)
    assert service.metric("plans_total", result="abandoned") <= 1


def test_a_gang_with_a_volume_preempts_nobody_says_why_and_starts_when_its_rack_is_free(cluster):
    racks = [*rack("a", 2), *rack("b", 2)]
    service = cluster.start(racks, volume_in_rack("data", "b"), preemptWithoutQueues=True, bindSeconds=3)
    for name in "ab":
        cluster.run(gpu_job(f"on-{name}", 2, nodeSelector={RACK: name}))
    cluster.kube.create(gpu_job("train", 2, one_rack=True, priority="high", volumes=VOLUMES))
    cluster.event("NotEvaluated", "train")
    cluster.waits("train")

    # With room in the wrong rack, the scheduler finds no node and so never calls.
    cluster.finish("on-a")
    cluster.event("PlanFailed", "train")
    cluster.finish("on-b")
    assert sorted(cluster.running("train", 2)) == ["b-0", "b-1"]
    assert (cluster.suspended(), service.metric("preemptions_total")) == (set(), 0)


def test_nobody_is_stopped_for_pods_that_lack_a_toleration_that_nothing_will_add(cluster):
    """No Kueue adds the flavor's toleration, and the admission plugin's covers only NoSchedule."""
    reserved, evicting = {"key": "reserved", "effect": "NoSchedule"}, {"key": GPU, "effect": "NoExecute"}
    flavor, *others = queues(GPU, team=16)
    flavor["spec"]["tolerations"] = [reserved | {"operator": "Exists"}]
    nodes = [*rack("a", 1), *rack("b", 1)]
    for node, taint in zip(nodes, (reserved, evicting), strict=True):
        node["spec"]["taints"].append(taint)
    cluster.start(nodes, [flavor, *others])
    tolerant = {"queue": "team", "tolerations": [{"operator": "Exists"}]}
    cluster.run(gpu_job("victim", 2, **tolerant))
    before = cluster.uids("victim")

    for name in "ab":
        cluster.kube.create(
            gpu_job(f"for-{name}", 1, queue="team", priority="high", nodeSelector={RACK: name})
        )
    for name in "ab":
        cluster.waits(f"for-{name}", "taint")
    assert (cluster.uids("victim"), cluster.suspended()) == (before, set())
    cluster.run(gpu_job("tolerant", 1, priority="high", **tolerant))
