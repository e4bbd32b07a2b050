"""A large gang of like pods binds on one filter call, with the guarantees of any other."""

import pytest

from tests.e2e.objects import GPU, gpu_job, pod, pod_group, rack, template
from tests.e2e.programs import eventually
from tests.e2e.test_faults import start_pair

pytestmark = pytest.mark.e2e

PODS_IN_GANG = 32


def calls(service, verb):
    return service.metric("http_calls_total", route=f"/extender/{verb}", code="200")


def test_one_pod_goes_through_the_scheduler_and_the_plan_is_recorded_first(scene):
    service = scene.start(rack("a", PODS_IN_GANG))
    assert len(set(scene.run(gpu_job("train", PODS_IN_GANG)))) == PODS_IN_GANG
    eventually(lambda: calls(service, "bind") == 1, "one bind call has been answered")
    first = next(
        each
        for _, each in scene.kubelets.pods.history
        if each["spec"].get("nodeName") or "slicewright.dev/hold" in each["metadata"].get("annotations", {})
    )
    assert "nodeName" not in first["spec"]


def test_no_pod_binds_on_a_plan_with_a_node_that_the_scheduler_does_not_offer(scene):
    scene.start(rack("a", PODS_IN_GANG), rack("b", PODS_IN_GANG + 1), bindSeconds=5)
    port = {"name": "main", "image": "none", "ports": [{"containerPort": 80, "hostPort": 80}]}
    scene.kube.create(pod("squatter", template(GPU, 0, nodeName="a-20", containers=[port])))
    job = gpu_job("train", PODS_IN_GANG, one_rack=True)
    job["spec"]["template"]["spec"]["containers"][0]["ports"] = port["ports"]
    nodes = scene.run(job)
    assert set(nodes) == scene.ever_bound("train")
    assert all(node.startswith("b-") for node in nodes)


def test_no_pod_binds_while_one_lacks_its_volume(scene):
    scene.start(rack("a", PODS_IN_GANG), bindSeconds=3)
    *first, last = pod_group("group", PODS_IN_GANG, template(GPU, 8))
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]
    scene.kube.create_all([*first, last | {"spec": last["spec"] | {"volumes": volumes}}])
    scene.event("PlanFailed", "group-0", "did not accept")
    assert scene.ever_bound("group") == set()


def test_the_standby_finishes_a_gang_whose_leader_was_killed_halfway(scene):
    leader, standby = start_pair(scene, rack("a", PODS_IN_GANG))
    with scene.refusing_bindings("^train-2[0-9]-", "train-20-probe"):
        scene.kube.create(gpu_job("train", PODS_IN_GANG))
        eventually(lambda: len(scene.ever_bound("train")) >= 21, "part of the gang is bound")
        leader.kill()
        before = scene.uids("train")
    assert len(set(scene.running("train", PODS_IN_GANG))) == PODS_IN_GANG
    assert scene.uids("train") == before
    scene.event("Started", "train")
    assert standby.metric("plans_total", result="started") == 1
