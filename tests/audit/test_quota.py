"""The audit checks quota, and which victims are permitted."""

from fractions import Fraction

import pytest
from msgspec.structs import replace

from slicewright.audit.context import AuditContext
from slicewright.audit.quota_usage import QuotaUsage
from slicewright.model import (
    Cluster,
    LocalQueue,
    Phase,
    Policy,
    Preemption,
    Protection,
    Requirement,
    Tier,
    VictimReason,
)
from tests.audit.decisions import OWN, faults, victim
from tests.builders import FLAVOR, GPU, HOUR, NOW, cohort, flatten, job, node, pods, queue, running

BY_RIGHT = (Protection.RECLAIMABLE, VictimReason.RECLAMATION)
WHILE_BORROWING = (Protection.OTHER_QUEUE, VictimReason.RECLAIM_WHILE_BORROWING)
NOT_BORROWING = (Protection.OTHER_QUEUE, VictimReason.RECLAMATION)
BY_SHARE = (Protection.RECLAIMABLE, VictimReason.FAIR_SHARING)
BORROWS = Preemption("LowerPriority", "Any", "LowerPriority")
KEY = (FLAVOR, GPU)


def member(name, nominal, **fields):
    return queue(name, {GPU: nominal}, **{"cohort": "all", **fields})


def uses(name, team, gpus, *, age=HOUR, phase=Phase.RUNNING, **fields):
    return running(job(name, pods(gpus=gpus), queue=team, **fields), ["n"], age=age, phase=phase)


def faults_of_request(gpus, cluster, *victims, **options):
    """Return the audit's faults for a workload of queue a, on a node with room for everyone."""
    workload = job("new", pods(gpus=gpus), queue="a", priority=1, queued_at=100)
    return faults([node("n", gpus=1000), cluster], workload, ["n"], victims=victims, **options)


def accounts(*parts):
    cluster = Cluster(flatten(*parts))
    return QuotaUsage(
        AuditContext(cluster, Policy(), job("new"), NOW), cluster.cluster_queues["a"], set()
    ).queues


def test_limits_on_lending_and_borrowing():
    limited = [member("a", 10, lending_limit=4), member("b", 6, borrowing_limit=3)]
    found = accounts(limited, uses("x", "a", 2), uses("y", "b", 7))
    assert [found[name].available(KEY) for name in "ab"] == [7, 2]
    assert [found[name].potential(KEY) for name in "ab"] == [16, 9]


def test_a_cohort_with_no_queue_below_it_lends_its_quota():
    assert accounts(member("a", 1), cohort("empty", {GPU: 2}, parent="all"))["a"].available(KEY) == 3


def test_a_share_is_what_is_borrowed_of_what_is_lendable_by_weight():
    found = accounts(member("a", 20, weight=Fraction(2)), member("b", 100), uses("x", "a", 50))
    assert found["a"].share() == (False, Fraction(1, 8))
    assert found["b"].share() == (False, 0)


REFUSING_QUEUES = {
    "no LocalQueue": (member("b", 8), "leads to no ClusterQueue"),
    "no ClusterQueue at all": ([LocalQueue("default/a", "a")], "leads to no ClusterQueue"),
    "stopped": (member("a", 8, stopped=True), "not active"),
    "LocalQueue stopped": ([member("a", 8), LocalQueue("default/a", "a", stopped=True)], "is stopped"),
    "missing flavor": (member("a", 8)[:2], "not active"),
    "missing check": (member("a", 8, admission_checks=("x",)), "not active"),
    "cohort cycle": ([member("a", 8), cohort("all", parent="up"), cohort("up", parent="all")], "not active"),
    "no selector": (member("a", 8, namespace_selector=None), "does not select"),
    "other selector": (member("a", 8, namespace_selector=(Requirement("x", "Exists"),)), "does not select"),
    "uncovered resource": (queue("a", {"cpu": 8}), f"does not cover {GPU}"),
    "too little quota": (member("a", 7), "has 7 of"),
    "no pod quota": (queue("a", {GPU: 8, "pods": 0}), "has 0 of pods"),
}


@pytest.mark.parametrize(("cluster", "fault"), REFUSING_QUEUES.values(), ids=REFUSING_QUEUES)
def test_the_queue_refuses(cluster, fault):
    assert fault in faults_of_request(8, cluster)


