"""Whatever goes wrong in a call, the scheduler answers afterwards as it did before."""

import pytest
from msgspec.structs import replace

from slicewright.core.scheduler import Scheduler
from slicewright.core.solver import solve
from slicewright.model import Cohort, Drop, Hold, InputError, LimitError, Node, Occupant, Workload
from tests.builders import GPU, NOW, job, node, nodes_of, pods, queue, rack, running
from tests.properties.families import FAMILIES, scenario_with_optimum, seeds
from tests.scheduling import proved, scheduler_of


def test_nodes_with_room_are_those_that_one_pod_could_have_now():
    nodes = [node("free"), node("half"), node("full"), node("cordoned", cordoned=True)]
    busy = [running(job("a", pods(1, gpus=4)), ["half"]), running(job("b"), ["full"])]
    scheduler = scheduler_of(nodes, busy)
    assert scheduler.nodes_with_room(pods(9, gpus=4)) == ["free", "half"]
    assert scheduler.nodes_with_room(pods(1, gpus=8)) == ["free"]


class Broken(Exception):
    pass


def failing_changes():
    yield Drop(Node, "a2")
    raise InputError("the stream broke")


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (lambda: [Cohort(f"c{at}", f"c{at + 1}") for at in range(100)], LimitError),
        (failing_changes, InputError),
    ],
    ids=["cohorts too deep", "changes that raise"],
)
def test_a_failed_apply_applies_nothing(bad, error):
    old, held, new = running(job("old", queue="q"), ["a1"]), job("held", queue="q"), job("new", queue="q")
    scheduler = scheduler_of(rack("a", 3), queue("q", {GPU: 24}), old)
    scheduler.apply([Hold(held, proved(scheduler, held).outcome, NOW + 60)])
    entities, before = set(map(repr, scheduler.cluster)), proved(scheduler, new)
    with pytest.raises(error):
        scheduler.apply(change for part in ([Drop(Workload, old.name), node("a0")], bad()) for change in part)
    assert (set(map(repr, scheduler.cluster)), proved(scheduler, new)) == (entities, before)
    assert nodes_of(before) == ["a3"] and nodes_of(proved(scheduler, new, NOW + 60)) == ["a2"]


@pytest.mark.parametrize("family", FAMILIES)
def test_an_exception_from_the_solver_leaves_the_state_whole(family):
    def failing_after(calls):
        def failing(problem):
            if not next(calls, False):
                raise Broken
            return solve(problem)

        return failing

    raised = 0
    for seed in seeds(4):
        scenario, _ = scenario_with_optimum(family, seed)
        scheduler = Scheduler(scenario.policy, scenario.entities, kernels=False)
        pending = [scenario.workload, replace(scenario.workload, name="default/second")]
        before = scheduler.plan(pending, NOW)
        for answers in range(3):
            try:
                scheduler.plan(pending, NOW, solve=failing_after(iter([True] * answers)))
            except Broken:
                raised += 1
        assert scheduler.plan(pending, NOW) == before, seed
    assert raised


@pytest.mark.parametrize("family", FAMILIES)
def test_an_answer_to_an_older_cluster_is_checked_before_it_is_used(family):
    audited = 0
    for seed in seeds(8):
        scenario, _ = scenario_with_optimum(family, seed)
        scheduler, answers = Scheduler(scenario.policy, scenario.entities, kernels=False), []
        first = scheduler.decide(
            scenario.workload, NOW, solve=lambda each, kept=answers: _solve_and_record(kept, each)
        )
        if not hasattr(first.outcome, "placement") or not nodes_of(first):
            continue
        taken = scheduler.cluster.nodes[nodes_of(first)[0]]
        faults = [Drop(Node, taken.name), replace(taken, cordoned=True)]
        faults.append(Occupant("x/stray", taken.name, tuple(sorted(taken.allocatable.items()))))
        for victim in getattr(first.outcome, "victims", ())[:1]:
            workload = scheduler.cluster.workloads[victim.workload]
            faults += [Drop(Workload, workload.name), replace(workload, protected=True)]
        for fault in faults:
            undo = scheduler.apply([fault])
            for answer in answers:
                scheduler.plan([scenario.workload], NOW, solve=lambda _, old=answer: old.stale(), audit=True)
                audited += 1
            scheduler.apply(undo)
    assert audited, "no seed reached the solver"


def _solve_and_record(answers, problem):
    answers.append(solve(problem))
    return answers[-1]


def test_a_workload_never_evicts_a_running_one_of_the_same_name():
    scheduler = scheduler_of(rack("a", 2), running(job("same"), ["a1"], age=1), running(job("other"), ["a2"]))
    assert nodes_of(proved(scheduler, job("same", priority=1))) == ["a2"]
    assert nodes_of(proved(scheduler, job("third", priority=1))) == ["a1"]


def test_a_workload_of_no_pods_fits_an_empty_cluster():
    assert nodes_of(proved(Scheduler(), job("new", pods(0)))) == []
    assert nodes_of(proved(Scheduler(), Workload("default/new", ()))) == []
