"""The audit checks pod affinity, spread, host ports, node selectors and exclusive topology."""

import pytest
from msgspec.structs import replace

from slicewright.model import (
    Fit,
    Flavor,
    Hold,
    HostPort,
    Layer,
    Method,
    Namespace,
    Node,
    Occupant,
    Phase,
    Placement,
    PodAffinityTerm,
    PodInfo,
    PodSetPlacement,
    Policy,
    Requirement,
    SpreadConstraint,
    Taint,
    Toleration,
)
from slicewright.model.names import BLOCK_LABEL, CPU, HOSTNAME_LABEL, PARTITION_ID_LABELS
from tests.audit.decisions import faults, plan, victim
from tests.builders import (
    FLAVOR,
    GPU,
    LEVELS,
    NOW,
    RACK,
    SPINE,
    cube,
    hosts,
    job,
    node,
    pods,
    queue,
    rack,
    running,
    tpu_pods,
)

RACKS = [rack("a"), rack("b"), node("bare")]


def app(name):
    return (Requirement("app", "In", (name,)),)


def term(key, name, **scope):
    return (PodAffinityTerm(key, app(name), **scope),)


def pod(name="new", **constraints):
    return PodInfo((("app", name),), **constraints)


def spread(key=RACK, name="new", **fields):
    return (SpreadConstraint(key, selector=app(name), **fields),)


def gang(count, *infos, name="new", **fields):
    return job(name, replace(pods(count, gpus=1), pods=infos, **fields), priority=1)


def old(where, info, name="old", **fields):
    return running(job(name, replace(pods(gpus=0, cpu=1000), pods=(info,))), [where], **fields)


def held(workload, nodes, expires_at=NOW + 1):
    return Hold(workload, Fit(Placement((PodSetPlacement("main", tuple(nodes)),))), expires_at)


def ranks(*order):
    return [("main", rank) for rank in order]


