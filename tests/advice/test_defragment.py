from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from slicewright import advice, synthetic
from slicewright.advice import defragmentation
from slicewright.audit import audit
from slicewright.core.scheduler import Scheduler
from slicewright.core.whatif.changes import removal_changes
from slicewright.model import (
    Decision,
    Fit,
    Flavor,
    Hold,
    InputError,
    Phase,
    Policy,
    Proof,
    Quota,
    Shape,
    Topology,
    Wait,
)
from slicewright.model.names import TPU
from tests.advice.packing import cheapest_moves, gpu_case, tpu_case
from tests.builders import (
    GPU,
    HOUR,
    LEVELS,
    NOW,
    RACK,
    block,
    flatten,
    hosts,
    job,
    node,
    pods,
    queue,
    rack,
    running,
    slice_on,
    tpu_job,
    tpu_pods,
)
from tests.properties.families import FAMILIES, seeds
from tests.scheduling import proved, scheduler_of


def defragment(scheduler, workload, budget_ms=60_000):
    """Return the advice, after checking that it changed nothing and that it can be carried out."""
    before = sorted(map(repr, scheduler.cluster))
    found = advice.defragment(scheduler, workload, NOW, budget_ms=budget_ms)
    assert sorted(map(repr, scheduler.cluster)) == before
    if found.placement:
        carry_out(Scheduler(scheduler.policy, list(scheduler.cluster)), workload, found)
    return found


def carry_out(scheduler, workload, found):
    cluster = scheduler.cluster
    starts = [(workload, found.placement)]
    starts += [
        (replace(cluster.workloads[each.workload], admission=None), each.placement) for each in found.moves
    ]
    scheduler.apply(removal_changes(cluster, [each.workload for each in found.moves]))
    # Slices are deleted before any pod starts, so those that form Slices go before plain pods.
    for started, placement in sorted(starts, key=lambda pair: not pair[0].pod_sets[-1].slice):
        decision = Decision(started.name, Fit(placement), Proof(optimal=False))
        audit(cluster, scheduler.policy, started, decision, NOW)
        scheduler.apply(scheduler.enact(started, decision, NOW))


def moved(found):
    return sorted(each.workload.removeprefix("default/") for each in found.moves)


def sharing(**sizes):
    """Return 8-GPU nodes that hold one-pod jobs, each named after its node and size."""
    return [
        [node(name), *(running(job(f"{name}-{each}", pods(gpus=each)), [name]) for each in held)]
        for name, held in sizes.items()
    ]


@pytest.mark.parametrize("case_of", [gpu_case, tpu_case])
def test_the_moves_are_the_fewest_and_then_the_smallest(case_of):
    counts = Counter()
    for seed in seeds(80):
        case = case_of(Random(seed))
        found, right = defragment(scheduler_of(case.entities), case.incoming), cheapest_moves(case)
        cost = found.placement and (len(found.moves), sum(each.size for each in found.moves))
        assert (cost, found.optimal, found.fewest_moves) == (right, True, right[0] if right else 0), seed
        counts[right and min(right[0], 2)] += 1
    assert counts.keys() == {None, 0, 1, 2}


def test_a_search_cut_short_gives_a_true_bound(monkeypatch):
    monkeypatch.setattr(defragmentation, "_RELAXATION_TIME_SHARE", 0)
    unproved = 0
    for seed in seeds(80):
        case = gpu_case(Random(seed))
        found, right = defragment(scheduler_of(case.entities), case.incoming), cheapest_moves(case)
        cost = found.placement and (len(found.moves), sum(each.size for each in found.moves))
        assert right is None or found.fewest_moves <= right[0], seed
        assert cost == right or not found.optimal, seed
        unproved += not found.optimal
    assert unproved


def test_report_1_one_move_clears_a_rack_that_no_preemption_may():
    low = [running(job(f"on-{name}", queue="q2"), [name]) for name in ("a1", "b1")]
    queues = [queue(name, {GPU: 16}, cohort="all") for name in ("q1", "q2")]
    scheduler = scheduler_of(rack("a"), rack("b"), queues, low)
    high = job("high", pods(2, required=RACK), queue="q1", priority=9)
    wait = proved(scheduler, high).outcome
    assert isinstance(wait, Wait) and set(wait.blockers) == {"default/on-a1", "default/on-b1"}

    found = defragment(scheduler, high)
    [move] = found.moves
    assert (move.nodes, move.placement.pod_sets[0].nodes) in [(("a1",), ("b2",)), (("b1",), ("a2",))]
    assert (found.optimal, move.placement.cluster_queue, found.placement.cluster_queue) == (True, "q2", "q1")
    assert move.lost_accelerator_seconds == 8 * (HOUR + 60)


