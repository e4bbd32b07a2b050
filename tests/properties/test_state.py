"""A decision depends only on the cluster's state, not on its history, and preemption never loops."""

from random import Random

import pytest
from msgspec.structs import replace

from slicewright.audit import violations
from slicewright.core.scheduler import Scheduler
from slicewright.model import (
    Change,
    Cluster,
    Drop,
    Entity,
    Fit,
    Hold,
    Namespace,
    Node,
    Occupant,
    Phase,
    PodInfo,
    Preempt,
    Slice,
    Wait,
    Workload,
)
from slicewright.model.names import CUBE_LEVEL, PARTITION_STATE_LABELS, TPU
from tests.builders import NOW, nodes_of, pods, relabel, victims_of
from tests.properties.families import EVERY_FAMILY, scenario_with_optimum, seeds
from tests.properties.scenario import Scenario

every_family = pytest.mark.parametrize("family", EVERY_FAMILY)


@every_family
def test_input_order_does_not_change_the_decision(family):
    for seed in seeds(20):
        scenario, _ = scenario_with_optimum(family, seed)
        shuffled = Random(seed).sample(scenario.entities, len(scenario.entities))
        assert scenario._replace(entities=shuffled).decide() == scenario.decide(), seed


@every_family
def test_a_pod_set_without_pods_changes_nothing(family):
    for seed in seeds(10):
        scenario, _ = scenario_with_optimum(family, seed)
        workload = scenario.workload
        padded = scenario._replace(
            workload=replace(workload, pod_sets=(*workload.pod_sets, pods(0, name="none")))
        )
        plain, decision = scenario.decide(), padded.decide()
        assert (type(decision.outcome), padded.violations(decision)) == (type(plain.outcome), []), seed
        if not isinstance(plain.outcome, Wait):
            assert (nodes_of(decision), victims_of(decision)) == (nodes_of(plain), victims_of(plain)), seed


@every_family
def test_a_changed_scheduler_decides_as_a_rebuilt_one(family):
    """One cluster turns into another in random steps. The decisions in between fill the caches."""
    for seed in seeds(4):
        rng, (start, _), (end, _) = (
            Random(seed),
            scenario_with_optimum(family, seed),
            scenario_with_optimum(family, seed + 1),
        )
        scheduler = Scheduler(start.policy, start.entities)
        changes: list[Change] = [*end.entities, *(_disturb(rng, each) for each in start.entities)]
        rng.shuffle(changes)
        kept = {(type(each), each.name) for each in end.entities}
        batches = [changes[at::4] for at in range(4)]
        batches += [
            [Drop(type(e), e.name) for e in start.entities if (type(e), e.name) not in kept],
            end.entities,
        ]
        for step, batch in enumerate(batches):
            scheduler.apply(batch)
            rebuilt = Scheduler(start.policy, scheduler.cluster)
            for workload in (start.workload, end.workload):
                decision = scheduler.decide(workload, NOW)
                assert decision == rebuilt.decide(workload, NOW), (seed, step)
                assert violations(scheduler.cluster, start.policy, workload, decision, NOW) == [], (
                    seed,
                    step,
                )


@every_family
def test_one_change_and_its_undoing(family):
    for seed in seeds(4):
        rng, (scenario, _) = Random(seed), scenario_with_optimum(family, seed)
        scheduler = Scheduler(scenario.policy, scenario.entities)
        before = scheduler.decide(scenario.workload, NOW)
        others = [each for each in scenario.entities if not isinstance(each, Node)]
        for entity in (*rng.sample(scenario.entities, 2), *rng.sample(others, min(3, len(others)))):
            undo = scheduler.apply([_disturb(rng, entity)])
            rebuilt = scenario._replace(entities=list(scheduler.cluster))
            assert scheduler.decide(scenario.workload, NOW) == rebuilt.decide(), (seed, entity.name)
            scheduler.apply(undo)
            assert scheduler.decide(scenario.workload, NOW) == before, (seed, entity.name)


