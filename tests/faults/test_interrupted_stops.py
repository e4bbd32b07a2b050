"""Whatever happens in the middle of a stop, the job comes back with its retries unspent."""

import asyncio
from itertools import count

import pytest

from slicewright.kube.objects import annotations_of
from slicewright.manifests import HOLD_ANNOTATION
from tests.e2e.objects import TPU, block, gpu_job, queues, rack, tpu_job
from tests.faults.scenes import (
    Outage,
    custom,
    evictions,
    fragile,
    gpu_job_set,
    is_dry_run,
    kubeflow_job,
    plain,
    ray_job,
    stops,
    urgent,
)
from tests.testbed import clock
from tests.testbed.api_rules import merged
from tests.testbed.api_server import Fault
from tests.testbed.cluster import Testbed, on_testbed
from tests.testbed.stand_ins.kueue import Kueue
from tests.testbed.stand_ins.operators import JobSetWrapper, KubeflowOperator, RayJobController


async def preempt_and_give_back(cluster, owner, arm):
    await cluster.start(rack("a", 2), owner, preemptWithoutQueues=True)
    await cluster.running("victim", 2)
    arm()
    await cluster.run(urgent(2))
    await cluster.finish("urgent")
    await cluster.running("victim", 2)


async def a_pytorch_job_is_preempted(cluster, arm):
    operator = KubeflowOperator(cluster.kube, "PyTorchJob")
    await preempt_and_give_back(cluster, kubeflow_job("PyTorchJob", "victim", Master=1, Worker=1), arm)
    assert operator.losses.total() == 0


async def a_ray_job_is_preempted(cluster, arm):
    operator = RayJobController(cluster.kube)
    await preempt_and_give_back(cluster, ray_job("victim", shutdownAfterJobFinishes=True), arm)
    assert operator.losses.total() == 0


async def a_train_job_is_preempted(cluster, arm):
    JobSetWrapper(cluster.kube, "TrainJob", gpu_job_set("victim", 1, 2))
    await preempt_and_give_back(
        cluster, custom("trainer.kubeflow.org/v1alpha1", "TrainJob", "victim", {}), arm
    )


async def a_kueue_job_loses_its_slice(cluster, arm):
    Kueue(cluster.kube, cluster.jobs)
    await cluster.start(block("a", 1), queues(TPU, team=64))
    await cluster.run(merged(tpu_job("victim", "2x2x2", queue="team"), {"spec": {"suspend": True}}))
    before = set(cluster.uids("victim"))
    arm()
    cluster.fail_slice(*cluster.slices())
    await cluster.until(lambda: before.isdisjoint(cluster.uids("victim")), "it is stopped")
    await cluster.running("victim", 2)


SCENES = [
    a_pytorch_job_is_preempted,
    a_ray_job_is_preempted,
    a_train_job_is_preempted,
    a_kueue_job_loses_its_slice,
]


@pytest.mark.parametrize("scene", SCENES)
def test_the_leader_may_die_after_any_write_to_an_owner(scene):
    async def is_killed_at(nth):
        async with Testbed() as cluster:
            writes = count(1)

            def die(call):
                is_counted = call.method == "PATCH" and "/apis/" in call.path and not is_dry_run(call)
                if is_counted and next(writes) == nth:
                    asyncio.get_running_loop().call_later(0.002, cluster.service.leader.kill)
                    cluster.start_replica()

            await scene(cluster, lambda: setattr(cluster.service.leader.connection, "intercept", die))
            assert (cluster.retries_spent("victim"), evictions(cluster), cluster.faults()) == (0, [], [])
            return len(cluster.service.replicas) > 1

    first_survived = next(nth for nth in range(1, 20) if not clock.run(is_killed_at(nth)))
    assert first_survived > 2


@pytest.mark.parametrize("late", ["pods", "owners"])
@pytest.mark.parametrize("scene", SCENES)
@on_testbed
async def test_a_late_watch_causes_no_second_stop(cluster, scene, late):
    def arm():
        cluster.service.leader.connection.watch_delay = lambda kind: 8 * ((kind == "Pod") == (late == "pods"))

    await scene(cluster, arm)
    before = cluster.uids("victim")
    await cluster.settle()
    assert len(cluster.events("Preempted") + cluster.events("SliceFailed")) == 1
    assert (cluster.uids("victim"), cluster.retries_spent("victim"), evictions(cluster)) == (before, 0, [])


