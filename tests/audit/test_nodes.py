"""The audit checks eligibility, room, topology and holds on ordinary nodes."""

import pytest
from msgspec.structs import replace

from slicewright.audit import audit
from slicewright.model import (
    AuditError,
    Cluster,
    Decision,
    Fit,
    Flavor,
    Hold,
    Method,
    NodeFilter,
    Occupant,
    Phase,
    Placement,
    PodSetPlacement,
    Policy,
    Preempt,
    Proof,
    Requirement,
    Taint,
    Toleration,
    Topology,
    Wait,
)
from slicewright.model.names import CPU, HOSTNAME_LABEL, PODS
from tests.audit.decisions import faults, victim
from tests.builders import FLAVOR, GPU, LEVELS, NOW, RACK, SPINE, job, node, pods, queue, rack, running

RACKS = [rack("a"), rack("b"), rack("c", spine="s1")]
WITH_LEVELS = Policy(topology_levels=LEVELS)


def with_affinity(*terms):
    return replace(pods(), node_filter=NodeFilter(affinity=terms))


def hold(name, nodes, *, victims=(), expires_at=NOW + 1):
    placement = Placement((PodSetPlacement("main", tuple(nodes)),))
    return Hold(
        job(name, pods(len(nodes))), Preempt(placement, victims) if victims else Fit(placement), expires_at
    )


REFUSED = {
    "not Ready": (node("n", ready=False), pods(), "is not Ready"),
    "cordoned": (node("n", cordoned=True), pods(), "is cordoned"),
    "selector": (node("n"), pods(selector={"zone": "1"}), "lacks the label zone=1"),
    "affinity": (node("n"), with_affinity((Requirement("zone", "Exists"),)), "matches no term"),
    "empty affinity term": (node("n"), with_affinity(()), "matches no term"),
    "taint": (node("n", taints=(Taint("x", effect="NoExecute"),)), pods(), "untolerated taint x"),
    "GPU taint, no GPUs asked": (node("n", taints=(Taint(GPU),)), pods(gpus=0, cpu=1), "untolerated taint"),
    "too few GPUs": (node("n", gpus=4), pods(), f"room for 4 of {GPU}, not 8"),
    "a resource that it lacks": (node("n"), pods(extra={"rdma": 1}), "room for 0 of rdma"),
    "no pod slot": (node("n", extra={PODS: 0}), pods(), "room for 0 of pods"),
}
ACCEPTED = {
    "affinity by name": (node("n"), with_affinity((), (Requirement("metadata.name", "In", ("n",)),))),
    "a soft taint": (node("n", taints=(Taint("x", effect="PreferNoSchedule"),)), pods()),
    "a tolerated taint": (node("n", taints=(Taint("x"),)), pods(tolerations=(Toleration("x", "Exists"),))),
    "the taint of a requested resource": (node("n", taints=(Taint(GPU, "present"),)), pods()),
    "no limit on pods": (replace(node("n"), allocatable={GPU: 8}), pods()),
}


@pytest.mark.parametrize(("host", "pod_set", "fault"), REFUSED.values(), ids=REFUSED)
def test_a_node_is_refused(host, pod_set, fault):
    assert fault in faults([host], job("new", pod_set), ["n"])


@pytest.mark.parametrize(("host", "pod_set"), ACCEPTED.values(), ids=ACCEPTED)
def test_a_node_is_accepted(host, pod_set):
    assert faults([host], job("new", pod_set), ["n"]) == ""


@pytest.mark.parametrize(
    "holder",
    [
        running(job("old", pods(gpus=1)), ["n"]),
        Occupant("system/agent", "n", ((GPU, 1),)),
        hold("other", ["n"]),
    ],
    ids=["workload", "occupant", "hold"],
)
def test_holders_take_room(holder):
    assert "has room for" in faults([node("n"), holder], job("new"), ["n"])


def test_pod_sets_add_up_on_a_node():
    workload = job("new", pods(name="a", gpus=4), pods(2, name="b", gpus=4))
    assert faults(RACKS, workload, ["a1"], ["a1", "a2"]) == ""
    assert "not 12" in faults(RACKS, workload, ["a1"], ["a1", "a1"])


def test_an_overbooked_resource_matters_only_if_it_is_asked_for():
    assert faults([node("n", cpu=1), Occupant("system/agent", "n", ((CPU, 2),))], job("new"), ["n"]) == ""


def test_a_workload_may_start_with_its_minimum():
    workload = job("new", replace(pods(3), min_count=2))
    assert faults(RACKS, workload, ["a1", "a2"]) == ""
    assert "1 nodes for 3 pods" in faults(RACKS, workload, ["a1"])


