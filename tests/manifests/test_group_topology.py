"""Kubernetes' own PodGroup keeps all its pods in one domain."""

import pytest

from slicewright import Scheduler
from slicewright.model import Fit
from tests.builders import GPU, NOW
from tests.manifests.documents import KUEUE, SHAPE, job, obj, pod, read_both_ways, sole, template

JOINS = {"schedulingGroup": {"podGroupName": "g"}}


def group(size, *levels):
    constraints = {"topology": [{"key": each} for each in levels or ["block"]]}
    spec = {"schedulingPolicy": {"gang": {"minCount": size}}, "schedulingConstraints": constraints}
    return obj("PodGroup", "g", spec, api_version="scheduling.k8s.io/v1alpha2")


def hosts(**racks_by_block):
    return [
        obj(
            "Node",
            f"{block}{at}",
            labels={"block": block, "rack": block + rack},
            status={"allocatable": {GPU: 2}},
        )
        for block, racks in racks_by_block.items()
        for at, rack in enumerate(racks)
    ]


def placed_on(*documents):
    workload = sole(*documents)
    assert (workload.error, workload.unevaluated) == ("", ())
    outcome = Scheduler(entities=read_both_ways(documents)[1]).decide(workload, now=NOW).outcome
    return (
        {node for each in outcome.placement.pod_sets for node in each.nodes}
        if isinstance(outcome, Fit)
        else None
    )


def member(name, pods, annotations=None):
    return job(name, pods, template({GPU: 2}, annotations, **JOINS))


@pytest.mark.parametrize(
    "members",
    [
        [pod(name, requests={GPU: 2}, spec=JOINS) for name in "xy"],
        [pod("x", requests={GPU: 2}, spec=JOINS), pod("y", requests={GPU: 1}, spec=JOINS)],
        [member("x", 2)],
        [member("x", 1), member("y", 1, {f"{KUEUE}/podset-preferred-topology": "rack"})],
    ],
    ids=["pods", "unlike pods", "a job", "two jobs"],
)
def test_all_the_pods_share_a_domain(members):
    assert placed_on(group(2), *members, *hosts(a="1", b="1")) is None
    assert placed_on(group(2), *members, *hosts(a="1", b="12", c="1")) == {"b0", "b1"}


def test_a_pod_sets_own_level_holds_too():
    members = (group(3), member("x", 2, {f"{KUEUE}/podset-required-topology": "rack"}), member("y", 1))
    assert placed_on(*members, *hosts(a="123", b="11")) is None
    assert placed_on(*members, *hosts(a="123", b="112")) == {"b0", "b1", "b2"}


def test_what_cannot_be_combined_is_named():
    on_slice = job("x", 1, template({"google.com/tpu": 4}, {SHAPE: "2x2x1"}, **JOINS))
    assert "its PodGroup's topology block" in sole(group(1), on_slice).unevaluated[0]
    assert "schedulingConstraints" in sole(group(1, "block", "rack"), member("x", 1)).unevaluated[0]
