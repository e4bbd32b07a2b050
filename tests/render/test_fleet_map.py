"""Tests of how a cluster is arranged into sections, tiles and hosts."""

import pytest
from msgspec.structs import replace

from slicewright.model import Cluster, Hold, Occupant, Topology, names
from slicewright.render.fleet_map import map_fleet
from slicewright.render.quota_use import quota_use
from tests.builders import LEVELS, NOW, cube, flatten, hosts, job, node, rack, relabel, slice_on

CUBE_STATES = {
    "healthy": (cube(), "HEALTHY"),
    "degraded": (cube(state="DEGRADED"), "DEGRADED"),
    "a broken host": (cube(broken=[3]), "UNHEALTHY"),
    "a missing host": (cube()[1:], "INCOMPLETE"),
    "a cordoned host": ([replace(cube()[0], cordoned=True), *cube()[1:]], "a host is cordoned"),
    "two states": (
        [relabel(cube()[0], {names.PARTITION_STATE_LABELS[-1]: "DEGRADED"}), *cube()[1:]],
        "contradictory labels",
    ),
}

SLICES = {
    "an idle Slice of ours is free": ({}, 0),
    "a stranger's is not": ({"ours": False}, 8),
    "nor one that is still forming": ({"ready": False}, 8),
    "nor one with an owner": ({"owner": "someone"}, 8),
}


@pytest.mark.parametrize(("nodes", "state"), CUBE_STATES.values(), ids=CUBE_STATES)
def test_a_cube_has_one_state(nodes, state):
    (section,) = map_fleet(Cluster(nodes))
    assert [tile.state for tile in section.tiles] == [state]


@pytest.mark.parametrize(("fields", "chips"), SLICES.values(), ids=SLICES)
def test_slices_that_keep_others_away_count_as_taken(fields, chips):
    (section,) = map_fleet(Cluster([*cube(), slice_on("s", "2x2x2", hosts("c0", count=2), **fields)]))
    assert section.taken == chips


def test_hosts_are_paired_by_labels_and_not_by_names():
    nodes = [replace(host, name=f"n{index * 7 % 16}") for index, host in enumerate(cube())]
    cluster = Cluster(nodes)
    drawn = [cluster.nodes[host.name] for host in map_fleet(cluster)[0].hosts]
    for level, label in enumerate(names.PARTITION_ID_LABELS):
        runs = [drawn[start : start + 2**level] for start in range(0, 16, 2**level)]
        assert all(len({host.labels[label] for host in run}) == 1 for run in runs)


def test_other_nodes_are_grouped_by_topology_and_by_resource():
    entities = flatten(
        node("cpu", gpus=0), rack("a"), rack("b"), rack("c", spine="s1"), Topology("racks", LEVELS)
    )
    sections = map_fleet(Cluster([*entities, Occupant("kube-system/agent", "cpu", ((names.CPU, 500),))]))
    assert [(section.name, [tile.name for tile in section.tiles], section.taken) for section in sections] == [
        ("s0", ["a", "b"], 0),
        ("s1", ["c"], 0),
        ("cpu", [""], 500),
    ]


def test_a_hold_takes_nodes_and_quota_until_it_expires(cluster, decisions):
    fit = decisions[0].outcome
    placement = replace(fit.placement, cluster_queue="team", usage=((("default", names.TPU), 64),))
    cluster.apply(Hold(job("calm"), replace(fit, placement=placement), expires_at=NOW))
    for now, chips in ((NOW - 1, 224), (NOW, 160)):
        assert map_fleet(cluster, now=now)[0].taken == chips
        assert [row.used for row in quota_use(cluster, now)] == [chips]
