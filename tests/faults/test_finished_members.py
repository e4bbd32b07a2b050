"""A pod group comes back from a preemption without the pods that have done their work."""

from tests.e2e.objects import gpu_job, in_group, rack
from tests.faults.scenes import fragile, is_left_alone, urgent
from tests.testbed.cluster import on_testbed


async def start_group(cluster):
    await cluster.start(rack("a", 4), preemptWithoutQueues=True)
    cluster.create(*(in_group(fragile(gpu_job(name, 2)), "g", 4) for name in "pq"))
    await cluster.running("p", 2)
    await cluster.running("q", 2)


@on_testbed
async def test_a_group_resumes_without_its_job_that_has_completed(cluster):
    await start_group(cluster)
    await cluster.finish("p")
    await cluster.run(urgent(4))
    await cluster.finish("urgent")
    await cluster.running("q", 2)


@on_testbed
async def test_a_group_resumes_without_a_pod_that_has_succeeded(cluster):
    await start_group(cluster)
    cluster.kubelets.end(cluster.pods("p")[0], "Succeeded")
    await cluster.settle()
    await cluster.run(urgent(4))
    await cluster.finish("urgent")
    await cluster.running("p", 1)
    await cluster.running("q", 2)


@on_testbed
async def test_a_group_whose_completed_job_was_deleted_is_left_to_finish(cluster):
    await start_group(cluster)
    await cluster.finish("p")
    for each in (cluster.kube.get("Job", "p"), *cluster.kube.list("Pod")):
        if each["metadata"]["name"].startswith("p"):
            cluster.kube.delete(each)
    await cluster.settle()
    assert await is_left_alone(cluster, "q", urgent(4))
