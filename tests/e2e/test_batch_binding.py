"""A large gang of equivalent pods binds on one filter call, with the same guarantees as any other gang."""

import pytest

from tests.e2e.cluster import keeping_off
from tests.e2e.objects import GPU, gpu_job, pod_group, rack, template
from tests.e2e.programs import eventually
from tests.e2e.test_faults import start_pair
from tests.manifests.storage_objects import ephemeral

pytestmark = pytest.mark.e2e

PODS_IN_GANG = 32


def calls(service, verb):
    return service.metric("http_calls_total", route=f"/extender/{verb}", code="200")


def test_one_pod_goes_through_the_scheduler_and_the_plan_is_recorded_first(cluster):
    service = cluster.start(rack("a", PODS_IN_GANG))
    assert len(set(cluster.run(gpu_job("train", PODS_IN_GANG)))) == PODS_IN_GANG
    eventually(lambda: calls(service, "bind") == 1, "one bind call has been answered")
    first = next(
        each
        for _, each in cluster.kubelets.pods.history
        if each["spec"].get("nodeName") or "slicewright.dev/hold" in each["metadata"].get("annotations", {})
    )
    assert "nodeName" not in first["spec"]


def test_no_pod_binds_on_a_plan_with_a_node_that_the_scheduler_does_not_offer(cluster):
    racks = rack("a", PODS_IN_GANG), rack("b", PODS_IN_GANG + 1)
    cluster.start(*racks, edit_scheduler=keeping_off("a-20"), bindSeconds=5)
    nodes = cluster.run(gpu_job("train", PODS_IN_GANG, one_rack=True))
    assert set(nodes) == cluster.ever_bound("train")
    assert all(node.startswith("b-") for node in nodes)


def test_no_pod_binds_while_one_lacks_its_volume(cluster):
    cluster.start(rack("a", PODS_IN_GANG), bindSeconds=3)
    *first, last = pod_group("group", PODS_IN_GANG, template(GPU, 8))
    # Slicewright cannot tell that this claim will never be bound.
    volumes = ephemeral(storage_class=None)["volumes"]
    cluster.kube.create_all([*first, last | {"spec": last["spec"] | {"volumes": volumes}}])
    cluster.event("PlanFailed", "group-0", "did not accept")
    assert cluster.ever_bound("group") == set()


def test_the_standby_finishes_a_gang_whose_leader_was_killed_halfway(cluster):
    leader, standby = start_pair(cluster, rack("a", PODS_IN_GANG))
    with cluster.refusing_bindings("^train-2[0-9]-", "train-20-probe"):
        cluster.kube.create(gpu_job("train", PODS_IN_GANG))
        eventually(lambda: len(cluster.ever_bound("train")) >= 21, "part of the gang is bound")
        leader.kill()
        before = cluster.uids("train")
    assert len(set(cluster.running("train", PODS_IN_GANG))) == PODS_IN_GANG
    assert cluster.uids("train") == before
    cluster.event("Started", "train")
    assert standby.metric("plans_total", result="started") == 1
