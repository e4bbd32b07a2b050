"""The totals that the audit keeps equal those that it would find from scratch, whatever has changed."""

import gc
import weakref
from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from slicewright.audit import violations
from slicewright.audit.context import AuditContext
from slicewright.audit.lookup import Lookup
from slicewright.audit.node_usage import taken
from slicewright.audit.totals import totals_of
from slicewright.core.scheduler import Scheduler
from slicewright.model import (
    Cluster,
    Decision,
    Drop,
    Hold,
    Method,
    Node,
    Occupant,
    Phase,
    Policy,
    Proof,
    Wait,
    Workload,
)
from slicewright.model.cluster import entities_of, watch
from slicewright.synthetic import LOCAL_QUEUE, gpu_cluster, gpu_workload
from tests.audit.from_scratch import ScannedTotals, violations_from_scratch
from tests.builders import NOW
from tests.properties.families import EVERY_FAMILY, seeds
from tests.properties.test_corruption import CORRUPTIONS

STEPS = 12


def random_changes(rng, scheduler, other, started):
    """Return some changes: towards another scenario, to a running workload, or from an earlier decision."""
    cluster = scheduler.cluster
    running = [each for each in cluster.workloads.values() if each.admission]
    kind = rng.choice(["add", "drop", "phase", "uid", "label", "hold", "hold", "start"])
    if kind == "add":
        return rng.sample(other.entities, min(3, len(other.entities)))
    if kind == "drop":
        entities = rng.choice([list(cluster), running, list(cluster.holds.values())]) or list(cluster)
        return [Drop(type(each), each.name) for each in rng.sample(entities, min(1, len(entities)))]
    if kind == "label" and cluster.nodes:
        one, another = rng.choices(list(cluster.nodes.values()), k=2)
        return [replace(one, labels=another.labels, taints=another.taints, cordoned=rng.random() < 0.3)]
    if kind in ("phase", "uid") and running:
        one = rng.choice(running)
        phased = replace(one, admission=replace(one.admission, phase=rng.choice(list(Phase))))
        return [phased if kind == "phase" else replace(one, uid=rng.choice("ab"))]
    if not started:
        return []
    workload, decision = rng.choice(started)
    if kind == "hold":
        return [Hold(workload, decision.outcome, NOW + rng.randint(0, 3))]
    victims = getattr(decision.outcome, "victims", ())
    are_running = all(each.workload in {one.name for one in running} for each in victims)
    return scheduler.enact(workload, decision, NOW) if are_running else []


def figures(totals):
    """Return all that the checks can read from the totals, in a form that can be compared."""
    used = [
        {
            name: [{key: n for key, n in each.used.items() if n} for each in account.lineage]
            for name, account in totals.accounts(without_draining=without).items()
        }
        for without in (False, True)
    ]
    on_nodes = {name: taken(uses, totals.leaving) for name, uses in totals.uses.items()}
    names = (totals.admissions, totals.holds, totals.claimed, totals.leaving, totals.draining)
    return (*names, dict(totals.held_slices), used, on_nodes, totals.groups(BY_NAME_AND_KIND))


