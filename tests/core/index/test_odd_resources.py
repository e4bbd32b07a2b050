"""A running pod may name resources that no node offers, and nodes may offer any number."""

import pytest

from slicewright.model import Drop, Hold, Invalid, Occupant, amounts
from tests.builders import NOW, job, node, nodes_of, pods, rack, running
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


def asking(*numbers, name="new"):
    return job(name, pods(gpus=1, extra={f"example.com/r{at}": 1 for at in numbers}))


def test_a_node_with_hundreds_of_resources_offers_each_and_ends_nothing():
    nodes = node("a1", extra=MANY), node("a2", extra={"x/nic": 1})
    later = scheduler_of()
    later.apply(nodes)
    for scheduler in (scheduler_of(nodes), later):
        assert nodes_of(proved(scheduler, job("new", pods(2)))) == ["a1", "a2"]
        assert nodes_of(proved(scheduler, job("new", pods(extra={"x/nic": 1})))) == ["a2"]
        for at in (*range(260), 0):
            assert nodes_of(proved(scheduler, asking(at))) == ["a1"]
        assert waits(proved(scheduler, asking(260)))


@pytest.mark.parametrize("odd", [ODD, Occupant("odd", "a1", ODD.pod_sets[0].requests)], ids=type)
def test_a_resource_is_known_to_be_used_up_however_many_are_offered(odd):
    scheduler = scheduler_of(node("a1", extra=MANY), odd)
    assert waits(proved(scheduler, asking(259)))
    scheduler.apply([Drop(type(odd), odd.name)])
    assert nodes_of(proved(scheduler, asking(259))) == ["a1"]


def test_a_hold_keeps_its_resource_until_it_expires_however_many_are_offered():
    scheduler, held = scheduler_of(node("a1", extra=MANY)), asking(258, 259, name="held")
    hold = Hold(held, proved(scheduler, held).outcome, NOW + 1)
    scheduler = scheduler_of(node("a1", extra=MANY), hold)
    assert waits(proved(scheduler, asking(258)))
    assert nodes_of(proved(scheduler, asking(259), NOW + 1)) == ["a1"]


def test_only_the_workload_that_asks_for_too_many_offered_resources_is_invalid():
    waiting = asking(*range(260), name="all"), asking(*range(9, 260), name="most"), asking(0), asking(259)
    every, most, *others = scheduler_of(node("a1", extra=MANY)).plan(waiting, NOW, each=True)
    assert isinstance(every.outcome, Invalid) and "over 256 kinds" in str(every.outcome)
    assert [nodes_of(each) for each in (most, *others)] == [["a1"]] * 3


def test_a_cycle_hands_out_each_of_hundreds_of_resources_once():
    waiting = [asking(number, name=f"w{at}") for at, number in enumerate((258, 259, 258, 259))]
    decisions = scheduler_of(node("a1", extra=MANY)).plan(waiting, NOW)
    assert [waits(each) for each in decisions] == [False, False, True, True]
