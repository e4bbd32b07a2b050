"""A seat is given to one pod at a time, and outlives it."""

from hypothesis import given
from hypothesis import strategies as st

from slicewright.controller.cache.gangs import Pod
from slicewright.controller.cache.pod_nodes import Seating
from slicewright.model import Assignment

NODES = ("a", "b", "c")


def pod(uid, rank, node="", leaving=False):
    return Pod({}, uid, "main", rank, node, leaving)


def seated(*rounds):
    seating = Seating([("main", NODES)], 0)
    for now, pods in enumerate(rounds):
        seating.update(pods, now)
    return seating


def nodes_by_uid(seating):
    return {uid: seat.node for uid, seat in seating.of.items()}


def test_a_pod_keeps_its_seat_when_ranks_shift():
    seating = seated([pod("x", 0)], [pod("new", 0), pod("x", 1)])
    assert nodes_by_uid(seating) == {"x": "a", "new": "b"}


def test_a_replacement_takes_the_seat_of_its_rank_which_is_counted_once():
    seating = seated([pod("old", 1, "b")], [pod("old", 1, "b", leaving=True), pod("new", 1)])
    assert nodes_by_uid(seating) == {"new": "b"}
    assert seating.is_clearing(seating.of["new"])
    assert seating.assignment(Assignment("main", 3)).nodes == NODES


def test_a_pod_that_was_bound_off_the_plan_is_where_it_is():
    seating = seated([pod("x", 0), pod("y", 1)], [pod("x", 0, "b"), pod("y", 1)])
    assert nodes_by_uid(seating) == {"x": "b", "y": "a"}


@given(st.lists(st.lists(st.tuples(st.integers(-1, 3), st.booleans()), max_size=5), max_size=5))
def test_no_seat_is_shared_and_none_stays_empty_while_a_pod_stands(rounds):
    pods = [[pod(str(uid), rank, "", leaving) for uid, (rank, leaving) in enumerate(each)] for each in rounds]
    nodes = list(nodes_by_uid(seated(*pods)).values())
    living = sum(not each.leaving for each in pods[-1]) if pods else 0
    assert len(set(nodes)) == len(nodes) == min(living, len(NODES))