BY_NAME_AND_KIND = Lookup((Node, Workload, Hold, Occupant), lambda each: (each.name, type(each)))


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_kept_totals_and_a_scan_agree_on_good_and_broken_decisions(family):
    verdicts = Counter()
    for seed in seeds(4):
        rng = Random(f"{family} {seed}")
        scenario, other = EVERY_FAMILY[family](rng), EVERY_FAMILY[family](rng)
        scheduler, started, undo = Scheduler(scenario.policy, scenario.entities), [], []
        cluster = scheduler.cluster
        for _ in range(STEPS):
            now, workload = NOW + rng.randint(0, 3), rng.choice([scenario, other]).workload
            workload = replace(workload, name=f"{workload.name}-{rng.randint(0, 2)}")
            decision = scheduler.decide(workload, now, budget_ms=0, explain=False)
            if hasattr(decision.outcome, "placement"):
                started.append((workload, decision))
            assert figures(totals_of(cluster, now, workload.name)) == figures(
                ScannedTotals(cluster, now, workload.name)
            ), seed
            # Earlier decisions have gone stale in all sorts of ways.
            for workload, decision in started[-3:]:
                broken = (
                    rng.choice(list(CORRUPTIONS.values()))(scenario, decision.outcome) or decision.outcome
                )
                kept = replace(decision, proof=Proof(False, Method.HOLD))
                for each in (decision, kept, replace(decision, outcome=broken)):
                    question = (cluster, rng.choice([scenario, other]).policy, workload, each, now)
                    found = sorted(violations(*question))
                    assert found == sorted(violations_from_scratch(*question)), seed
                    verdicts[bool(found)] += 1
            for _ in range(rng.randint(1, 3)):
                changes = undo if rng.random() < 0.25 else random_changes(rng, scheduler, other, started)
                undo = scheduler.apply(changes)
    assert verdicts[True] and verdicts[False]


class Unreadable(dict):
    def __iter__(self):
        raise AssertionError("the whole cluster is read")

    values = items = __iter__


@pytest.mark.parametrize("pods", [1, 64], ids=["fit", "preempt"])
def test_a_later_audit_does_not_read_the_whole_cluster(pods):
    scheduler = Scheduler(Policy(), gpu_cluster(nodes=128, fill=0.9, queues=1))
    workload = gpu_workload("team-a/new", pods, queue=LOCAL_QUEUE, priority=10**6)
    (decision,), cluster = scheduler.plan([workload], NOW), scheduler.cluster
    assert hasattr(decision.outcome, "victims") == (pods > 1) and decision.outcome.placement
    scheduler.apply([Occupant("a/b", decision.outcome.placement.pod_sets[0].nodes[0], (("cpu", 10**9),))])
    for kind in (Node, Workload, Occupant):
        entities = cluster._by_kind[kind] = Unreadable(entities_of(cluster, kind))
        setattr(cluster, f"{kind.__name__.lower()}s", entities)
    (fault,) = violations(cluster, Policy(), workload, decision, NOW)
    assert "room for 0 of cpu" in fault


def test_a_wait_is_audited_without_the_cluster():
    workload = gpu_workload("a/new", 1)
    assert violations(None, Policy(), workload, Decision("a/new", Wait(""), Proof(True)), NOW) == []
    assert violations(None, Policy(), workload, Decision("a/old", Wait(""), Proof(True)), NOW)


def test_an_interrupted_update_is_forgotten():
    interruptions = [KeyboardInterrupt()]

    def keys(node):
        if node.name == "b" and interruptions:
            raise interruptions.pop()
        return ["all"]

    cluster, lookup = Cluster(), Lookup((Node,), keys)
    totals_of(cluster, NOW, "").groups(lookup)
    for change in (Occupant("a/b", "a"), Node("a"), Node("b")):
        cluster.apply(change)
    with pytest.raises(KeyboardInterrupt):
        totals_of(cluster, NOW, "")
    totals = totals_of(cluster, NOW, "")
    assert (len(totals.uses["a"]), list(totals.groups(lookup)["all"].values())) == (1, [Node("a"), Node("b")])


def test_changes_that_cancel_leave_no_note():
    cluster = Cluster([first := Node("a")])
    replaced = watch(cluster)
    for change in (Node("b"), Node("a", ready=False), Node("a", cordoned=True), Drop(Node, "b")):
        cluster.apply(change)
    assert replaced == {(Node, "a"): first}
    cluster.apply(first)
    assert replaced == {}


def test_the_totals_do_not_keep_a_cluster_alive():
    cluster = Cluster([Node("a")])
    AuditContext(cluster, Policy(), gpu_workload("a/new", 1), NOW)
    alive = weakref.ref(cluster)
    del cluster
    gc.collect()
    assert alive() is None
