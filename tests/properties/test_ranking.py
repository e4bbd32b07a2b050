"""The rules of placement that a proof does not cover: room freed by victims, and the tightest fit."""

from collections import Counter

import pytest

from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.audit.topology import domain_of, levels_of
from slicewright.model import Fit, Preempt
from tests.builders import GPU
from tests.oracle.costs import PlacementCost
from tests.oracle.placements import Placements
from tests.oracle.search import resized
from tests.properties.families import FAMILIES, scenario_with_optimum, seeds


def flavors_of(placement):
    return {each.name: each.flavors for each in placement.pod_sets}


def plain_fits():
    """Yield single pod sets that fit on ordinary nodes, with the room that each node had for them."""
    for seed in seeds(200):
        scenario, right = scenario_with_optimum("gpu", seed)
        if isinstance(right[0].outcome, Fit):
            audit_context, placement = scenario.audit_context(), scenario.decide().outcome.placement
            (spec,), placements = (
                audit_context.workload.pod_sets,
                Placements(audit_context, flavors_of(placement), set()),
            )
            rooms = {node.name: placements.room((), spec, node) for node in placements.eligible(spec)}
            yield seed, audit_context, PlacedPodSet(audit_context.cluster, spec, placement.pod_sets[0]), rooms


@pytest.mark.parametrize("family", FAMILIES)
def test_a_preemptor_is_placed_as_well_as_the_freed_room_allows(family):
    for seed in seeds(20):
        scenario, _ = scenario_with_optimum(family, seed)
        outcome = scenario.decide().outcome
        if isinstance(outcome, Preempt):
            audit_context = resized(
                scenario.audit_context(), [len(each.nodes) for each in outcome.placement.pod_sets]
            )
            gone = {*outcome.awaits, *(victim.workload for victim in outcome.victims)}
            cost = PlacementCost(audit_context, gone)
            least = min(map(cost, Placements(audit_context, flavors_of(outcome.placement), gone)))
            assert cost(outcome.placement) <= least, seed


def reluctance(audit_context, spec, name):
    """A pod without GPUs prefers a node that has none, and then one whose GPUs are all taken."""
    gpus = audit_context.cluster.nodes[name].allocatable.get(GPU, 0)
    if GPU in dict(spec.requests) or not gpus:
        return 0
    return 1 + (audit_context.taken_on({name}, set())[name][GPU] < gpus)


def test_unconstrained_pods_go_one_at_a_time_to_the_fullest_node():
    tried = 0
    for seed, audit_context, placed, rooms in plain_fits():
        if not placed.spec.topology.levels:
            rank = {name: (reluctance(audit_context, placed.spec, name), rooms[name]) for name in rooms}
            slots = [name for name in sorted(rooms, key=rank.get) for _ in range(rooms[name])]
            used = Counter(rank[node.name] for node in placed.nodes)
            assert used == Counter(rank[name] for name in slots[: placed.spec.count]), seed
            tried += 1
    assert tried >= 5


def test_a_pod_set_takes_the_tightest_of_equally_good_domains():
    tried = 0
    for seed, audit_context, placed, rooms in plain_fits():
        asked = placed.spec.topology
        if asked.preferred and not asked.layers:
            levels, nodes, room = levels_of(audit_context, placed), audit_context.cluster.nodes, Counter()
            for name, pods in rooms.items():
                room[domain_of(nodes[name], levels, asked.preferred)] += pods
            if enough := [pods for pods in room.values() if pods >= placed.spec.count]:
                assert room[domain_of(placed.nodes[0], levels, asked.preferred)] == min(enough), seed
                tried += 1
    assert tried >= 5
