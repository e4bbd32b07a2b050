"""Decisions for pods that claim devices."""

import pytest

from slicewright import manifests
from slicewright.model import Fit, Invalid, Wait
from tests.builders import GPU, nodes_of, victims_of
from tests.manifests.devices.objects import (
    CLASS,
    CPU,
    DRIVER,
    ask,
    claim,
    claim_template,
    claiming,
    decide,
    device,
    device_class,
    fleet,
    from_template,
    holding,
    is_model,
    named,
    node,
    plan,
    resource_slice,
    selectors,
)
from tests.manifests.documents import (
    QUEUE,
    cluster_of,
    indexed,
    job,
    obj,
    objects,
    pod,
    queues,
    redacted,
    template,
    warnings_of,
)

A, H = "A100", "H100"


def proved_on(decision):
    assert decision.proof.optimal, decision
    return sorted(nodes_of(decision))


def proved_wait(decision):
    assert isinstance(decision.outcome, Wait), decision
    assert decision.proof.optimal
    return decision.outcome.message


def left_out(*documents):
    return "; ".join(cluster_of(*documents).workloads["default/train"].unevaluated)


def test_pods_go_where_their_devices_are_and_a_wait_names_the_class():
    nodes = fleet(a=[], b=[A, A], c=[A, A, A])
    assert proved_on(decide(*nodes, *claiming(ask(2), pods=2))) == ["b", "c"]
    assert f"short of {CLASS}" in proved_wait(decide(*nodes, *claiming(ask(2), pods=3)))


def test_a_selector_and_a_wider_request_draw_on_the_same_devices():
    narrow = claiming(ask(1, is_model(H)), name="b")
    for count, outcome in ((1, Fit), (2, Wait)):
        decisions = plan(*fleet(n=[H, A]), *claiming(ask(count), name="a"), *narrow)
        assert [type(decisions[name].outcome) for name in "ab"] == [Fit, outcome]


def test_the_victim_is_the_pod_that_holds_the_wanted_device():
    running = [*holding("old", "n", "d0", started=9000), *holding("young", "n", "d1")]
    for wanted, victim in ((ask(1, is_model(H)), "old"), (ask(1), "young")):
        decision = decide(*fleet(n=[H, A]), *running, *claiming(wanted))
        assert (victims_of(decision), decision.proof.optimal) == ({victim}, True)


def test_lost_work_counts_each_device_once():
    classes = [device_class(extendedResourceName=GPU), device_class("h100", is_model(H))]
    documents = [*classes, *fleet(n=[H, H, A])[1:], *holding("old", "n", "d0", "d1", "d2")]
    assert cluster_of(*documents).workloads["default/old"].size == 3


@pytest.mark.parametrize("users", [[], ["gone"]])
def test_an_allocation_outlasts_its_pod(users):
    kept = claim("kept", ask(), on="n", devices=["d0"], users=users)
    assert proved_wait(decide(*fleet(n=[A]), kept, *claiming(ask())))


def test_a_daemon_keeps_its_device_and_admin_access_takes_none():
    daemon = holding("daemon", "a", "d0", owner=obj("DaemonSet", "agent"))
    monitor = claim("monitor", ask(adminAccess=True), on="b", devices=["d0"], result={"adminAccess": True})
    documents = [*fleet(a=[A], b=[A], c=[]), *daemon, monitor]
    assert proved_on(decide(*documents, *claiming(ask()))) == ["b"]
    assert set(proved_on(decide(*documents, *claiming(ask(adminAccess=True), pods=100)))) == {"a", "b"}


def test_a_claim_is_found_by_the_status_of_its_pod():
    running = pod("old", "n", requests=CPU, spec=from_template("train"))
    running["status"]["resourceClaimStatuses"] = [{"name": "devices", "resourceClaimName": "x"}]
    documents = [*fleet(n=[A, A]), running, claim("x", ask(), on="n", devices=["d0"])]
    assert victims_of(decide(*documents, *claiming(ask()))) == set()
    assert victims_of(decide(*documents, *claiming(ask(2)))) == {"old"}


def test_a_bound_pod_whose_claim_is_not_in_the_input_takes_what_its_template_says():
    running = pod("old", "n", requests=CPU, spec=from_template("train"))
    assert victims_of(decide(*fleet(n=[A]), running, *claiming(ask()))) == {"old"}


