"""A busy or broken API server delays a preemption. It never turns one into something harsher."""

import asyncio
import json
from itertools import pairwise

import pytest

from slicewright.kube.api import ApiError
from slicewright.kube.objects import annotations_of, labels_of
from slicewright.manifests import HOLD_ANNOTATION
from tests.e2e.objects import budget, gpu_job, rack
from tests.faults.scenes import (
    Outage,
    evictions,
    fragile,
    is_dry_run,
    is_left_alone,
    on_rack,
    plain,
    pod_deletions,
    stops,
    urgent,
)
from tests.testbed.api_server import Fault
from tests.testbed.cluster import gang_of, on_testbed

PASSING_FAULTS = {
    "429": Fault(429, retry_after=1),
    "429 with no Retry-After": Fault(429),
    "500": Fault(500),
    "503": Fault(503, retry_after=2),
    "504 after the write": Fault(504, applied=True),
    "lost request": Fault(),
    "lost reply": Fault(applied=True),
}
BUDGET_REFUSAL = Fault(429, message="Cannot evict pod as it would violate the pod's disruption budget.")


def failing_stop(gang, marking, eviction):
    """Return an interceptor that lets dry runs pass, and answers the real writes with these faults."""

    def intercept(call):
        if f"/pods/{gang}-" not in call.path or is_dry_run(call):
            return None
        return eviction if call.path.endswith("/eviction") else marking

    return intercept


def suspends(gang, dry_runs=False):
    return lambda call: "/jobs/" in call.path and stops(call, gang) and (dry_runs or not is_dry_run(call))


def deny_evictions_of(gang, status=403):
    def webhook(new, old):
        if new["kind"] == "Eviction" and gang_of(old) == gang:
            raise ApiError(status, 'admission webhook "guard.example.com" denied the request')

    return webhook


@pytest.mark.parametrize("seconds", [3, 100])
@pytest.mark.parametrize("fault", PASSING_FAULTS)
@on_testbed
async def test_a_suspension_that_fails_for_a_while_is_retried_and_nothing_is_evicted(cluster, fault, seconds):
    leader = await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run(fragile(gpu_job("victim", 2)))
    leader.connection.intercept = outage = Outage(suspends("victim"), PASSING_FAULTS[fault], seconds)
    cluster.create(urgent(2))
    await cluster.running("urgent", 2, seconds=600)
    await cluster.finish("urgent")
    await cluster.running("victim", 2)
    assert outage.times
    assert (cluster.retries_spent("victim"), evictions(cluster), pod_deletions(cluster)) == (0, [], [])


@pytest.mark.parametrize("fault", PASSING_FAULTS)
@on_testbed
async def test_a_job_comes_back_although_every_write_fails_for_a_while(cluster, fault):
    leader = await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run(fragile(gpu_job("victim", 2)))
    await cluster.run(urgent(2))
    await cluster.settle()
    leader.connection.intercept = Outage(
        lambda call: call.method != "GET" and "/leases" not in call.path, PASSING_FAULTS[fault], 10
    )
    await cluster.finish("urgent")
    await cluster.running("victim", 2)
    assert cluster.retries_spent("victim") == 0


@pytest.mark.parametrize("victim", [[gpu_job("victim", 1)], plain("victim", 1)], ids=["Job", "pod"])
@on_testbed
async def test_a_retry_waits_as_long_as_the_server_asks(cluster, victim):
    leader = await cluster.start(rack("a", 1), victim, preemptWithoutQueues=True)
    await cluster.running("victim", 1)
    leader.connection.intercept = outage = Outage(lambda call: stops(call, "victim"), Fault(429, 7), 20)
    await cluster.run(urgent(1))
    pauses = [after - at for at, after in pairwise(outage.times) if at < outage.times[0] + 20]
    assert pauses and min(pauses) >= 7


@pytest.mark.parametrize("status", [403, 422])
@pytest.mark.parametrize("dry_run_passes", [False, True])
@on_testbed
async def test_a_job_whose_suspension_is_refused_for_good_is_not_evicted(cluster, status, dry_run_passes):
    leader = await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run(fragile(gpu_job("victim", 2)))
    leader.connection.intercept = Outage(suspends("victim", dry_runs=not dry_run_passes), Fault(status))
    before = cluster.uids("victim")
    cluster.create(urgent(2))
    await asyncio.sleep(300)
    assert (cluster.uids("victim"), evictions(cluster), pod_deletions(cluster)) == (before, [], [])


@pytest.mark.parametrize(
    "marking", [None, Fault(), Fault(applied=True)], ids=["marked", "lost", "reply lost"]
)
@pytest.mark.parametrize(
    "refusal", [BUDGET_REFUSAL, Fault(429, 1), Fault(403)], ids=["budget", "busy", "denied"]
)
@on_testbed
async def test_a_refused_eviction_is_obeyed(cluster, refusal, marking):
    leader = await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run_group(plain("victim", 2))
    leader.connection.intercept, before = failing_stop("victim", marking, refusal), cluster.uids("victim")
    cluster.create(urgent(2))
    await asyncio.sleep(400)
    assert (cluster.uids("victim"), pod_deletions(cluster)) == (before, [])
    assert (leader.metric("preemptions_total"), cluster.events("Preempted")) == (0, [])


