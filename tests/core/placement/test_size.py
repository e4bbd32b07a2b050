"""Workloads with very many pods, pod sets or flavors. The core counts steps, so no test needs a clock."""

import pytest
from msgspec.structs import replace

from slicewright.core.decide.attempt import Attempt
from slicewright.core.scheduler import Scheduler
from slicewright.core.solver import Solution
from slicewright.model import Fit, Flavor, Policy, Preempt, Quota, WaitCode
from slicewright.model.names import CPU, HOSTNAME_LABEL, PODS
from slicewright.model.workload import MAX_PODS
from tests.builders import (
    GPU,
    LEVELS,
    NOW,
    RACK,
    block,
    flatten,
    job,
    nodes_of,
    pods,
    queue,
    rack,
    running,
    tpu_job,
    tpu_pods,
    victims_of,
)
from tests.scheduling import decide, reasons, waits


def within_budget(entities, workload, **options):
    """Return the audited decision under the default time budget."""
    scheduler = Scheduler(Policy(topology_levels=LEVELS), flatten(entities))
    return scheduler.plan([workload], NOW, each=True, **options)[0]


def racks_as_flavors(count, nodes):
    quotas = [Quota(f"f{at}", resource, 10**9) for at in range(count) for resource in (GPU, CPU)]
    flavors = [Flavor(f"f{at}", ((RACK, f"r{at}-"),)) for at in range(count)]
    return [[rack(f"r{at}-", nodes) for at in range(count)], flavors, queue("q", quotas)]


def unlike(count, **options):
    return [pods(name=f"p{at}", cpu=1000 + at, **options) for at in range(count)]


@pytest.mark.parametrize("topology", [{}, {"preferred": RACK}, {"layers": [(RACK, 100)]}], ids=str)
def test_a_million_pods_fit_or_are_told_how_many_would(topology):
    new = job("new", pods(MAX_PODS, gpus=0, cpu=1, **topology))
    racks = [rack(f"r{at}-", 5, extra={PODS: 20_000}) for at in range(10)]
    assert len(nodes_of(within_budget(racks, new))) == MAX_PODS
    (short,) = reasons(within_budget(racks[1:], new), WaitCode.NO_ROOM)
    assert (short.needed, short.available) == (MAX_PODS, 900_000)


def test_a_million_slices_are_proved_not_to_fit():
    decision = within_budget(block(cubes=8), tpu_job("new", "2x2x1", slices=MAX_PODS))
    assert waits(decision) and decision.proof.optimal


def test_more_slices_than_the_kernel_can_weigh_are_placed_unproved():
    cluster = [block(f"b{at}", 144) for at in range(4)]
    decision = within_budget(cluster, tpu_job("new", "2x2x1", slices=9000), solve=lambda _: Solution())
    assert (len(nodes_of(decision)), decision.proof.optimal) == (9000, False)


def test_a_problem_that_would_take_the_budget_to_build_is_not_solved():
    problems = []
    shapes = ["2x2x1", "2x2x2", "2x2x4"] * 50
    new = job("new", *(tpu_pods(shape, name=f"p{at}", cpu=at + 1) for at, shape in enumerate(shapes)))
    decision = within_budget(block(cubes=144), new, solve=problems.append)
    assert isinstance(decision.outcome, Fit) and not problems


def test_hundreds_of_pod_sets_each_get_the_node_that_they_select():
    nodes = rack("a", 300)
    pod_sets = [pods(name=each.name, selector={HOSTNAME_LABEL: each.name}) for each in nodes]
    assert nodes_of(decide(nodes, job("new", *pod_sets))) == [each.name for each in nodes]


def test_pod_sets_spill_from_flavor_to_flavor():
    decision = within_budget(racks_as_flavors(20, 5), job("new", *unlike(100), queue="q"))
    flavors = [dict(each.flavors)[GPU] for each in decision.outcome.placement.pod_sets]
    assert flavors == [f"f{at // 5}" for at in range(100)]


def test_pod_sets_that_kueue_would_place_spill_with_no_budget():
    decision = within_budget(racks_as_flavors(20, 1), job("new", *unlike(18), queue="q"), budget_ms=0)
    assert nodes_of(decision) == [f"r{at}-1" for at in range(18)]


def test_a_later_pod_set_may_take_an_earlier_flavor_however_many_combinations_there_are():
    new = job("new", pods(2, name="large"), pods(name="small", cpu=1), queue="q")
    taken = [running(job(f"old{at}"), [f"r{at}-1"]) for at in range(19)]
    decision = within_budget([racks_as_flavors(20, 2), taken], new)
    assert nodes_of(decision) == ["r19-1", "r19-2", "r0-2"]


def test_flavors_are_not_all_tried_once_the_budget_is_far_exceeded(monkeypatch):
    tried, original = [], Attempt.try_without_victims
    monkeypatch.setattr(Attempt, "try_without_victims", lambda self: tried.append(original(self)))
    decision = within_budget(racks_as_flavors(20, 5), job("new", *unlike(300), queue="q"))
    assert reasons(decision, WaitCode.OUT_OF_TIME) and len(tried) < 50


@pytest.mark.parametrize("count", [8, 5000, MAX_PODS])
def test_a_workload_that_may_shrink_takes_all_that_it_can_get(count):
    cluster = [rack("a", 7), running(job("low"), ["a1"]), running(job("high", priority=5), ["a2"])]
    decision = decide(cluster, job("new", replace(pods(count), min_count=2), priority=1))
    assert isinstance(decision.outcome, Preempt)
    assert (len(nodes_of(decision)), victims_of(decision)) == (6, {"low"})


def test_pod_sets_shrink_in_proportion_and_in_whole_slices():
    slices = replace(tpu_pods("4x4x4", slices=5, name="tpu"), min_count=16)
    new = job("new", slices, replace(pods(10, name="gpu"), min_count=2))
    decision = decide([block(cubes=3), rack("a", 10)], new)
    assert [len(each.nodes) for each in decision.outcome.placement.pod_sets] == [48, 6]
