"""The index stays correct and small while nodes join, leave and change."""

from random import Random

import pytest
from msgspec.structs import replace

from slicewright.core.index import Index
from slicewright.core.index.domains import DomainTree
from slicewright.model import Drop, Hold, Node, Occupant, Policy
from slicewright.model.names import BLOCK_LABEL, PARTITION_ID_LABELS, PARTITION_STATE_LABELS
from tests.builders import (
    GPU,
    NOW,
    RACK,
    block,
    cube,
    hosts,
    job,
    node,
    nodes_of,
    pods,
    rack,
    relabel,
    running,
    slice_on,
    tpu_job,
)
from tests.properties.families import seeds
from tests.scheduling import proved, scheduler_of, waits


def drops(nodes):
    return [Drop(Node, each.name) for each in nodes]


def test_the_table_stays_small_while_nodes_come_and_go_under_new_names():
    index = Index(Policy(), ())
    for generation in range(40):
        index.apply(nodes := block(f"g{generation}", 16))
        index.apply(drops(nodes))
    assert len(index.fleet.nodes.at) < 2000 and len(index.fleet.cubes.at) == 16


def test_a_recycled_row_keeps_nothing_of_the_node_before():
    scheduler = scheduler_of()
    for generation in range(8):
        cubes, racks = block(f"g{generation}", 16), rack(f"r{generation}-", 200, gpus=1 + generation)
        idle = slice_on(f"s{generation}", "4x4x4", hosts(f"g{generation}c3"))
        scheduler.apply([*racks, *cubes, idle] if generation % 2 else [idle, *cubes, *racks])
        assert nodes_of(proved(scheduler, tpu_job("new", "4x4x4"))) == hosts(f"g{generation}c3")
        full = job("new", pods(200, gpus=1 + generation, required=RACK))
        assert set(nodes_of(proved(scheduler, full))) == {each.name for each in racks}
        assert waits(proved(scheduler, job("new", pods(gpus=2 + generation))))
        scheduler.apply(drops([*cubes, *racks]))
        assert waits(proved(scheduler, tpu_job("new", "2x2x1")))


def test_what_sits_on_an_absent_node_is_there_when_it_returns():
    nodes, held = rack("a", 4), job("held")
    scheduler = scheduler_of(nodes, running(job("old"), ["a1"]), Occupant("x/pod", "a2", ((GPU, 1),)))
    scheduler.apply([Hold(held, proved(scheduler, held).outcome, NOW + 60), *drops(nodes)])
    for generation in range(3):
        scheduler.apply(passing := [node(f"g{generation}-{at}") for at in range(1100)])
        scheduler.apply(drops(passing))
    scheduler.apply(nodes)
    assert nodes_of(proved(scheduler, job("new"))) == ["a4"]
    assert waits(proved(scheduler, job("new", pods(2))))


def test_a_resource_counts_from_when_a_node_first_has_it():
    scheduler, new = scheduler_of(node("a")), job("new", pods(extra={"x/nic": 1}))
    assert waits(proved(scheduler, new))
    scheduler.apply([node("b", extra={"x/nic": 1})])
    assert nodes_of(proved(scheduler, new)) == ["b"]


def test_more_selectors_than_are_kept_all_see_a_change():
    nodes = [node(f"n{at}", labels={"id": str(at)}) for at in range(300)]
    scheduler, asking = scheduler_of(nodes), [job("new", pods(selector={"id": str(at)})) for at in range(300)]
    assert not any(waits(proved(scheduler, each)) for each in asking)
    scheduler.apply([replace(nodes[0], cordoned=True)])
    scheduler.apply([replace(nodes[-1], cordoned=True)])
    assert [at for at, each in enumerate(asking) if waits(proved(scheduler, each))] == [0, 299]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({BLOCK_LABEL: "other"}, "its nodes name the blocks 'b0' and 'other'"),
        ({PARTITION_STATE_LABELS[4]: "DEGRADED"}, "its nodes give it different states"),
        ({PARTITION_ID_LABELS[2]: "c0-2x2x4-3"}, "lies in two larger ones"),
    ],
)
def test_a_cube_whose_labels_disagree_is_left_out_with_a_warning_until_they_are_fixed(labels, cause):
    scheduler, new = scheduler_of(cube()), tpu_job("new", "4x4x4")
    undo = scheduler.apply([relabel(cube()[0], labels)])
    (warning,) = scheduler.warnings()
    assert cause in warning and waits(proved(scheduler, new))
    scheduler.apply(undo)
    assert (scheduler.warnings(), nodes_of(proved(scheduler, new))) == ([], hosts("c0"))


def test_a_partition_id_in_two_cubes_is_used_in_neither():
    copy = relabel(cube("c1")[0], {PARTITION_ID_LABELS[0]: "c0-2x2x1-0"})
    scheduler = scheduler_of(cube("c0"), cube("c1")[1:], copy)
    assert waits(proved(scheduler, tpu_job("new", "2x2x1", slices=31)))
    scheduler.apply([Drop(Node, copy.name)])
    assert len(nodes_of(proved(scheduler, tpu_job("new", "2x2x1", slices=31)))) == 31


def test_a_tree_that_takes_in_changes_equals_one_built_from_scratch():
    labels, updates = (BLOCK_LABEL, RACK), 0
    for seed in seeds(20):
        rng, index = Random(seed), Index(Policy(), ())
        for _ in range(30):
            names = [f"n{rng.randrange(12)}" for _ in range(rng.randint(1, 4))]
            values = (
                {key: rng.choice(["", "a", "b"]) for key in labels if rng.random() < 0.9} for _ in names
            )
            before = index.fleet.trees.tree(labels)
            index.apply(
                Drop(Node, name) if rng.random() < 0.4 else Node(name, labels=own)
                for name, own in zip(names, values, strict=True)
            )
            tree, built = index.fleet.trees.tree(labels), DomainTree.of(labels, index.fleet.nodes)
            updates += tree is not before
            assert tree.rows.tolist() == built.rows.tolist()
            for level in range(tree.depth + 1):
                assert (tree.domains_of(tree.rows, level) == built.domains_of(tree.rows, level)).all()
    assert updates > 400


def test_a_node_that_joins_or_leaves_builds_no_tree(monkeypatch):
    scheduler, gang = scheduler_of(rack("a", 1), rack("b", 1)), job("new", pods(2, required=RACK))
    assert waits(proved(scheduler, gang))
    monkeypatch.delattr(DomainTree, "of")
    scheduler.apply(rack("b", 2))
    assert nodes_of(proved(scheduler, gang)) == ["b1", "b2"]
    scheduler.apply([Drop(Node, "b1")])
    assert waits(proved(scheduler, gang))
