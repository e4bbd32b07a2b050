"""A slot is given to one pod at a time, and outlives it."""

from hypothesis import given
from hypothesis import strategies as st

from slicewright.model import Assignment
from slicewright.runtime.pod_nodes import Pod, PodNodes

NODES = ("a", "b", "c")


def pod(uid, rank, node="", terminating=False):
    return Pod({}, uid, "main", rank, node, terminating)


def assigned(*rounds):
    pod_nodes = PodNodes([("main", NODES)], 0)
    for now, pods in enumerate(rounds):
        pod_nodes.update(pods, now)
    return pod_nodes


def nodes_by_uid(pod_nodes):
    return {uid: slot.node for uid, slot in pod_nodes.by_uid.items()}


def test_a_pod_keeps_its_slot_when_ranks_shift():
    pod_nodes = assigned([pod("x", 0)], [pod("new", 0), pod("x", 1)])
    assert nodes_by_uid(pod_nodes) == {"x": "a", "new": "b"}


def test_a_replacement_takes_the_slot_of_its_rank_which_is_counted_once():
    pod_nodes = assigned([pod("old", 1, "b")], [pod("old", 1, "b", terminating=True), pod("new", 1)])
    assert nodes_by_uid(pod_nodes) == {"new": "b"}
    assert pod_nodes.has_terminating_pod(pod_nodes.by_uid["new"])
    assert pod_nodes.places(Assignment("main", 3)) == list(zip(NODES, range(3), strict=True))


def test_a_pod_that_was_bound_off_the_plan_is_where_it_is():
    pod_nodes = assigned([pod("x", 0), pod("y", 1)], [pod("x", 0, "b"), pod("y", 1)])
    assert nodes_by_uid(pod_nodes) == {"x": "b", "y": "a"}


@given(st.lists(st.lists(st.tuples(st.integers(-1, 3), st.booleans()), max_size=5), max_size=5))
def test_no_slot_is_shared_and_none_stays_empty_while_a_pod_lacks_one(rounds):
    pods = [
        [pod(str(uid), rank, "", terminating) for uid, (rank, terminating) in enumerate(each)]
        for each in rounds
    ]
    nodes = list(nodes_by_uid(assigned(*pods)).values())
    active = sum(not each.terminating for each in pods[-1]) if pods else 0
    assert len(set(nodes)) == len(nodes) == min(active, len(NODES))
