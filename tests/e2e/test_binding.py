"""Gangs bind whole, where they were planned, or not at all."""

import pytest

from tests.e2e.cluster import keeping_off, name_of, node_of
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
    mx_job,
    pod,
    pod_group,
    pod_of,
    rack,
    template,
    tpu_job,
)
from tests.e2e.programs import eventually

pytestmark = pytest.mark.e2e


def test_192_pods_bind_on_12_usable_cubes_of_one_block_in_rank_order_once_the_slice_is_ready(cluster):
    broken = [*cube("a", 11, "UNHEALTHY"), *cube("b", 12, "UNHEALTHY"), *cube("b", 13)[1:]]
    cluster.start(block("a", 11), block("b", 12), broken)
    cluster.gke.initial_state = lambda _: "ACTIVATING"
    cluster.kube.create(tpu_job("train", "4x12x16"))
    [(name, formed)] = eventually(cluster.slices, "there is a Slice").items()
    cluster.event("Waiting", "train", "its slices are being formed")
    eventually(
        lambda: sum("conditions" in pod["status"] for pod in cluster.pods("train")) == 192, "all are refused"
    )
    assert cluster.ever_bound("train") == set()

    cluster.gke.set_state(name, "ACTIVE")
    nodes = cluster.running("train", 192)
    cubes, blocks = cluster.label(CUBE), cluster.label(BLOCK)
    assert len(set(nodes)) == 192
    assert {blocks[node] for node in nodes} == {"b"}
    assert sorted(formed["spec"]["partitionIds"]) == sorted(f"b-c{number}-4x4x4-0" for number in range(12))
    assert [cubes[node] for node in nodes] == [
        each for each in formed["spec"]["partitionIds"] for _ in range(16)
    ]
    assert formed["spec"]["topology"] == "4x12x16"


def test_a_sub_slice_job_binds_on_one_partition(cluster):
    cluster.start(block("a", 2))
    first, second = cluster.run(tpu_job("first", "2x2x4")), cluster.run(tpu_job("second", "2x2x2"))
    for shape, nodes in (("2x2x4", first), ("2x2x2", second)):
        partitions = cluster.label(f"{GKE}gke-tpu-partition-{shape}-id")
        [formed] = [each["spec"] for each in cluster.slices().values() if each["spec"]["topology"] == shape]
        assert list({partitions[node] for node in nodes}) == formed["partitionIds"]
    cubes = cluster.label(CUBE)
    assert len({cubes[node] for node in first + second}) == 1, "a second cube was broken"


def test_a_gpu_gang_binds_in_the_tightest_rack(cluster):
    cluster.start(rack("small", 3), rack("tight", 4), rack("large", 8))
    nodes = cluster.run(gpu_job("train", 4, one_rack=True))
    racks = cluster.label(RACK)
    assert [racks[node] for node in nodes] == ["tight"] * 4
    cluster.event("Started", "train", "Bound 4 pods")


def test_a_gang_that_cannot_fit_binds_no_pod_and_evicts_none(cluster):
    cluster.start(rack("a", 4), preemptWithoutQueues=True)
    cluster.run(gpu_job("small", 2))
    before = cluster.uids("small")
    cluster.kube.create(gpu_job("large", 5, priority="high"))
    reason = cluster.waits("large", "needs")

    def conditions():
        return [
            each.get("message", "")
            for pod in cluster.pods("large")
            for each in pod["status"].get("conditions", ())
        ]

    eventually(lambda: any(reason in message for message in conditions()), "the scheduler repeats the reason")
    cluster.event("Waiting", "large", reason)
    cluster.pause()
    assert (cluster.ever_bound("large"), cluster.uids("small"), cluster.suspended()) == (set(), before, set())