HOLDERS = {
    "workload": old,
    "draining workload": lambda where, info: old(where, info, phase=Phase.DRAINING),
    "later rank": lambda where, info: running(
        gang(4, PodInfo(), info, name="old"), ["b2", "", "lost", where]
    ),
    "occupant": lambda where, info: Occupant("default/old", where, (), info),
    "hold": lambda where, info: held(gang(1, info, name="old"), [where]),
}
HERE_OR_THERE = {
    "its anti-affinity": (pod("db"), pod(anti_affinity=term(RACK, "db")), "a2", "b1", "against its anti"),
    "their anti-affinity": (
        pod("db", anti_affinity=term(RACK, "new")),
        pod(),
        "a2",
        "b1",
        "of default/old keeps",
    ),
    "affinity": (pod("db"), pod(affinity=term(RACK, "db")), "b1", "a2", "finds no pod"),
    "a leftover": (pod(), pod(affinity=term(RACK, "new")), "b1", "a2", "finds no pod"),
    "spread": (pod(), pod(spread=spread()), "a2", "b1", "would be 2, above 1"),
    "port": (pod(host_ports=(HostPort(80),)), pod(host_ports=(HostPort(80),)), "a1", "a2", "needs port 80"),
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize(
    ("theirs", "ours", "bad", "good", "fault"), HERE_OR_THERE.values(), ids=HERE_OR_THERE
)
def test_every_kind_of_pod_counts_for_every_rule(holder, theirs, ours, bad, good, fault):
    entities = [RACKS, holder("a1", theirs)]
    assert fault in faults(entities, gang(1, ours), [bad])
    assert faults(entities, gang(1, ours), [good]) == ""


@pytest.mark.parametrize(
    ("theirs", "ours", "bad", "good", "fault"), HERE_OR_THERE.values(), ids=HERE_OR_THERE
)
def test_a_kept_hold_is_checked_against_all_but_itself(theirs, ours, bad, good, fault):
    def kept(where):
        entities = [RACKS, old("a1", theirs), held(gang(1, ours), [where])]
        return faults(entities, gang(1, ours), [where], method=Method.HOLD)

    assert fault in kept(bad)
    assert kept(good) == ""


@pytest.mark.parametrize("rule", sorted(HERE_OR_THERE.keys() - {"affinity"}))
def test_a_pod_that_is_gone_does_not_count(rule):
    theirs, ours, bad, _, _ = HERE_OR_THERE[rule]
    assert faults([RACKS, old("a1", theirs)], gang(1, ours), [bad], victims=[victim("old", 1)]) == ""
    assert (
        faults([RACKS, old("a1", theirs, phase=Phase.DRAINING)], gang(1, ours), [bad], awaits=["old"]) == ""
    )
    assert faults([RACKS, held(gang(1, theirs, name="old"), ["a1"], NOW)], gang(1, ours), [bad]) == ""


@pytest.mark.parametrize("rule", sorted(HERE_OR_THERE.keys() - {"affinity"}))
def test_a_victim_in_the_same_queue_need_hold_nothing_that_the_gang_asks_for(rule):
    theirs, ours, bad, _, _ = HERE_OR_THERE[rule]
    small = running(job("old", replace(pods(gpus=0, cpu=1000), pods=(theirs,)), queue="q"), ["a1"])
    entities = [RACKS, queue("q", {GPU: 8, CPU: 8000}), small]
    assert faults(entities, replace(gang(1, ours), queue="q"), [bad], victims=[victim("old", 1)]) == ""


def test_an_eviction_can_break_an_affinity():
    entities, new = [RACKS, old("a1", pod("db"))], gang(1, pod(affinity=term(RACK, "db")))
    assert "finds no pod" in faults(entities, new, ["a1"], victims=[victim("old", 1)])


def test_a_terminating_pod_counts_for_all_but_spread():
    for rule, (theirs, ours, bad, _, _) in HERE_OR_THERE.items():
        entities = [RACKS, old("a1", replace(theirs, terminating=True))]
        assert (faults(entities, gang(1, ours), [bad]) == "") == (rule == "spread"), rule


def test_a_node_without_the_key_passes_only_anti_affinity():
    entities = [RACKS, old("bare", pod(anti_affinity=term(RACK, "new")))]
    assert faults(entities, gang(2, pod(anti_affinity=term(RACK, "new"))), ["bare", "bare"]) == ""
    assert "lacks the label" in faults(RACKS, gang(1, pod(affinity=term(RACK, "new"))), ["bare"])
    assert "lacks the label" in faults(RACKS, gang(1, pod(spread=spread())), ["bare"])
    # Nor does a leftover there pin the gang.
    assert faults(entities, gang(1, pod(affinity=term(RACK, "new"))), ["b1"]) == ""


@pytest.mark.parametrize(("key", "apart"), [(HOSTNAME_LABEL, True), ("metadata.name", True), ("", False)])
def test_the_keys_that_need_no_label(key, apart):
    nodes, new = [Node(name, {}, {GPU: 8}) for name in "xy"], gang(2, pod(anti_affinity=term(key, "new")))
    assert "against its anti-affinity" in faults(nodes, new, ["x", "x"])
    assert (faults(nodes, new, ["x", "y"]) == "") == apart


SCOPES = {
    "its own": ({}, {"default"}),
    "listed": ({"namespaces": ("other",)}, {"other"}),
    "all": ({"namespace_selector": ()}, {"default", "other", "unknown"}),
    "by label": ({"namespace_selector": (Requirement("team", "Exists"),)}, {"other"}),
    "listed or by name": (
        {
            "namespaces": ("default",),
            "namespace_selector": (Requirement("kubernetes.io/metadata.name", "In", ("unknown",)),),
        },
        {"default", "unknown"},
    ),
}


@pytest.mark.parametrize(("scope", "covered"), SCOPES.values(), ids=SCOPES)
def test_the_namespaces_that_a_term_covers(scope, covered):
    repels = pod(anti_affinity=term(RACK, "db", **scope))
    for namespace in ("default", "other", "unknown"):
        entities, name = [RACKS, Namespace("other", {"team": "b"})], f"{namespace}/db"
        ours = faults([entities, old("a1", pod("db"), name)], gang(1, repels), ["a2"])
        theirs = faults([entities, old("a1", repels)], gang(1, pod("db"), name=name), ["a2"])
        assert bool(ours) == bool(theirs) == (namespace in covered), namespace


def test_an_empty_selector_repels_even_a_pod_without_labels_and_a_missing_one_nobody():
    def repelled(selector):
        repels = PodInfo(anti_affinity=(PodAffinityTerm(RACK, selector),))
        return faults([RACKS, old("a1", repels)], gang(1), ["a2"])

    assert "keeps pod 0 of pod set main" in repelled(())
    assert repelled(None) == ""


def test_a_running_pods_affinity_and_spread_bind_nobody():
    theirs = pod(affinity=term(RACK, "new"), spread=spread())
    assert faults([RACKS, old("a1", theirs)], gang(3, pod()), ["a1", "a1", "b1"]) == ""


def test_pods_affine_to_each_other_share_a_domain_of_each_key():
    new = gang(2, pod(affinity=term(SPINE, "new") + term(RACK, "new")))
    assert faults(RACKS, new, ["a1", "a2"]) == ""
    assert f"{RACK}=a" in faults(RACKS, new, ["a1", "b1"])


def test_a_pod_counts_for_affinity_only_if_it_matches_every_term():
    new = gang(1, pod(affinity=term(RACK, "db") + term(SPINE, "web")))
    assert "finds no pod" in faults([RACKS, old("a1", pod("db")), old("a1", pod("web"), "web")], new, ["a1"])


def test_a_pod_that_merely_matches_does_not_open_a_second_domain():
    follower = pod(affinity=term(RACK, "new"))
    new = gang(3, follower, pod(), follower)
    assert "do not all follow it" in faults(RACKS, new, ["a1", "b1", "b1"], order=ranks(0, 1, 2))


def test_workers_arrive_after_the_leader_that_they_are_affine_to():
    new, nodes = gang(2, pod("leader"), pod(affinity=term(RACK, "leader"))), ["a1", "a2"]
    assert faults(RACKS, new, nodes, order=ranks(0, 1)) == ""
    assert "finds no pod" in faults(RACKS, new, nodes, order=ranks(1, 0))
    assert "finds no pod" in faults(RACKS, new, nodes)


@pytest.mark.parametrize(
    ("order", "fault"),
    [
        (ranks(0), "pod 1 of pod set main 0 times"),
        (ranks(0, 1, 1), "pod 1 of pod set main 2 times"),
        (ranks(0, 1, 2), "pod 2 of pod set main, which is not placed"),
        ([*ranks(0, 1), ("other", 0)], "pod 0 of pod set other, which is not placed"),
    ],
)
def test_a_bind_order_lists_each_pod_once(order, fault):
    assert fault in faults(RACKS, gang(2), ["a1", "a2"], order=order)


def test_spread_is_checked_as_each_pod_arrives():
    new, nodes = gang(4, pod(spread=spread())), ["a1", "a2", "b1", "b2"]
    assert faults(RACKS, new, nodes, order=ranks(0, 2, 3, 1)) == ""
    assert "pod 1 of pod set main cannot arrive" in faults(RACKS, new, nodes, order=ranks(0, 1, 2, 3))
    assert faults(RACKS, gang(2, pod(spread=spread(max_skew=2))), ["a1", "a2"]) == ""


def test_a_skewed_cluster_still_takes_pods():
    entities = [RACKS, running(gang(5, pod(), name="old"), ["a1"] * 5)]
    assert faults(entities, gang(2, pod(spread=spread())), ["b1", "b2"]) == ""


def test_spread_counts_nobody_in_another_namespace_or_with_an_empty_selector():
    assert faults([RACKS, old("a1", pod(), "other/old")], gang(1, pod(spread=spread())), ["a1"]) == ""
    assert faults(RACKS, gang(3, pod(spread=(SpreadConstraint(RACK, selector=()),))), ["a1"] * 3) == ""


def test_with_too_few_domains_the_minimum_is_zero():
    def third_pod(min_domains):
        new = gang(3, pod(spread=spread(min_domains=min_domains)))
        return faults(RACKS, new, ["a1", "b1", "a2"], order=ranks(0, 1, 2))

    assert third_pod(2) == ""
    assert "would be 2" in third_pod(3)


IN_A = pods(selector={RACK: "a"}).node_filter
TOLERANT = pods(tolerations=(Toleration("x", "Exists"),)).node_filter
SECOND_RACK = {
    "not Ready": ({"ready": False}, {"honors_taints": True}, {}, True),
    "not selected": ({}, {}, {"node_filter": IN_A}, False),
    "selector ignored": ({}, {"honors_node_affinity": False}, {"node_filter": IN_A}, True),
    "taint ignored": ({"taints": (Taint("x"),)}, {}, {}, True),
    "tainted": ({"taints": (Taint("x"),)}, {"honors_taints": True}, {}, False),
    "tolerated": ({"taints": (Taint("x"),)}, {"honors_taints": True}, {"node_filter": TOLERANT}, True),
    "implied toleration": ({"taints": (Taint(GPU),)}, {"honors_taints": True}, {}, True),
    "none implied": ({"taints": (Taint(GPU),)}, {"honors_taints": True}, {"fixed_tolerations": True}, False),
}


@pytest.mark.parametrize(("nodes", "policies", "fields", "counts"), SECOND_RACK.values(), ids=SECOND_RACK)
def test_which_domains_hold_the_minimum_down(nodes, policies, fields, counts):
    new = gang(2, pod(spread=spread(**policies)), **fields)
    assert ("would be 2" in faults([rack("a"), rack("b", **nodes)], new, ["a1", "a2"])) == counts


def test_a_flavors_labels_narrow_the_domains_and_a_volume_does_not():
    entities = [RACKS, queue("q", {GPU: 8}), Flavor(FLAVOR, ((RACK, "a"),))]
    for fixed in (False, True):
        new = replace(gang(2, pod(spread=spread()), fixed_tolerations=fixed), queue="q")
        assert ("would be 2" in faults(entities, new, ["a1", "a2"])) == fixed
    pinned = pod(spread=spread(), node_selectors=(((Requirement(RACK, "In", ("a",)),),),))
    assert "would be 2" in faults(RACKS, gang(2, pinned), ["a1", "a2"])


def test_only_nodes_with_the_key_of_every_constraint_count():
    new = gang(2, pod(spread=spread() + spread(SPINE)))
    assert faults([rack("a"), node("b1", labels={RACK: "b"})], new, ["a1", "a2"]) == ""


@pytest.mark.parametrize(
    ("one", "other", "conflict"),
    [
        (HostPort(80), HostPort(81), False),
        (HostPort(80), HostPort(80, "UDP"), False),
        (HostPort(80, host_ip="10.0.0.1"), HostPort(80, host_ip="10.0.0.2"), False),
        (HostPort(80, host_ip="10.0.0.1"), HostPort(80, host_ip="10.0.0.1"), True),
        (HostPort(80, host_ip="10.0.0.1"), HostPort(80), True),
        (HostPort(80, host_ip="0.0.0.0"), HostPort(80, host_ip="10.0.0.1"), True),
    ],
)
def test_which_ports_conflict(one, other, conflict):
    new = gang(2, pod(host_ports=(one, one)), pod(host_ports=(other,)))
    assert ("needs port" in faults(RACKS, new, ["a1", "a1"])) == conflict


def test_each_rank_matches_one_term_of_each_of_its_node_selectors():
    in_a, in_b = ((Requirement(RACK, "In", (name,)),) for name in "ab")
    named = (Requirement("metadata.name", "In", ("b2",)),)
    new = gang(2, pod(node_selectors=((in_a,),)), pod(node_selectors=((in_a, in_b), (named,))))
    assert faults(RACKS, new, ["a1", "b2"]) == ""
    assert "pod 0 of pod set main do not allow" in faults(RACKS, new, ["b2", "b2"])
    assert "pod 1 of pod set main do not allow" in faults(RACKS, new, ["a1", "b1"])
    for nothing in ((), ((),)):
        assert "do not allow" in faults(RACKS, gang(1, pod(node_selectors=(nothing,))), ["a1"])


def test_exclusive_groups_have_one_domain_each():
    new = gang(4, exclusive=Layer(RACK, 2), min_count=1)
    assert faults(RACKS, new, ["b1", "b2", "a1", "a1"]) == ""
    assert f"share {RACK}=a" in faults(RACKS, new, ["a1", "a1", "a2", "a2"])
    for nodes in (["a1", "a2", "b1", "a1"], ["a1", "a2", "bare", "bare"], ["a1", "a2", "b1"]):
        assert "2 pods from rank 2 on" in faults(RACKS, new, nodes)


def test_ranks_that_differ_may_leave_a_domain_and_come_back():
    def check(*infos):
        new = gang(3, *infos, topology=pods(preferred=RACK).topology)
        return faults(RACKS, new, ["a1", "b1", "a2"], policy=Policy(topology_levels=LEVELS))

    assert "come back" in check(pod())
    assert check(pod("leader"), pod()) == ""


def test_the_rules_apply_on_dynamic_slices():
    nodes = hosts("c0", 0, 4)
    plans = [plan("one", "2x2x2", nodes[:2]), plan("two", "2x2x2", nodes[2:])]

    def check(*others, **fields):
        new = job("new", replace(tpu_pods("2x2x2", slices=2), **fields))
        return faults([cube(), others], new, nodes, slices=plans)

    assert check(exclusive=Layer(PARTITION_ID_LABELS[1], 2)) == ""
    assert "two exclusive groups" in check(exclusive=Layer(BLOCK_LABEL, 2))
    repels = old("c0-15", pod("db", anti_affinity=term(BLOCK_LABEL, "new")))
    assert "keeps pod 0" in check(repels, pods=(pod(),))