@every_family
def test_a_plan_books_nothing_twice_and_changes_nothing(family):
    for seed in seeds(10):
        scenario, _ = scenario_with_optimum(family, seed)
        scheduler = Scheduler(scenario.policy, scenario.entities)
        pending = _rivals(Random(seed), scenario)
        decisions = scheduler.plan(pending, NOW, audit=True)
        preemptions = [each.outcome for each in decisions if isinstance(each.outcome, Preempt)]
        victims = [victim.workload for outcome in preemptions for victim in outcome.victims]
        assert len(victims) == len(set(victims)), seed
        assert not {each.name for each in pending} & set(victims), seed
        assert vars(scheduler.cluster) == vars(Cluster(scenario.entities)), seed
        assert scheduler.plan(pending, NOW) == decisions, seed


@every_family
def test_requeueing_the_victims_settles(family):
    for seed in seeds(10):
        scenario, _ = scenario_with_optimum(family, seed)
        steady = [_steady(each) for each in scenario.entities if not isinstance(each, Hold)]
        scheduler = Scheduler(scenario.policy, [*steady, *_rivals(Random(seed), scenario)])
        admissions = 0
        while _admit_one(scheduler, NOW + admissions):
            admissions += 1
            assert admissions < 100, seed


def _admit_one(scheduler: Scheduler, now: int) -> bool:
    """Carry out the first decision that starts a workload, and send its victims back to their queues."""
    for workload, decision in scheduler.cycle(scheduler.pending(), now, explain=False):
        if isinstance(decision.outcome, Fit | Preempt):
            assert violations(scheduler.cluster, scheduler.policy, workload, decision, now) == []
            scheduler.apply(scheduler.enact(workload, decision, now))
            victims = decision.outcome.victims if isinstance(decision.outcome, Preempt) else ()
            names, cluster = {victim.workload for victim in victims}, scheduler.cluster
            requeued = [replace(cluster.workloads[name], admission=None) for name in names]
            dropped = [Drop(Slice, each.name) for each in cluster.slices.values() if each.owner in names]
            scheduler.apply([*requeued, *dropped])
            return True
    return False


def _rivals(rng: Random, scenario: Scenario) -> list[Workload]:
    """Return the scenario's workload and pending copies of some running ones."""
    started = [each for each in scenario.entities if isinstance(each, Workload)]
    copies = (
        replace(each, name=f"{each.name}-again", admission=None, priority=rng.randrange(4), protected=False)
        for each in rng.sample(started, min(3, len(started)))
    )
    return [scenario.workload, *copies]


def _steady(entity: Entity) -> Entity:
    if isinstance(entity, Workload) and entity.admission:
        return replace(entity, admission=replace(entity.admission, phase=Phase.RUNNING))
    return entity


def _disturb(rng: Random, entity: Entity) -> Change:
    """Return a change that drops the entity, or alters it in a way that affects decisions."""
    changes: list[Change] = [Drop(type(entity), entity.name)]
    match entity:
        case Node():
            halved = {resource: amount // 2 for resource, amount in entity.allocatable.items()}
            changes += [replace(entity, ready=False), replace(entity, allocatable=halved)]
            changes += [relabel(entity, {rng.choice(sorted(entity.labels)): "other"})]
            changes += [relabel(entity, {PARTITION_STATE_LABELS[CUBE_LEVEL]: "DEGRADED"})]
            if TPU in entity.allocatable:  # Most of these stay, or no cube would be left.
                changes += [entity] * 60
        case Workload() if entity.admission:
            changes += [replace(entity, priority=entity.priority + 2), replace(entity, admission=None)]
            changes += [replace(entity, admission=replace(entity.admission, phase=each)) for each in Phase]
            if any(spec.pods for spec in entity.pod_sets):
                changed = [replace(spec, pods=(_other_pod(rng, spec.pod(0)),)) for spec in entity.pod_sets]
                changes += [replace(entity, pod_sets=tuple(changed))] * 4
        case Occupant() if entity.pod != PodInfo():
            changes += [replace(entity, pod=_other_pod(rng, entity.pod))] * 2
        case Namespace():
            changes += [replace(entity, labels={"team": each}) for each in "ab"]
        case Slice():
            changes += [replace(entity, owner=""), replace(entity, ours=not entity.ours)]
            changes += [replace(entity, ready=not entity.ready)]
    return rng.choice(changes)


def _other_pod(rng: Random, pod: PodInfo) -> PodInfo:
    relabelled = [replace(pod, labels=(("app", app),)) for app in ("new", "db")]
    return rng.choice([*relabelled, PodInfo(pod.labels), replace(pod, terminating=not pod.terminating)])