def test_a_gang_on_unlike_devices_is_named_only_where_it_hides_a_free_one():
    owner = job("old", 2, template(CPU, **from_template("gone")), spec={"completionMode": "Indexed"})
    running = [owner]
    for rank, name in enumerate("ab"):
        member = indexed(owner, rank, name, requests=CPU, spec=from_template("gone"))
        running += [member, claim(f"c{rank}", ask(), on=name, devices=["d0"], owner=member)]
    wanted = claiming(ask(1, is_model(H)))
    assert victims_of(decide(*fleet(a=[H], b=[A]), *running, *wanted)) == {"old"}
    assert "unlike" in left_out(*fleet(a=[H], b=[A, H]), *running, *wanted)


def test_overlapping_selectors_are_exact_within_a_pod_and_named_between_pods():
    both = (ask(1), ask(1, is_model(H)))
    assert proved_on(decide(*fleet(a=[A, A], b=[H], c=[H, A]), *claiming(*both))) == ["c"]
    assert proved_on(decide(*fleet(a=[A, A], b=[H] * 4), *claiming(*both, pods=2))) == ["b", "b"]
    assert "overlap" in left_out(*fleet(n=[H, H, A, A]), *claiming(*both, pods=2))


def test_only_the_newest_generation_of_a_pool_counts():
    old = resource_slice("n", device("x"), device("y"), name="old", generation=0)
    assert proved_wait(decide(*fleet(n=[A]), old, *claiming(ask(2))))


def test_an_allocated_named_claim_pins_its_users():
    shared = claim("shared", ask(), on="b", devices=["d0"])
    users = job("train", 3, template(CPU, **named("shared")))
    assert proved_on(decide(*fleet(a=[A], b=[A]), shared, users)) == ["b"] * 3


def test_a_named_claim_is_freed_with_its_last_user():
    def user(name):
        return pod(name, "n", requests=CPU, spec=named("shared"))

    def shared(*users):
        return [claim("shared", ask(), on="n", devices=["d0"], users=users), *map(user, users)]

    assert victims_of(decide(*fleet(n=[A]), *shared("one"), *claiming(ask()))) == {"one"}
    assert isinstance(decide(*fleet(n=[A]), *shared("one", "two"), *claiming(ask())).outcome, Wait)


@pytest.mark.parametrize("devices", [1, 2, 3])
def test_the_users_of_an_unallocated_claim_share_a_node_and_its_devices(devices):
    small = [node("a", {"cpu": 1}), resource_slice("a", *[A] * devices)]
    users = job("train", 2, template(CPU, **named("shared")))
    decision = decide(*fleet(b=[A] * devices, c=[]), *small, claim("shared", ask(devices)), users)
    assert proved_on(decision) == ["b", "b"]


def test_a_claim_that_is_reserved_for_nobody_is_freed_with_the_bound_pods_that_name_it():
    user = pod("one", "n", requests=CPU, spec=named("x"))
    documents = [*fleet(n=[A]), user, claim("x", ask(), on="n", devices=["d0"]), *claiming(ask())]
    assert victims_of(decide(*documents)) == {"one"}
    daemon = pod("two", "n", requests=CPU, spec=named("x"), owner=obj("DaemonSet", "agent"))
    assert proved_wait(decide(*documents, daemon))


@pytest.mark.parametrize("devices", [1, 2, 4])
def test_a_claim_that_does_not_divide_among_its_pods_takes_just_its_devices(devices):
    nodes = fleet(n=[A] * 5)
    owner = job("old", 3, template(CPU, priority=5, **named("x")), spec={"completionMode": "Indexed"})
    members = [indexed(owner, rank, "n", requests=CPU, spec=named("x")) for rank in range(3)]
    running = [owner, *members, claim("x", ask(devices), on="n", devices=[f"d{at}" for at in range(devices)])]
    assert cluster_of(*nodes, *running).workloads["default/old"].size == devices
    for count, is_room in ((5 - devices, True), (6 - devices, False)):
        decision = decide(*nodes, *running, *claiming(ask(count)))
        assert (victims_of(decision), decision.proof.optimal) == (set() if is_room else {"old"}, True)
        decisions = plan(*nodes, owner, claim("x", ask(devices)), *claiming(ask(count)))
        assert all(each.proof.optimal for each in decisions.values())
        assert isinstance(decisions["old"].outcome, Fit) == is_room


