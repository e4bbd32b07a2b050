"""A catalog update gives the same result as reading everything again, and is applied whole or not at all."""

import random

import pytest

from slicewright.manifests import Catalog, key_of, limits
from slicewright.model import Cluster, Drop, InputError, LimitError, Node
from tests.manifests.documents import job, nodes, obj, objects
from tests.manifests.related_objects import DOCUMENTS

OBJECTS = objects(*DOCUMENTS)


def gangs(catalog, cluster):
    names = {each.key: catalog.workload_of(each.key) for each in OBJECTS}
    return names, {name: catalog.gang(name) for name in (*cluster.workloads, *filter(None, names.values()))}


@pytest.mark.parametrize("seed", range(40))
def test_any_history_gives_the_state_of_its_last_objects(seed):
    rng, catalog, cluster, present = random.Random(seed), Catalog(), Cluster(), {}
    for _ in range(80):
        added, deleted = rng.sample(OBJECTS, rng.randint(0, 4)), [each.key for each in rng.sample(OBJECTS, 3)]
        is_whole = rng.random() < 0.02
        update = catalog.update(added, deleted, replace=is_whole)
        if rng.random() < 0.2:
            catalog.revert(update)
        else:
            present = {key: each for key, each in present.items() if key not in deleted and not is_whole}
            present |= {each.key: each for each in added}
            for change in update.changes:
                cluster.apply(change)
        fresh = Catalog()
        assert vars(cluster) == vars(
            Cluster(fresh.update(rng.sample([*present.values()], len(present))).changes)
        )
        assert gangs(catalog, cluster) == gangs(fresh, cluster)


@pytest.mark.parametrize("seed", range(40))
def test_every_bound_pod_takes_up_room(seed):
    present = {each.key: each for each in random.Random(seed).sample(OBJECTS, 25)}
    cluster = Cluster(Catalog().update(present.values()).changes)
    bound = [
        each
        for key, each in present.items()
        if key.kind == "Pod" and each.body.node and not each.body.has_ended
    ]
    placed = [node for each in cluster.workloads.values() if each.admission for node in nodes(each) if node]
    assert len(bound) <= len(placed) + len(cluster.occupants)


def test_an_update_that_changes_nothing_still_names_its_workloads():
    catalog = Catalog()
    catalog.update(objects(job("a"), job("b"), obj("Node", "n")))
    update = catalog.update(objects(job("a"), obj("Node", "n")))
    assert (update.changes, update.workloads) == ([], ["default/a"])


def test_a_deletion_needs_no_api_version_or_default_namespace():
    catalog = Catalog()
    catalog.update(objects(job("a"), obj("Node", "n")))
    update = catalog.update(deletions=[key_of("", "Job", "", "a"), key_of("v1", "Node", "ignored", "n")])
    assert (len(update.changes), update.changes[0], update.workloads) == (2, Drop(Node, "n"), ["default/a"])


def test_a_refused_update_leaves_nothing_behind(monkeypatch):
    def broken():
        yield from objects(job("a"))
        raise InputError("cut short")

    monkeypatch.setattr(limits, "MAX_NODES", 1)
    catalog = Catalog()
    with pytest.raises(InputError, match="cut short"):
        catalog.update(broken())
    with pytest.raises(LimitError, match="2 nodes"):
        catalog.update(objects(job("a"), obj("Node", "m"), obj("Node", "n")))
    assert catalog.gang("default/a") is None
    assert len(catalog.update(objects(obj("Node", "n"))).changes) == 1
