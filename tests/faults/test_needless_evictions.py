"""Nobody is evicted for a gang that may not start, and nobody but the victim that was chosen."""

import asyncio

import pytest

from slicewright.core.scheduler import Scheduler
from slicewright.kube.objects import labels_of
from slicewright.manifests import Catalog, from_dict
from slicewright.model import Preempt
from tests.e2e.objects import GPU, RACK, gpu_job, queues, rack
from tests.faults.scenes import (
    VOLUME,
    Outage,
    custom,
    fragile,
    has_recorded_plan,
    is_dry_run,
    is_left_alone,
    on_rack,
    plain,
    stops,
    urgent,
)
from tests.testbed import clock
from tests.testbed.api_rules import merged
from tests.testbed.api_server import Fault
from tests.testbed.cluster import gang_of, name_of, on_testbed

_NEAR_THE_CACHE = {"topologyKey": RACK, "labelSelector": {"matchLabels": {"app": "cache"}}}
_REQUIRED = {"requiredDuringSchedulingIgnoredDuringExecution": [_NEAR_THE_CACHE]}
_SPREAD = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | _NEAR_THE_CACHE
HARD_CONSTRAINTS = {
    "volume": VOLUME,
    "resource claim": {"resourceClaims": [{"name": "link", "resourceClaimName": "link"}]},
}
POD_RULES = {
    "pod affinity": {"affinity": {"podAffinity": _REQUIRED}},
    "pod anti-affinity": {"affinity": {"podAntiAffinity": _REQUIRED}},
    "spread": {"topologySpreadConstraints": [_SPREAD]},
    "sidecar's host port": {
        "initContainers": [
            {"name": "proxy", "restartPolicy": "Always", "ports": [{"containerPort": 80, "hostPort": 80}]}
        ]
    },
}
PREFERENCE = {
    "affinity": {
        "podAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 1, "podAffinityTerm": _NEAR_THE_CACHE}
            ]
        }
    }
}


def confine(cluster, gang, allows):
    """Make the scheduler refuse the gang the nodes whose names fail the test."""
    cluster.scheduler.allows = lambda pod, node: gang_of(pod) != gang or allows(name_of(node))


def tainted(nodes, key, effect="NoSchedule"):
    return [merged(node, {"spec": {"taints": [{"key": key, "effect": effect}]}}) for node in nodes]


def tolerating(key):
    return {"tolerations": [{"key": key, "operator": "Exists"}]}


@pytest.mark.parametrize("reached", ["a", "b", "d"])
@pytest.mark.parametrize("options", [VOLUME, {}], ids=["volume", "unseen"])
@on_testbed
async def test_a_gang_starts_on_the_only_rack_that_the_scheduler_offers(cluster, reached, options):
    await cluster.start(*(rack(name, 2) for name in "abcd"))
    confine(cluster, "train", lambda node: node.startswith(reached))
    cluster.create(gpu_job("train", 2, one_rack=True, **options))
    assert sorted(await cluster.running("train", 2, seconds=50)) == [f"{reached}-0", f"{reached}-1"]


@on_testbed
async def test_a_gang_avoids_the_nodes_that_the_scheduler_refuses_one_of_its_pods(cluster):
    await cluster.start(rack("a", 4), rack("b", 4))
    cluster.scheduler.allows = lambda pod, node: "train-2" not in name_of(pod) or labels_of(node)[RACK] == "b"
    assert (await cluster.run(gpu_job("train", 3, **VOLUME)))[2].startswith("b")
    assert cluster.retries_spent("train") == 0


@on_testbed
async def test_a_gang_starts_when_the_rack_that_its_volume_reaches_falls_idle(cluster):
    await cluster.start(rack("a", 2), rack("b", 2), preemptWithoutQueues=True)
    await cluster.run(gpu_job("first", 2, **on_rack("b")))
    confine(cluster, "urgent", lambda node: node.startswith("b"))
    before = cluster.uids("first")
    cluster.create(urgent(2, **VOLUME))
    await asyncio.sleep(400)
    assert cluster.uids("first") == before
    await cluster.finish("first")
    assert sorted(await cluster.running("urgent", 2)) == ["b-0", "b-1"]


@on_testbed
async def test_a_gang_keeps_its_turn_for_the_rack_that_its_volume_reaches(cluster):
    await cluster.start(rack("a", 2), rack("b", 2))
    await cluster.run(gpu_job("first", 2, **on_rack("b")))
    confine(cluster, "urgent", lambda node: node.startswith("b"))
    cluster.create(urgent(2, **VOLUME), gpu_job("last", 2, **on_rack("b")))
    await cluster.settle(quiet=150)
    await cluster.finish("first")
    await cluster.running("urgent", 2)
    assert cluster.ever_bound("last") == set()


