"""A workload that is short of quota in two flavors: the kernels add up the bounds, and match the solver."""

from random import Random

import pytest
from msgspec.structs import replace

from slicewright.core.scheduler import Scheduler
from slicewright.core.solver import Solution
from slicewright.model import Flavor, NodeFilter, Policy, Quota
from tests.builders import GPU, NOW, flatten, job, node, pods, queue, running
from tests.oracle.costs import victim_cost
from tests.properties.families import seeds

POOLS = ("a", "b")


def in_pool(pool, count, gpus):
    return replace(pods(count, gpus=gpus, name=pool), node_filter=NodeFilter((("pool", pool),)))


def scenario(rng):
    """Return a queue that has used up its quota, and a workload with a pod set in each pool."""
    entities, quotas = [], []
    for pool in POOLS:
        entities.append(Flavor(pool, (("pool", pool),)))
        used = 0
        for name in (f"{pool}{number}" for number in range(4)):
            entities.append(node(name, labels={"pool": pool}))
            for at, gpus in enumerate(rng.choice([(1, 2), (1, 3, 4), (2, 2, 3), (5,), (1, 1, 2)])):
                old = job(f"{name}-{at}", in_pool(pool, 1, gpus), queue="q", priority=rng.randrange(2))
                entities.append(running(old, [name], flavor=pool, age=rng.randrange(60, 9000)))
                used += gpus
        quotas.append(Quota(pool, GPU, used + rng.randrange(3)))
    asked = [in_pool(pool, *rng.choice([(1, 8), (3, 1), (2, 4), (5, 2)])) for pool in POOLS]
    return flatten(entities, queue("q", quotas)), job("new", *asked, queue="q", priority=5)


@pytest.mark.parametrize("seed", seeds(20))
def test_the_kernels_prove_the_solvers_optimum(seed):
    (entities, workload), policy = scenario(Random(seed)), Policy(budget_ms=60_000)
    (ours,) = Scheduler(policy, entities).plan([workload], NOW, solve=lambda _: Solution())
    (solvers,) = Scheduler(policy, entities, kernels=False).plan([workload], NOW)
    assert ours.proof.optimal and solvers.proof.optimal
    assert victim_cost(policy, ours.outcome.victims) == victim_cost(policy, solvers.outcome.victims)
