"""Requests that are valid but unusual: levels out of order, missing labels and mixed hardware."""

from collections import Counter
from contextlib import suppress
from random import Random

from msgspec.structs import replace

from slicewright.audit import violations
from slicewright.audit.context import AuditContext
from slicewright.core.scheduler import Scheduler
from slicewright.model import Fit, Flavor, Hold, InputError, Method, Policy, Preempt, Quota, Topology, Wait
from slicewright.model.names import BLOCK_LABEL, CPU, HOSTNAME_LABEL, PARTITION_ID_LABELS, PODS, TPU
from tests.builders import GPU, LEVELS, NOW, RACK, SPINE, block, flatten, job, node, pods, queue, tpu_pods
from tests.oracle.comparison import objective_value
from tests.properties.families import seeds

LABELS = (SPINE, RACK, "example.com/zone")


def odd_slices(rng, name):
    return tpu_pods(
        rng.choice(["2x2x1", "2x2x2", "2x4x4", "4x4x4"]),
        name=name,
        slices=rng.choice([1, 1, 2]),
        chips=rng.choice([4, 4, 2, 1]),
        cpu=rng.choice([0, 0, 1000, 2**62]),
        required=rng.choice(["", "", BLOCK_LABEL, RACK, *PARTITION_ID_LABELS]),
        slice_name=rng.choice(["", "", "named"]),
    )


def odd_pods(rng, name):
    def level():
        return rng.choice([*LABELS, HOSTNAME_LABEL])

    return pods(
        rng.choice([0, 1, 2, 4, 4]),
        name=name,
        gpus=rng.choice([0, 2, 4, 8]),
        cpu=rng.choice([0, 0, 9000]),
        extra=rng.choice([{}, {}, {}, {}, {}, {PODS: 2}, {TPU: 1}, {"example.com/absent": 1}]),
        required=rng.choice(["", "", level()]),
        preferred=rng.choice(["", "", level()]),
        layers=rng.choice([[], [], [], [(level(), 2)], [(level(), 4), (level(), 2)]]),
        group=rng.choice(["", "g"]),
    )


def odd_workload(rng, priority):
    while True:
        with suppress(InputError):
            kinds = rng.choices([odd_pods, odd_slices], [3, 1], k=rng.choice([1, 1, 2, 3]))
            first, *others = (kind(rng, f"p{at}") for at, kind in enumerate(kinds))
            first = replace(first, min_count=rng.choice([None, None, None, first.count // 2]))
            return job(f"w{priority}", first, *others, priority=priority, queue=rng.choice("pq"))


def odd_cluster(rng):
    nodes = [
        node(f"n{at}", labels={label: rng.choice(["a", "b", ""]) for label in LABELS if rng.random() < 0.9})
        for at in range(rng.randint(2, 6))
    ]
    topology = Topology("t", (*rng.sample(LABELS, rng.randint(1, 3)), *[HOSTNAME_LABEL] * rng.randrange(2)))
    flavors = [Flavor(name, topology=rng.choice(["", "t"])) for name in "fg"]
    quotas = [Quota(name, resource, 10**6) for name in "fg" for resource in (GPU, CPU, TPU, PODS)]
    queues = [queue(name, quotas, cohort="all") for name in "pq" if len(nodes) % 2]
    return flatten(nodes, block(cubes=rng.randrange(3)), topology, flavors, queues)


def test_the_kernels_agree_with_the_solver_and_the_answer_can_be_held():
    outcomes = Counter()
    for seed in seeds(40):
        rng = Random(seed)
        policy = Policy(topology_levels=rng.choice([(), LEVELS, LEVELS[:2]]), budget_ms=60_000)
        scheduler = Scheduler(policy, odd_cluster(rng))
        for step in range(10):
            workload, cluster, where = odd_workload(rng, step), scheduler.cluster, (seed, step)
            decision, audit_context = (
                scheduler.decide(workload, NOW),
                AuditContext(cluster, policy, workload, NOW),
            )
            solved = Scheduler(policy, cluster, kernels=False).decide(workload, NOW)
            assert violations(cluster, policy, workload, decision, NOW) == [], where
            assert objective_value(audit_context, decision) == objective_value(audit_context, solved), where
            outcomes[type(decision.outcome)] += 1
            if isinstance(decision.outcome, Fit | Preempt):
                scheduler.apply([Hold(workload, decision.outcome, NOW + 60)])
                kept = scheduler.decide(workload, NOW)
                assert (kept.outcome, kept.proof.method) == (decision.outcome, Method.HOLD), where
                scheduler.apply(scheduler.enact(workload, decision, NOW))
    assert min(outcomes[Fit], outcomes[Preempt], outcomes[Wait]) >= 10
