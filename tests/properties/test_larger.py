"""On clusters too large for brute force, the kernels and CP-SAT still agree."""

from functools import partial
from random import Random

import pytest
from msgspec.structs import replace

from slicewright.audit.context import AuditContext
from slicewright.core.scheduler import Scheduler
from slicewright.core.solver import Solution
from slicewright.model import ClusterQueue, PodInfo, Policy, Requirement, SpreadConstraint
from slicewright.synthetic import HIGH, LOCAL_QUEUE, NOW, SUBBLOCK_LABEL, gpu_cluster, gpu_workload, tpu_fleet
from tests.oracle.comparison import objective_value
from tests.properties.families import seeds

CLUSTERS = {
    "tpu": partial(tpu_fleet, blocks=2, cubes=12, slices=True),
    "gpu": partial(gpu_cluster, nodes=48, nodes_per_rack=4, racks_per_block=4),
}


def with_random_limits(rng, entity):
    if not isinstance(entity, ClusterQueue):
        return entity
    limit = rng.choice(["borrowing_limit", "lending_limit"])
    quotas = (replace(each, **{limit: rng.choice([None, each.nominal // 2])}) for each in entity.quotas)
    return replace(entity, quotas=tuple(quotas))


@pytest.mark.parametrize("fair", [False, True], ids=["classical", "fair"])
@pytest.mark.parametrize("generate", CLUSTERS.values(), ids=CLUSTERS)
def test_the_kernels_and_the_solver_agree(generate, fair):
    policy = Policy(fair_sharing=fair, budget_ms=60_000)
    for seed in seeds(2):
        rng = Random(seed)
        generated = generate(fill=rng.choice([0.7, 0.9, 1]), queues=4, pending=8, seed=seed)
        entities = [with_random_limits(rng, each) for each in generated]
        fast, plain = Scheduler(policy, entities), Scheduler(policy, entities, kernels=False)
        for workload in fast.pending():
            audit_context = AuditContext(fast.cluster, policy, workload, NOW)
            (ours,), (theirs,) = (each.plan([workload], NOW, audit=True) for each in (fast, plain))
            assert ours.proof.optimal and theirs.proof.optimal, (seed, workload.name)
            assert objective_value(audit_context, ours) == objective_value(audit_context, theirs), (
                seed,
                workload.name,
            )


def test_the_kernels_claim_nothing_false_for_a_spread_that_needs_victims():
    """With more pods than brute force can take, every domain needs a share of its own."""
    own = (Requirement("app", "In", ("new",)),)
    policy, proved = Policy(budget_ms=60_000), 0
    for seed in seeds(12):
        rng = Random(seed)
        entities = gpu_cluster(nodes=16, nodes_per_rack=4, racks_per_block=2, fill=0.9, queues=3, seed=seed)
        spread = SpreadConstraint(SUBBLOCK_LABEL, rng.choice([1, 1, 2]), own)
        gang = gpu_workload("team-a/new", rng.choice([5, 9, 10]), 4, queue=LOCAL_QUEUE, priority=HIGH)
        spec = replace(gang.pod_sets[0], pods=(PodInfo((("app", "new"),), spread=(spread,)),))
        gang = replace(gang, pod_sets=(spec,))
        fast, plain = Scheduler(policy, entities), Scheduler(policy, entities, kernels=False)
        (ours,), (theirs,) = fast.plan([gang], NOW, solve=lambda _: Solution()), plain.plan([gang], NOW)
        assert theirs.proof.optimal, seed
        if ours.proof.optimal:
            context, proved = AuditContext(fast.cluster, policy, gang, NOW), proved + 1
            assert objective_value(context, ours) == objective_value(context, theirs), seed
    assert proved >= 6
