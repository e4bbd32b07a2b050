"""What users of other schedulers have reported, from Kubernetes objects through `slicewright plan`.

Each test links its report. The scenario restates it in small numbers, and the answer is model-labelled.
"""

import json

import pytest
import yaml

from slicewright.cli import main
from tests.builders import GPU, HOUR, RACK, SPINE
from tests.reports.objects import (
    basics,
    cohort,
    job,
    job_spec,
    node,
    queue,
    racks,
    running,
    submitted,
    timestamp,
)


@pytest.fixture
def plan(tmp_path, capsys):
    """Return a function that runs `slicewright plan` on objects, or lists of them, for proved decisions."""

    def run(*parts, flags=()):
        objects = [
            each for part in (basics(), *parts) for each in (part if isinstance(part, list) else [part])
        ]
        snapshot, text = tmp_path / "cluster.yaml", yaml.safe_dump_all(json.loads(json.dumps(objects)))
        snapshot.write_text(text)
        status = main(
            ["plan", str(snapshot), "--now", timestamp(), "--budget-ms", "60000", "-o", "json", *flags]
        )
        printed = capsys.readouterr()
        assert (status, printed.err) == (0, "")
        assert snapshot.read_text() == text
        decisions = json.loads(printed.out)["decisions"]
        assert all(decision["proof"]["optimal"] for decision in decisions)
        return decisions

    return run


def victims(decision):
    return {each["workload"].removeprefix("default/") for each in decision["preempt"].get("victims", [])}


def nodes(decision):
    placement = (decision.get("fit") or decision["preempt"])["placement"]
    return sorted(name for pod_set in placement["podSets"] for name in pod_set["nodes"])


def reason(decision, code):
    (found,) = (each for each in decision["wait"]["reasons"] if each["code"] == code)
    return found


def test_jobs_within_their_quota_block_every_rack_and_are_named(plan):
    """https://github.com/kubernetes-sigs/kueue/issues/12478"""
    holders = [running("x", ["a1"], queue="q2"), running("v", ["b1"], queue="q2")]
    queues = [*queue("q1", {GPU: "16"}), *queue("q2", {GPU: "16"})]
    (decision,) = plan(racks("a", "b"), queues, holders, job("new", 2, required=RACK, queue="q1"))
    assert sorted(decision["wait"]["blockers"]) == ["default/v", "default/x"]
    assert reason(decision, "PREEMPTION_NOT_PERMITTED")


def test_a_preemptor_stays_where_its_victims_are_terminating(plan):
    """https://github.com/kubernetes-sigs/kueue/pull/15036"""
    cheap = [running(name, [name], age=60) for name in ("a1", "a2")]
    leaving = [running(name, [name], age=9 * HOUR, evicted=True) for name in ("b1", "b2")]
    first, second = plan(
        racks("a", "b"), queue(), cheap, leaving, job("p", 2, required=RACK), job("q", 2, required=RACK)
    )
    assert (first["workload"], nodes(first)) == ("default/p", ["b1", "b2"])
    assert victims(first) <= {"b1", "b2"}
    assert (nodes(second), victims(second)) == (["a1", "a2"], {"a1", "a2"})


def test_a_gang_takes_free_and_reclaimed_nodes_together(plan):
    """https://github.com/volcano-sh/volcano/issues/3291"""
    (decision,) = plan(node("n1"), node("n2"), queue(), running("low", ["n2"]), job("new", 2))
    assert (victims(decision), nodes(decision)) == ({"low"}, ["n1", "n2"])


def test_a_full_rack_is_cleared_with_the_fewest_victims(plan):
    """https://github.com/kai-scheduler/KAI-Scheduler/issues/1591"""
    holders = [running("x", ["a1", "a2"]), running("v", ["b1"]), running("z", ["b2"])]
    (decision,) = plan(racks("a", "b"), queue(), holders, job("new", 2, required=RACK))
    assert (victims(decision), nodes(decision)) == ({"x"}, ["a1", "a2"])


def test_the_victim_is_the_one_that_has_just_saved(plan):
    """https://github.com/kubernetes-sigs/kueue/issues/477"""
    holders = [running("a", ["n1"], age=10 * HOUR, saved_ago=120), running("b", ["n2"], age=3 * HOUR)]
    (decision,) = plan(node("n1"), node("n2"), queue(), holders, job("new"))
    (victim,) = decision["preempt"]["victims"]
    assert (victim["workload"], int(victim["lostAcceleratorSeconds"])) == ("default/a", 24 * 60)


def test_a_queue_that_borrows_more_does_not_evict_one_that_borrows_less(plan):
    """https://github.com/kubernetes-sigs/kueue/issues/3779"""
    queues = [queue(name, {"cpu": cpu}) for name, cpu in {"a": "150m", "b": "150m", "e": "0"}.items()]
    holders = [
        running("big", ["n1"], {"cpu": "250m"}, queue="a"),
        running("small", ["n1"], {"cpu": "50m"}, queue="e"),
    ]
    pending = job("new", 1, {"cpu": "50m"}, queue="a", high=False)
    (decision,) = plan(node("n1"), *queues, holders, pending, flags=["--fair-sharing"])
    assert reason(decision, "QUOTA_SHORT")["subject"]


