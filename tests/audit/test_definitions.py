"""The audit's arithmetic and its rules for sets of victims equal Kueue's step-by-step definitions."""

from collections import Counter
from random import Random

import pytest

from slicewright.audit.quota_usage import Ledger
from slicewright.audit.victims import queue_rules
from slicewright.model import Victim
from tests.builders import FLAVOR
from tests.oracle.kueue_formulas import Tree, has_an_order
from tests.properties.families import seeds
from tests.properties.random_gpus import quota_scenario

ORDER_FAULTS = ("no longer borrows", "final shares")


def scenes(count, *, fair):
    drawn = (quota_scenario(Random(seed), fair=fair).scene() for seed in seeds(count))
    return [scene for scene in drawn if scene.queue]


def test_the_ledger_equals_the_formulas():
    for scene in scenes(60, fair=False):
        tree = Tree(scene.cluster, ((each.cluster_queue, each.usage) for each in scene.admissions.values()))
        for name, account in Ledger(scene, scene.queue, set()).queues.items():
            queue = scene.cluster.cluster_queues[name]
            assert account.share() == tree.share(queue)
            for key in tree.keys:
                assert account.available(key) == tree.available(queue, key)
                assert account.potential(key) == tree.potential(queue, key)


@pytest.mark.parametrize("fair", [False, True], ids=["classical", "fair"])
def test_a_set_of_victims_is_permitted_exactly_if_it_has_an_order(fair):
    verdicts, rng = Counter(), Random(0)
    for scene in (scene for scene in scenes(200, fair=fair) if not scene.draining):
        request = tuple(((FLAVOR, resource), n) for resource, n in scene.workload.pod_sets[0].requests)
        rules = queue_rules(scene, Ledger(scene, scene.queue, set()), request, dict(request).keys())
        candidates = [name for name in scene.admissions if isinstance(rules.judge(name), Victim)]
        victims = rng.sample(candidates, min(len(candidates), rng.randint(1, 4)))
        refused = any(words in fault for fault in rules.set_faults(set(victims)) for words in ORDER_FAULTS)
        assert refused != has_an_order(scene.cluster, scene.policy, scene.queue, request, victims)
        verdicts[refused] += bool(victims)
    assert min(verdicts[True], verdicts[False]) >= 10