@on_testbed
async def test_a_gang_starts_on_nodes_that_the_scheduler_refused_before_its_volume_was_ready(cluster):
    await cluster.start(rack("a", 2))
    confine(cluster, "train", lambda _: False)
    cluster.create(gpu_job("train", 2, **VOLUME))
    await asyncio.sleep(200)
    confine(cluster, "train", lambda _: True)
    cluster.create(rack("b", 1))  # Any change to the cluster makes the scheduler try again.
    assert len(await cluster.running("train", 2, seconds=60)) == 2


@on_testbed
async def test_a_gang_that_the_scheduler_refuses_everywhere_does_not_keep_others_out(cluster):
    await cluster.start(rack("a", 2))
    confine(cluster, "urgent", lambda _: False)
    cluster.create(urgent(2, **VOLUME))
    await asyncio.sleep(5)
    await cluster.run(gpu_job("modest", 2))
    assert cluster.ever_bound("urgent") == set()


@pytest.mark.parametrize("constraint", HARD_CONSTRAINTS)
@on_testbed
async def test_a_gang_with_an_unevaluated_hard_constraint_preempts_nobody(cluster, constraint):
    await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run(gpu_job("victim", 2))
    assert await is_left_alone(cluster, "victim", urgent(2, **HARD_CONSTRAINTS[constraint]))
    assert len(cluster.events("NotEvaluated", "urgent")) == 1
    [decision] = await cluster.fresh_decisions()
    assert decision.unevaluated and not isinstance(decision.outcome, Preempt)
    await cluster.finish("victim")
    await cluster.running("urgent", 2)


@on_testbed
async def test_a_constraint_that_a_webhook_adds_to_the_pods_bars_preemption_too(cluster):
    def mount_a_volume(obj, old):
        if obj["kind"] == "Pod" and not old and gang_of(obj) == "urgent":
            obj["spec"] = obj["spec"] | VOLUME

    cluster.kube.admit.append(mount_a_volume)
    await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run(gpu_job("victim", 2))
    assert await is_left_alone(cluster, "victim", urgent(2))


@on_testbed
async def test_a_suspended_job_is_judged_by_its_new_pods_before_it_preempts(cluster):
    def confine_to_rack_c(obj, old):
        if obj["kind"] == "Pod" and not old and gang_of(obj) == "middling":
            obj["spec"] = obj["spec"] | on_rack("c")

    await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run(gpu_job("middling", 2, priority="middle"))
    await cluster.run(urgent(2))
    cluster.kube.admit.append(confine_to_rack_c)
    cluster.create(plain("bystander", 1, nodeName="b-0"), rack("b", 2))
    await asyncio.sleep(400)
    assert len(cluster.uids("bystander")) == 1


@on_testbed
async def test_a_refusal_that_nobody_could_foresee_costs_a_victim_one_stop_only(cluster):
    leader = await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run(gpu_job("victim", 2))
    confine(cluster, "urgent", lambda _: False)
    cluster.create(urgent(2))
    await asyncio.sleep(600)
    await cluster.running("victim", 2)
    assert leader.metric("preemptions_total") == 1


@on_testbed
async def test_a_preference_is_reported_and_does_not_bar_preemption(cluster):
    await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run(gpu_job("victim", 2))
    await cluster.run(urgent(2, **PREFERENCE))
    await cluster.event("NotEvaluated", "urgent", "affinity")


@on_testbed
async def test_a_misspelt_annotation_is_reported_although_the_gang_starts_at_once(cluster):
    notes = {"kueue.x-k8s.io/podset-required-topolgy": RACK}
    await cluster.start(rack("a", 2))
    await cluster.run(
        merged(gpu_job("train", 2), {"spec": {"template": {"metadata": {"annotations": notes}}}})
    )
    await cluster.event("NotEvaluated", "train", "topolgy")


@pytest.mark.parametrize("rule", POD_RULES)
@on_testbed
async def test_a_gang_preempts_only_if_its_rules_between_pods_can_be_met(cluster, rule):
    await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run(gpu_job("victim", 2))
    # No pod is a cache, so only the affinity cannot be met.
    assert await is_left_alone(cluster, "victim", urgent(2, **POD_RULES[rule])) == (rule == "pod affinity")
    assert not cluster.events("NotEvaluated", "urgent")


