"""A hold is kept while its preemption proceeds, and is dropped when its nodes become unavailable."""

import pytest
from msgspec.structs import replace

from slicewright.audit import violations
from slicewright.model import Drop, Fit, Hold, Method, Node, Occupant, Phase, Slice, Taint, Workload
from slicewright.model.names import TPU
from tests.builders import (
    GPU,
    NOW,
    RACK,
    block,
    cube,
    hosts,
    job,
    nodes_of,
    pods,
    queue,
    rack,
    relabel,
    running,
    slice_on,
    tpu_job,
    tpu_pods,
    victims_of,
)
from tests.scheduling import proved, scheduler_of, waits

C0, C1 = hosts("b0c0"), hosts("b0c1")
OLD = running(tpu_job("old", "4x4x4"), C0)
OLD_SLICE = slice_on("old-0", "4x4x4", C0, owner="old")
NEW = tpu_job("new", "4x4x4", priority=1)


def holding(workload, *entities):
    scheduler = scheduler_of(*entities)
    decision = proved(scheduler, workload)
    scheduler.apply([Hold(workload, decision.outcome, NOW + 60, optimal=True)])
    return scheduler, decision


def is_kept(scheduler, workload, *changes):
    scheduler.apply(changes)
    return proved(scheduler, workload).proof.method is Method.HOLD


def in_phase(workload, phase):
    return replace(workload, admission=replace(workload.admission, phase=phase))


@pytest.mark.parametrize("name", ["", "chosen", "old-0"])
@pytest.mark.parametrize("shape", ["4x4x4", "2x2x4"])
@pytest.mark.parametrize("ours", [True, False])
def test_a_hold_is_kept_through_each_step_of_its_preemption(shape, name, ours):
    new, old_slice = job("new", tpu_pods(shape, slice_name=name), priority=1), replace(OLD_SLICE, ours=ours)
    scheduler, first = holding(new, block(cubes=1), OLD, old_slice)
    (plan,) = first.outcome.placement.pod_sets[0].slices
    planned = Slice(plan.name, plan.shape, plan.partition_ids, owner=new.name)
    steps = [in_phase(OLD, Phase.EVICTING), replace(OLD, admission=None), Drop(Workload, OLD.name)]
    if not plan.reused:
        steps += [replace(old_slice, owner="")] * ours
        steps += [replace(old_slice, ready=False), Drop(Slice, old_slice.name)]
        steps += [replace(planned, ready=False, owner=""), replace(planned, ready=False)]
    for step in (*steps, replace(planned, owner=""), planned):
        assert is_kept(scheduler, new, step), step
        assert nodes_of(proved(scheduler, new)) == nodes_of(first), step
        assert waits(proved(scheduler, tpu_job("rival", "4x4x4", priority=9))), step
    last = proved(scheduler, new).outcome
    assert isinstance(last, Fit) and not last.placement.delete_slices


