"""Variations on the reported bugs in which preemption loops under fair sharing."""

from fractions import Fraction

import pytest
from msgspec.structs import replace

from tests.builders import GPU, cohort, job, node, pods, queue, running, victims_of
from tests.scheduling import decide, waits

FINAL, INITIAL = "LessThanOrEqualToFinalShare", "LessThanInitialShare"
every_strategy = pytest.mark.parametrize("strategies", [(FINAL,), (INITIAL,), (FINAL, INITIAL)], ids=str)
extreme_weights = pytest.mark.parametrize(
    "weight", [Fraction(0), Fraction(1, 10**9), Fraction(1), Fraction(10**7), Fraction(10**18)], ids=str
)


def sharing(gpus, **weights):
    """Return a cohort that owns all the quota, and queues that own none."""
    queues = [queue(name, {GPU: 0}, cohort="all", weight=weight) for name, weight in weights.items()]
    return [node("n", gpus=2**62), cohort("all", {GPU: gpus}), queues]


def asks(name, team, gpus, priority=0):
    return job(name, pods(gpus=gpus), queue=team, priority=priority)


def uses(name, team, gpus, **options):
    return running(asks(name, team, gpus), ["n"], **options)


def fairly(cluster, workload, strategies=(FINAL, INITIAL)):
    return decide(cluster, workload, fair_sharing=True, fair_sharing_strategies=strategies)


@every_strategy
@pytest.mark.parametrize("priority", [0, 9])
def test_the_larger_borrower_never_evicts_the_smaller(strategies, priority):
    big = replace(uses("big", "a", 5), priority=9)
    cluster = [sharing(6, a=Fraction(1), e=Fraction(1)), big, uses("small", "e", 1)]
    assert waits(fairly(cluster, asks("new", "a", 1, priority), strategies))


@every_strategy
@extreme_weights
def test_the_smaller_borrower_evicts_the_larger_which_cannot_strike_back(strategies, weight):
    quota = sharing(8, a=weight, b=weight)
    holders = [uses("old", "a", 4), uses("young", "a", 4, age=60)]
    assert victims_of(fairly([quota, holders], asks("new", "b", 4), strategies)) == {"young"}
    assert waits(fairly([quota, holders[0], uses("new", "b", 4)], asks("young", "a", 4), strategies))


@every_strategy
@extreme_weights
def test_equal_shares_evict_nobody(strategies, weight):
    assert waits(
        fairly([sharing(8, a=weight, b=weight), uses("old", "a", 8)], asks("new", "b", 8), strategies)
    )


@pytest.mark.parametrize(("asked", "evicts"), [(2**60 - 1, True), (2**60, False)])
def test_shares_that_floating_point_cannot_tell_apart_are_compared_exactly(asked, evicts):
    cluster = [sharing(2**60, a=Fraction(3), b=Fraction(3)), uses("old", "a", 2**60)]
    assert waits(fairly(cluster, asks("new", "b", asked))) is not evicts


def test_a_borrower_of_weight_zero_yields_to_any_other_and_never_the_reverse():
    quota = sharing(8, zero=Fraction(0), tiny=Fraction(1, 10**9))
    assert victims_of(fairly([quota, uses("old", "zero", 1)], asks("new", "tiny", 8))) == {"old"}
    assert waits(fairly([quota, uses("old", "tiny", 8)], asks("new", "zero", 1)))


OWN_JOBS = {
    "its own job could go, and need not": (1, 0, {"b2"}),
    "its own job may not go, so nobody does": (1, 9, None),
    "with no job of its own, one victim is enough": (0, 0, {"b2"}),
}


@pytest.mark.parametrize(("own", "priority", "victims"), OWN_JOBS.values(), ids=OWN_JOBS)
@pytest.mark.parametrize("nested", [False, True], ids=["queues", "cohorts"])
def test_the_preemptors_share_is_the_one_that_kueue_reaches(nested, own, priority, victims):
    cluster = sharing(8 + own, a=Fraction(1), b=Fraction(1))
    if nested:
        cluster += [[cohort(f"of-{x}", parent="all"), queue(x, {GPU: 0}, cohort=f"of-{x}")] for x in "ab"]
    cluster += [
        uses("b1", "b", 4),
        uses("b2", "b", 4, age=60),
        replace(uses("a", "a", own), priority=priority),
    ]
    decision = fairly(cluster, asks("new", "a", 4, priority=9), (FINAL,))
    assert (None if waits(decision) else victims_of(decision)) == victims


def test_a_queue_with_the_highest_share_evicts_its_own_jobs_first():
    """Were all its own jobs gone, queue a could take from b. Kueue stops long before that."""
    own = [uses(f"a{number}", "a", 1, age=60 * number) for number in range(1, 9)]
    cluster = [sharing(12, a=Fraction(1), b=Fraction(1)), own, uses("b1", "b", 2), uses("b2", "b", 2)]
    assert victims_of(fairly(cluster, asks("new", "a", 2, priority=9))) == {"a1", "a2"}