def test_a_gang_is_planned_again_whole_when_a_planned_node_is_cordoned(cluster):
    cluster.start(block("a", 2))
    cluster.gke.initial_state = lambda _: "ACTIVATING"
    cluster.kube.create(tpu_job("train", "4x4x4"))
    [planned] = eventually(cluster.slices, "there is a Slice").values()
    cubes = cluster.label(CUBE)
    lost = [node for node, cube_id in cubes.items() if cube_id in planned["spec"]["partitionIds"]]
    eventually(lambda: "status" in cluster.slices()[name_of(planned)], "the Slice is activating")
    cluster.gke.initial_state = lambda _: "ACTIVE"
    cluster.cordon(lost[7])
    assert set(cluster.running("train", 16)) == cubes.keys() - lost == cluster.ever_bound("train")


def test_no_pod_binds_while_the_scheduler_refuses_one_planned_node(cluster):
    service = cluster.start(rack("a", 4), rack("b", 5), edit_scheduler=keeping_off("a-2"), bindSeconds=3)
    nodes = cluster.run(gpu_job("train", 4, one_rack=True))
    assert set(nodes) == cluster.ever_bound("train") < {f"b-{number}" for number in range(5)}
    cluster.event("PlanFailed", "train", "did not accept a-2")
    assert service.metric("problems_total", problem="bind_timeout") == 1


def test_a_group_of_pods_waits_for_its_last_member(cluster):
    cluster.start(rack("a", 4))
    *first, last = pod_group("group", 3, template(GPU, 8))
    cluster.kube.create_all(first)
    cluster.waits("group", "not all of its pods exist")
    assert cluster.ever_bound("group") == set()
    cluster.kube.create(last)
    assert len(set(cluster.running("group", 3))) == 3


def test_the_pods_of_an_unknown_kind_of_owner_start_together_or_say_why_not(cluster):
    cluster.start(rack("a", 2))
    owner = cluster.kube.create(mx_job("mx"))
    for rank in range(4):
        cluster.kube.create(pod_of(owner, f"mx-worker-{rank}", template(GPU, 8), {"app": "mx"}))
        eventually(lambda made=rank + 1: len(cluster.pods("mx")) == made, "the pod exists")
    cluster.waits("mx", "needs")
    assert cluster.ever_bound("mx") == set()
    cluster.kube.create_all(rack("b", 2))
    assert len(set(cluster.running("mx", 4))) == 4


def test_a_replaced_pod_returns_to_its_node_before_new_work_takes_it(cluster):
    cluster.start(rack("a", 3))
    pods = pod_group("group", 3, template(GPU, 8))
    nodes = cluster.run_group(pods)
    cluster.kube.create(gpu_job("newcomer", 1))
    cluster.waits("newcomer")
    cluster.kube.delete(f"{PODS}/group-1")
    eventually(lambda: len(cluster.pods("group")) == 2, "the pod is gone")
    cluster.pause()
    cluster.kube.create(pods[1])
    assert cluster.running("group", 3) == nodes
    assert cluster.ever_bound("newcomer") == set()


def test_a_replaced_pod_whose_node_is_cordoned_stays_in_its_rack(cluster):
    cluster.start(rack("a", 3), rack("b", 1))
    nodes = cluster.run(gpu_job("train", 2, one_rack=True))
    cluster.cordon(nodes[1])
    cluster.kubelets.end(name_of(cluster.pods("train")[1]), "Failed")
    [spare] = {"a-0", "a-1", "a-2"} - set(nodes)
    eventually(lambda: list(map(node_of, cluster.pods("train"))) == [nodes[0], spare], "the pod has moved")


def test_pods_of_other_schedulers_only_take_up_room(cluster):
    cluster.start(rack("a", 3), preemptWithoutQueues=True)
    cluster.kube.create(pod("placed", template(GPU, 8, schedulerName="other", nodeName="a-0")))
    cluster.kube.create(pod("unplaced", template(GPU, 8, schedulerName="other")))
    cluster.kube.create(gpu_job("large", 3, priority="high"))
    cluster.waits("large")
    assert sorted(cluster.run(gpu_job("small", 2, priority="high"))) == ["a-1", "a-2"]
    assert (len(cluster.uids("placed")), cluster.ever_bound("unplaced")) == (1, set())
