"""Quota that a decision books on trial is given back, wherever the decision fails."""

from itertools import count

import pytest

from slicewright.core.decide import decide
from slicewright.core.index import Index
from slicewright.core.placement.context import DecisionContext
from slicewright.core.placement.flavor_options import FlavorAssignment, FlavorOptionsCache
from slicewright.core.preemption import fair_sharing, greedy
from slicewright.core.solver import solve
from slicewright.model import Phase, Policy
from tests.builders import FLAVOR, GPU, NOW, flatten, job, queue, rack, running


class Broken(Exception):
    pass


def index_of(*entities, **policy_fields):
    return Index(Policy(**policy_fields), flatten(*entities))


def usage(index):
    quota = index.quota
    return [quota.ledger.usage(each.number, quota.columns[FLAVOR, GPU]) for each in quota.accounts]


def draining():
    leaving = [running(job(f"old{at}", queue="q"), [f"a{at}"], phase=Phase.DRAINING) for at in (1, 2)]
    queues = queue("q", {GPU: 0}, cohort="all"), queue("lender", {GPU: 16}, cohort="all")
    return index_of(rack("a", 3), queues, leaving)


def unfair():
    old = [running(job(f"old{at}", queue="greedy"), [f"a{at}"]) for at in (1, 2, 3)]
    queues = [
        queue(name, {GPU: gpus}, cohort="all") for name, gpus in (("q", 4), ("greedy", 0), ("idle", 20))
    ]
    return index_of(rack("a", 3), queues, old, fair_sharing=True)


@pytest.mark.parametrize(
    ("build", "owner", "name"),
    [
        (draining, FlavorAssignment, "has_quota"),
        (unfair, greedy, "any_placement"),
        (unfair, fair_sharing, "share_of"),
    ],
)
def test_a_failure_at_any_call_leaves_the_ledger_as_it_was(monkeypatch, build, owner, name):
    real = getattr(owner, name)

    def failing(*arguments):
        if next(calls) == fails_at:
            raise Broken
        return real(*arguments)

    monkeypatch.setattr(owner, name, failing)
    for fails_at in range(200):
        index, calls = build(), count()
        before, cache = usage(index), FlavorOptionsCache(index)
        try:
            decide(DecisionContext(index, job("new", queue="q"), NOW, solve, 60_000, True), cache, True)
            break
        except Broken:
            assert usage(index) == before, fails_at
    assert 0 < fails_at < 199


def test_a_failure_while_the_height_is_measured_leaves_the_ledger_as_it_was():
    index = draining()
    before, account = usage(index), index.quota.queues["q"]
    account.lineage = None
    with pytest.raises(TypeError):
        index.quota.height(account, index.quota.charge((((FLAVOR, GPU), 8),)))
    assert usage(index) == before
