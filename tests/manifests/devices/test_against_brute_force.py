"""Random devices and claims, judged by trying every allocation and every set of victims."""

import random
from itertools import combinations

import pytest

from slicewright import manifests
from slicewright.model import Cluster, Wait
from tests.builders import GPU, nodes_of, victims_of
from tests.manifests.devices.objects import (
    CPU,
    DRIVER,
    ask,
    claim,
    claiming,
    decide,
    device_class,
    fleet,
    holding,
    named,
)
from tests.manifests.documents import job, objects, pod, template

MODELS = "abcd"


def draw(rng):
    """Return the models on each node, who holds each device, the requests of one pod, and the documents."""
    models = {name: rng.choices(MODELS, k=rng.randint(1, 5)) for name in ("n0", "n1")}
    documents, holders = fleet(**models), {}
    documents[0] = device_class(extendedResourceName=rng.choice(["", GPU]))
    for node, own in models.items():
        roles = rng.choices([None, None, f"{node}-x", f"{node}-y", f"{node}-kept"], k=len(own))
        holders[node] = roles
        for holder in sorted(set(filter(None, roles))):
            devices = [f"d{at}" for at, each in enumerate(roles) if each == holder]
            is_kept = holder.endswith("kept")
            documents += (
                [claim(holder, ask(), on=node, devices=devices)]
                if is_kept
                else holding(holder, node, *devices)
            )
    requests = [(rng.randint(1, 2), rng.sample(MODELS, rng.randint(1, 4))) for _ in range(rng.randint(1, 3))]
    asks = [ask(count, f"device.attributes['{DRIVER}'].model in {wanted}") for count, wanted in requests]
    return models, holders, requests, [*documents, *claiming(*asks)]


def can_allocate(needs, free):
    return not needs or any(
        can_allocate(needs[1:], free[:at] + free[at + 1 :])
        for at, model in enumerate(free)
        if model in needs[0]
    )


@pytest.mark.parametrize("seed", range(150))
def test_a_pod_starts_with_the_fewest_victims_that_any_allocation_needs(seed):
    models, holders, requests, documents = draw(random.Random(seed))
    needs = [wanted for count, wanted in requests for _ in range(count)]

    def fits(node, victims):
        return can_allocate(
            needs, [m for m, by in zip(models[node], holders[node], strict=True) if by in (None, *victims)]
        )

    sizes = [
        size
        for node in models
        for size in range(3)
        for victims in combinations((f"{node}-x", f"{node}-y"), size)
        if fits(node, victims)
    ]
    decision = decide(*documents)
    assert decision.proof.optimal
    assert isinstance(decision.outcome, Wait) == (not sizes)
    if sizes:
        assert fits(nodes_of(decision)[0], victims_of(decision))
        assert len(victims_of(decision)) == min(sizes)


def by_identity(cluster):
    return {(type(each), each.name): each for each in cluster}


@pytest.mark.parametrize("seed", range(40))
def test_the_entities_do_not_depend_on_the_order_of_changes(seed):
    rng = random.Random(seed)
    users = [pod(name, requests=CPU, spec=named("shared")) for name in ("one", "two")]
    extra = objects(claim("shared", ask()), *users, *claiming(ask("All"), name="all"), pod("plain"))
    matching = claiming(ask(2), name="match", constraints=[{"matchAttribute": f"{DRIVER}/model"}])
    extra += objects(*matching, job("three", 3, template(CPU, **named("shared"))), claim("shared", ask(2)))
    versions = [*objects(*draw(rng)[-1]), *objects(*draw(rng)[-1]), *extra]
    catalog, cluster, present = manifests.Catalog(), Cluster(), {}
    for step in range(40):
        batch = rng.sample(versions, rng.randint(1, 3) if step else len(versions))
        gone = rng.sample(sorted(present), min(len(present), rng.randint(0, 1)))
        present = {key: each for key, each in present.items() if key not in gone} | {
            each.key: each for each in batch
        }
        for change in catalog.update(batch, gone).changes:
            cluster.apply(change)
        assert by_identity(cluster) == by_identity(manifests.Catalog().update(present.values()).changes)
