"""Gangs bind whole, where they were planned, or not at all."""

import pytest

from tests.e2e.cluster import name_of, node_of
from tests.e2e.kube import PODS
from tests.e2e.objects import (
    BLOCK,
    CUBE,
    GKE,
    GPU,
    RACK,
    block,
    cube,
    gpu_job,
    pod,
    pod_group,
    rack,
    template,
    tpu_job,
)
from tests.e2e.programs import eventually

pytestmark = pytest.mark.e2e


def test_192_pods_bind_on_12_usable_cubes_of_one_block_in_rank_order_once_the_slice_is_ready(scene):
    broken = [*cube("a", 11, "UNHEALTHY"), *cube("b", 12, "UNHEALTHY"), *cube("b", 13)[1:]]
    scene.start(block("a", 11), block("b", 12), broken)
    scene.gke.verdict = lambda _: "ACTIVATING"
    scene.kube.create(tpu_job("train", "4x12x16"))
    [(name, formed)] = eventually(scene.slices, "there is a Slice").items()
    scene.event("Waiting", "train", "its slices are being formed")
    eventually(
        lambda: sum("conditions" in pod["status"] for pod in scene.pods("train")) == 192, "all are refused"
    )
    assert scene.ever_bound("train") == set()

    scene.gke.set_state(name, "ACTIVE")
    nodes = scene.running("train", 192)
    cubes, blocks = scene.label(CUBE), scene.label(BLOCK)
    assert len(set(nodes)) == 192
    assert {blocks[node] for node in nodes} == {"b"}
    assert sorted(formed["spec"]["partitionIds"]) == sorted(f"b-c{number}-4x4x4-0" for number in range(12))
    assert [cubes[node] for node in nodes] == [
        each for each in formed["spec"]["partitionIds"] for _ in range(16)
    ]
    assert formed["spec"]["topology"] == "4x12x16"


def test_a_sub_slice_job_binds_on_one_partition(scene):
    scene.start(block("a", 2))
    first, second = scene.run(tpu_job("first", "2x2x4")), scene.run(tpu_job("second", "2x2x2"))
    for shape, nodes in (("2x2x4", first), ("2x2x2", second)):
        partitions = scene.label(f"{GKE}gke-tpu-partition-{shape}-id")
        [formed] = [each["spec"] for each in scene.slices().values() if each["spec"]["topology"] == shape]
        assert list({partitions[node] for node in nodes}) == formed["partitionIds"]
    cubes = scene.label(CUBE)
    assert len({cubes[node] for node in first + second}) == 1, "a second cube was broken"


def test_a_gpu_gang_binds_in_the_tightest_rack(scene):
    scene.start(rack("small", 3), rack("tight", 4), rack("large", 8))
    nodes = scene.run(gpu_job("train", 4, one_rack=True))
    racks = scene.label(RACK)
    assert [racks[node] for node in nodes] == ["tight"] * 4
    scene.event("Started", "train", "Bound 4 pods")


def test_a_gang_that_cannot_fit_binds_no_pod_and_evicts_none(scene):
    scene.start(rack("a", 4), preemptWithoutQueues=True)
    scene.run(gpu_job("small", 2))
    before = scene.uids("small")
    scene.kube.create(gpu_job("large", 5, priority="high"))
    reason = scene.waits("large", "needs")

    def conditions():
        return [
            each.get("message", "")
            for pod in scene.pods("large")
            for each in pod["status"].get("conditions", ())
        ]

    eventually(lambda: any(reason in message for message in conditions()), "the scheduler repeats the reason")
    scene.event("Waiting", "large", reason)
    scene.pause()
    assert (scene.ever_bound("large"), scene.uids("small"), scene.suspended()) == (set(), before, set())


def test_a_gang_is_planned_again_whole_when_a_planned_node_is_cordoned(scene):
    scene.start(block("a", 2))
    scene.gke.verdict = lambda _: "ACTIVATING"
    scene.kube.create(tpu_job("train", "4x4x4"))
    [planned] = eventually(scene.slices, "there is a Slice").values()
    cubes = scene.label(CUBE)
    lost = [node for node, cube_id in cubes.items() if cube_id in planned["spec"]["partitionIds"]]
    eventually(lambda: "status" in scene.slices()[name_of(planned)], "the Slice is activating")
    scene.gke.verdict = lambda _: "ACTIVE"
    scene.cordon(lost[7])
    assert set(scene.running("train", 16)) == cubes.keys() - lost == scene.ever_bound("train")


def test_no_pod_binds_while_the_scheduler_refuses_one_planned_node(scene):
    """Host ports are the scheduler's to check, so here it alone knows that a node will not do."""
    service = scene.start(rack("a", 4), rack("b", 5), bindSeconds=3)
    port = {"name": "main", "image": "none", "ports": [{"containerPort": 80, "hostPort": 80}]}
    scene.kube.create(pod("squatter", template(GPU, 0, nodeName="a-2", containers=[port])))
    job = gpu_job("train", 4, one_rack=True)
    job["spec"]["template"]["spec"]["containers"][0]["ports"] = port["ports"]
    nodes = scene.run(job)
    assert set(nodes) == scene.ever_bound("train") < {f"b-{number}" for number in range(5)}
    scene.event("PlanFailed", "train", "did not accept a-2")
    assert service.metric("problems_total", problem="bind_timeout") == 1


def test_a_group_of_pods_waits_for_its_last_member(scene):
    scene.start(rack("a", 4))
    *first, last = pod_group("group", 3, template(GPU, 8))
    scene.kube.create_all(first)
    scene.waits("group", "not all of its pods exist")
    assert scene.ever_bound("group") == set()
    scene.kube.create(last)
    assert len(set(scene.running("group", 3))) == 3


def test_a_replaced_pod_returns_to_its_node_before_new_work_takes_it(scene):
    scene.start(rack("a", 3))
    pods = pod_group("group", 3, template(GPU, 8))
    nodes = scene.run_group(pods)
    scene.kube.create(gpu_job("newcomer", 1))
    scene.waits("newcomer")
    scene.kube.delete(f"{PODS}/group-1")
    eventually(lambda: len(scene.pods("group")) == 2, "the pod is gone")
    scene.pause()
    scene.kube.create(pods[1])
    assert scene.running("group", 3) == nodes
    assert scene.ever_bound("newcomer") == set()


def test_a_replaced_pod_whose_node_is_cordoned_stays_in_its_rack(scene):
    scene.start(rack("a", 3), rack("b", 1))
    nodes = scene.run(gpu_job("train", 2, one_rack=True))
    scene.cordon(nodes[1])
    scene.kubelets.end(name_of(scene.pods("train")[1]), "Failed")
    [spare] = {"a-0", "a-1", "a-2"} - set(nodes)
    eventually(lambda: list(map(node_of, scene.pods("train"))) == [nodes[0], spare], "the pod has moved")


def test_pods_of_other_schedulers_only_take_up_room(scene):
    scene.start(rack("a", 3), preemptWithoutQueues=True)
    scene.kube.create(pod("placed", template(GPU, 8, schedulerName="other", nodeName="a-0")))
    scene.kube.create(pod("unplaced", template(GPU, 8, schedulerName="other")))
    scene.kube.create(gpu_job("large", 3, priority="high"))
    scene.waits("large")
    assert sorted(scene.run(gpu_job("small", 2, priority="high"))) == ["a-1", "a-2"]
    assert (len(scene.uids("placed")), scene.ever_bound("unplaced")) == (1, set())
