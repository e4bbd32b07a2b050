"""The generator of mixed clusters, and the measures that are taken on them."""

from collections import Counter, defaultdict

import pytest
from msgspec.structs import replace

from benchmarks import quality, tables
from benchmarks.busy import library
from benchmarks.busy.targets import POLICIES, TARGETS
from benchmarks.mixed import mixed_cluster
from benchmarks.mixed.pending import FAMILIES, family_of
from benchmarks.results import machine, write_snapshot
from benchmarks.timing import TimedDecision
from slicewright import manifests
from slicewright.core.scheduler import Scheduler
from slicewright.core.solver import solve
from slicewright.model import Cluster, Decision, Method, Policy, Preempt, Proof, Protection, Wait
from slicewright.synthetic import GPU, HIGH, LOCAL_QUEUE, NOW, gpu_cluster, gpu_workload, team_names

SMALL = {"nodes": 96, "queues": 24}


@pytest.fixture(scope="module")
def entities():
    return mixed_cluster(**SMALL, urgent=1, ordinary=5, backlog=5)


@pytest.fixture(scope="module")
def cluster(entities):
    return Cluster(entities)


def running(cluster):
    return [each for each in cluster.workloads.values() if each.admission]


def test_a_seed_gives_one_cluster_whatever_is_pending():
    def generated(**options):
        return running(Cluster(mixed_cluster(nodes=16, queues=3, **options)))

    assert generated(seed=1) == generated(seed=1, urgent=1, backlog=3) != generated(seed=2)


def test_it_reads_back_from_its_file(entities, cluster, tmp_path):
    loaded = Cluster(manifests.load([write_snapshot(tmp_path / "mixed.json", entities)]).entities)
    for kind in ("nodes", "occupants", "cluster_queues", "cohorts", "workloads"):
        assert getattr(loaded, kind) == getattr(cluster, kind)


def test_the_gpus_are_nearly_all_in_use_and_no_node_is_overbooked(cluster):
    used = defaultdict(Counter)
    for pod in cluster.occupants.values():
        used[pod.node].update(dict(pod.requests))
    for each in running(cluster):
        for node in each.admission.assignments[0].nodes:
            assert cluster.nodes[node].ready
            used[node].update(dict(each.pod_sets[0].requests))
    assert len(cluster.nodes) == SMALL["nodes"]
    assert all(used[name] <= Counter(node.allocatable) for name, node in cluster.nodes.items())
    working = sum(node.allocatable.get(GPU, 0) for node in cluster.nodes.values() if node.ready)
    assert sum(each[GPU] for each in used.values()) > 0.95 * working


def test_running_gangs_keep_their_required_topology(cluster):
    gangs = [each for each in running(cluster) if each.pod_sets[0].topology.required]
    assert gangs
    for gang in gangs:
        level, nodes = gang.pod_sets[0].topology.required, gang.admission.assignments[0].nodes
        assert len({cluster.nodes[node].labels[level] for node in nodes}) == 1


def test_queues_borrow_but_only_what_others_may_lend(cluster):
    used, left, borrowers, keepers = Counter(), Counter(), set(), set()
    for each in running(cluster):
        used.update({(each.admission.cluster_queue, *key): amount for key, amount in each.admission.usage})
    for queue in cluster.cluster_queues.values():
        for quota in queue.quotas:
            taken = used[queue.name, quota.flavor, quota.resource]
            kept = 0 if quota.lending_limit is None else quota.nominal - quota.lending_limit
            left[quota.flavor, quota.resource] += quota.nominal - max(taken, kept)
            borrowers |= {queue.name} if taken > quota.nominal else set()
            keepers |= {queue.name} if kept > taken else set()
    assert borrowers
    assert keepers
    assert min(left.values()) >= 0


def test_every_family_is_pending_and_valid(entities):
    scheduler = Scheduler(Policy(victim_order="greedy"), entities)
    pending = scheduler.pending()
    assert Counter(map(family_of, pending)) == dict.fromkeys(FAMILIES, 1) | {"ordinary": 5, "backlog": 5}
    outcomes = {type(each.outcome).__name__ for each in scheduler.plan(pending, NOW, each=True)}
    assert outcomes == {"Fit", "Preempt", "Wait"}


def test_a_backlog_on_a_full_cluster_waits():
    entities = mixed_cluster(nodes=64, queues=24, fill=1, backlog=40)
    assert library.passes(entities, Policy(), solve)["waits"] == 40


def test_victims_are_priced_as_the_engine_prices_them_in_nested_cohorts(entities, cluster):
    scheduler, seen = Scheduler(Policy(victim_order="greedy"), entities), set()
    costs = quality.Costs(cluster, scheduler.policy)
    (gang,) = (each for each in scheduler.pending() if family_of(each) == "node")
    for team in team_names(SMALL["queues"]):
        new = replace(gang, name=f"{team}/new")
        decision = scheduler.decide(new, NOW, explain=False)
        asked = TimedDecision(new, decision, NOW, 1, 1, used_solver=False)
        for victim in getattr(decision.outcome, "victims", ()):
            price = victim.lost_accelerator_seconds + scheduler.policy.victim_charge
            assert costs.of([victim.workload], asked) == [(victim.tier, price)]
            seen.add(victim.tier.protection)
    assert seen >= {Protection.RECLAIMABLE, Protection.OTHER_QUEUE}


@pytest.mark.parametrize(("pods", "proved", "needless"), [(1, False, 1), (1, True, 0), (3, False, 0)])
def test_an_unproved_wait_is_needless_if_kueues_method_finds_victims(pods, proved, needless):
    new = gpu_workload("team-a/new", pods, queue=LOCAL_QUEUE, priority=HIGH + 1)
    wait = Decision(new.name, Wait("out of time"), Proof(proved, Method.KERNEL))
    assert library.needless_waits([(new, wait)], gpu_cluster(nodes=2, fill=1, queues=1), Policy()) == needless


@pytest.mark.parametrize(("pods", "counts"), [(8, True), (7, False)])
def test_victims_are_counted_for_gangs_of_64_gpus(pods, counts):
    new = gpu_workload("team-a/new", pods, queue=LOCAL_QUEUE, priority=HIGH + 1)
    decision = Scheduler(Policy(), gpu_cluster(nodes=8, fill=1, queues=1)).decide(new, NOW)
    assert isinstance(decision.outcome, Preempt)
    assert library.victims_per_gpu(new, decision) == counts * len(decision.outcome.victims) / 64


def test_the_table_shows_the_worst_cluster_and_what_is_missed():
    at_limit = {key: target.limit for key, target in TARGETS.items()}
    worse = {"classical": {"proved": 0.95}, "fair": {"proved": 0.5, "resident_mib": 401}}
    written = tables.busy(
        {"runs": {"a": dict.fromkeys(POLICIES, at_limit), "b": worse}, "machine": machine()}
    )
    assert "| at least 90% | 90% | 50%, **missed** |" in written
    assert "| 400 MiB | 401 MiB, **missed** |" in written
    assert written.count("missed") == 2