@pytest.mark.parametrize(
    "policy", [Policy(ignore_undeclared_resources=True), Policy(exclude_resource_prefixes=("nvidia.com/",))]
)
def test_the_policy_can_leave_a_resource_out_of_quota(policy):
    assert faults_of_request(8, queue("a", {"cpu": 8}), policy=policy) == ""


NEWER = Preemption("LowerOrNewerEqualPriority")
EXEMPT = {
    "equal priority": ([member("a", 8), uses("x", "a", 8, priority=1)], "withinClusterQueue"),
    "never": ([member("a", 8, preemption=Preemption()), uses("x", "a", 8)], "withinClusterQueue"),
    "equal, not newer": (
        [member("a", 8, preemption=NEWER), uses("x", "a", 8, priority=1, queued_at=100)],
        "within",
    ),
    "protected": ([member("a", 8), uses("x", "a", 8, protected=True)], "protected"),
    "no reclaim": (
        [member("a", 8, preemption=NEWER), member("b", 0), uses("x", "b", 8)],
        "reclaimWithinCohort",
    ),
    "stopped queue": ([member("a", 8), member("b", 0, stopped=True), uses("x", "b", 8)], "not active"),
    "within its quota": ([member("a", 8), member("b", 8), uses("x", "b", 8)], "does not borrow"),
    "another cohort": ([member("a", 8), member("b", 0, cohort="far"), uses("x", "b", 8)], "same tree"),
    "no queue": ([member("a", 8), uses("x", "", 8)], "same tree"),
}


@pytest.mark.parametrize(("cluster", "fault"), EXEMPT.values(), ids=EXEMPT)
def test_a_workload_is_not_a_candidate(cluster, fault):
    assert fault in faults_of_request(8, cluster, victim("x"))


def test_a_newer_equal_is_a_candidate_where_the_queue_says_so():
    cluster = [member("a", 8, preemption=NEWER), uses("x", "a", 8, priority=1, queued_at=101)]
    assert faults_of_request(8, cluster, victim("x", priority=1)) == ""


def test_a_workload_that_has_just_started_is_exempt():
    cluster = [member("a", 8), uses("x", "a", 8)]
    assert faults_of_request(8, cluster, victim("x"), policy=Policy(min_run_seconds=HOUR)) == ""
    assert "just started" in faults_of_request(
        8, cluster, victim("x"), policy=Policy(min_run_seconds=HOUR + 1)
    )


def test_too_much_unsaved_work_protects_a_workload():
    cluster = [member("a", 8), running(job("x", queue="a"), ["n"], age=9 * HOUR, saved_ago=HOUR)]
    assert faults_of_request(8, cluster, victim("x"), policy=Policy(max_unsaved_seconds=HOUR)) == ""
    assert "unsaved work" in faults_of_request(
        8, cluster, victim("x"), policy=Policy(max_unsaved_seconds=HOUR - 1)
    )
    assert "unsaved work" in faults_of_request(8, cluster, victim("x"), policy=Policy(max_unsaved_seconds=0))


def test_a_workload_that_is_being_evicted_costs_nothing_and_has_no_protection():
    cluster = [member("a", 8), uses("x", "a", 8, phase=Phase.EVICTING)]
    free = replace(victim("x", 0), tier=Tier(Protection.FREE, 0))
    assert (
        faults_of_request(8, cluster, free, policy=Policy(min_run_seconds=2 * HOUR, max_unsaved_seconds=0))
        == ""
    )


@pytest.mark.parametrize(("saved_ago", "unsaved"), [(120, 120), (2 * HOUR, HOUR), (-HOUR, 0)])
def test_lost_work_counts_from_the_last_checkpoint_within_the_run(saved_ago, unsaved):
    cluster = [member("a", 8), running(job("x", queue="a"), ["n"], saved_ago=saved_ago)]
    assert (
        faults_of_request(8, cluster, replace(victim("x"), lost_accelerator_seconds=8 * (unsaved + 60))) == ""
    )


def test_a_request_above_nominal_may_not_preempt_unless_it_may_while_borrowing():
    others = [member("b", 8), uses("x", "a", 8)]
    assert "may not preempt to get 9" in faults_of_request(9, [member("a", 8), others], victim("x"))
    assert faults_of_request(9, [member("a", 8, preemption=BORROWS), others], victim("x")) == ""


