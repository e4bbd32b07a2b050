"""Stopping a job never fails it: it comes back with its retries unspent, or else it is left alone."""

from itertools import pairwise

import pytest

from tests.e2e.cluster import name_of
from tests.e2e.kube import JOBS, RAY_JOBS, VOLCANO_JOBS, WORKLOADS
from tests.e2e.objects import TPU, block, gpu_job, queues, rack, ray_job, tpu_job, volcano_job, with_spec
from tests.e2e.programs import eventually
from tests.e2e.stand_ins import KubeRay, Kueue, VolcanoJobController

pytestmark = pytest.mark.e2e


def removals(cluster):
    """Return the service's requests to evict or delete a pod, dry runs included."""
    return [
        call["requestURI"]
        for call in cluster.plane.service_writes()
        if "/pods/" in call["requestURI"] and (call["verb"] == "delete" or "/eviction" in call["requestURI"])
    ]


def test_a_job_that_kueue_admitted_restarts_through_its_workload_when_its_slice_fails(cluster):
    cluster.start(block("a", 1), queues(TPU, team=64))
    job = with_spec(tpu_job("train", "2x2x2", queue="team"), backoffLimit=0)
    workload = cluster.stand_in(Kueue).submit(job)
    cluster.running("train", 2)
    before, [failed] = cluster.uids("train"), cluster.slices()
    cluster.gke.set_state(failed, "FAILED")

    cluster.restarted("train", before)
    assert (cluster.failures("train"), removals(cluster)) == (0, [])
    patched = {call["requestURI"] for call in cluster.plane.service_writes() if call["verb"] == "patch"}
    assert f"{WORKLOADS}/{workload}" in patched


def test_a_suspension_that_gets_429_is_retried_as_told_and_no_pod_is_evicted(cluster):
    proxy = cluster.proxy()
    cluster.start(rack("a", 2), through=proxy, preemptWithoutQueues=True)
    cluster.run(with_spec(gpu_job("victim", 2), backoffLimit=0))
    before = cluster.uids("victim")
    # The dry run passes, as it has a query.
    with proxy.refusing(f"^PATCH {JOBS}/victim$", 429, retry_after=1) as times:
        cluster.kube.create(gpu_job("urgent", 2, priority="high"))
        eventually(lambda: len(times) >= 4, "the suspension has been refused for three seconds")
        assert cluster.uids("victim") == before
    assert min(later - earlier for earlier, later in pairwise(times)) >= 0.99

    cluster.running("urgent", 2)
    cluster.finish("urgent")
    cluster.running("victim", 2)
    assert (cluster.failures("victim"), removals(cluster)) == (0, [])


def test_a_rayjob_is_a_victim_only_if_kuberay_can_suspend_it(cluster):
    """The RayJob with KubeRay's defaults has the lower priority, so it would be the cheaper victim."""
    cluster.start(rack("a", 4), preemptWithoutQueues=True)
    kuberay = cluster.stand_in(KubeRay)
    cluster.kube.create(ray_job("plain"))
    cluster.running("plain", 2)
    cluster.kube.create(ray_job("suspendable", priority="middle", shutdownAfterJobFinishes=True))
    taken, before = cluster.running("suspendable", 2), cluster.uids("plain")

    assert sorted(cluster.run(gpu_job("urgent", 2, priority="high"))) == sorted(taken)
    cluster.kube.create(gpu_job("second", 2, priority="high"))
    cluster.waits("second")
    cluster.kube.delete(f"{JOBS}/second")
    cluster.gone("second")
    cluster.finish("urgent")
    cluster.running("suspendable", 2)
    assert "suspend" not in cluster.kube.get(f"{RAY_JOBS}/plain")["spec"]
    assert kuberay.status("plain") == {"jobDeploymentStatus": "Running"}
    assert (cluster.uids("plain"), removals(cluster)) == (before, [])


def test_a_volcano_job_that_counts_evictions_is_a_victim_only_once_its_owner_agrees(cluster):
    cluster.start(rack("a", 2), preemptWithoutQueues=True)
    volcano = cluster.stand_in(VolcanoJobController)
    cluster.kube.create(volcano_job("train", 2))
    cluster.running("train", 2)
    cluster.kube.create(gpu_job("urgent", 2, priority="high"))
    cluster.waits("urgent")
    assert (volcano.status("train")["retryCount"], removals(cluster)) == (0, [])

    consent = {"slicewright.dev/spend-retries": "true"}
    cluster.kube.patch(f"{VOLCANO_JOBS}/train", {"metadata": {"annotations": consent}})
    cluster.running("urgent", 2)
    cluster.finish("urgent")
    cluster.running("train", 2)
    assert volcano.status("train")["retryCount"] == 1


def test_an_indexed_job_resumes_without_the_indexes_that_have_failed_or_succeeded(cluster):
    cluster.start(rack("a", 4), preemptWithoutQueues=True)
    cluster.run(with_spec(gpu_job("sweep", 4), backoffLimitPerIndex=0))
    _, failing, succeeding, _ = map(name_of, cluster.pods("sweep"))
    cluster.kubelets.end(failing, "Failed")
    cluster.kubelets.end(succeeding, "Succeeded")

    def ended():
        status = cluster.kube.get(f"{JOBS}/sweep")["status"]
        return status.get("failedIndexes"), status.get("completedIndexes")

    eventually(lambda: ended() == ("1", "2"), "the Job's controller has counted both")
    cluster.running("sweep", 2)
    before = [pod["metadata"]["uid"] for pod in cluster.pods("sweep")]
    cluster.run(gpu_job("urgent", 4, priority="high"))
    cluster.finish("urgent")
    cluster.restarted("sweep", before)
    assert ended() == ("1", "2")