@on_testbed
async def test_a_new_leader_does_not_resume_the_plan_of_a_victims_last_run(cluster):
    def keep_old_plans(call):
        notes = (call.body or {}).get("metadata", {}).get("annotations") or {}
        is_tidying = notes.get(HOLD_ANNOTATION, "") is None and "spec" not in call.body
        return Fault(500) if is_tidying else None

    def arm():
        cluster.service.leader.connection.intercept = keep_old_plans

    await preempt_and_give_back(cluster, gpu_job("victim", 2), arm)
    assert HOLD_ANNOTATION in annotations_of(cluster.kube.get("Job", "victim"))
    cluster.create(urgent(2, name="second"))
    await cluster.until(cluster.suspended, "the victim is suspended again")
    cluster.service.leader.kill()
    await cluster.gone("victim")
    cluster.start_replica()
    await cluster.running("second", 2)
    assert len(cluster.events("Resumed", "victim")) == 1
    assert HOLD_ANNOTATION not in annotations_of(cluster.kube.get("Job", "victim"))


@on_testbed
async def test_a_job_whose_operator_ignores_its_suspension_is_left_running(cluster):
    operator = KubeflowOperator(cluster.kube, "PyTorchJob")
    operator.is_suspended = lambda _: False
    job = kubeflow_job("PyTorchJob", "victim", Master=1, Worker=1)
    await cluster.start(rack("a", 2), job, preemptWithoutQueues=True, gangSeconds=30)
    await cluster.running("victim", 2)
    cluster.create(urgent(2))
    await cluster.event("NotStopped", "victim")
    await asyncio.sleep(10)
    assert not cluster.kube.get("PyTorchJob", "victim")["spec"]["runPolicy"].get("suspend")
    assert (operator.losses.total(), evictions(cluster)) == (0, [])


@pytest.mark.parametrize("change", ["deleted", "suspended", "cordoned"])
@pytest.mark.parametrize("victim", [[gpu_job("victim", 2)], plain("victim", 2)], ids=["Job", "pods"])
@on_testbed
async def test_a_stop_is_not_retried_once_its_reason_is_gone(cluster, victim, change):
    leader = await cluster.start(rack("a", 2), victim, preemptWithoutQueues=True)
    await cluster.running("victim", 2)
    outage = Outage(lambda call: stops(call, "victim") and not is_dry_run(call), Fault(429, 10), 5)
    leader.connection.intercept, before = outage, cluster.uids("victim")
    [job] = cluster.create(urgent(2))
    await cluster.until(lambda: outage.times, "the stop is refused for now")
    {
        "deleted": lambda: cluster.kube.delete(job),
        "suspended": lambda: cluster.kube.patch(job, {"spec": {"suspend": True}}),
        "cordoned": lambda: cluster.cordon("a-0"),
    }[change]()
    await cluster.settle()
    assert cluster.uids("victim") == before


@on_testbed
async def test_a_victim_comes_back_if_the_gang_that_it_left_for_is_deleted(cluster):
    await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run(fragile(gpu_job("victim", 2)))
    cluster.linger("victim")
    [job] = cluster.create(urgent(2))
    await cluster.event("Preempted", "victim")
    cluster.kube.delete(job)
    cluster.kubelets.end_lingering()
    await cluster.running("victim", 2)
    assert cluster.retries_spent("victim") == 0


@pytest.mark.parametrize("under_kueue", [False, True])
@on_testbed
async def test_a_gang_that_is_bound_in_part_is_rolled_back_with_its_retries_unspent(cluster, under_kueue):
    job = fragile(tpu_job("train", "2x2x4", queue="team"))
    if under_kueue:
        Kueue(cluster.kube, cluster.jobs)
    leader = await cluster.start(block("a", 1), queues(TPU, team=64))
    leader.connection.intercept = outage = Outage(
        lambda call: "/train-3-" in call.path and call.path.endswith("/binding"), Fault(403)
    )
    cluster.create(merged(job, {"spec": {"suspend": under_kueue}}))
    await cluster.event("RolledBack", "train")
    outage.seconds = 0
    await cluster.running("train", 4)
    assert (cluster.retries_spent("train"), evictions(cluster)) == (0, [])
