"""On clusters too large for brute force, the kernels and CP-SAT still agree."""

from functools import partial
from random import Random

import pytest
from msgspec.structs import replace

from slicewright.audit.context import AuditContext
from slicewright.core.scheduler import Scheduler
from slicewright.model import ClusterQueue, Policy
from slicewright.synthetic import NOW, gpu_cluster, tpu_fleet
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