def test_two_workloads_that_share_a_claim_take_its_device_once():
    users = [pod(name, requests=CPU, spec=named("shared")) for name in ("one", "two")]
    decisions = plan(*fleet(a=[], b=[A]), claim("shared", ask()), *users)
    assert [nodes_of(each) for each in decisions.values()] == [["b"], ["b"]]


EXTENDED = device_class(extendedResourceName=GPU)


def test_an_extended_resource_is_served_by_devices_where_no_plugin_offers_it():
    nodes = [EXTENDED, *fleet(dra=[A, A])[1:], node("plugin", {GPU: 2})]
    ordinary = job("train", 2, template({GPU: 2}))
    assert proved_on(decide(*nodes, ordinary)) == ["dra", "plugin"]
    assert proved_wait(decide(*nodes, *claiming(ask(2), pods=2)))
    assert proved_wait(decide(*nodes, claim("kept", ask(), on="dra", devices=["d0"]), ordinary))


@pytest.mark.parametrize("owner", [None, obj("DaemonSet", "agent")])
def test_the_claim_of_an_extended_resource_is_not_counted_twice(owner):
    running = pod("old", "n", requests={GPU: 1}, owner=owner)
    marked = {"resource.kubernetes.io/extended-resource-claim": "true"}
    made = claim("x", ask(), on="n", devices=["d0"], owner=running, annotations=marked)
    documents = [EXTENDED, *fleet(n=[H, A])[1:], running, made]
    assert victims_of(decide(*documents, *claiming(ask()))) == set()
    outcome = decide(*documents, *claiming(ask(1, is_model(H)))).outcome
    assert isinstance(outcome, Wait) if owner else outcome.victims


def test_a_container_may_request_a_class_by_its_implicit_name():
    assert proved_on(decide(*fleet(a=[A], b=[A, A]), job("train", 1, template({CLASS: 2})))) == ["b"]


@pytest.mark.parametrize(("extended", "outcome"), [(GPU, Wait), ("", Fit)])
def test_a_claim_uses_the_quota_of_its_extended_resource_and_needs_no_other(extended, outcome):
    local, queue, flavor = queues("gpus")
    queue["spec"]["namespaceSelector"] = {}
    nodes = [
        device_class(extendedResourceName=extended),
        node("n", pool="gpus"),
        resource_slice("n", *[H] * 9),
    ]
    wanted = claim_template("t", ask(9, is_model(H)))
    queued = job("train", 1, template({}, **from_template("t")), labels={QUEUE: "lq"})
    assert isinstance(decide(local, queue, flavor, *nodes, wanted, queued).outcome, outcome)


@pytest.mark.parametrize("devices", [1, 8, 10])
def test_a_shared_claim_uses_quota_once(devices):
    local, queue, flavor = queues("gpus")
    queue["spec"]["namespaceSelector"] = {}
    documents = [local, queue, flavor, EXTENDED, node("n", pool="gpus"), resource_slice("n", *[H] * 10)]
    owner = job(
        "train", 3, template({}, **named("x")), labels={QUEUE: "lq"}, spec={"completionMode": "Indexed"}
    )
    decision, usage = decide(*documents, owner, claim("x", ask(devices))), ((("gpus", GPU), devices),)
    assert proved_wait(decision) if devices > 8 else decision.outcome.placement.usage == usage
    members = (indexed(owner, rank, "n", requests={}, spec=named("x")) for rank in range(3))
    allocated = claim("x", ask(devices), on="n", devices=[f"d{at}" for at in range(devices)])
    assert (
        cluster_of(*documents, owner, *members, allocated).workloads["default/train"].admission.usage == usage
    )


def test_a_claim_implies_no_toleration():
    nodes = [EXTENDED, node("n", taints=[{"key": GPU, "effect": "NoSchedule"}]), resource_slice("n", A)]
    assert "taint" in proved_wait(decide(*nodes, *claiming(ask())))
    assert proved_on(decide(*nodes, job("train", 1, template({GPU: 1})))) == ["n"]