@on_testbed
async def test_a_budget_that_forbids_the_eviction_is_obeyed_until_it_goes(cluster):
    await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run_group(plain("victim", 2))
    status = {"observedGeneration": 1, "currentHealthy": 2, "desiredHealthy": 1, "disruptionsAllowed": 1}
    [guard] = cluster.create(budget("guard", ["victim"], 1) | {"status": status})
    assert await is_left_alone(cluster, "victim", urgent(2))
    cluster.kube.delete(guard)
    await cluster.running("urgent", 2)


@on_testbed
async def test_no_victim_is_stopped_if_another_of_the_plan_cannot_be(cluster):
    await cluster.start(rack("a", 4), preemptWithoutQueues=True)
    await cluster.run(gpu_job("willing", 2))
    await cluster.run_group(plain("guarded", 2))
    cluster.kube.admit.append(deny_evictions_of("guarded"))
    before = cluster.uids("willing")
    cluster.create(urgent(4))
    await asyncio.sleep(400)
    assert cluster.uids("willing") == before


@on_testbed
async def test_no_pod_of_a_gang_is_evicted_if_one_of_them_cannot_be(cluster):
    def guard_the_last(new, old):
        if new["kind"] == "Eviction" and labels_of(old)["kueue.x-k8s.io/pod-group-pod-index"] == "2":
            raise ApiError(403, "denied")

    await cluster.start(rack("a", 3), preemptWithoutQueues=True)
    await cluster.run_group(plain("victim", 3))
    cluster.kube.admit.append(guard_the_last)
    cluster.create(urgent(3))
    await asyncio.sleep(200)
    assert len(cluster.uids("victim")) == 3


@pytest.mark.parametrize("status", [403, 500])
@on_testbed
async def test_another_victim_is_taken_when_the_cheapest_cannot_be_evicted(cluster, status):
    await cluster.start(rack("a", 3), preemptWithoutQueues=True)
    await cluster.run_group(plain("guarded", 1))
    await cluster.run(gpu_job("large", 2))
    cluster.kube.admit.append(deny_evictions_of("guarded", status))
    await cluster.run(urgent(1))
    assert (len(cluster.uids("guarded")), cluster.suspended()) == (1, {"large"})


@pytest.mark.parametrize("marking", [None, Fault(500)], ids=["marked", "500"])
@pytest.mark.parametrize("refusal", [BUDGET_REFUSAL, Fault(500)], ids=["budget", "500"])
@on_testbed
async def test_failed_attempts_do_not_use_up_the_evictions_of_a_minute(cluster, refusal, marking):
    leader = await cluster.start(rack("a", 2), rack("b", 1), preemptWithoutQueues=True, evictionsPerMinute=2)
    await cluster.run_group(plain("stuck", 2, **on_rack("a")))
    await cluster.run_group(plain("victim", 1, **on_rack("b")))
    leader.connection.intercept = failing_stop("stuck", marking, refusal)
    cluster.create(urgent(2, "first", **on_rack("a")))
    await asyncio.sleep(10)
    assert any(status >= 400 for _, call, status in cluster.kube.calls if stops(call, "stuck"))
    cluster.create(urgent(1, "second", **on_rack("b")))
    await cluster.running("second", 1, seconds=30)
    await cluster.event("Preempted", "victim-0")
    assert leader.metric("preemptions_total") == 1


@pytest.mark.parametrize("fault", PASSING_FAULTS)
@on_testbed
async def test_a_preemption_counts_once_however_often_it_is_tried(cluster, fault):
    leader = await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run_group(plain("victim", 2))
    leader.connection.intercept = Outage(
        lambda call: call.path.endswith("/eviction") and not is_dry_run(call), PASSING_FAULTS[fault], 5
    )
    await cluster.run(urgent(2))
    await cluster.settle(quiet=60)
    assert (leader.metric("preemptions_total"), pod_deletions(cluster)) == (1, [])


@pytest.mark.parametrize("fault", PASSING_FAULTS)
@on_testbed
async def test_a_binding_that_fails_for_a_while_costs_no_retry(cluster, fault):
    leader = await cluster.start(rack("a", 3))
    leader.connection.intercept = outage = Outage(
        lambda call: "/train-1-" in call.path and call.path.endswith("/binding"), PASSING_FAULTS[fault], 5
    )
    await cluster.run(fragile(gpu_job("train", 3)))
    await cluster.settle(quiet=90)
    await cluster.running("train", 3)
    assert outage.times
    assert cluster.retries_spent("train") == 0


@on_testbed
async def test_a_binding_is_not_sent_again_to_a_node_that_has_died(cluster):
    leader = await cluster.start(rack("a", 3))
    leader.connection.intercept = Outage(lambda call: call.path.endswith("/binding"), Fault(503), seconds=8)
    cluster.create(plain("train", 2))
    await asyncio.sleep(4)
    [recorded] = filter(None, (annotations_of(each).get(HOLD_ANNOTATION) for each in cluster.pods("train")))
    cluster.kill_node(dead := json.loads(recorded)["podSets"][0]["nodes"][0])
    assert dead not in await cluster.running("train", 2)
    assert evictions(cluster) == []
