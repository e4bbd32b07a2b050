"""On random clusters, kube-scheduler's filters pass every replacement and every move, in the order given."""

from collections import Counter
from itertools import product
from random import Random

from msgspec.structs import replace

from slicewright import advice
from slicewright.audit.context import AuditContext
from slicewright.audit.nodes import capacity_faults, eligibility_faults
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.core.scheduler import Scheduler
from slicewright.core.whatif.pod_sets import on_nodes
from slicewright.model import (
    Cluster,
    ClusterQueue,
    Cohort,
    Drop,
    Fit,
    LocalQueue,
    Node,
    PodSetPlacement,
    TopologyRequest,
    Wait,
    Workload,
)
from slicewright.model.names import HOSTNAME_LABEL
from tests.builders import NOW, relabel
from tests.oracle.arrivals import Arrivals
from tests.properties.families import seeds
from tests.properties.random_pods import constrained_gpus, constrained_slices


def started(scenario):
    """Return a scheduler in which the scenario's workload runs, or None if it does not fit."""
    scheduler = Scheduler(scenario.policy, scenario.entities)
    decision = scheduler.decide(scenario.workload, NOW)
    if not isinstance(decision.outcome, Fit):
        return None
    scheduler.apply(scheduler.enact(scenario.workload, decision, NOW))
    return scheduler