def test_all_needs_a_complete_pool_with_every_device_free():
    nodes = [*fleet(a=[A, A], b=[], c=[A, A], d=[]), resource_slice("b", A, A, slices=2)]
    taken = claim("kept", ask(), on="a", devices=["d0"])
    assert proved_on(decide(*nodes, taken, *claiming(ask("All")))) == ["c"]
    assert proved_wait(decide(*nodes, taken, *claiming(ask("All"), pods=2)))


def test_all_takes_what_each_node_has():
    nodes = [*fleet(a=[A]), node("b", size="large"), resource_slice("b", A, A)]
    assert proved_on(decide(*nodes, *claiming(ask("All"), spec={"nodeSelector": {"size": "large"}}))) == ["b"]
    assert proved_on(decide(*nodes, *claiming(ask("All"), pods=2))) == ["a", "b"]
    assert proved_wait(decide(*nodes, *claiming(ask("All"), pods=3)))
    kept = claim("kept", ask(), on="b", devices=["d0"])
    assert proved_on(decide(*nodes, kept, *claiming(ask("All")))) == ["a"]


def test_alternatives_are_exact_where_no_node_mixes_their_devices():
    nodes = fleet(a=[A, A], b=[H, H], c=["T4", "T4"])
    either = [ask(2, is_model(H)), ask(2, is_model(A))]
    assert proved_on(decide(*nodes, *claiming(either, pods=2))) == ["a", "b"]
    assert proved_wait(decide(*nodes, *claiming(either, pods=3)))
    assert proved_on(decide(*nodes, *claiming([ask(1, is_model("B200")), ask(2, is_model(A))]))) == ["a"]
    unlike = [ask(1, is_model(H)), either[1]]
    assert proved_on(decide(*nodes, *claiming(unlike, pods=3))) == ["a", "b", "b"]
    assert proved_wait(decide(*nodes, *claiming(unlike, pods=4)))
    assert victims_of(decide(*nodes, *holding("old", "a", "d0"), *claiming(unlike, pods=3))) == {"old"}
    later = plan(*nodes, *claiming(unlike, pods=3), *claiming(ask(1, is_model(A)), name="z"))["z"]
    assert proved_wait(later)


def test_alternatives_on_one_node_are_taken_in_turn_and_named():
    nodes, either = fleet(a=[H, A, A, A], b=[A, A, A]), [ask(1, is_model(H)), ask(2, is_model(A))]
    decision = decide(*nodes, *claiming(either, pods=3))
    assert (sorted(nodes_of(decision)), decision.proof.optimal) == (["a", "a", "b"], False)
    assert isinstance(decide(*nodes, *claiming(either, pods=4)).outcome, Wait)


@pytest.mark.parametrize(
    ("rule", "bad", "good"), [("matchAttribute", "ABAB", "AAAB"), ("distinctAttribute", "AAAB", "ABAB")]
)
def test_an_attribute_constraint_is_judged_by_the_free_devices(rule, bad, good):
    constraints = [{rule: f"{DRIVER}/model"}]
    kept = [claim(name, ask(2), on=name, devices=["d2", "d3"]) for name in "ab"]
    for models, wanted in (({"a": bad, "b": good}, "b"), ({"a": good, "b": bad}, "a")):
        assert nodes_of(decide(*fleet(**models), *kept, *claiming(ask(2), constraints=constraints))) == [
            wanted
        ]
    two = claiming(ask(2), pods=2, constraints=constraints)
    assert sorted(nodes_of(decide(*fleet(a="AAAB", b="AAAB"), *two))) == ["a", "b"]


def test_match_attribute_is_exact_where_every_choice_meets_it():
    wanted = claiming(ask(2), constraints=[{"matchAttribute": f"{DRIVER}/model"}])
    assert proved_on(decide(*fleet(a=[A, H], b=[H, H, H]), *wanted)) == ["b"]
    assert proved_wait(decide(*fleet(a=[A, H]), *wanted))
    assert "matchAttribute" in left_out(*fleet(a=[A, A, H]), *wanted)


def test_a_tainted_device_needs_a_toleration():
    nodes = fleet(n=[device("d", taints=[{"key": "broken", "effect": "NoSchedule"}])])
    assert proved_wait(decide(*nodes, *claiming(ask())))
    tolerant = ask(tolerations=[{"key": "broken", "operator": "Exists"}])
    assert proved_on(decide(*nodes, *claiming(tolerant))) == ["n"]