def test_no_job_is_evicted_only_to_make_the_final_shares_pass(plan, tmp_path):
    """https://github.com/kubernetes-sigs/kueue/issues/14543

    Kueue's answer ends at 5:4. It stands, and the guard against loops stops what that can start.
    """
    policy = tmp_path / "policy.yaml"
    policy.write_text("version: 1\nfairSharing: true\nfairSharingStrategies: [LessThanOrEqualToFinalShare]\n")
    quota = [cohort({GPU: "9"}), *queue("a", {GPU: "0"}), *queue("b", {GPU: "0"})]
    holders = [running("a", ["a1"], {GPU: "1"}, queue="a")]
    holders += [running(name, ["a2"], {GPU: "4"}, queue="b") for name in ("b1", "b2")]
    pending = job("new", 1, {GPU: "4"}, queue="a")
    (decision,) = plan(racks("a"), quota, holders, pending, flags=["--policy", str(policy)])
    assert victims(decision) in ({"b1"}, {"b2"})


@pytest.mark.parametrize("weight", ["0", 0, "10M", "1e7", 10_000_000, "1m"])
def test_queues_of_extreme_weight_do_not_evict_each_other(plan, weight):
    """https://github.com/kubernetes-sigs/kueue/issues/6774"""
    queues = [queue(name, {"cpu": "0"}, weight=weight) for name in "ab"]
    holder, pending = running("old", ["n1"], {"cpu": "8"}, queue="a"), {"cpu": "8"}
    cluster = [node("n1"), cohort({"cpu": "8"}), *queues, holder]
    (decision,) = plan(*cluster, job("new", 1, pending, queue="b", high=False), flags=["--fair-sharing"])
    assert reason(decision, "QUOTA_SHORT")


def test_several_pod_sets_share_one_spine(plan):
    """https://github.com/kubernetes-sigs/kueue/issues/11953"""
    spines = [
        node(f"{spine}-{n}", spine=spine) for spine, size in {"s1": 3, "s2": 5}.items() for n in range(size)
    ]
    together = {"podset-required-topology": SPINE, "podset-group-name": "rl"}
    roles = [
        {"name": name, "template": {"spec": job_spec(count, annotations=together)}}
        for name, count in {"trainers": 3, "rollout": 2}.items()
    ]
    pending = submitted(
        "jobset.x-k8s.io/v1alpha2", "JobSet", "rl", {"suspend": True, "replicatedJobs": roles}
    )
    (decision,) = plan(spines, queue(), pending)
    assert "fit" in decision
    assert nodes(decision) == [f"s2-{n}" for n in range(5)]


def test_pods_that_fit_only_in_total_wait_and_reserve_no_quota(plan):
    """https://github.com/volcano-sh/volcano/issues/665"""
    cluster = [[node(f"n{n}", cpu="6") for n in range(10)], queue(quota={"cpu": "60"})]
    refused, behind = plan(*cluster, job("big", 12, {"cpu": "4"}), job("next", 10, {"cpu": "6"}, high=False))
    room = reason(refused, "NO_ROOM")
    assert (int(room["needed"]), int(room["available"])) == (12, 10)
    assert "fit" in behind


def test_spark_is_charged_its_cores_and_its_memory_overhead(plan):
    """https://github.com/kubernetes-sigs/kueue/pull/15833"""
    role = {"cores": 1, "memory": "512m"}
    spec = {
        "type": "Scala",
        "mode": "cluster",
        "suspend": True,
        "driver": role,
        "executor": {**role, "instances": 2},
    }
    spark = submitted("sparkoperator.k8s.io/v1beta2", "SparkApplication", "pi", spec)

    def with_quota(cpu, memory):
        return plan(node("n1"), queue(quota={"cpu": cpu, "memory": memory}), spark)[0]

    short = reason(with_quota("3", "2Gi"), "QUOTA_SHORT")
    assert (int(short["needed"]), int(short["available"])) == (2688 << 20, 2 << 30)
    assert int(reason(with_quota("2999m", "2688Mi"), "QUOTA_SHORT")["needed"]) == 3000
    assert "fit" in with_quota("3", "2688Mi")


@pytest.mark.parametrize("evictable", [20, 7, 6])
def test_a_large_gang_evicts_exactly_enough_or_nobody(plan, evictable):
    """https://github.com/kubernetes-sigs/kueue/issues/13148"""
    holders = [running(f"w{n}", [f"n{n}"], priority=0 if n < evictable else 100) for n in range(20)]
    (decision,) = plan([node(f"n{n}") for n in range(20)], queue(), holders, job("new", 7))
    assert len(victims(decision)) == 7 if evictable >= 7 else "wait" in decision


def test_a_wait_counts_the_nodes_lost_to_each_cause(plan):
    """https://github.com/kubernetes-sigs/kueue/issues/7854"""
    others = [node("n1"), node("n2"), *queue(), job("new", 3, {GPU: "8", "cpu": "32"})]
    tainted, small = node("n3", taints=[{"key": "repair", "effect": "NoSchedule"}]), node("n4", cpu="16")
    (decision,) = plan(others, tainted, small)
    room, taint, cpu = (
        reason(decision, code) for code in ("NO_ROOM", "TAINT_NOT_TOLERATED", "RESOURCE_SHORT")
    )
    assert (int(room["needed"]), int(room["available"])) == (3, 2)
    assert (int(taint["count"]), int(cpu["count"]), cpu["subject"]) == (1, 1, "cpu")
    assert all(word in decision["wait"]["message"] for word in ("repair", "cpu"))
    assert "fit" in plan(others, node("n3"), small)[0]
    assert "fit" in plan(others, tainted, node("n4"))[0]


def test_asking_what_would_happen_needs_no_cluster(plan):
    """https://github.com/kubernetes-sigs/kueue/issues/15614"""
    cluster = [node("n1"), node("n2"), *queue(), running("low", ["n2"]), job("new", 2)]
    assert victims(plan(cluster)[0]) == {"low"}
    (decision,) = plan(cluster, node("n3"))
    assert ("fit" in decision, nodes(decision)) == (True, ["n1", "n3"])