def test_report_10_two_moves_of_three_gpus_gather_four():
    found = defragment(scheduler_of(sharing(n1=(4, 2, 1), n2=(4, 2), n3=(4, 2, 1))), job("new", pods(gpus=4)))
    assert (sorted(each.size for each in found.moves), found.optimal, found.fewest_moves) == ([1, 2], True, 2)


@pytest.mark.parametrize(("priority", "moves", "room"), [(5, 1, {"n3", "n4"}), (6, 0, {"n2"})])
def test_room_for_a_missing_pod_is_kept_as_in_a_plan(priority, moves, room):
    damaged = running(job("gang", pods(2), priority=5), ["n1", ""])
    scheduler = scheduler_of(sharing(n1=(), n2=(), n3=(4,), n4=(4,)), damaged)
    found = defragment(scheduler, job("new", priority=priority))
    assert (len(found.moves), found.optimal) == (moves, True)
    assert set(found.placement.pod_sets[0].nodes) <= room
    assert all("n2" not in each.placement.pod_sets[0].nodes for each in found.moves)
    assert (scheduler.cluster.workloads[damaged.name], scheduler.cluster.occupants) == (damaged, {})


def test_a_refusal_tells_of_the_room_that_is_kept():
    damaged = running(job("gang", pods(2)), ["n1", ""])
    found = defragment(scheduler_of(sharing(n1=(), n2=()), damaged), job("new"))
    assert (found.placement, "missing pods" in found.message) == (None, True)


def test_two_workloads_may_have_to_swap():
    found = defragment(scheduler_of(sharing(n1=(4, 3), n2=(5, 2))), job("new", pods(gpus=2)))
    assert ([each.size for each in found.moves], found.optimal) == ([3, 2], True)


STRAYS = [running(tpu_job(f"stray{at}", "2x2x1"), hosts(f"b0c{at}", count=1)) for at in range(2)]
CUBE = advice.workload_of_shape(Shape(4, 4, 4))
SHIELDS = {
    "protected": (replace(STRAYS[0], protected=True), {}),
    "leaving": (running(STRAYS[0], ["b0c0-00"], phase=Phase.EVICTING), {}),
    "new": (running(STRAYS[0], ["b0c0-00"], age=5), {"min_run_seconds": 60}),
    "unsaved": (running(STRAYS[0], ["b0c0-00"], age=9 * HOUR), {"max_unsaved_seconds": 2 * HOUR}),
}


@pytest.mark.parametrize(("shielded", "knobs"), SHIELDS.values(), ids=SHIELDS)
def test_a_shielded_workload_stays_though_it_is_smaller(shielded, knobs):
    larger = running(tpu_job("larger", "2x2x2"), hosts("b0c1", count=2))
    assert moved(defragment(scheduler_of(block(), STRAYS[0], larger, **knobs), CUBE)) == ["stray0"]
    assert moved(defragment(scheduler_of(block(), shielded, larger, **knobs), CUBE)) == ["larger"]


def test_a_workload_that_its_queue_would_not_take_back_stays():
    def asked(**first):
        queues = queue("first", first.pop("quota"), **first), queue("second", {TPU: 64})
        small = running(tpu_job("small", "2x2x1", queue="first"), hosts("b0c0", count=1))
        large = running(tpu_job("large", "2x2x2", queue="second"), hosts("b0c1", count=2))
        return moved(defragment(scheduler_of(block(), queues, small, large), CUBE))

    assert asked(quota={TPU: 4}) == ["small"]
    assert asked(quota={TPU: 3}) == asked(quota={TPU: 4}, stopped=True) == ["large"]


def test_held_room_is_not_free():
    scheduler = scheduler_of(block(), STRAYS)
    held = tpu_job("held", "2x4x4")
    scheduler.apply([Hold(held, proved(scheduler, held).outcome, NOW + 60)])
    assert moved(defragment(scheduler, CUBE)) == ["stray1"]


def test_a_moved_workload_s_slice_is_deleted_and_another_formed():
    slices = [slice_on(f"s{at}", "2x2x1", hosts(f"b0c{at}", count=1), owner=f"stray{at}") for at in range(2)]
    found = defragment(scheduler_of(block(), STRAYS, slices), CUBE)
    [move] = found.moves
    assert found.placement.delete_slices == (f"s{move.workload[-1]}",)
    assert not move.placement.pod_sets[0].slices[0].reused


