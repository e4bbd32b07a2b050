"""A typed workload that selects a static TPU slice gets whole node pools, as its manifest would."""

import pytest
from msgspec.structs import replace

from slicewright.model import Layer, Node, NodeFilter, PodSet, Wait
from tests.builders import TPU, job, nodes_of

POOL, SHAPE = "cloud.google.com/gke-nodepool", ("cloud.google.com/gke-tpu-topology", "2x2x4")


def pools(**hosts):
    return [
        Node(f"{pool}{host}", dict([(POOL, pool), SHAPE]), {TPU: 4})
        for pool, count in hosts.items()
        for host in range(count)
    ]


def pods(count, name="main"):
    return PodSet(name, count, ((TPU, 4),), NodeFilter((SHAPE,)))


@pytest.mark.parametrize(
    "pod_sets",
    [[pods(8)], [replace(pods(8), exclusive=Layer(POOL, 4))], [pods(1, "leader"), pods(3), pods(4, "more")]],
    ids=["by its selector", "by its own rule", "over several pod sets"],
)
def test_each_slice_is_in_one_pool(start, pod_sets):
    decision = start(pools(a=3, b=4, c=1, d=4)).client.reserve(job("train", *pod_sets)).decision
    assert "".join(node[0] for node in nodes_of(decision)) in ("bbbbdddd", "ddddbbbb")


def test_hosts_of_different_pools_are_no_slice(start):
    (decision,) = start(pools(a=3, b=1)).client.plan(job("train", pods(4))).decisions
    assert isinstance(decision.outcome, Wait)
    assert decision.proof.optimal


@pytest.mark.parametrize(("chips", "waits"), [(8, False), (4, True)])
def test_the_nodes_say_whether_a_2x4_is_one_host_or_two(start, chips, waits):
    shape = (SHAPE[0], "2x4")
    nodes = [Node(f"a{host}", dict([(POOL, "a"), shape]), {TPU: chips}) for host in range(4)]
    asked = job("train", replace(pods(4), node_filter=NodeFilter((shape,))))
    (decision,) = start(nodes).client.plan(asked).decisions
    assert (isinstance(decision.outcome, Wait), decision.proof.optimal) == (waits, True)
