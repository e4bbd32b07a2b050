"""The stand-ins do what the tests on the test bed rely on them to do."""

import asyncio

import pytest

from slicewright.kube.objects import condition_of, is_terminating
from tests.e2e.objects import GPU, gpu_job, job_set, rack, template
from tests.testbed.cluster import on_testbed

_IGNORE = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


def job_on(node, **spec):
    """Return a Job whose pod needs no scheduler."""
    job = gpu_job("train", 1, nodeName=node)
    return job | {"spec": job["spec"] | spec}


def has_failed(cluster, kind="Job"):
    return bool(condition_of(cluster.kube.get(kind, "train"), "Failed"))


@pytest.mark.parametrize(
    ("spec", "verb", "fails"),
    [
        ({}, "evict", True),
        ({}, "delete", True),
        ({"podFailurePolicy": _IGNORE}, "evict", False),
        ({"podFailurePolicy": _IGNORE}, "delete", True),
    ],
)
@on_testbed
async def test_a_removed_pod_spends_a_retry_unless_the_policy_ignores_it(cluster, spec, verb, fails):
    cluster.create(rack("a", 1))
    await cluster.run(job_on("a-0", backoffLimit=0, **spec))
    getattr(cluster.kube, verb)(cluster.pods("train")[0])
    await cluster.settle()
    assert (has_failed(cluster), len(cluster.pods("train"))) == (fails, not fails)


@on_testbed
async def test_a_suspension_spends_no_retry(cluster):
    cluster.create(rack("a", 1))
    await cluster.run(job := job_on("a-0", backoffLimit=0))
    cluster.kube.patch(job, {"spec": {"suspend": True}})
    await cluster.gone("train")
    cluster.kube.patch(job, {"spec": {"suspend": False}})
    await cluster.running("train", 1)
    await cluster.finish("train")
    await cluster.settle()
    assert condition_of(cluster.kube.get("Job", "train"), "Complete")


@on_testbed
async def test_a_pod_on_a_dead_node_stays_terminating_until_the_node_is_back(cluster):
    cluster.create(rack("a", 1))
    await cluster.run(job := job_on("a-0"))
    cluster.kill_node("a-0")
    cluster.kube.delete(job)
    await asyncio.sleep(3600)
    assert [is_terminating(pod) for pod in cluster.pods("train")] == [True]
    cluster.kubelets.revive("a-0")
    await cluster.settle()
    assert cluster.kube.list("Pod") == []


@on_testbed
async def test_a_job_set_restarts_until_it_has_no_restart_left(cluster):
    owner = job_set("train", "2x2x1", 2)
    owner["spec"]["replicatedJobs"][0]["template"]["spec"]["backoffLimit"] = 0
    owner["spec"]["failurePolicy"] = {"maxRestarts": 1}
    cluster.create(owner)
    await asyncio.sleep(1)
    for is_last in (False, True):
        before = cluster.uids("train")
        cluster.kubelets.end(cluster.pods("train")[0], "Failed")
        await asyncio.sleep(5)
        assert set(before).isdisjoint(cluster.uids("train"))
        assert (has_failed(cluster, "JobSet"), len(cluster.uids("train"))) == (is_last, 0 if is_last else 2)


@on_testbed
async def test_a_replica_set_replaces_an_evicted_pod(cluster):
    pod_template = template(GPU, 4, nodeName="a-0") | {"metadata": {"labels": {"app": "web"}}}
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web"}}
    cluster.create(rack("a", 1))
    await cluster.run(owner | {"spec": {"replicas": 1, "template": pod_template}})
    before = cluster.uids("web")
    cluster.kube.evict(cluster.pods("web")[0])
    await cluster.settle()
    assert len(cluster.uids("web")) == 1 and cluster.uids("web") != before


@on_testbed
async def test_the_scheduler_leaves_a_refused_pod_alone_until_it_changes(cluster):
    await cluster.start(rack("a", 1))
    cluster.create(gpu_job("large", 2))
    await cluster.settle()
    before = cluster.scheduler.attempts.total()
    await asyncio.sleep(60)
    assert cluster.scheduler.attempts.total() == before
    cluster.kube.patch(cluster.pods("large")[0], {"metadata": {"annotations": {"note": "changed"}}})
    await asyncio.sleep(1)
    assert cluster.scheduler.attempts.total() == before + 1