TOPOLOGIES = {
    "required": (pods(2, required=RACK), ["a1", "a2"], ["a1", "b1"], "not in one domain"),
    "layer": (
        pods(4, layers=[(RACK, 2)], gpus=4),
        ["a1", "a2", "b1", "b1"],
        ["a1", "b1", "b1", "b2"],
        "from rank 0",
    ),
    "rank order": (pods(3, required=SPINE), ["a1", "a2", "b1"], ["a1", "b1", "a2"], "come back"),
}


@pytest.mark.parametrize(("pod_set", "good", "bad", "fault"), TOPOLOGIES.values(), ids=TOPOLOGIES)
def test_topology(pod_set, good, bad, fault):
    assert faults(RACKS, job("new", pod_set), good, policy=WITH_LEVELS) == ""
    assert fault in faults(RACKS, job("new", pod_set), bad, policy=WITH_LEVELS)


def test_a_group_shares_its_domain():
    workload = job("new", *(pods(name=name, required=RACK, group="g") for name in ("x", "y")))
    assert faults(RACKS, workload, ["a1"], ["a2"]) == ""
    assert "x with y is not in one domain" in faults(RACKS, workload, ["a1"], ["b1"])


def test_a_domain_is_its_whole_path():
    twins = [node("n1", labels={SPINE: "s0", RACK: "r"}), node("n2", labels={SPINE: "s1", RACK: "r"})]
    assert "not in one domain" in faults(
        twins, job("new", pods(2, required=RACK)), ["n1", "n2"], policy=WITH_LEVELS
    )


def test_a_node_without_the_required_label_is_in_no_domain():
    assert "not in one domain" in faults([node("n")], job("new", pods(required=RACK)), ["n"])


def test_the_flavor_adds_to_the_pods_filter():
    team, workload = queue("team", {GPU: 8}), job("new", queue="team")
    tolerant = Flavor(FLAVOR, tolerations=(Toleration(operator="Exists"),))
    assert faults([node("n", taints=(Taint("x"),)), team, tolerant], workload, ["n"]) == ""
    assert "pool=a" in faults([node("n"), team, Flavor(FLAVOR, (("pool", "a"),))], workload, ["n"])
    assert "of flavor" in faults(
        [node("n"), team, Flavor(FLAVOR, node_taints=(Taint("x"),))], workload, ["n"]
    )


def test_the_flavors_topology_binds():
    cluster = [RACKS, node("n"), queue("team", {GPU: 8}), Flavor(FLAVOR, topology="t")]
    cluster.append(Topology("t", (SPINE, HOSTNAME_LABEL)))
    assert "which Topology t lacks" in faults(cluster, job("new", pods(required=RACK), queue="team"), ["a1"])
    assert "lacks the level" in faults(cluster, job("new", queue="team"), ["n"])


def test_an_expired_hold_takes_nothing():
    assert faults([node("n"), hold("other", ["n"], expires_at=NOW)], job("new"), ["n"]) == ""


def test_a_claimed_victim_is_nobody_elses():
    cluster = [
        RACKS,
        running(job("old", pods(2)), ["a1", "a2"]),
        hold("other", ["a1"], victims=(victim("old"),)),
    ]
    assert "another decision's victim" in faults(
        cluster, job("new", priority=1), ["a2"], victims=[victim("old", 16)]
    )


def test_only_draining_workloads_are_awaited():
    draining = [node("n"), running(job("old"), ["n"], phase=Phase.DRAINING)]
    assert faults(draining, job("new"), ["n"], awaits=["old"]) == ""
    assert "has room for 0" in faults(draining, job("new"), ["n"])
    assert "not draining" in faults(
        [node("n"), running(job("old"), ["n"])], job("new"), ["n"], awaits=["old"]
    )


def test_a_kept_hold_outlives_its_victims_but_not_its_nodes():
    held, kept = (
        hold("new", ["a1"], victims=(victim("gone"),)),
        {"victims": [victim("gone")], "method": Method.HOLD},
    )
    assert faults([RACKS, held], job("new"), ["a1"], **kept) == ""
    assert "on other nodes" in faults([RACKS, held], job("new"), ["a2"], **kept)
    assert "not Ready" in faults([node("a1", ready=False), held], job("new"), ["a1"], **kept)
    assert "has expired" in faults([RACKS, replace(held, expires_at=NOW)], job("new"), ["a1"], **kept)


def test_a_failed_audit_raises_and_names_the_first_faults():
    nodes = rack("a", 7, ready=False)
    workload = job("new", pods(7))
    placed = Fit(Placement((PodSetPlacement("main", tuple(each.name for each in nodes)),)))
    audit(Cluster(nodes), Policy(), workload, Decision(workload.name, Wait("full"), Proof(True)), NOW)
    with pytest.raises(AuditError, match=r"default/new failed its audit: node a1 .* and 2 more"):
        audit(Cluster(nodes), Policy(), workload, Decision(workload.name, placed, Proof(True)), NOW)
