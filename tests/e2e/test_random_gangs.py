"""Random gangs are planned from a snapshot, and the real kube-scheduler judges each answer."""

import os
import time
from collections import Counter
from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from slicewright import Policy, Scheduler
from slicewright.model import AuditError, Fit, Occupant, PodInfo, Preempt, Wait, Workload
from slicewright.model.names import DEVICE_CLASS_PREFIX
from tests.e2e.judge import running_judge
from tests.e2e.programs import eventually
from tests.e2e.random_scenes import NAMESPACES, RULES, Scene
from tests.e2e.trial import Trial

pytestmark = pytest.mark.e2e

SEEDS = range(*map(int, os.environ.get("E2E_SEEDS", "0:12").split(":")))
GANGS_PER_SEED = 24
POLICY = Policy(budget_ms=30_000)
WORDS = {
    "affinity": "didn't match pod affinity rules",
    "anti-affinity": "didn't match pod anti-affinity rules",
    "repelled": "didn't satisfy existing pods anti-affinity rules",
    "spread": "didn't match pod topology spread constraints",
    "ports": "didn't have free ports",
    "bound volume": "didn't match PersistentVolume's node affinity",
    "unbound volume": "didn't find available persistent volumes to bind",
    "devices": "cannot allocate all claims",
}
"""How the scheduler says that a rule refuses a node."""


@pytest.fixture(scope="module")
def judge(plane, tmp_path_factory):
    kube, paths = plane.kube, [f"/api/v1/namespaces/{name}" for name in NAMESPACES]
    for name, labels in NAMESPACES.items():
        kube.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    with running_judge(plane, tmp_path_factory.mktemp("judge")) as running:
        yield running
    eventually(lambda: not any(kube.items(f"{path}/pods") for path in paths), "the pods of the Jobs are gone")
    # No namespace controller runs, so its part is done here.
    for name, path in zip(NAMESPACES, paths, strict=True):
        kube.delete(f"{path}/events")
        kube.delete(path)
        kube.call("PUT", f"{path}/finalize", {"metadata": {"name": name}, "spec": {}})


@contextmanager
def trial_of(plane, judge, scene):
    try:
        yield Trial(plane, judge, scene)
    finally:
        for path in sorted(plane.kube.collections, key=lambda path: not path.endswith("/jobs")):
            plane.kube.delete(path, gracePeriodSeconds=0)
        plane.kube.collections.clear()


def decide(scheduler, gang):
    (decision,) = scheduler.plan([scheduler.cluster.workloads[gang.name]], int(time.time()))
    return decision


def disagreement(trial, scheduler, gang, judged):
    """Return what is wrong with the answer for one gang, or "". Count it in `judged` if it was judged."""
    try:
        decision = decide(scheduler, gang)
    except AuditError as error:
        return str(error)
    outcome = decision.outcome
    if isinstance(outcome, Fit | Preempt):
        kind = "preemption" if isinstance(outcome, Preempt) and outcome.victims else "fit"
        # A placement that leaves a rule out promises nothing about it.
        if decision.unevaluated:
            return ""
        judged.update(["gangs", *((kind, rule) for rule in gang.rules)])
        judged["ordered"] += bool(outcome.placement.bind_order)
        return (why := trial.refusal(gang, outcome)) and f"the scheduler refuses {why}\n  {outcome}"
    if not isinstance(outcome, Wait):
        return outcome.message
    if decision.proof.optimal and trial.size(gang) == 1:
        why = trial.why_no_node(gang)
        judged.update(["gangs", *(("wait", rule) for rule in RULES if WORDS[rule] in why)])
        return "" if why else f"the scheduler finds a node\n  {outcome}"
    return ""


def test_the_scheduler_accepts_every_placement_and_confirms_every_proved_wait_of_one_pod(plane, judge):
    judged, faults = Counter(), []
    for seed in SEEDS:
        scene = Scene(seed, GANGS_PER_SEED)
        with trial_of(plane, judge, scene) as trial:
            scheduler = Scheduler(POLICY, trial.entities)
            for gang in scene.gangs:
                if fault := disagreement(trial, scheduler, gang, judged):
                    faults.append(f"{gang.name} ({', '.join(sorted(gang.rules))}): {fault}")
    print(*(f"{key}: {count}" for key, count in sorted(judged.items(), key=str)), sep="\n")
    assert not faults, "\n".join(faults)
    assert judged["gangs"] >= 200
    assert judged["ordered"] >= 5
    scarce = [
        (kind, rule) for kind in ("fit", "preemption", "wait") for rule in RULES if judged[kind, rule] < 3
    ]
    assert not scarce


def without_rules(entity):
    """Return the entity as a planner would read it that knew only requests and node filters."""
    if isinstance(entity, Occupant):
        return replace(entity, pod=PodInfo())
    if not isinstance(entity, Workload):
        return entity
    pod_sets = [
        replace(
            each, pods=(), requests=tuple(one for one in each.requests if DEVICE_CLASS_PREFIX not in one[0])
        )
        for each in entity.pod_sets
    ]
    return replace(entity, pod_sets=tuple(pod_sets))


def test_the_scheduler_refuses_placements_that_ignore_each_rule(plane, judge):
    caught = set()
    for seed in range(1000, 1005):
        scene = Scene(seed, GANGS_PER_SEED)
        with trial_of(plane, judge, scene) as trial:
            blind = Scheduler(POLICY, map(without_rules, trial.entities))
            for gang in (each for each in scene.gangs if not each.rules <= caught):
                if isinstance(outcome := decide(blind, gang).outcome, Fit | Preempt):
                    why = trial.refusal(gang, outcome, is_patient=False)
                    caught |= {rule for rule in gang.rules if WORDS[rule] in why}
        if caught == set(RULES):
            break
    assert caught == set(RULES)


def test_the_scheduler_finds_a_node_for_a_pod_that_need_not_wait(plane, judge):
    scene = Scene(2000, 12)
    with trial_of(plane, judge, scene) as trial:
        scheduler = Scheduler(POLICY, trial.entities)
        lone = (each for each in scene.gangs if trial.size(each) == 1)
        fitting = next(each for each in lone if isinstance(decide(scheduler, each).outcome, Fit))
        assert trial.why_no_node(fitting) == ""
