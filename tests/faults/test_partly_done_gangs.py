"""A gang on slices or topology layers keeps its shape, and can start again, when some pods are done."""

import asyncio
from unittest.mock import patch

import pytest

from slicewright.kube.objects import node_of
from tests.e2e.objects import KUEUE, RACK, block, job_set, rack, tpu_job, with_spec
from tests.faults.scenes import change_leader, fragile, gpu_job_set, urgent
from tests.testbed.cluster import name_of, on_testbed

PAIRS = {f"{KUEUE}/podset-slice-required-topology": RACK, f"{KUEUE}/podset-slice-size": "2"}


def three_pairs(on_slices):
    """Return the nodes and a JobSet of three Jobs, each of two pods that belong together."""
    if on_slices:
        return block("a", 1), job_set("train", "2x2x2", 3)
    owner = gpu_job_set("train", 3, 2)
    owner["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["metadata"]["annotations"] = PAIRS
    return [node for name in "abc" for node in rack(name, 2)], owner


def pods_of(cluster, prefix):
    return [pod for pod in cluster.pods("train") if name_of(pod).startswith(f"train-{prefix}")]


def end(cluster, prefix, phase="Succeeded"):
    pods = pods_of(cluster, prefix)
    assert pods
    for pod in pods:
        cluster.kubelets.end(pod, phase)


@pytest.mark.parametrize("leader_changes", [False, True])
@pytest.mark.parametrize(("done", "left"), [("0", 4), ("0-0", 5), ("2", 4)])
@pytest.mark.parametrize("on_slices", [False, True])
@on_testbed
async def test_a_lost_pod_returns_to_its_own_job(cluster, on_slices, done, left, leader_changes):
    nodes, owner = three_pairs(on_slices)
    await cluster.start(nodes)
    await cluster.run(owner)
    end(cluster, f"workers-{done}")
    await asyncio.sleep(30)
    before = [*map(node_of, pods_of(cluster, "workers-1-1"))]
    end(cluster, "workers-1-1", "Failed")
    if leader_changes:
        await change_leader(cluster)
    await asyncio.sleep(600)
    await cluster.running("train", left)
    assert [*map(node_of, pods_of(cluster, "workers-1-1"))] == before
    assert cluster.events("RolledBack") == []


@pytest.mark.parametrize("on_slices", [False, True])
@on_testbed
async def test_a_job_set_that_is_partly_done_comes_back_from_a_preemption_in_shape(cluster, on_slices):
    nodes, owner = three_pairs(on_slices)
    await cluster.start(nodes, preemptWithoutQueues=True)
    await cluster.run(owner)
    end(cluster, "workers-0")
    end(cluster, "workers-1-0")
    await cluster.run(tpu_job("urgent", "4x4x4", priority="high") if on_slices else urgent(6))
    await cluster.finish("urgent")
    await cluster.running("train", 3)
    domain = cluster.label("cloud.google.com/gke-tpu-slice" if on_slices else RACK)
    [alone], [together] = ({domain[node_of(pod)] for pod in pods_of(cluster, f"workers-{at}")} for at in "12")
    assert alone != together
    assert cluster.events("PlanFailed") == []
    await cluster.settle(quiet=60)
    assert len(cluster.events("Started", "train")) == 2


@on_testbed
async def test_a_job_with_a_succeeded_pod_gets_a_whole_slice_again(cluster):
    await cluster.start(block("a", 1))
    await cluster.run(fragile(tpu_job("train", "2x2x4")))
    end(cluster, "1-")
    [name] = cluster.slices()
    cluster.fail_slice(name)
    await cluster.event("Resumed", "train")
    await cluster.running("train", 3)
    assert [each["spec"]["topology"] for each in cluster.slices().values()] == ["2x2x4"]


@on_testbed
async def test_the_last_pod_of_a_job_on_a_slice_runs_alone(cluster):
    await cluster.start(block("a", 1))
    await cluster.run(with_spec(tpu_job("train", "2x2x2"), completions=3))
    end(cluster, "")
    await asyncio.sleep(10)
    await cluster.running("train", 1)


@on_testbed
async def test_a_finished_job_of_a_job_set_frees_its_slice(cluster):
    await cluster.start(block("a", 1))
    await cluster.run(job_set("train", "2x4x4", 2))
    freed = {*map(node_of, pods_of(cluster, "workers-0"))}
    end(cluster, "workers-0")
    assert set(await cluster.run(tpu_job("next", "2x4x4"))) == freed


@on_testbed
async def test_a_job_that_finishes_leaves_a_later_stage_its_slice(cluster):
    owner = job_set("train", "2x2x4", 2)
    [jobs] = owner["spec"]["replicatedJobs"]
    late = jobs | {"name": "late", "dependsOn": [{"name": "workers", "status": "Ready"}]}
    create = cluster.kube.create
    await cluster.start(block("a", 1))
    # The stand-in knows no start-up order, so the later Jobs are held back here.
    with patch.object(cluster.kube, "create", lambda obj: obj if "-late-" in name_of(obj) else create(obj)):
        cluster.create(with_spec(owner, replicatedJobs=[jobs, late]))
        await cluster.running("train", 8)
        cluster.create(tpu_job(name, "2x2x4") for name in ("second", "third"))
        end(cluster, "workers-0")
        await cluster.settle()
    cluster.job_sets.enqueue(("JobSet", "train", "default"))
    await cluster.running("train", 12)
    assert cluster.events("RolledBack") == []