def test_a_leader_moves_with_its_workers():
    leader = replace(tpu_pods("2x2x2", name="leader", group="g"), count=1)
    led = running(job("led", leader, replace(leader, name="workers")), hosts("b0c0", count=2))
    found = defragment(scheduler_of(block(), led, replace(STRAYS[1], protected=True)), CUBE)
    assert (moved(found), found.optimal) == (["led"], True)


def test_a_moved_workload_keeps_its_flavor_and_the_incoming_one_takes_one_with_quota():
    pools = {name: rack(name, labels={"pool": name}) for name in "abc"}
    flavors = [Flavor(name, (("pool", name),), topology="racks") for name in pools]
    team = queue("team", [Quota("a", GPU, 0), Quota("b", GPU, 16), Quota("c", GPU, 0)])
    halves = [running(job(name, pods(gpus=4), queue="team"), [name], flavor="b") for name in ("b1", "b2")]
    scheduler = Scheduler(Policy(), flatten(pools.values(), flavors, Topology("racks", LEVELS), team, halves))
    found = defragment(scheduler, job("new", pods(required=RACK), queue="team"))
    [move] = found.moves
    assert {*move.placement.pod_sets[0].nodes, *found.placement.pod_sets[0].nodes} == {"b1", "b2"}
    assert found.placement.usage == ((("b", GPU), 8),)


HOPELESS = {
    "too little quota": (job("new", pods(2), queue="team"), "queue team has too little quota left"),
    "no such queue": (job("new", queue="other"), "LocalQueue default/other does not exist"),
    "too little in all": (job("new", pods(3)), f"it needs 24 of {GPU}, and 16 are free in all"),
    "no node is large enough": (job("new", pods(gpus=9)), "even if every workload that may move were gone"),
}


@pytest.mark.parametrize(("workload", "why"), HOPELESS.values(), ids=HOPELESS)
def test_what_moves_cannot_fix_is_named(workload, why):
    found = defragment(scheduler_of(rack("a"), queue("team", {GPU: 8})), workload)
    assert (found.placement, found.optimal) == (None, True)
    assert why in found.message


def test_out_of_time_is_not_impossible():
    found = defragment(scheduler_of(block(), STRAYS), CUBE, budget_ms=0)
    assert (found.placement, found.optimal, found.fewest_moves) == (None, False, 0)
    assert "out of time" in found.message


def test_a_running_or_invalid_workload_is_refused():
    scheduler = scheduler_of(block(), STRAYS)
    with pytest.raises(InputError, match="running already"):
        defragment(scheduler, tpu_job("stray0", "2x2x1"))
    with pytest.raises(InputError, match="invalid: typo"):
        defragment(scheduler, job("new", error="typo"))


@pytest.mark.parametrize("options", [{}, {"slices": True}, {"queues": 3}], ids=str)
def test_a_generated_fleet_gets_moves_that_can_be_carried_out(options):
    scheduler = Scheduler(Policy(), synthetic.tpu_fleet(blocks=2, cubes=12, fill=0.6, faults=0, **options))
    scheduler.apply(removal_changes(scheduler.cluster, sorted(scheduler.cluster.workloads)[::4]))
    shapes = (advice.workload_of_shape(Shape(4, 4, 4 * cubes)) for cubes in range(1, 13))
    wanted = next(each for each in shapes if not isinstance(scheduler.decide(each, NOW).outcome, Fit))
    found = defragment(scheduler, wanted)
    assert found.moves and found.optimal


# In the two families left out, running workloads hold quota that their queues would not give them today.
@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"tpu-flavors", "queue-options"}))
def test_advice_on_any_cluster_passes_the_audit(family):
    for seed in seeds(12):
        scenario = FAMILIES[family](Random(seed))
        scheduler = Scheduler(scenario.policy, scenario.entities)
        found = defragment(scheduler, scenario.workload)
        owners = {each.owner for each in scheduler.cluster.slices.values()}
        assert found.optimal or scenario.workload.name in owners, seed
        outcome = scheduler.decide(scenario.workload, NOW, budget_ms=60_000).outcome
        pods_asked = sum(each.count for each in scenario.workload.pod_sets)
        if (
            isinstance(outcome, Fit)
            and sum(len(each.nodes) for each in outcome.placement.pod_sets) == pods_asked
        ):
            assert found.placement and not found.moves, seed
