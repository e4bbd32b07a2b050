"""A dead host or a broken Slice costs a gang a restart, and never strands it."""

import asyncio

import pytest
import yaml

from slicewright.kube.objects import is_terminating, node_of
from tests.e2e.objects import block, gpu_job, in_group, rack, tpu_job
from tests.e2e.programs import ROOT
from tests.faults.scenes import fragile, urgent
from tests.testbed.api_rules import merged
from tests.testbed.cluster import name_of, on_testbed


async def run_on_a_slice(cluster, **settings):
    """Return the name of the gang's Slice, and its pods."""
    await cluster.start(block("a", 1), **settings)
    await cluster.run(fragile(tpu_job("train", "2x2x4")))
    [name] = cluster.slices()
    return name, cluster.pods("train")


async def restarts(cluster, seconds):
    before = set(cluster.uids("train"))
    await cluster.until(lambda: before.isdisjoint(cluster.uids("train")), "the gang is stopped", seconds)
    return await cluster.running("train", 4)


@pytest.mark.parametrize("node_is_deleted", [False, True])
@on_testbed
async def test_a_gang_restarts_without_its_pod_on_a_dead_host(cluster, node_is_deleted):
    name, [stuck, *_] = await run_on_a_slice(cluster)
    cluster.kill_node(node_of(stuck))
    if node_is_deleted:
        cluster.kube.delete(cluster.kube.get("Node", node_of(stuck)))
    cluster.fail_slice(name)
    assert node_of(stuck) not in await restarts(cluster, seconds=10)
    assert is_terminating(cluster.kube.get("Pod", name_of(stuck)))
    assert node_of(stuck) in await cluster.event("PodStuck", "train", name_of(stuck))
    assert cluster.retries_spent("train") == 0


@on_testbed
async def test_a_pod_on_a_dead_host_is_awaited_for_the_set_time(cluster):
    name, [stuck, *_] = await run_on_a_slice(cluster, deadNodeSeconds=200)
    cluster.kill_node(node_of(stuck))
    cluster.fail_slice(name)
    await asyncio.sleep(190)
    assert [name_of(pod) for pod in cluster.pods("train") if node_of(pod)] == [name_of(stuck)]
    await cluster.running("train", 4, seconds=90)


@on_testbed
async def test_a_new_leader_goes_on_without_a_stuck_pod_too(cluster):
    name, [stuck, *_] = await run_on_a_slice(cluster)
    cluster.kill_node(node_of(stuck))
    cluster.fail_slice(name)
    await cluster.until(cluster.suspended, "the gang is suspended")
    cluster.service.leader.kill()
    cluster.start_replica()
    await asyncio.sleep(1)
    assert node_of(stuck) not in await cluster.running("train", 4)


@on_testbed
async def test_a_victims_pod_on_a_dead_host_strands_neither_gang(cluster):
    await cluster.start(rack("a", 3), preemptWithoutQueues=True)
    dead, *_ = await cluster.run(fragile(gpu_job("victim", 2)))
    cluster.kill_node(dead)
    assert dead not in await cluster.run(urgent(2))
    await cluster.finish("urgent")
    assert dead not in await cluster.running("victim", 2)
    assert cluster.retries_spent("victim") == 0


@on_testbed
async def test_a_slow_pod_on_a_live_host_is_awaited_however_long_it_takes(cluster):
    await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run(gpu_job("victim", 2))
    cluster.linger("victim")
    cluster.create(urgent(2))
    await asyncio.sleep(300)
    assert (cluster.ever_bound("urgent"), cluster.events("PodStuck")) == (set(), [])
    cluster.kubelets.end_lingering()
    await cluster.running("urgent", 2)


@pytest.mark.parametrize(
    "state",
    ["FAILED", "DEACTIVATING", "INACTIVE", "SliceCreationFailed", "INCOMPLETE", "ACTIVATING", "NEW_WORD"],
)
@on_testbed
async def test_any_lasting_unready_state_of_a_slice_restarts_its_gang(cluster, state):
    name, _ = await run_on_a_slice(cluster)
    cluster.fail_slice(name, state)
    await restarts(cluster, seconds=30)
    await cluster.event("SliceFailed", "train")
    assert cluster.retries_spent("train") == 0


@on_testbed
async def test_a_slice_that_broke_while_nobody_led_restarts_its_gang(cluster):
    name, _ = await run_on_a_slice(cluster)
    await cluster.settle()
    cluster.service.leader.kill()
    cluster.fail_slice(name, "DEACTIVATING")
    cluster.start_replica()
    await restarts(cluster, seconds=60)