@on_testbed
async def test_a_snapshot_decides_as_the_objects_themselves_do(cluster):
    role = {"cores": 1, "memory": "1g", "schedulerName": "slicewright", "gpu": {"name": GPU, "quantity": 8}}
    role |= tolerating(GPU) | {"annotations": {"kueue.x-k8s.io/podset-required-topology": RACK}}
    spark = {"type": "Python", "mode": "cluster", "driver": role, "executor": role | {"instances": 3}}
    jobs = [
        gpu_job(f"job{at}", 1, **each)
        for at, each in enumerate([PREFERENCE, *HARD_CONSTRAINTS.values(), *POD_RULES.values()])
    ]
    objects = cluster.create(
        *(rack(name, 2) for name in "abc"),
        jobs,
        custom("sparkoperator.k8s.io/v1beta2", "SparkApplication", "spark", spark),
    )
    await cluster.settle()
    objects += cluster.kube.list("PriorityClass") + cluster.kube.list("Pod")
    whole = Scheduler(cluster.policy, Catalog().update([from_dict(each, "test") for each in objects]).changes)

    def verdicts(decisions):
        return {each.workload: (each.outcome, each.unevaluated, each.warnings) for each in decisions}

    expected = verdicts(whole.plan(whole.pending(), int(clock.now()), each=True))
    assert len(expected) == len(jobs) + 1
    assert verdicts(await cluster.fresh_decisions(each=True)) == expected


@on_testbed
async def test_a_flavors_tolerations_do_not_count_if_nothing_adds_them_to_the_pods(cluster):
    flavor, *others = queues(GPU, team=16)
    flavor = merged(flavor, {"spec": tolerating("reserved")})
    await cluster.start(tainted(rack("a", 2), "reserved"), flavor, others)
    await cluster.run(gpu_job("victim", 2, queue="team", **tolerating("reserved")))
    assert await is_left_alone(cluster, "victim", urgent(2, queue="team"))
    await cluster.run(urgent(2, "tolerant", queue="team", **tolerating("reserved")))


@pytest.mark.parametrize(("has_plugin", "effect"), [(False, "NoSchedule"), (True, "NoExecute")])
@on_testbed
async def test_asking_for_a_gpu_tolerates_no_more_than_the_pod_says(cluster, has_plugin, effect):
    cluster.admission.tolerates_extended_resources = has_plugin
    await cluster.start(tainted(rack("a", 2), GPU, effect), preemptWithoutQueues=True)
    await cluster.run(gpu_job("victim", 2, **tolerating(GPU)))
    assert await is_left_alone(cluster, "victim", urgent(2))
    await cluster.waits("urgent")


@pytest.mark.parametrize("leader_dies", [False, True])
@pytest.mark.parametrize("make", [lambda *args, **spec: [gpu_job(*args, **spec)], plain], ids=["Job", "pods"])
@on_testbed
async def test_a_victim_that_is_made_again_under_its_name_is_not_stopped(cluster, make, leader_dies):
    leader = await cluster.start(rack("a", 2), rack("b", 2), preemptWithoutQueues=True)
    first = cluster.create(make("victim", 2, **on_rack("a")))
    await cluster.running("victim", 2)
    outage = Outage(lambda call: stops(call, "victim") and not is_dry_run(call), Fault(429, 20), 1)
    leader.connection.intercept = outage
    cluster.create(urgent(2, **on_rack("a")))
    await cluster.until(lambda: outage.times and has_recorded_plan(cluster), "the victim is about to stop")
    if leader_dies:
        leader.kill()
        cluster.start_replica()
    for each in first:
        cluster.kube.delete(each, grace=0)
    again = cluster.create(make("victim", 2, priority="high", **on_rack("b")))
    await cluster.running("urgent", 2)
    await cluster.settle()
    assert sorted(await cluster.running("victim", 2)) == ["b-0", "b-1"]
    now = [cluster.kube.get(each["kind"], name_of(each)) for each in again]
    assert [each["metadata"]["uid"] for each in now] == [each["metadata"]["uid"] for each in again]
    assert [each["metadata"]["generation"] for each in now] == [1] * len(again)


@pytest.mark.parametrize("priority", ["low", "high"])
@on_testbed
async def test_a_victim_that_is_replaced_while_it_waits_its_turn_is_not_stopped(cluster, priority):
    await cluster.start(rack("a", 2), rack("b", 1), preemptWithoutQueues=True, evictionsPerMinute=1)
    for name in ("first", "second"):
        await cluster.run_group(plain(name, 1, **on_rack("a")))
    cluster.create(urgent(2, **on_rack("a")))
    await asyncio.sleep(10)
    [waiting] = cluster.pods("first") + cluster.pods("second")
    # The controller sees both writes at once, so the name never leaves its cache.
    cluster.kube.delete(waiting, grace=0)
    cluster.create(plain(gang_of(waiting), 1, priority=priority, nodeName="b-0"))
    await cluster.running("urgent", 2, seconds=30)
    await cluster.settle(quiet=90)
    assert await cluster.running(gang_of(waiting), 1) == ["b-0"]