def taint_rule(selector, effect="NoSchedule"):
    spec = {"deviceSelector": selector, "taint": {"key": "broken", "effect": effect}}
    return obj("DeviceTaintRule", "rule", spec, api_version="resource.k8s.io/v1alpha3")


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        (taint_rule({}), 0),
        (taint_rule({}, "None"), 3),
        (taint_rule(None), 3),
        (taint_rule({"driver": "other"}), 3),
        (taint_rule({"driver": DRIVER, "pool": "a"}, "NoExecute"), 1),
        (taint_rule({"pool": "a", "device": "d0"}), 2),
        (taint_rule({"deviceClassName": "missing"}), 3),
        (taint_rule({"deviceClassName": DRIVER, "selectors": selectors(is_model(H))}), 2),
    ],
)
def test_a_rule_taints_the_devices_that_it_selects(rule, left):
    nodes = fleet(a=[A, H], b=[A])
    assert (
        sum(each.allocatable.get(CLASS, 0) for each in cluster_of(*nodes, redacted(rule)).nodes.values())
        == left
    )
    tolerant = ask(tolerations=[{"key": "broken", "operator": "Exists"}])
    assert proved_on(decide(*nodes, rule, *claiming(tolerant, pods=3))) == ["a", "a", "b"]
    catalog, (read,) = live_catalog(*nodes), objects(rule)
    assert (
        bool(catalog.update([read]).changes)
        == bool(catalog.update(deletions=[read.key]).changes)
        == (left < 3)
    )


@pytest.mark.parametrize(
    ("fields", "name"),
    [({"consumesCounters": [{}]}, "partitionable"), ({"allowMultipleAllocations": True}, "multiple")],
)
def test_devices_that_cannot_be_counted_are_named(fields, name):
    documents = [*fleet(a=[], b=[device("d", **fields)]), *claiming(ask())]
    assert (nodes_of(decide(*documents)), name in left_out(*documents)) == (["b"], True)


def test_network_attached_devices_keep_pods_within_reach_and_are_named():
    reach = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "Exists"}]}]}
    nodes = [*fleet(a=[]), node("b", rack="r"), resource_slice("pool", A, nodeSelector=reach)]
    assert nodes_of(decide(*nodes, *claiming(ask()))) == ["b"]
    assert "network-attached" in left_out(*nodes, *claiming(ask()))
    assert isinstance(decide(*nodes, *claiming(ask(), pods=2)).outcome, Wait)


def test_what_is_missing_makes_it_wait_unless_the_input_has_no_device_class():
    user = claiming(ask())[1]
    assert "ResourceClaimTemplate train does not exist" in proved_wait(decide(*fleet(n=[A]), user))
    assert "DeviceClass tpu" in proved_wait(decide(*fleet(n=[A]), *claiming(ask(device_class="tpu"))))
    assert (nodes_of(decide(node("n"), user)), left_out(node("n"), user)) == (["n"], "resource claims")


def test_the_channel_of_a_compute_domain_keeps_nobody_waiting():
    spec = {"channel": {"resourceClaimTemplate": {"name": "train"}}}
    documents = [
        *fleet(a=[], b=[]),
        obj("ComputeDomain", "domain", spec, api_version="resource.nvidia.com/v1beta1"),
        claiming(ask(), pods=2)[1],
    ]
    assert isinstance(decide(*documents).outcome, Fit)
    driver = "compute-domain-default-channel.nvidia.com"
    channels = [device_class(driver), *(resource_slice(name, "channel", driver=driver) for name in "ab")]
    assert proved_on(decide(*documents, *channels)) == ["a", "b"]


@pytest.mark.parametrize(
    ("wanted", "field"),
    [
        (ask(1, "device.driver =="), "requests[0].exactly.selectors[0].cel.expression"),
        (ask(1, f"device.attributes['{DRIVER}'].nothing == 1"), "selectors[0].cel.expression: it fails on"),
        (ask(1, ""), "selectors[0].cel.expression"),
        (ask(-1), "exactly.count"),
        (ask("two"), "exactly.count"),
        (ask(33), "at most 32"),
        (ask(allocationMode="Some"), "allocationMode"),
        (ask(device_class=""), "deviceClassName"),
        ([], "requests[0]: set exactly one"),
    ],
)
def test_a_malformed_claim_makes_only_its_workload_invalid(wanted, field):
    decisions = plan(*fleet(n=[A]), *claiming(wanted), *claiming(ask(), name="other"))
    assert isinstance(decisions["train"].outcome, Invalid)
    assert "ResourceClaimTemplate train" in decisions["train"].outcome.message
    assert field in decisions["train"].outcome.message
    assert proved_on(decisions["other"]) == ["n"]


