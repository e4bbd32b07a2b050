"""Nobody is stopped for a gang that the scheduler may refuse, and a gang starts where it is accepted."""

import pytest

from tests.e2e.objects import GPU, RACK, gpu_job, queues, rack

pytestmark = pytest.mark.e2e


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
