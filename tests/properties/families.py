"""The families of random scenarios. A family and a seed name one scenario."""

import os
from collections.abc import Callable
from functools import lru_cache, partial
from random import Random

from slicewright.model import Decision, Preempt, Wait
from tests.oracle.search import best_decisions
from tests.properties import variants
from tests.properties.huge import huge_scenario
from tests.properties.random_gpus import gpu_scenario, quota_scenario
from tests.properties.random_pods import RULES, constrained_gpus, constrained_slices
from tests.properties.random_tpus import tpu_scenario
from tests.properties.scenario import Scenario

FAMILIES: dict[str, Callable[[Random], Scenario]] = {
    "tpu": tpu_scenario,
    "tpu-fair": partial(tpu_scenario, fair=True),
    "tpu-pod-sets": partial(tpu_scenario, several=True),
    "gpu": gpu_scenario,
    "gpu-fair": partial(gpu_scenario, fair=True),
    "gpu-pod-sets": partial(gpu_scenario, several=True),
    "flavors": lambda rng: gpu_scenario(rng, flavors=2, fair=rng.random() < 0.2, several=rng.random() < 0.3),
    "quota": quota_scenario,
    "quota-fair": partial(quota_scenario, fair=True),
    "huge": huge_scenario,
    "elastic": variants.elastic,
    "mislabelled": variants.mislabelled_cubes,
    "unlabelled": variants.missing_levels,
    "tpu-flavors": variants.flavor_per_block,
    "tpu-plain-pods": variants.plain_pods_on_cubes,
    "queue-options": variants.queue_options,
}

CONSTRAINED: dict[str, Callable[[Random], Scenario]] = {
    **{rule: partial(constrained_gpus, rules=[rule]) for rule in RULES},
    "mixed": constrained_gpus,
    "mixed-slices": constrained_slices,
}
"""The families whose pods have constraints."""

EVERY_FAMILY = FAMILIES | CONSTRAINED


def seeds(count: int) -> range:
    """Return the seeds of `count` scenarios. SEED_FACTOR=100 in the environment gives 100 times as many."""
    return range(count * int(os.environ.get("SEED_FACTOR", "1")))


@lru_cache(maxsize=1024)
def scenario_with_optimum(family: str, seed: int) -> tuple[Scenario, list[Decision]]:
    """Return a scenario and its optimal decisions, found by brute force.

    Most easy scenarios are drawn again, so that more of those returned are hard.
    """
    rng = Random(f"{family} {seed}")
    while True:
        scenario = EVERY_FAMILY[family](rng)
        right = best_decisions(scenario.audit_context())
        if rng.random() < _keep_probability(right[0]):
            return scenario, right


def _keep_probability(decision: Decision) -> float:
    if isinstance(decision.outcome, Preempt):
        return 1 if len(decision.outcome.victims) > 1 else 0.4
    return 0.15 if isinstance(decision.outcome, Wait) else 0.35