@on_testbed
async def test_a_slice_that_is_degraded_or_unready_for_moments_restarts_nothing(cluster):
    name, _ = await run_on_a_slice(cluster)
    before = cluster.uids("train")
    for state in ["INCOMPLETE", "ACTIVE"] * 4 + ["ACTIVE_DEGRADED"]:
        cluster.fail_slice(name, state)
        await asyncio.sleep(10)
    await cluster.settle(quiet=60)
    assert cluster.uids("train") == before


@on_testbed
async def test_with_the_charts_policy_a_slice_may_take_most_of_an_hour_to_form(cluster):
    cluster.gke.forming_seconds = 55 * 60
    values = yaml.safe_load((ROOT / "deploy" / "chart" / "values.yaml").read_text())
    await cluster.start(block("a", 1), tpu_job("train", "2x2x2"), **values["policy"]["cluster"])
    await asyncio.sleep(55 * 60)
    await cluster.running("train", 2)
    assert cluster.events("PlanFailed") == []


@on_testbed
async def test_a_job_that_will_not_replace_its_stuck_pod_names_it_and_leaves_the_room_to_others(cluster):
    await cluster.start(block("a", 1))
    await cluster.run(merged(tpu_job("train", "2x2x4"), {"spec": {"podReplacementPolicy": "Failed"}}))
    stuck, *_ = cluster.pods("train")
    cluster.kill_node(node_of(stuck))
    cluster.fail_slice(*cluster.slices())
    await cluster.event("PodStuck", "train", name_of(stuck))
    await cluster.event("Waiting", "train", "will not replace it")
    await cluster.run(tpu_job("other", "2x4x4"))
    await cluster.finish("other")
    cluster.kubelets.end(stuck, "Failed")
    await cluster.running("train", 4)


@on_testbed
async def test_a_gang_whose_slice_is_deleted_restarts(cluster):
    name, _ = await run_on_a_slice(cluster)
    cluster.checkers.remove(cluster.gke)  # It is the test that deletes a Slice under its pods.
    cluster.kube.delete(cluster.slices()[name])
    await restarts(cluster, seconds=30)
    assert cluster.retries_spent("train") == 0


@on_testbed
async def test_a_gang_whose_slice_went_between_two_leaders_restarts(cluster):
    name, _ = await run_on_a_slice(cluster)
    cluster.checkers.remove(cluster.gke)
    cluster.service.leader.kill()
    cluster.kube.delete(cluster.slices()[name])
    await cluster.until(lambda: not cluster.slices(), "the Slice is gone")
    cluster.start_replica()
    await restarts(cluster, seconds=60)
    await cluster.event("SliceFailed", "train", "was deleted")


@on_testbed
async def test_a_host_with_a_wrong_label_does_not_pass_for_a_deleted_slice(cluster):
    _, [first, *_] = await run_on_a_slice(cluster)
    before, label = cluster.uids("train"), "cloud.google.com/gke-tpu-partition-2x2x4-id"
    cluster.kube.patch(cluster.kube.get("Node", node_of(first)), {"metadata": {"labels": {label: "other"}}})
    await cluster.settle(quiet=60)
    assert cluster.uids("train") == before


@on_testbed
async def test_a_failed_slice_is_noticed_after_its_gang_has_taken_another_name(cluster):
    await cluster.start(
        block("a", 1), (in_group(tpu_job(name, "2x2x4"), "both", 4) for name in ("a", "train"))
    )
    await cluster.running("train", 4)
    cluster.kube.delete(cluster.kube.get("Job", "a"))
    await cluster.settle()
    [name] = {cluster.label("cloud.google.com/gke-tpu-slice")[node_of(pod)] for pod in cluster.pods("train")}
    cluster.fail_slice(name)
    await restarts(cluster, seconds=30)


@pytest.mark.parametrize("state", ["FAILED", "SliceCreationFailed", "DEACTIVATING", "INACTIVE"])
@on_testbed
async def test_a_gang_does_not_wait_an_hour_for_a_slice_that_will_never_form(cluster, state):
    states = iter([state])
    cluster.gke.initial_state = lambda _: next(states, "ACTIVE")
    await cluster.start(block("a", 1))
    await cluster.run(tpu_job("train", "2x2x4"))
    assert len(cluster.events("PlanFailed", "train")) == 1