HOST = cube("b0c0")[3]
FAULTS = {
    "cordoned": [replace(HOST, cordoned=True)],
    "not ready": [replace(HOST, ready=False)],
    "gone": [Drop(Node, HOST.name)],
    "replaced under another name": [Drop(Node, HOST.name), replace(HOST, name="spare")],
    "tainted": [replace(HOST, taints=(Taint("repair"),))],
    "unhealthy": cube("b0c0", broken=[3]),
    "a chip short": [replace(HOST, allocatable={TPU: 3})],
    "taken by a pod": [Occupant("x/stray", HOST.name, ((TPU, 1),))],
    "taken by a workload": [running(tpu_job("stray", "2x2x1", priority=9), [HOST.name])],
    "taken by a foreign Slice": [slice_on("theirs", "2x2x1", [HOST.name], ours=False)],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_hold_on_a_slice_is_dropped_with_one_host(fault):
    scheduler, first = holding(NEW, block(cubes=2))
    assert nodes_of(first) == C0
    assert not is_kept(scheduler, NEW, *FAULTS[fault])


A2 = rack("a", 3)[1]
GANG = job("new", pods(3, preferred=RACK))


@pytest.mark.parametrize(
    "change",
    [
        replace(A2, cordoned=True),
        Drop(Node, "a2"),
        Occupant("x/stray", "a2", ((GPU, 1),)),
        running(job("stray"), ["a2"]),
        relabel(A2, {RACK: "elsewhere"}),
    ],
    ids=["cordoned", "gone", "taken by a pod", "taken by a workload", "moved from between its neighbours"],
)
def test_a_hold_on_nodes_is_dropped_with_one_of_them(change):
    scheduler, _ = holding(GANG, rack("a", 3), rack("b", 4))
    assert not is_kept(scheduler, GANG, change)
    assert nodes_of(proved(scheduler, GANG)) == ["b1", "b2", "b3"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (pods(2), pods(3)),
        (pods(2), pods(2, gpus=4)),
        (pods(2), pods(2, selector={RACK: "b"})),
        (replace(pods(12), min_count=1), replace(pods(12, layers=[(RACK, 2)]), min_count=1)),
        (tpu_pods("2x2x2"), tpu_pods("2x2x2", slice_name="chosen")),
        (tpu_pods("2x2x2", slices=2), tpu_pods("2x2x4")),
        (tpu_pods("2x2x2"), replace(tpu_pods("2x2x2"), slice=None)),
        (replace(tpu_pods("2x2x2"), slice=None), tpu_pods("2x2x2")),
    ],
    ids=["count", "requests", "selector", "runs", "slice name", "shape", "no slice", "a slice"],
)
def test_a_hold_is_dropped_when_the_pods_change(before, after):
    scheduler, _ = holding(job("new", before), rack("a", 3), rack("b", 4), cube())
    assert not is_kept(scheduler, job("new", after))
    assert nodes_of(proved(scheduler, job("new", after)))


def test_a_hold_waits_for_the_foreign_slice_of_a_victim_that_has_gone():
    scheduler, _ = holding(NEW, block(cubes=1), OLD, replace(OLD_SLICE, ours=False))
    scheduler.apply([Drop(Workload, OLD.name)])
    outcome = proved(scheduler, NEW).outcome
    assert (outcome.victims, outcome.awaits) == ((), (OLD.name,))
    assert is_kept(scheduler, NEW, Hold(NEW, outcome, NOW + 120, optimal=True))


def test_a_hold_forms_the_slice_that_it_meant_to_reuse_and_clears_the_way():
    scheduler, first = holding(NEW, block(cubes=1), slice_on("idle", "4x4x4", C0))
    assert first.outcome.placement.pod_sets[0].slices[0].reused
    assert is_kept(scheduler, NEW, Drop(Slice, "idle"), slice_on("small", "2x2x1", C0[:1]))
    placement = proved(scheduler, NEW).outcome.placement
    assert (placement.pod_sets[0].slices[0].reused, placement.delete_slices) == (False, ("small",))


def test_a_victim_that_is_needed_only_for_its_quota_stays_a_victim():
    old, new = running(job("old", queue="q"), ["a2"]), job("new", queue="q", priority=1)
    scheduler, first = holding(new, rack("a", 2), queue("q", {GPU: 8}), old)
    assert (nodes_of(first), victims_of(first)) == (["a1"], {"old"})
    assert is_kept(scheduler, new) and victims_of(proved(scheduler, new)) == {"old"}


def test_nobody_takes_the_idle_slice_whose_name_a_hold_needs():
    new = job("new", tpu_pods("2x2x1", slice_name="wanted", selector={"kubernetes.io/hostname": C1[0]}))
    scheduler, first = holding(new, block(cubes=2), slice_on("wanted", "4x4x4", C0))
    assert first.outcome.placement.delete_slices == ("wanted",)
    assert waits(proved(scheduler, tpu_job("rival", "4x4x4")))
    assert is_kept(scheduler, new)
    assert nodes_of(proved(scheduler, tpu_job("rival", "4x4x4"), NOW + 60)) == C0


def test_a_hold_is_dropped_when_another_takes_the_name_of_its_slice():
    new = job("new", tpu_pods("4x4x4", slice_name="wanted"))
    scheduler, _ = holding(new, block(cubes=2))
    assert not is_kept(scheduler, new, slice_on("wanted", "4x4x4", C1, ours=False))
    assert nodes_of(proved(scheduler, new)) == C1


