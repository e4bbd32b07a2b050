"""Each checker can fail. No controller runs in most of these tests: the test does its wrong steps by hand."""

import asyncio
import json
import logging

import pytest

from slicewright.manifests import HOLD_ANNOTATION
from tests.e2e.objects import GPU, block, foreign_slice, gpu_job, pod, pod_group, rack, template, tpu_job
from tests.testbed.cluster import name_of, on_testbed
from tests.testbed.seeded.evictions import VainEvictions
from tests.testbed.seeded.gang_invariants import HalfBoundGangs, SpentRetries, differences_from_plan
from tests.testbed.seeded.gangs import Gangs
from tests.testbed.seeded.watchdog import watchdog


def take(violations):
    """Return the violations and forget them, since `on_testbed` allows none."""
    found, violations[:] = [*violations], []
    return found


async def bind(cluster, gang, *nodes):
    await asyncio.sleep(15)
    pending = [each for each in cluster.pods(gang) if "nodeName" not in each["spec"]]
    for each, node in zip(pending[: len(nodes)], nodes, strict=True):
        cluster.kube.bind(each, node)
    await asyncio.sleep(1)


async def suspend(cluster, job, value=True):
    cluster.kube.patch(cluster.kube.get("Job", job), {"spec": {"suspend": value}})
    await asyncio.sleep(5)


async def planned_preemption(cluster):
    """Run a victim on a-0, record a plan that names it, and return the checker."""
    evictions = VainEvictions(cluster, Gangs(cluster))
    cluster.create(rack("a", 2), gpu_job("victim", 1), gpu_job("urgent", 1))
    await bind(cluster, "victim", "a-0")
    hold = json.dumps({"podSets": [{"nodes": ["a-0"]}], "victims": [{"workload": "default/victim"}]})
    cluster.kube.patch(cluster.pods("urgent")[0], {"metadata": {"annotations": {HOLD_ANNOTATION: hold}}})
    return evictions


@on_testbed
async def test_a_node_is_booked_twice_while_its_last_pod_is_terminating(cluster):
    _, first, *_ = cluster.create(rack("a", 1), [pod(name, template(GPU, 8)) for name in ("first", "second")])
    await bind(cluster, "first", "a-0")
    cluster.linger("first")
    cluster.kube.delete(first)
    await bind(cluster, "second", "a-0")
    assert take(cluster.checkers[0].violations) == ["a-0 was booked twice, by second"]


@on_testbed
async def test_a_slice_overlaps_another_or_is_deleted_under_a_pod(cluster):
    slices = [foreign_slice(name, "4x4x4", "a-c0-4x4x4-0") for name in ("one", "two")]
    host, *_ = cluster.create(block("a", 1), slices, tpu_job("train", "2x2x1"))
    await bind(cluster, "train", name_of(host))
    cluster.kube.delete(slices[0])
    assert take(cluster.gke.violations) == [
        "Slice two overlaps one",
        f"Slice one was deleted under pod {name_of(cluster.pods('train')[0])}",
    ]


@on_testbed
async def test_an_error_is_logged_or_a_callback_raises(cluster):
    logging.getLogger("slicewright.controller").error("a bug")
    asyncio.get_running_loop().call_soon(int, "not a number")
    await asyncio.sleep(1)
    logged, raised = take(cluster.errors.violations)
    assert "a bug" in logged and "ValueError" in raised


@on_testbed
async def test_a_gang_stays_half_bound(cluster):
    checker = HalfBoundGangs(cluster, Gangs(cluster), lambda: 0)
    cluster.create(rack("a", 2), gpu_job("train", 2))
    await bind(cluster, "train", "a-0")
    assert (checker.violations, len(checker.owed)) == ([], 1)
    await asyncio.sleep(120)
    assert checker.violations == ["train stays half bound: 1 of 2 pods"]
    await bind(cluster, "train", "a-1")
    assert checker.owed == []


@pytest.mark.parametrize("is_evicted", [True, False])
@on_testbed
async def test_a_lost_pod_is_our_fault_unless_its_node_died(cluster, is_evicted):
    half_bound, retries = HalfBoundGangs(cluster, Gangs(cluster), lambda: 0), SpentRetries(cluster)
    cluster.create(rack("a", 2), gpu_job("train", 2))
    await bind(cluster, "train", "a-0", "a-1")
    if is_evicted:
        cluster.kube.evict(cluster.pods("train")[0])
    else:
        cluster.kill_node("a-0")
    await asyncio.sleep(600)
    assert cluster.retries_spent("train") == 1
    assert len(half_bound.violations) == len(retries.violations) == is_evicted
    await asyncio.sleep(1200)
    assert half_bound.violations == ["train stays half bound: 1 of 2 pods"]


@on_testbed
async def test_a_gang_is_stopped_for_no_plan(cluster):
    evictions = VainEvictions(cluster, Gangs(cluster))
    cluster.create(rack("a", 3), gpu_job("job", 1), pod_group("group", 2, template(GPU, 8)))
    await bind(cluster, "job", "a-0")
    await bind(cluster, "group", "a-1", "a-2")
    await suspend(cluster, "job")
    cluster.kube.evict(cluster.pods("group")[0])
    assert evictions.violations == [
        f"{name} was stopped, though it was whole and no plan's victim" for name in ("job", "group")
    ]


@pytest.mark.parametrize("sequel", ["start", "deletion", "failure"])
@on_testbed
async def test_an_eviction_is_in_vain_until_its_gang_starts_or_is_hit(cluster, sequel):
    evictions = await planned_preemption(cluster)
    await suspend(cluster, "victim")
    cluster.kill_node("a-1")
    assert evictions.owed == ["victim was stopped for urgent, which has not started"]
    if sequel == "start":
        await bind(cluster, "urgent", "a-0")
    elif sequel == "deletion":
        cluster.kube.delete(cluster.kube.get("Job", "urgent"))
    else:
        cluster.kill_node("a-0")
    assert evictions.owed == evictions.violations == []


@on_testbed
async def test_a_victim_is_stopped_twice_for_one_gang(cluster):
    evictions = await planned_preemption(cluster)
    await suspend(cluster, "victim")
    await suspend(cluster, "victim", False)
    await bind(cluster, "victim", "a-1")
    await suspend(cluster, "victim")
    assert evictions.violations == ["victim was stopped twice for urgent"]


@on_testbed
async def test_a_gang_that_fits_does_not_run(cluster):
    gangs = Gangs(cluster)
    cluster.create(rack("a", 2), gpu_job("small", 2), gpu_job("large", 3))
    await asyncio.sleep(1)
    assert await differences_from_plan(cluster, gangs) == ["small does not run, but plan says Fit"]
    await cluster.start()
    await cluster.settle()
    assert await differences_from_plan(cluster, gangs) == []


@on_testbed
async def test_the_watchdog_ends_a_spin(cluster):
    replica = await cluster.start()
    with pytest.raises(TimeoutError), watchdog(cluster, 0.01):
        for _ in range(10**9):
            pass
    [found] = take(cluster.errors.violations)
    assert "test_the_watchdog_ends_a_spin" in found and not replica.is_alive