def test_a_count_beside_exactly_is_not_read_as_one_device():
    wanted = claiming(ask())
    wanted[0]["spec"]["spec"]["devices"]["requests"][0]["count"] = 8
    assert "requests[0].count: belongs under `exactly`" in decide(*fleet(n=[A]), *wanted).outcome.message


def test_a_selector_may_fail_on_a_node_that_the_pods_do_not_select():
    nodes = [*fleet(a=[{"name": "bare"}]), node("b", pool="gpus"), resource_slice("b", H)]
    wanted = claiming(ask(1, is_model(H)), spec={"nodeSelector": {"pool": "gpus"}})
    assert proved_on(decide(*nodes, *wanted)) == ["b"]


def test_a_pod_names_a_claim_or_a_template():
    user = job("train", 1, template(CPU, resourceClaims=[{"name": "devices"}]))
    assert "spec.resourceClaims[0]" in decide(*fleet(n=[A]), user).outcome.message


def test_a_claim_for_part_of_a_tpu_host_is_named():
    driver = "tpu.google.com"
    nodes = [device_class(driver), node("n"), resource_slice("n", *["v6e"] * 4, driver=driver)]
    assert proved_on(decide(*nodes, *claiming(ask("All", device_class=driver)))) == ["n"]
    assert "part of a TPU host" in left_out(*nodes, *claiming(ask(2, device_class=driver)))


def test_a_resource_quota_limits_the_claims_that_are_yet_to_be_made():
    hard = {f"{DRIVER}.deviceclass.resource.k8s.io/devices": 5}
    documents = [*fleet(n=[A] * 8), obj("ResourceQuota", "gpus", {"hard": hard}, api_version="v1")]
    assert proved_on(decide(*documents, *claiming(ask(2), pods=2))) == ["n", "n"]
    assert "ResourceQuota" in proved_wait(
        decide(*documents, claim("other", ask(2)), *claiming(ask(2), pods=2))
    )


def test_a_snapshot_keeps_no_driver_parameters():
    config = [{"opaque": {"driver": DRIVER, "parameters": {"token": "SECRET"}}}]
    made, stencil = claim("x", ask(), on="n", devices=["d0"]), claim_template("t", ask())
    for holder in (made["spec"], made["status"]["allocation"], stencil["spec"]["spec"]):
        holder["devices"]["config"] = config
    made["status"]["devices"] = [{"data": {"key": "SECRET"}}]
    stencil["spec"]["metadata"] = {"annotations": {"token": "SECRET"}}
    for each in (made, stencil, device_class(config=config)):
        assert "SECRET" not in str(redacted(each))
        assert objects(redacted(each))[0].body == objects(each)[0].body
        assert warnings_of(each) == ""


def live_catalog(*documents):
    catalog = manifests.Catalog()
    catalog.scheduler_filter = manifests.SchedulerFilter(frozenset(["default-scheduler"]))
    catalog.update(objects(*documents))
    return catalog


@pytest.mark.parametrize("before", [{}, {"on": "n", "devices": ["d0"]}], ids=["unallocated", "allocated"])
def test_nothing_changes_in_a_live_cluster_while_a_pod_is_being_bound(before):
    user = pod("train", requests=CPU, spec=named("x"))
    catalog = live_catalog(*fleet(n=[A]), user, claim("x", ask(), **before))
    assert catalog.update(objects(claim("x", ask(), on="n", devices=["d0"], users=["train"]))).changes == []


def test_in_a_live_cluster_the_devices_of_a_pod_that_has_left_are_free_at_once():
    catalog = live_catalog(*fleet(n=[A]), *holding("old", "n", "d0"))
    update = catalog.update(deletions=[manifests.Key("", "Pod", "default", "old")])
    assert [change.name for change in update.changes] == ["default/old"]
