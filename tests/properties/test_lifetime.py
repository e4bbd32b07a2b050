"""Decisions stay correct while workloads are held, start, drain and end, and nodes and Slices change."""

from collections import Counter
from random import Random

from msgspec.structs import replace

from slicewright.audit import violations
from slicewright.core.scheduler import Scheduler
from slicewright.model import (
    Drop,
    Fit,
    Hold,
    Method,
    Node,
    Occupant,
    Phase,
    Policy,
    Preempt,
    Slice,
    Toleration,
    Workload,
)
from slicewright.model.names import BLOCK_LABEL, CPU, PARTITION_SHAPES, SLICE_NAME_LABEL, TPU
from tests.builders import NOW, block, flatten, hosts, job, pods, queue, relabel, slice_on, tpu_pods
from tests.properties.families import seeds

CUBES = ("b0c0", "b0c1", "b1c0")
NODES = flatten(block("b0", 2), block("b1", 1))
SLICE_NAMES = ("x", "y")
POLICY = Policy(budget_ms=60_000)


def random_pod_sets(rng):
    shape, name, dice = rng.choice(PARTITION_SHAPES[1:]), rng.choice(("", "", *SLICE_NAMES)), rng.random()
    if dice < 0.5:
        return [tpu_pods(shape, slice_name=name)]
    if dice < 0.6:
        return [replace(tpu_pods(shape, slices=2), min_count=tpu_pods(shape).count)]
    if dice < 0.75:
        return [
            tpu_pods(shape, name="a", slice_name=name),
            tpu_pods(rng.choice(PARTITION_SHAPES[2:]), name="b"),
        ]
    if dice < 0.85:
        workers = tpu_pods(shape, group="g", slice_name=name, tolerations=(Toleration(TPU, "Exists"),))
        return [replace(workers, name="leader", count=1, requests=((CPU, 1000),)), workers]
    selector = {SLICE_NAME_LABEL: name} if name else None
    return [pods(rng.randint(1, 3), gpus=0, extra={TPU: 2}, preferred=BLOCK_LABEL, selector=selector)]


def random_event(rng, cluster):
    dice, node = rng.random(), rng.choice(NODES)
    started = [each for each in cluster.workloads.values() if each.admission]
    if dice < 0.35 and started:
        one = rng.choice(started)
        evicting = replace(one, admission=replace(one.admission, phase=Phase.EVICTING))
        return rng.choice([evicting, Drop(Workload, one.name), Drop(Workload, one.name)])
    if dice < 0.65 and cluster.slices:
        one = cluster.slices[rng.choice(sorted(cluster.slices))]
        changed = [replace(one, owner=""), replace(one, ready=not one.ready), replace(one, ours=False)]
        return rng.choice([*changed, Drop(Slice, one.name), Drop(Slice, one.name)])
    if dice < 0.75:
        level = rng.randrange(len(PARTITION_SHAPES))
        on = hosts(rng.choice(CUBES), rng.randrange(0, 16, 1 << level), 1 << level)
        return slice_on(rng.choice(SLICE_NAMES), PARTITION_SHAPES[level], on, ours=rng.random() < 0.7)
    if dice < 0.8:
        return rng.choice([Occupant("x/stray", node.name, ((TPU, 1),)), Drop(Occupant, "x/stray")])
    if dice < 0.9:
        return relabel(node, {SLICE_NAME_LABEL: rng.choice(SLICE_NAMES)})
    missing = [each for each in NODES if each.name not in cluster.nodes]
    return missing[0] if missing else Drop(Node, node.name)


def simulate(seed, steps):
    """Run a cluster through random events, and check and yield each decision."""
    rng = Random(seed)
    queues = [queue(name, {TPU: 96, CPU: 10**6}, cohort="all") for name in "pq"] if seed % 2 else []
    scheduler = Scheduler(POLICY, flatten(NODES, queues))
    cluster = scheduler.cluster
    for step in range(steps):
        now = NOW + step
        held = [hold.workload for hold in cluster.holds.values() if hold.expires_at > now]
        workload = job(f"w{step}", *random_pod_sets(rng), priority=rng.randrange(4), queue=rng.choice("pq"))
        workload = replace(workload, deletes_slices=rng.random() < 0.2)
        workload = rng.choice(held) if held and rng.random() < 0.4 else workload
        decision = scheduler.decide(workload, now)
        assert violations(cluster, POLICY, workload, decision, now) == [], (seed, step)
        assert decision == Scheduler(POLICY, cluster).decide(workload, now), (seed, step)
        yield decision
        if not isinstance(decision.outcome, Fit | Preempt):
            scheduler.apply([Drop(Hold, workload.name)])
        elif rng.random() < 0.4:
            scheduler.apply([Hold(workload, decision.outcome, now + 8)])
        else:
            scheduler.apply(scheduler.enact(workload, decision, now))
        for _ in range(rng.randrange(3)):
            scheduler.apply([random_event(rng, cluster)])


def test_every_decision_passes_the_audit_and_equals_that_of_a_fresh_scheduler():
    decisions = [decision for seed in seeds(12) for decision in simulate(seed, 40)]
    kinds = Counter((type(each.outcome), each.proof.method is Method.HOLD) for each in decisions)
    assert min(kinds[kind, is_kept] for kind in (Fit, Preempt) for is_kept in (False, True)) >= 5