def test_a_hold_never_deletes_a_slice_that_another_has_come_to_use():
    new = job("new", tpu_pods("2x2x1", slice_name="wanted", selector={"kubernetes.io/hostname": C1[0]}))
    wanted = slice_on("wanted", "4x4x4", C0)
    scheduler, _ = holding(new, block(cubes=2), wanted)
    assert not is_kept(scheduler, new, replace(wanted, owner=OLD.name), OLD)


def test_a_hold_is_dropped_when_the_slice_that_it_would_delete_passes_to_another():
    new, idle = tpu_job("new", "2x2x1"), slice_on("idle", "4x4x4", C0)
    scheduler, first = holding(new, block(cubes=1), idle)
    assert first.outcome.placement.delete_slices == ("idle",)
    assert not is_kept(scheduler, new, replace(idle, ours=False))


def test_a_hold_counts_until_it_expires_whichever_way_the_time_moves():
    scheduler, _ = holding(job("new"), rack("a", 1))
    times = (NOW + 59, NOW + 60, NOW, NOW + 61)
    assert [waits(proved(scheduler, job("rival"), now)) for now in times] == [True, False, True, False]


VICTIM, URGENT = running(job("old", uid="first"), ["a1"]), job("new", priority=1)


@pytest.mark.parametrize(
    ("victim", "workload"),
    [
        (replace(VICTIM, protected=True), URGENT),
        (replace(VICTIM, retry_risk="no retry is left"), URGENT),
        (replace(VICTIM, uid="second"), URGENT),
        (VICTIM, replace(URGENT, unevaluated=("a volume",))),
        (VICTIM, replace(URGENT, cannot_preempt="it is odd")),
    ],
    ids=["protected", "retry risk", "made again", "unevaluated", "cannot preempt"],
)
def test_a_hold_ends_if_its_victim_may_not_be_evicted_any_more(victim, workload):
    scheduler, _ = holding(URGENT, rack("a", 1), VICTIM)
    stale = scheduler.decide(URGENT, NOW).leaving_out(workload.unevaluated)
    scheduler.apply([victim])
    assert scheduler.plan([workload], NOW)[0].proof.method is not Method.HOLD
    assert violations(scheduler.cluster, scheduler.policy, workload, stale, NOW)


def test_a_hold_awaits_a_victim_that_it_is_too_late_to_spare():
    scheduler, _ = holding(URGENT, rack("a", 1), VICTIM)
    assert is_kept(scheduler, URGENT, replace(in_phase(VICTIM, Phase.EVICTING), protected=True))
    outcome = proved(scheduler, URGENT).outcome
    assert (outcome.victims, outcome.awaits) == ((), (VICTIM.name,))


def test_a_victim_that_is_made_again_elsewhere_has_left_and_is_not_claimed():
    scheduler, _ = holding(URGENT, rack("a", 1), VICTIM)
    assert is_kept(scheduler, URGENT, *rack("b", 1), running(job("old", uid="second"), ["b1"]))
    assert isinstance(proved(scheduler, URGENT).outcome, Fit)
    assert [each.uid for each in proved(scheduler, job("rival", priority=1)).outcome.victims] == ["second"]


def test_a_held_victim_without_a_uid_is_known_by_name():
    scheduler, _ = holding(URGENT, rack("a", 1), replace(VICTIM, uid=""))
    assert is_kept(scheduler, URGENT, VICTIM)
    assert victims_of(proved(scheduler, URGENT)) == {"old"}


def test_a_hold_ends_if_the_workload_that_it_awaits_is_to_stay():
    scheduler, _ = holding(job("new"), rack("a", 1), in_phase(VICTIM, Phase.DRAINING))
    stale = scheduler.decide(job("new"), NOW)
    assert stale.outcome.awaits == (VICTIM.name,)
    assert not is_kept(scheduler, job("new"), VICTIM)
    assert "is not leaving" in str(violations(scheduler.cluster, scheduler.policy, job("new"), stale, NOW))
