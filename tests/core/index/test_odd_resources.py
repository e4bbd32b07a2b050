"""A running pod may name resources that no node offers."""

import pytest

from slicewright.model import Drop, Occupant, amounts
from tests.builders import job, node, nodes_of, pods, rack, running
from tests.scheduling import proved, scheduler_of, waits

MANY = {f"example.com/r{at}": 1 for at in range(260)}
LAST = {"example.com/r259": 1}
ODD = running(job("odd", pods(gpus=1, extra=MANY)), ["a1"])


@pytest.mark.parametrize("odd", [ODD, Occupant("odd", "a1", ODD.pod_sets[0].requests)], ids=type)
def test_a_pod_with_hundreds_of_resources_takes_its_room_and_ends_nothing(odd):
    later = scheduler_of(rack("a"))
    later.apply([odd])
    for scheduler in (scheduler_of(rack("a"), odd), later):
        assert nodes_of(proved(scheduler, job("new"))) == ["a2"]
        assert waits(proved(scheduler, job("new", pods(gpus=1, extra=LAST))))


def test_a_resource_counts_once_a_node_offers_it():
    scheduler, new = scheduler_of(node("a1"), ODD), job("new", pods(gpus=1, extra=LAST))
    assert waits(proved(scheduler, new))
    scheduler.apply([node("a1", extra=LAST)])
    assert waits(proved(scheduler, new))
    scheduler.apply([Drop(type(ODD), ODD.name)])
    assert nodes_of(proved(scheduler, new)) == ["a1"]


def test_a_resource_that_an_occupant_uses_up_is_known():
    occupant = Occupant("other", "a1", amounts(LAST))
    scheduler, new = scheduler_of(occupant), job("new", pods(gpus=1, extra=LAST))
    scheduler.apply([node("a1", extra=LAST), ODD])
    scheduler.apply([Drop(Occupant, "other")])
    assert waits(proved(scheduler, new))