class Replacements:
    """Judges new nodes for some pods of a running gang, with all of its `lost` pods gone."""

    def __init__(self, scheduler, gang, lost):
        self._policy, self._gang = scheduler.policy, gang
        self._assignments = {each.pod_set: each for each in gang.admission.assignments}
        self._staying = {
            name: ["" if (name, rank) in lost else node for rank, node in enumerate(each.nodes)]
            for name, each in self._assignments.items()
        }
        blanked = tuple(
            replace(each, nodes=tuple(self._staying[name])) for name, each in self._assignments.items()
        )
        rest = replace(gang, admission=replace(gang.admission, assignments=blanked))
        self._cluster = Cluster([*scheduler.cluster, rest])

    def pass_filters(self, new_nodes, *, in_order):
        specs = {each.name: each for each in self._gang.pod_sets}
        placed = [
            PlacedPodSet(
                self._cluster,
                replace(
                    specs[name],
                    name=f"{name}{rank}",
                    count=1,
                    min_count=None,
                    topology=TopologyRequest(),
                    slice=None,
                    pods=(specs[name].pod(rank),),
                    exclusive=None,
                ),
                PodSetPlacement(f"{name}{rank}", (node,), (), self._assignments[name].flavors),
            )
            for (name, rank), node in new_nodes.items()
        ]
        new = Workload("default/replacements", tuple(each.spec for each in placed))
        context = AuditContext(self._cluster, self._policy, new, NOW)
        nodes = {each.name: [each.nodes[0].name] for each in placed}
        arrivals = Arrivals(context, placed, set())
        if any(eligibility_faults(context, placed)) or not arrivals.are_compatible(nodes):
            return False
        if not in_order:
            return not any(capacity_faults(context, placed, set())) and arrivals.order(nodes) is not None
        return arrivals.works(nodes, tuple((name, 0) for name in nodes))

    def keep_exclusive(self, new_nodes):
        for spec in (each for each in self._gang.pod_sets if each.exclusive):
            level, size = spec.exclusive.level, spec.exclusive.size
            names = (new_nodes.get((spec.name, at), name) for at, name in enumerate(self._staying[spec.name]))
            labels = [
                name and {"kubernetes.io/hostname": name, **self._cluster.nodes[name].labels}
                for name in names
            ]
            pairs = {(at // size, each.get(level)) for at, each in enumerate(labels) if each}
            runs, domains = {run for run, _ in pairs}, {domain for _, domain in pairs}
            if None in domains or not len(pairs) == len(runs) == len(domains):
                return False
        return True


def damaged(make, rng):
    while not (scheduler := started(scenario := make(rng))):
        pass
    gang = scheduler.cluster.workloads[scenario.workload.name]
    used = sorted({node for each in gang.admission.assignments for node in each.nodes})
    failed = rng.sample(used, min(len(used), rng.choice([1, 1, 2])))
    found = advice.repair(scheduler, gang.name, NOW, failed=failed, budget_ms=60_000)
    new_nodes = {(each.pod_set, each.rank): each.new_node for each in found.replacements}
    lost = [*new_nodes, *((each.pod_set, rank) for each in found.unreplaceable for rank in each.ranks)]
    judge = Replacements(scheduler, gang, lost)
    return scheduler, gang, failed, found, new_nodes, lost, judge


def test_every_replacement_passes_and_no_repair_replaces_more():
    seen = Counter()
    for seed in seeds(100):
        scheduler, gang, failed, found, new_nodes, lost, judge = damaged(constrained_gpus, Random(seed))
        assert judge.pass_filters(new_nodes, in_order=True) and judge.keep_exclusive(new_nodes), seed
        seen["several"] += len(new_nodes) > 1
        is_plain = not any(each.topology.levels or each.exclusive for each in gang.pod_sets)
        if found.optimal and found.unreplaceable and is_plain and len(lost) <= 3:
            seen["proved"] += 1
            for nodes in product(["", *scheduler.cluster.nodes.keys() - set(failed)], repeat=len(lost)):
                other = {pod: node for pod, node in zip(lost, nodes, strict=True) if node}
                assert len(other) <= len(new_nodes) or not judge.pass_filters(other, in_order=False), seed
    assert min(seen["several"], seen["proved"]) >= 8


def test_every_replacement_on_a_slice_passes():
    replaced = 0
    for seed in seeds(40):
        *_, new_nodes, _, judge = damaged(constrained_slices, Random(seed))
        assert judge.pass_filters(new_nodes, in_order=True) and judge.keep_exclusive(new_nodes), seed
        replaced += bool(new_nodes)
    assert replaced >= 10


def with_room_to_move(scenario):
    """Return the scenario without queues, and with empty nodes that only the running workloads may use."""
    nodes = [each for each in scenario.entities if isinstance(each, Node)]
    spares = [
        relabel(replace(each, name=f"spare-{each.name}"), {HOSTNAME_LABEL: f"spare-{each.name}"})
        for each in nodes[::2]
    ]
    entities = [
        replace(each, queue="") if isinstance(each, Workload) else each
        for each in scenario.entities
        if not isinstance(each, ClusterQueue | LocalQueue | Cohort)
    ]
    pod_sets = tuple(on_nodes(each, (node.name for node in nodes)) for each in scenario.workload.pod_sets)
    return scenario._replace(
        entities=[*entities, *spares], workload=replace(scenario.workload, queue="", pod_sets=pod_sets)
    )


def test_every_move_passes():
    moved = 0
    for seed in seeds(120):
        scenario = with_room_to_move(constrained_gpus(Random(seed)))
        scheduler, incoming = Scheduler(scenario.policy, scenario.entities), scenario.workload
        if not isinstance(scheduler.decide(replace(incoming, cannot_preempt="no"), NOW).outcome, Wait):
            continue
        found = advice.defragment(scheduler, incoming, NOW, budget_ms=2000)
        starts = [(scheduler.cluster.workloads[each.workload], each.placement) for each in found.moves]
        scheduler.apply(Drop(Workload, each.workload) for each in found.moves)
        for workload, placement in [(incoming, found.placement), *starts] if found.placement else ():
            infos = [
                tuple(replace(info, terminating=False) for info in each.pods) for each in workload.pod_sets
            ]
            specs = tuple(replace(each, pods=own) for each, own in zip(workload.pod_sets, infos, strict=True))
            pending = replace(workload, pod_sets=specs, admission=None)
            placed = [
                PlacedPodSet(scheduler.cluster, *pair) for pair in zip(specs, placement.pod_sets, strict=True)
            ]
            arrivals = Arrivals(AuditContext(scheduler.cluster, scenario.policy, pending, NOW), placed, set())
            nodes = {each.name: each.nodes for each in placement.pod_sets}
            assert arrivals.are_compatible(nodes), seed
            order = placement.bind_order
            assert arrivals.works(nodes, order) if order else arrivals.every_order_works(nodes), seed
            decision = replace(scheduler.decide(pending, NOW, explain=False), outcome=Fit(placement))
            scheduler.apply(scheduler.enact(pending, decision, NOW))
        moved += bool(found.moves)
    assert moved >= 10
