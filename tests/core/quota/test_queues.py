"""A workload finds its queue, and the tree of cohorts gives that queue the right quota and share."""

from fractions import Fraction
from random import Random

import pytest
from msgspec.structs import replace

from slicewright.core.index import Index
from slicewright.core.quota.shares import share_of
from slicewright.model import (
    AdmissionCheck,
    ClusterQueue,
    Drop,
    Flavor,
    LocalQueue,
    Namespace,
    Policy,
    Requirement,
    WaitCode,
)
from tests.builders import FLAVOR, GPU, cohort, flatten, job, nodes_of, pods, queue, rack, running
from tests.scheduling import decide, proved, reasons, scheduler_of, waits

QUEUE, LOCAL, _ = queue("q", {GPU: 8})
NEW = job("new", queue="q")


def using(name, gpus):
    return running(job(f"in-{name}", pods(gpus=gpus), queue=name), ["elsewhere"])


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        ([Drop(LocalQueue, LOCAL.name)], WaitCode.QUEUE_MISSING, "LocalQueue default/q"),
        ([replace(LOCAL, cluster_queue="other")], WaitCode.QUEUE_MISSING, "ClusterQueue other"),
        ([Drop(ClusterQueue, QUEUE.name)], WaitCode.QUEUE_MISSING, "ClusterQueue q"),
        ([replace(LOCAL, stopped=True)], WaitCode.QUEUE_INACTIVE, "stopped"),
        ([replace(QUEUE, stopped=True)], WaitCode.QUEUE_INACTIVE, "stopped"),
        ([Drop(Flavor, FLAVOR)], WaitCode.QUEUE_INACTIVE, "ResourceFlavor default"),
        ([Flavor(FLAVOR, topology="racks")], WaitCode.QUEUE_INACTIVE, "Topology racks"),
        ([replace(QUEUE, admission_checks=("c",))], WaitCode.QUEUE_INACTIVE, "AdmissionCheck c"),
        (
            [replace(QUEUE, cohort="a"), cohort("a", parent="b"), cohort("b", parent="a")],
            WaitCode.QUEUE_INACTIVE,
            "cycle",
        ),
        ([replace(QUEUE, namespace_selector=None)], WaitCode.NAMESPACE_REFUSED, "no namespaceSelector"),
        ([replace(QUEUE, resource_groups=(), quotas=())], WaitCode.RESOURCE_NOT_COVERED, GPU),
    ],
)
def test_a_queue_that_cannot_take_a_workload_says_why_until_it_is_fixed(changes, code, words):
    scheduler = scheduler_of(rack("a", 1), queue("q", {GPU: 8}), AdmissionCheck("unused"))
    assert not waits(proved(scheduler, NEW))
    undo = scheduler.apply(changes)
    decision = proved(scheduler, NEW)
    assert reasons(decision, code) and words in decision.outcome.message
    scheduler.apply(undo)
    assert not waits(proved(scheduler, NEW))


def test_a_namespace_is_taken_from_when_it_gets_its_label():
    selector = (Requirement("team", "In", ("ml",)),)
    scheduler = scheduler_of(rack("a", 1), queue("q", {GPU: 8}, namespace_selector=selector))
    assert reasons(proved(scheduler, NEW), WaitCode.NAMESPACE_REFUSED)
    scheduler.apply([Namespace("default", {"team": "ml"})])
    assert nodes_of(proved(scheduler, NEW)) == ["a1"]


def test_lending_and_borrowing_limits_bound_what_is_left_and_what_could_be():
    x = queue("x", {GPU: 10}, lending_limit=4, cohort="all")
    y = queue("y", {GPU: 6}, borrowing_limit=3, cohort="all")
    tree = Index(Policy(), flatten(x, y, using("x", 2), using("y", 7))).quota
    column, queues = tree.columns[FLAVOR, GPU], [tree.queues["x"], tree.queues["y"]]
    assert [tree.ledger.available(each.number, column) for each in queues] == [7, 2]
    assert [each.potential(column) for each in queues] == [16, 9]


def test_a_cohort_without_queues_lends_to_its_siblings():
    cluster = [rack("a", 1), queue("q", {GPU: 0}, cohort="root"), cohort("spare", {GPU: 8}, parent="root")]
    assert nodes_of(decide(cluster, NEW)) == ["a1"]


def test_usage_counts_from_when_its_queue_appears():
    scheduler = scheduler_of(rack("a", 1), using("q", 1))
    assert not waits(proved(scheduler, NEW))
    scheduler.apply(queue("q", {GPU: 8}))
    (short,) = reasons(proved(scheduler, NEW), WaitCode.QUOTA_SHORT)
    assert (short.needed, short.available) == (8, 7)


@pytest.mark.parametrize(
    ("weight", "used", "share"),
    [
        (Fraction(1), 2, (False, 0)),
        (Fraction(1), 5, (False, Fraction(3, 12))),
        (Fraction(7), 5, (False, Fraction(3, 84))),
        (Fraction(0), 2, (False, 0)),
        (Fraction(0), 5, (True, Fraction(3, 12))),
    ],
)
def test_a_share_is_what_is_borrowed_of_what_can_be_lent_by_weight(weight, used, share):
    entities = flatten(queue("q", {GPU: 2}, cohort="all", weight=weight), cohort("all", {GPU: 10}))
    tree = Index(Policy(), [*entities, using("q", used)]).quota
    assert share_of(tree, tree.queues["q"]) == share


def _balances(tree):
    return [
        (
            tree.ledger.usage(each.number, column),
            tree.ledger.available(each.number, column),
            share_of(tree, each),
        )
        for each in tree.accounts
        for column in tree.columns.values()
    ]


def test_a_change_of_amounts_keeps_the_tree_and_equals_one_built_from_scratch():
    rng, cohorts = Random(0), [cohort("top", {GPU: 4}), cohort("left", {GPU: 0}, parent="top")]
    queues = [
        queue(name, {GPU: 4}, cohort=above)
        for name, above in zip("xyz", ("left", "left", "top"), strict=True)
    ]
    index = Index(Policy(), flatten(cohorts, queues, using("x", 7), using("y", 2), using("z", 5)))
    tree, cluster = index.quota, index.cluster
    for _ in range(200):
        spec = rng.choice([*cluster.cluster_queues.values(), *cluster.cohorts.values()])
        lends, borrows = (rng.choice([None, 0, 1, 3]) for _ in range(2))
        quota = replace(
            spec.quotas[0], nominal=rng.randrange(9), lending_limit=lends, borrowing_limit=borrows
        )
        index.apply([replace(spec, quotas=(quota,))])
        assert index.quota is tree
        assert _balances(tree) == _balances(Index(Policy(), cluster).quota)
    index.apply([replace(cluster.cluster_queues["x"], cohort="top")])
    assert index.quota.queues["x"].parent.name == "top"