@pytest.mark.parametrize(("taken", "permitted"), [("xy", True), ("xz", True), ("xyz", False)])
def test_only_the_last_victim_takes_a_queue_below_its_quota(taken, permitted):
    sizes = {"x": 4, "y": 4, "z": 8}
    cluster = [member("a", 8), member("b", 11), [uses(name, "b", size) for name, size in sizes.items()]]
    assert (
        faults_of_request(8, cluster, *(victim(name, sizes[name], BY_RIGHT) for name in taken)) == ""
    ) is permitted


def test_a_cohort_within_its_quota_protects_a_queue_that_borrows_inside_it():
    inner = [cohort("inner", {GPU: 8}, parent="all"), member("b", 0, cohort="inner"), uses("x", "b", 8)]
    assert "no longer borrows" in faults_of_request(8, [member("a", 8), inner], victim("x", 8, BY_RIGHT))


def test_some_victims_forbid_the_preemptor_to_borrow():
    others, own = (
        [member("b", 0), cohort("all", {GPU: 4}), uses("x", "b", 8), uses("y", "a", 4)],
        victim("y", 4, OWN),
    )
    assert "may not borrow" in faults_of_request(8, [member("a", 8), others], victim("x", 8, NOT_BORROWING))
    assert faults_of_request(8, [member("a", 8), others], victim("x", 8, NOT_BORROWING), own) == ""
    assert (
        faults_of_request(8, [member("a", 8, preemption=BORROWS), others], victim("x", 8, WHILE_BORROWING))
        == ""
    )
    capped = member("a", 8, preemption=replace(BORROWS, max_priority_threshold=-1))
    assert "may not borrow" in faults_of_request(8, [capped, others], victim("x", 8, NOT_BORROWING))


def test_a_queue_that_has_used_its_quota_does_not_reclaim():
    cluster = [member("a", 8), member("b", 0), cohort("all", {GPU: 4}), uses("x", "b", 8), uses("y", "a", 8)]
    assert "has used its nominal quota" in faults_of_request(
        8, cluster, victim("x", 8, NOT_BORROWING), victim("y")
    )


def test_the_preemptors_share_is_taken_with_its_candidates_gone():
    rivals = [cohort("all", {GPU: 10}), member("a", 0), member("b", 0), uses("y", "b", 8)]
    both, final = Policy(fair_sharing=True), ("LessThanOrEqualToFinalShare",)
    taken = victim("y", 8, BY_SHARE)
    assert faults_of_request(7, [rivals, uses("x", "a", 2)], taken, policy=both) == ""
    assert faults_of_request(7, [rivals, uses("x", "a", 2)], taken, victim("x", 2), policy=both) == ""
    for no_candidate in (uses("x", "a", 2, protected=True), uses("x", "a", 2, priority=1)):
        assert "final shares" in faults_of_request(7, [rivals, no_candidate], taken, policy=both)
    assert "final shares" in faults_of_request(
        7, [rivals, uses("x", "a", 2)], taken, policy=replace(both, fair_sharing_strategies=final)
    )


@pytest.mark.parametrize(("nominal", "fault"), [(0, False), (2, True)])
def test_only_a_sibling_that_borrows_lowers_the_share_of_the_preemptors_side(nominal, fault):
    side = [cohort("side", parent="all"), member("a", 0, cohort="side"), member("c", nominal, cohort="side")]
    cluster = [cohort("all", {GPU: 10 - nominal}), side, member("b", 0), uses("x", "c", 2), uses("y", "b", 8)]
    found = faults_of_request(
        8 if fault else 7, cluster, victim("y", 8, BY_SHARE), policy=Policy(fair_sharing=True)
    )
    assert ("final shares" in found, bool(found)) == (fault, fault)


def test_within_nominal_no_share_is_compared():
    cluster = [member("a", 8), member("b", 0), uses("x", "b", 8)]
    assert faults_of_request(8, cluster, victim("x", 8, BY_RIGHT), policy=Policy(fair_sharing=True)) == ""


def test_without_queues_higher_priority_preempts_lower():
    cluster, taken = [node("n"), running(job("x"), ["n"])], [victim("x")]
    assert faults(cluster, job("new", priority=1), ["n"], victims=taken) == ""
    assert "not lower" in faults(cluster, job("new"), ["n"], victims=taken)
    assert "listed twice" in faults(cluster, job("new", priority=1), ["n"], victims=taken * 2)
    assert "does not preempt" in faults(
        [cluster, member("a", 8)], job("new", priority=1), ["n"], victims=taken
    )
