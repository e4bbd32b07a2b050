"""The audit's arithmetic and its rules for sets of victims equal Kueue's step-by-step definitions."""

from collections import Counter
from random import Random

import pytest

from slicewright.audit.quota_usage import QuotaUsage
from slicewright.audit.victims import queue_rules
from slicewright.model import Victim
from tests.builders import FLAVOR
from tests.oracle.kueue_formulas import QuotaFormulas, has_an_order
from tests.properties.families import seeds
from tests.properties.random_gpus import quota_scenario

ORDER_FAULTS = ("no longer borrows", "final shares")


def contexts(count, *, fair):
    drawn = (quota_scenario(Random(seed), fair=fair).audit_context() for seed in seeds(count))
    return [context for context in drawn if context.queue]


def test_quota_usage_equals_the_formulas():
    for context in contexts(60, fair=False):
        tree = QuotaFormulas(
            context.cluster, ((each.cluster_queue, each.usage) for each in context.admissions.values())
        )
        for name, account in QuotaUsage(context, context.queue, set()).queues.items():
            queue = context.cluster.cluster_queues[name]
            assert account.share() == tree.share(queue)
            for key in tree.keys:
                assert account.available(key) == tree.available(queue, key)
                assert account.potential(key) == tree.potential(queue, key)


@pytest.mark.parametrize("fair", [False, True], ids=["classical", "fair"])
def test_a_set_of_victims_is_permitted_exactly_if_it_has_an_order(fair):
    verdicts, rng = Counter(), Random(0)
    for context in (context for context in contexts(200, fair=fair) if not context.draining):
        request = tuple(((FLAVOR, resource), n) for resource, n in context.workload.pod_sets[0].requests)
        rules = queue_rules(context, QuotaUsage(context, context.queue, set()), request, dict(request).keys())
        candidates = [name for name in context.admissions if isinstance(rules.as_victim(name), Victim)]
        victims = rng.sample(candidates, min(len(candidates), rng.randint(1, 4)))
        rules = queue_rules(
            context, QuotaUsage(context, context.queue, set()), request, dict(request).keys(), set(victims)
        )
        refused = any(words in fault for fault in rules.faults_of_set(set(victims)) for words in ORDER_FAULTS)
        assert refused != has_an_order(context.cluster, context.policy, context.queue, request, victims)
        verdicts[refused] += bool(victims)
    assert min(verdicts[True], verdicts[False]) >= 10
