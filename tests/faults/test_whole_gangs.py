"""A gang starts when the pods that its owner will make are there: not before, and not never."""

import asyncio

import pytest

from tests.e2e.objects import GPU, RACK, gpu_job, pod, rack, template
from tests.faults.scenes import custom, gpu_job_set, kubeflow_job, urgent
from tests.testbed.api_rules import merged
from tests.testbed.cluster import name_of, on_testbed
from tests.testbed.stand_ins.exclusive_placement import EXCLUSIVE, ExclusivePlacement
from tests.testbed.stand_ins.operators import KubeflowOperator
from tests.testbed.stand_ins.reconciler import child_of

POD_GROUPS = {
    "scheduling.k8s.io/v1beta1": (
        {"schedulingPolicy": {"gang": {"minCount": 3}}},
        {"spec": {"schedulingGroup": {"podGroupName": "train"}}},
    ),
    "scheduling.x-k8s.io/v1alpha1": (
        {"minMember": 3},
        {"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "train"}}},
    ),
    "scheduling.sigs.k8s.io/v1alpha1": (
        {"minMember": 3},
        {"metadata": {"labels": {"pod-group.scheduling.sigs.k8s.io": "train"}}},
    ),
    "scheduling.volcano.sh/v1beta1": (
        {"minMember": 3},
        {"metadata": {"annotations": {"scheduling.k8s.io/group-name": "train"}}},
    ),
}


@pytest.mark.parametrize(
    ("spec", "endings", "left"),
    [
        ({"backoffLimitPerIndex": 0}, ["Failed"], 3),
        ({"backoffLimitPerIndex": 0}, ["Failed", "Succeeded"], 2),
        ({}, ["Succeeded"], 3),
        ({"completionMode": "NonIndexed"}, ["Succeeded", "Succeeded"], 2),
        ({"completions": 5}, ["Succeeded", "Succeeded"], 3),
    ],
)
@pytest.mark.parametrize("ended_pods_are_collected", [False, True])
@on_testbed
async def test_a_job_that_is_partly_done_resumes_with_the_pods_that_are_left(
    cluster, spec, endings, left, ended_pods_are_collected
):
    await cluster.start(rack("a", 4), preemptWithoutQueues=True)
    await cluster.run(merged(gpu_job("victim", 4), {"spec": spec}))
    ended = cluster.pods("victim")[: len(endings)]
    for each, phase in zip(ended, endings, strict=True):
        cluster.kubelets.end(each, phase)
    await cluster.settle()
    for each in ended if ended_pods_are_collected else ():
        cluster.kube.delete(each)
    await cluster.run(urgent(4))
    await cluster.finish("urgent")
    await cluster.running("victim", left)
    assert cluster.events("PlanFailed") == []


@pytest.mark.parametrize("place", ["JobSet", "replicated job"])
@on_testbed
async def test_a_job_set_with_exclusive_placement_starts(cluster, place):
    webhook, exclusive = ExclusivePlacement(cluster.kube, cluster.jobs), {"annotations": {EXCLUSIVE: RACK}}
    owner = gpu_job_set("train", 2, 2)
    [jobs] = owner["spec"]["replicatedJobs"]
    on_jobs = {"spec": {"replicatedJobs": [merged(jobs, {"template": {"metadata": exclusive}})]}}
    await cluster.start(rack("a", 2), rack("b", 2))
    await cluster.run(merged(owner, {"metadata": exclusive} if place == "JobSet" else on_jobs))
    assert webhook.refusals
    assert cluster.retries_spent("train") == 0


@pytest.mark.parametrize("api_version", POD_GROUPS)
@pytest.mark.parametrize("group_comes_last", [False, True])
@on_testbed
async def test_the_pods_of_a_pod_group_start_together(cluster, api_version, group_comes_last):
    spec, membership = POD_GROUPS[api_version]
    pods = [merged(pod(f"train-{at}", template(GPU, 8), {"app": "train"}), membership) for at in range(3)]
    arrivals = [custom(api_version, "PodGroup", "train", spec), *pods]
    await cluster.start(rack("a", 3))
    await cluster.run(gpu_job("first", 1))
    for each in reversed(arrivals) if group_comes_last else arrivals:
        cluster.create(each)
        await asyncio.sleep(20)
    await cluster.waits("train")
    assert cluster.ever_bound("train") == set()
    await cluster.finish("first")
    await cluster.running("train", 3)


@on_testbed
async def test_the_pods_of_an_unknown_owner_wait_until_all_fit(cluster):
    KubeflowOperator(cluster.kube, "MXJob")
    await cluster.start(rack("a", 2), kubeflow_job("MXJob", "train", Worker=4))
    await cluster.settle()
    await cluster.waits("train")
    assert cluster.ever_bound("train") == set()
    cluster.create(rack("b", 2))
    await cluster.running("train", 4)
    assert any("MXJob" in each["message"] for each in cluster.kube.list("Event"))


@on_testbed
async def test_an_unknown_owner_that_makes_its_pods_slowly_does_not_start_in_part(cluster):
    await cluster.start(rack("a", 2))
    [owner] = cluster.create(custom("example.com/v1", "Simulation", "train", {}))
    for index in range(4):
        cluster.create(child_of(owner, "v1", "Pod", f"train-{index}", template(GPU, 8), {"app": "train"}))
        await asyncio.sleep(3)
    await cluster.settle()
    assert cluster.ever_bound("train") == set()


@on_testbed
async def test_the_pods_of_a_replica_set_start_one_by_one(cluster):
    pods = merged(template(GPU, 8), {"metadata": {"labels": {"app": "serve"}}})
    await cluster.start(
        rack("a", 2), custom("apps/v1", "ReplicaSet", "serve", {"replicas": 4, "template": pods})
    )
    await cluster.settle()
    assert cluster.ever_bound("serve") == {"a-0", "a-1"}


@on_testbed
async def test_a_job_set_with_a_finished_job_resumes_with_the_others(cluster):
    await cluster.start(rack("a", 4), preemptWithoutQueues=True)
    await cluster.run(gpu_job_set("victim", 2, 2))
    for each in cluster.pods("victim"):
        if name_of(each).startswith("victim-workers-0"):
            cluster.kubelets.end(each, "Succeeded")
    await cluster.settle()
    await cluster.run(urgent(4))
    await cluster.finish("urgent")
    await cluster.running("victim", 2)
    assert cluster.events("PlanFailed") == []