@pytest.mark.parametrize("seconds", [200, 100_000])
@on_testbed
async def test_a_plan_keeps_its_victims_after_a_restart_with_other_timeouts(cluster, seconds):
    leader = await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run(gpu_job("victim", 2))
    await asyncio.sleep(10)
    leader.connection.intercept = Outage(lambda call: stops(call, "victim"), Fault(429, 5))
    cluster.create(urgent(2))
    await cluster.until(lambda: has_recorded_plan(cluster), "the plan is recorded")
    leader.kill()
    await cluster.start(preemptWithoutQueues=True, drainSeconds=seconds, activationSeconds=seconds)
    await cluster.running("urgent", 2, seconds=60)
    assert cluster.events("PlanFailed") == []


@pytest.mark.parametrize("seconds", [200, 100_000])
@on_testbed
async def test_a_victim_that_runs_again_elsewhere_is_left_alone_after_such_a_restart(cluster, seconds):
    leader = await cluster.start(rack("a", 2), preemptWithoutQueues=True)
    await cluster.run(gpu_job("quick", 1))
    await cluster.run(gpu_job("slow", 1, **on_rack("a")))
    cluster.linger("slow")
    cluster.create(urgent(2, **on_rack("a")))
    await cluster.gone("quick")
    await asyncio.sleep(5)
    cluster.create(rack("b", 1))
    await cluster.running("quick", 1)
    before = cluster.uids("quick")
    leader.kill()
    await cluster.start(preemptWithoutQueues=True, drainSeconds=seconds, activationSeconds=seconds)
    await asyncio.sleep(10)
    cluster.kubelets.end_lingering()
    await cluster.running("urgent", 2)
    assert cluster.uids("quick") == before


@pytest.mark.parametrize("how", ["deleted", "suspended"])
@pytest.mark.parametrize("priority", ["low", "high"])
@pytest.mark.parametrize("queue", ["", "team"])
@on_testbed
async def test_a_job_that_is_submitted_again_waits_for_its_last_run_to_leave(cluster, queue, priority, how):
    await cluster.start(rack("a", 4), queues(GPU, team=32) if queue else (), preemptWithoutQueues=True)
    cluster.kubelets.stop_seconds = 20
    await cluster.run(gpu_job("bystander", 2, queue=queue))
    nodes = await cluster.run(gpu_job("first", 2, queue=queue, priority=priority))
    if how == "deleted":
        cluster.kube.delete(cluster.kube.get("Job", "first"))
    else:
        cluster.kube.patch(cluster.kube.get("Job", "first"), {"spec": {"suspend": True}})
    await asyncio.sleep(2)
    assert await is_left_alone(cluster, "bystander", urgent(2, queue=queue))
    assert await cluster.running("urgent", 2) == nodes


@on_testbed
async def test_the_last_pods_of_a_failed_job_are_waited_for(cluster):
    await cluster.start(rack("a", 4), preemptWithoutQueues=True)
    cluster.kubelets.stop_seconds = 20
    await cluster.run(gpu_job("bystander", 2))
    await cluster.run(fragile(urgent(2, "first")))
    cluster.kubelets.end(cluster.pods("first")[0], "Failed")
    await asyncio.sleep(2)
    assert await is_left_alone(cluster, "bystander", urgent(2))
    await cluster.running("urgent", 2)


@on_testbed
async def test_a_job_that_will_take_an_hour_to_leave_is_not_waited_for(cluster):
    await cluster.start(rack("a", 4), preemptWithoutQueues=True)
    nodes = await cluster.run(gpu_job("victim", 2))
    await cluster.run(urgent(2, "first", terminationGracePeriodSeconds=3600))
    cluster.linger("first")
    cluster.kube.delete(cluster.kube.get("Job", "first"))
    await asyncio.sleep(2)
    assert await cluster.run(urgent(2)) == nodes


@on_testbed
async def test_a_job_that_hangs_as_it_leaves_is_waited_for_only_once(cluster):
    await cluster.start(rack("a", 4), preemptWithoutQueues=True, drainSeconds=100)
    nodes = await cluster.run(gpu_job("victim", 2))
    await cluster.run(urgent(2, "first"))
    cluster.linger("first")
    cluster.kube.delete(cluster.kube.get("Job", "first"))
    await asyncio.sleep(2)
    assert await cluster.run(urgent(2)) == nodes
    assert len(cluster.events("PlanFailed")) == 1
