"""Placement with named, foreign and idle Slices, and with leader pods."""

import pytest
from msgspec.structs import replace

from slicewright.core.scheduler import Scheduler
from slicewright.model import Invalid, Occupant, Policy, Preempt, Toleration
from slicewright.model.names import CPU, HOSTNAME_LABEL, TPU
from tests.builders import (
    NOW,
    block,
    hosts,
    job,
    nodes_of,
    pods,
    running,
    slice_on,
    tpu_job,
    tpu_pods,
    victims_of,
)
from tests.scheduling import decide, proved, scheduler_of, waits

C0, C1, C2 = (hosts(f"b0c{index}") for index in range(3))


def slices_of(decision):
    return [(plan.name, plan.reused) for each in decision.outcome.placement.pod_sets for plan in each.slices]


def named(name, shape="4x4x4", **options):
    return job("new", tpu_pods(shape, slice_name=name, **options), priority=1)


def with_leader(shape, leader_chips, leader=None):
    workers = tpu_pods(shape, name="workers", group="g", cpu=1000)
    head = replace(tpu_pods(shape, name="leader", group="g", **(leader or {})), count=1)
    if leader_chips:
        return job("new", head, replace(workers, count=workers.count - 1))
    node_filter = replace(head.node_filter, tolerations=(Toleration(TPU, "Exists"),))
    return job("new", replace(head, requests=((CPU, 200_000),), node_filter=node_filter), workers)


def test_a_foreign_slice_serves_only_the_pods_that_name_it():
    cluster = [block(cubes=1), slice_on("theirs", "4x4x4", C0, ours=False)]
    assert slices_of(decide(cluster, named("theirs"))) == [("theirs", True)]
    assert waits(decide(cluster, named("theirs", "2x2x2")))
    assert waits(decide(cluster, named("")))


def test_a_name_is_taken_from_an_idle_slice_of_another_shape():
    decision = decide([block(cubes=2), slice_on("wanted", "2x2x1", C1[:1])], named("wanted"))
    assert (slices_of(decision), decision.outcome.placement.delete_slices) == (
        [("wanted", False)],
        ("wanted",),
    )


def test_the_user_of_a_name_must_leave_even_if_there_is_room():
    old = [running(tpu_job("old", "4x4x4"), C0), slice_on("wanted", "4x4x4", C0, owner="old")]
    assert victims_of(decide([block(cubes=2), old], named("wanted"))) == {"old"}


def test_a_pod_set_without_pods_claims_no_name():
    old = [running(tpu_job("old", "4x4x4"), C0), slice_on("wanted", "4x4x4", C0, owner="old")]
    other = running(tpu_job("other", "4x4x4", priority=-1), C1)
    none = replace(tpu_pods("4x4x4", name="none", slice_name="wanted"), count=0)
    new = job("new", none, tpu_pods("4x4x4"), priority=1)
    assert victims_of(decide([block(cubes=2), old, other], new)) == {"other"}


def test_two_pod_sets_cannot_each_form_the_slice_of_one_name():
    new = job("new", *(tpu_pods("2x2x2", name=name, slice_name="same") for name in "ab"))
    outcome = decide(block(cubes=1), new).outcome
    assert isinstance(outcome, Invalid) and "same" in outcome.message


@pytest.mark.parametrize("kernels", [True, False])
def test_a_slice_whose_name_one_pod_set_takes_is_not_reused_by_another(kernels):
    new = job("new", tpu_pods("2x2x1", name="a", slice_name="wanted"), tpu_pods("4x4x4", name="b"))
    cluster = [*block(cubes=2), slice_on("wanted", "4x4x4", C0)]
    decision = proved(Scheduler(Policy(budget_ms=60_000), cluster, kernels), new)
    assert [reused for _, reused in slices_of(decision)] == [False, False]


def test_a_made_up_name_avoids_one_that_the_pods_ask_for():
    ((made_up, _),) = slices_of(decide(block(), tpu_job("new", "2x2x1")))
    new = job("new", tpu_pods("2x2x1", name="a", slice_name=made_up), tpu_pods("2x2x1", name="b"))
    assert len(set(slices_of(decide(block(), new)))) == 2


@pytest.mark.parametrize("leader_chips", [True, False])
def test_the_leader_gets_the_one_host_that_suits_it(leader_chips):
    decision = decide(
        block(cubes=3), with_leader("4x4x8", leader_chips, {"selector": {HOSTNAME_LABEL: C2[5]}})
    )
    assert nodes_of(decision)[0] == C2[5]
    assert len(set(nodes_of(decision))) == 32


@pytest.mark.parametrize("leader_chips", [True, False])
def test_the_leader_finds_its_host_with_no_time_for_the_solver(leader_chips):
    workload = with_leader("4x4x4", leader_chips, {"selector": {HOSTNAME_LABEL: C2[5]}})
    (decision,) = scheduler_of(block(cubes=3)).plan([workload], NOW, budget_ms=0)
    assert nodes_of(decision)[0] == C2[5]


def test_a_leader_without_chips_needs_room_beside_a_worker():
    daemons = [Occupant(f"x/{host}", host, ((CPU, 23_500),)) for host in C0]
    assert waits(decide([block(cubes=1), daemons], with_leader("2x2x2", False)))
    assert nodes_of(decide([block(cubes=1), daemons[:-1]], with_leader("2x2x2", False)))[0] == C0[-1]


def test_a_pod_set_of_no_pods_gets_no_slice_and_no_node():
    decision = decide(block(), job("new", replace(tpu_pods("4x4x4"), count=0), pods(0, name="other")))
    assert (slices_of(decision), nodes_of(decision)) == ([], [])


@pytest.mark.parametrize("shapes", [("4x4x4", "4x4x4"), ("2x2x2", "4x4x4"), ("2x4x4", "2x4x4")])
@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize("deletes_slices", [True, False])
def test_two_workloads_share_what_one_victim_leaves(shapes, ours, deletes_slices):
    old = running(tpu_job("old", "4x4x4", slices=2, deletes_slices=deletes_slices), C0 + C1)
    indexed = [slice_on(f"old-{at}", "4x4x4", on, owner="old", ours=ours) for at, on in enumerate((C0, C1))]
    pending = [tpu_job(f"new{at}", shape, priority=9 - at) for at, shape in enumerate(shapes)]
    first, second = scheduler_of(block(cubes=2), old, indexed).plan(pending, NOW)
    assert (victims_of(first), victims_of(second)) == ({"old"}, set())
    assert isinstance(second.outcome, Preempt) and second.outcome.awaits == ("default/old",)
    assert not set(nodes_of(first)) & set(nodes_of(second))
    assert not set(first.outcome.placement.delete_slices) & set(second.outcome.placement.delete_slices)


def test_an_idle_slice_is_reused_once():
    scheduler = scheduler_of(block(cubes=2), slice_on("idle", "4x4x4", C1))
    first, second = scheduler.plan([tpu_job("a", "4x4x4"), tpu_job("b", "4x4x4")], NOW)
    assert (slices_of(first), nodes_of(second)) == ([("idle", True)], C0)


def test_one_name_goes_to_the_first_who_asks_for_it():
    pending = [named("wanted"), replace(named("wanted"), name="default/other", priority=0)]
    first, second = scheduler_of(block(cubes=2)).plan(pending, NOW)
    assert slices_of(first) == [("wanted", False)] and waits(second)
