"""The nodes that a pod's volumes allow."""

import json
import random

import pytest

from slicewright import Scheduler, manifests
from slicewright.model import Cluster, Fit, Invalid, Policy, Preempt, Wait
from tests.builders import GPU, NOW
from tests.manifests.documents import cluster_of, gang_of, job, obj, objects, pod, redacted, sole, template
from tests.manifests.owners import owner_of
from tests.manifests.storage_objects import (
    DRIVER,
    HOST,
    ZONE,
    bound,
    capacity,
    claim,
    claim_spec,
    csi_driver,
    csi_node,
    ephemeral,
    mounts,
    storage_class,
    volume,
)

NAMES = ("a1", "a2", "b1", "b2", "c1")
NODES = [
    obj("Node", name, status={"allocatable": {GPU: 8, "cpu": 64, "memory": "1Ti"}}, labels=labels)
    for name in NAMES
    for labels in [{ZONE: name[0], HOST: name}]
]
DATA = mounts("data")
LOCAL = storage_class(provisioner="kubernetes.io/no-provisioner")
WHOLE_NODE = {GPU: 8}


def plan(*documents):
    scheduler = Scheduler(Policy(preempt_without_queues=True), cluster_of(*NODES, *documents))
    return scheduler.plan(scheduler.pending(), NOW)


def decide(*documents):
    (decision,) = plan(*documents)
    return decision


def placed(decision):
    assert isinstance(decision.outcome, Fit | Preempt), decision.outcome
    return [node for each in decision.outcome.placement.pod_sets for node in each.nodes]


def using(spec=DATA, pods=1, requests=None, name="train", **more):
    return job(name, pods, template(requests, **spec, **more))


def allowed(*documents, spec=DATA):
    """Return the nodes that take a pod with these volumes. Each answer must be proved."""
    decisions = {name: decide(using(spec, nodeSelector={HOST: name}), *documents) for name in NAMES}
    assert all(each.proof.optimal for each in decisions.values())
    return " ".join(name for name, each in decisions.items() if isinstance(each.outcome, Fit))


def test_a_bound_claim_allows_the_nodes_that_reach_its_volume():
    assert allowed(*bound(where={ZONE: "b"})) == "b1 b2"
    assert allowed(*bound()) == " ".join(NAMES)
    assert (
        allowed(*bound(where={ZONE: "b"}), *bound("more", {HOST: "b2"}), spec=mounts("data", "more")) == "b2"
    )


@pytest.mark.parametrize("label", [ZONE, "failure-domain.beta.kubernetes.io/zone"])
def test_a_volumes_zone_label_binds_the_nodes_that_have_a_zone(label):
    assert allowed(*bound(labels={label: "a__c"})) == "a1 a2 c1"
    unlabelled = obj("Node", "plain", status={"allocatable": {GPU: 8}})
    assert placed(decide(using(), unlabelled, *bound(labels={label: "z"}))) == ["plain"]


def test_gpus_are_freed_only_where_the_volume_is():
    busy = [pod(name, name, requests=WHOLE_NODE, started=10 if name == "a1" else 900) for name in NAMES]
    decision = decide(*busy, using(requests=WHOLE_NODE, priority=9), *bound(where={ZONE: "c"}))
    assert [each.workload for each in decision.outcome.victims] == ["default/c1"] and decision.proof.optimal


@pytest.mark.parametrize(
    ("documents", "why"),
    [
        ([claim("other")], "does not exist"),
        ([csi_node("a1", uid="u")], "does not exist"),
        ([claim(metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})], "is being deleted"),
        ([claim(phase="Lost", volumeName="gone")], "has lost its volume"),
        ([claim(), storage_class(mode="Immediate")], "is not bound to a volume yet"),
        ([claim(storage_class="")], "is not bound to a volume yet"),
        ([claim(volumeName="pv"), volume("pv"), storage_class()], "is not bound to a volume yet"),
        ([claim(), storage_class("other")], "is not bound, and there is no StorageClass fast"),
        ([bound()[0], volume("other")], "names PersistentVolume pv-data, which does not exist"),
        (
            [claim(), LOCAL, volume("small", size="1Gi")],
            "has no free PersistentVolume, and StorageClass fast provisions none",
        ),
        (
            [claim(), storage_class(), csi_driver(True)],
            "has no free PersistentVolume, and StorageClass fast has no capacity for it",
        ),
    ],
)
def test_a_claim_that_allows_no_node_is_named(documents, why):
    decision = decide(using(), *documents)
    assert decision.outcome.message == f"PersistentVolumeClaim data {why}" and decision.proof.optimal


@pytest.mark.parametrize(
    ("documents", "why"),
    [
        ([], "is not in the input"),
        ([claim()], "has a StorageClass that is not in the input"),
        (bound()[:1], "has a PersistentVolume that is not in the input"),
        ([claim(), LOCAL], "needs a PersistentVolume, and the input has none"),
    ],
)
def test_a_kind_that_a_file_leaves_out_is_not_evaluated_but_is_missing_from_a_cluster(documents, why):
    decision = decide(using(), *documents)
    assert isinstance(decision.outcome, Fit)
    assert decision.unevaluated == (f"the nodes of PersistentVolumeClaim data, which {why}",)
    live = gang_of(using(), *documents, is_live=True).workload
    assert live.cannot_start.startswith("PersistentVolumeClaim data") and not live.unevaluated


def test_a_claim_and_a_volume_that_are_yet_to_be_applied_bind_if_one_names_the_other():
    assert allowed(claim(phase=None, volumeName="pv"), volume("pv", {ZONE: "c"})) == "c1"
    kept = volume("pv", {ZONE: "c"}, claimRef={"namespace": "default", "name": "data"})
    assert allowed(claim(phase=None, storage_class=""), kept) == "c1"


def test_a_volume_is_provisioned_within_the_allowed_topologies_and_the_published_capacity():
    assert allowed(claim(), storage_class()) == " ".join(NAMES)
    zonal = [claim(), storage_class(zones="ab")]
    assert allowed(*zonal) == "a1 a2 b1 b2"
    published = [capacity("a", "1Ti", maximumVolumeSize="9Gi"), capacity("b", "10Gi"), capacity("c", "1Ti")]
    assert allowed(*zonal, *published, csi_driver(True)) == allowed(*zonal, *published) == "b1 b2"
    assert allowed(*zonal, *published, csi_driver(False)) == "a1 a2 b1 b2"
    assert allowed(*zonal, volume("free", {ZONE: "c"})) == " ".join(NAMES)


def test_a_claim_that_is_being_provisioned_allows_only_its_selected_node():
    selected = claim(metadata={"annotations": {"volume.kubernetes.io/selected-node": "b2"}})
    assert allowed(selected, storage_class()) == "b2"


def test_a_claim_with_no_class_gets_the_newest_default():
    marked = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    old = storage_class("old", zones="a", creationTimestamp="2020-01-01T00:00:00Z", **marked)
    new = storage_class("new", zones="c", creationTimestamp="2021-01-01T00:00:00Z", **marked)
    assert allowed(old, new, storage_class(zones="b"), spec=ephemeral(storage_class=None)) == "c1"


@pytest.mark.parametrize(
    "unfit",
    [
        {"size": "9Gi"},
        {"phase": "Released"},
        {"storageClassName": "slow"},
        {"accessModes": ["ReadOnlyMany"]},
        {"volumeMode": "Block"},
        {"labels": {"tier": "cold"}},
        {"claimRef": {"namespace": "default", "name": "other"}},
    ],
)
def test_only_a_free_volume_that_suits_the_claim_counts(unfit):
    hot = {"labels": {"tier": "hot"}}
    volumes = volume("one", {HOST: "a1"}, **hot | unfit), volume("two", {HOST: "b2"}, **hot)
    assert allowed(claim(selector={"matchLabels": hot["labels"]}), LOCAL, *volumes) == "b2"


def test_each_local_volume_goes_to_one_pod():
    disks = [LOCAL, *(volume(name, {HOST: name}) for name in ("a2", "b1", "c1"))]
    first, second, third = plan(
        *disks, *(using(ephemeral(), size, name=f"j{size}{at}") for at, size in enumerate((2, 2, 1)))
    )
    started = [
        node for each in (first, second, third) if isinstance(each.outcome, Fit) for node in placed(each)
    ]
    assert sorted(started) == ["a2", "b1", "c1"]
    assert all(each.proof.optimal for each in (first, second, third))
    assert placed(decide(*disks, claim(), using(pods=3))) in (["a2"] * 3, ["b1"] * 3, ["c1"] * 3)


def test_free_volumes_that_may_run_out_are_not_evaluated():
    disks = [LOCAL, *(volume(f"{name}-{at}", {HOST: name}) for name in ("a1", "b1") for at in range(2))]
    assert decide(*disks, using(ephemeral(), 2)).proof.optimal
    left_out = decide(*disks, using(ephemeral(), 3)).unevaluated
    assert left_out == ("whether each claim gets a free volume of class fast",)


def test_pods_that_share_an_unbound_claim_go_where_one_volume_reaches():
    shared = [claim(), storage_class(), csi_node("a1")]
    assert len({node[0] for node in placed(decide(*shared, using(pods=2, requests=WHOLE_NODE)))}) == 1
    three = using(pods=3, requests=WHOLE_NODE)
    too_many = decide(*shared, three)
    assert isinstance(too_many.outcome, Wait) and too_many.proof.optimal
    anywhere = decide(claim(), storage_class(), csi_node("a1", keys=()), three)
    assert placed(anywhere) and anywhere.proof.optimal
    assert placed(decide(*shared, using(ephemeral(), 3, WHOLE_NODE)))


def test_the_replicas_of_a_deployment_follow_the_first_user_of_their_unbound_claim():
    replicas = obj("Deployment", "web", {"replicas": 3, "template": template(WHOLE_NODE, **DATA)})
    first, second, third = plan(replicas, claim(), storage_class(zones="ab"))
    assert placed(first)[0][0] == placed(second)[0][0]
    assert isinstance(third.outcome, Wait) and third.proof.optimal
    disks = [volume(name, {HOST: name}) for name in ("a2", "c1")]
    both = plan(using(name="one"), using(name="two"), claim(), LOCAL, *disks)
    assert placed(both[0]) == placed(both[1])


@pytest.mark.parametrize("name", ["", "manual"])
def test_a_claim_that_is_yet_to_be_applied_goes_where_a_free_volume_suits_it(name):
    disk = volume("disk", {ZONE: "c"}, storageClassName=name)
    decision = decide(using(), claim(storage_class=name, phase=None), disk)
    assert placed(decision) == ["c1"] and "yet to be bound to a free volume" in decision.unevaluated[0]
    assert isinstance(decide(using(), claim(storage_class=name), disk, LOCAL).outcome, Wait)


@pytest.mark.parametrize("documents", [[claim()], [claim(mode="ReadWriteMany"), csi_node("a1")]])
def test_the_reach_of_a_shared_volume_that_nothing_tells_is_not_evaluated(documents):
    left_out = decide(*documents, storage_class(), using(pods=2)).unevaluated
    assert left_out == ("the nodes that will reach PersistentVolumeClaim data, which its pods share",)


def test_a_future_claim_that_is_bound_at_once_is_evaluated_only_if_its_driver_has_no_topology():
    documents = using(ephemeral()), storage_class(mode="Immediate")
    assert "bound before its pod has a node" in decide(*documents, csi_node("a1")).unevaluated[0]
    assert decide(*documents, csi_node("a1", keys=())).proof.optimal


def test_an_ephemeral_claim_counts_once_it_exists():
    waiting = pod("p", spec=ephemeral(), uid="u")
    assert placed(decide(waiting, storage_class(zones="a"), *bound("p-scratch", {ZONE: "c"}))) == ["c1"]


def test_a_claim_for_one_pod_waits_for_its_user_or_evicts_it():
    single, user = bound(mode="ReadWriteOncePod"), pod("user", "a1", spec=DATA)
    assert allowed(*single, user) == ""
    assert (
        "ruled out by the sharing of PersistentVolumeClaim data"
        in decide(*single, user, using()).outcome.message
    )
    assert allowed(*single, pod("user", "a1", spec=DATA, namespace="other")) == " ".join(NAMES)
    assert allowed(*bound(), user) == " ".join(NAMES)
    daemon = pod("daemon", "a1", spec=DATA, owner=obj("DaemonSet", "d"))
    assert isinstance(decide(*single, daemon, using(priority=9)).outcome, Wait)
    assert [each.workload for each in decide(*single, user, using(priority=9)).outcome.victims] == [
        "default/user"
    ]
    assert isinstance(decide(*single, using(pods=2)).outcome, Wait)
    assert [type(each.outcome) for each in plan(*single, using(name="a"), using(name="b"))] == [Fit, Wait]


@pytest.mark.parametrize(
    ("kind", "source", "readers_share"),
    [
        ("gcePersistentDisk", {"pdName": "d"}, True),
        ("awsElasticBlockStore", {"volumeID": "d"}, False),
        ("iscsi", {"iqn": "d"}, True),
        ("rbd", {"monitors": ["m"], "image": "d"}, True),
    ],
)
def test_two_users_of_an_inline_disk_keep_off_one_node(kind, source, readers_share):
    writer, reader = (
        {"volumes": [{"name": "d", kind: source | {"readOnly": each}}]} for each in (False, True)
    )
    for running, pending in ((writer, reader), (reader, writer), (reader, reader)):
        found = allowed(pod("user", "a1", spec=running, namespace="other"), spec=pending)
        assert found == " ".join(NAMES[0 if readers_share and running is pending else 1 :])


def test_a_node_attaches_only_so_many_volumes_of_a_driver():
    limits = [csi_node("a1", 1), csi_node("a2", 2), csi_node("b1", 0), csi_node("b2", 0, driver="other")]
    users = [pod(name, name, spec=mounts(name)) for name in ("a1", "a2")]
    documents = [*limits, *users, *bound("a1"), *bound("a2"), storage_class()]
    assert allowed(*documents, spec=ephemeral()) == "a2 b2 c1"
    urgent = decide(*documents, using(ephemeral(), priority=9, nodeSelector={HOST: "a1"}))
    assert [each.workload for each in urgent.outcome.victims] == ["default/a1"]
    assert isinstance(decide(*documents, using(ephemeral(), 2, nodeSelector={HOST: "a2"})).outcome, Wait)


def test_an_inline_disk_counts_against_the_driver_that_serves_it():
    disk = {"volumes": [{"name": "d", "azureDisk": {"diskName": "d"}}]}
    assert allowed(csi_node("a1", 0, driver="disk.csi.azure.com"), spec=disk) == "a2 b1 b2 c1"


def test_a_shared_volume_is_attached_once_and_is_named_where_a_limit_is_near():
    documents = [*bound(mode="ReadOnlyMany"), using(pods=8, nodeSelector={HOST: "a1"})]
    roomy = decide(*documents, csi_node("a1", 1))
    assert placed(roomy) == ["a1"] * 8 and roomy.proof.optimal
    near = decide(*documents, csi_node("a1", 1), pod("user", "a1", spec=mounts("own")), *bound("own"))
    assert isinstance(near.outcome, Wait)
    assert near.unevaluated == (f"the attach limit of {DRIVER} for volumes that pods share",)


TEMPLATES = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim_spec()}]}


def test_each_ordinal_of_a_stateful_set_has_its_own_claim():
    spec = {"replicas": 3, "ordinals": {"start": 5}, "template": template(**mounts("data")), **TEMPLATES}
    documents = [obj("StatefulSet", "db", spec), storage_class(zones="c")]
    documents += [*bound("data-db-5", {HOST: "b2"}), *bound("data-db-7", {HOST: "a1"})]
    assert placed(decide(*documents)) == ["b2", "c1", "a1"]
    index = {"apps.kubernetes.io/pod-index": "7"}
    last = pod("db-7", spec=mounts("data-db-7"), owner=documents[0], labels=index)
    assert sorted(placed(decide(*documents, last))) == ["a1", "b2", "c1"]


@pytest.mark.parametrize("leader", [{}, {"leaderTemplate": template()}])
def test_each_pod_of_a_leader_worker_set_has_its_own_claim(leader):
    group = {"size": 3, "workerTemplate": template(), **leader, **TEMPLATES}
    kept = [*bound("data-serve-0", {HOST: "b2"}), *bound("data-serve-0-2", {HOST: "a1"})]
    owner = obj("LeaderWorkerSet", "serve", {"leaderWorkerTemplate": group})
    assert placed(decide(owner, storage_class(zones="c"), *kept)) == ["b2", "c1", "a1"]


SPARK = "spark.kubernetes.driver.volumes.persistentVolumeClaim.data.options"


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("VolcanoJob", {"volumes": [{"mountPath": "/d", "volumeClaimName": "data"}]}),
        ("VolcanoJob", {"volumes": [{"mountPath": "/d", "volumeClaim": claim_spec()}]}),
        ("SparkApplication", {"sparkConf": {f"{SPARK}.claimName": "data"}}),
        (
            "SparkApplication",
            {"sparkConf": {f"{SPARK}.claimName": "OnDemand", f"{SPARK}.storageClass": "fast"}},
        ),
        ("SparkApplication", {"driver": {"template": {"spec": DATA}}}),
        ("SparkApplication", DATA | {"driver": {"volumeMounts": [{"name": "data", "mountPath": "/d"}]}}),
    ],
)
def test_the_claims_that_an_owner_adds_count(kind, spec):
    decision = decide(owner_of(kind, spec), *bound(where={ZONE: "c"}), storage_class(zones="c"))
    assert placed(decision)[0] == "c1" and not decision.unevaluated


def test_a_spark_volume_that_no_pod_mounts_does_not_count():
    assert not sole(owner_of("SparkApplication", DATA)).unevaluated


def test_the_claims_that_an_owner_has_yet_to_make_need_quota():
    owner = obj("StatefulSet", "db", {"replicas": 3, "template": template(), **TEMPLATES})
    for resource, enough, too_little in (
        ("requests.storage", "30Gi", "29Gi"),
        ("fast.storageclass.storage.k8s.io/persistentvolumeclaims", 3, 2),
    ):
        for hard, outcome in ((enough, Fit), (too_little, Wait)):
            quota = obj("ResourceQuota", "q", {"hard": {resource: hard}}, api_version="v1")
            assert isinstance(decide(owner, storage_class(), *bound("data-db-0"), quota).outcome, outcome)


def test_a_running_pod_keeps_the_nodes_of_its_claim_for_its_replacement():
    (info,) = sole(pod("p", "a1", spec=DATA), *bound(where={ZONE: "a"})).pod_sets[0].pods
    assert [each.values for (term,) in info.node_selectors for each in term] == [("a",)]
    assert not sole(pod("p", "a1", spec=DATA)).unevaluated


@pytest.mark.parametrize(
    ("documents", "field"),
    [
        (
            [using({"volumes": [{"name": "d", "persistentVolumeClaim": {}}]})],
            "volumes[0].persistentVolumeClaim",
        ),
        ([using(ephemeral(size="big"))], "volumeClaimTemplate.spec.resources.requests[storage]"),
        ([using(), claim(mode="ReadWriteOnly")], "PersistentVolumeClaim data: spec.accessModes[0]"),
        ([using(), claim(), storage_class(mode="Later")], "StorageClass fast: volumeBindingMode"),
        ([using(), *bound(where={"": "a"})], "PersistentVolume pv-data: spec.nodeAffinity.required"),
    ],
)
def test_a_malformed_claim_makes_only_its_workload_invalid(documents, field):
    outcomes = {each.workload: each.outcome for each in plan(*documents, job("plain"))}
    assert isinstance(outcomes["default/plain"], Fit)
    assert isinstance(outcomes["default/train"], Invalid) and field in outcomes["default/train"].message


@pytest.mark.parametrize("source", ["persistentVolumeClaim", "ephemeral", "rbd"])
def test_a_volume_of_which_an_earlier_snapshot_kept_only_the_kind_is_not_evaluated(source):
    decision = decide(using({"volumes": [{source: {}}]}), claim("other"))
    assert placed(decision) and "not named in the input" in decision.unevaluated[0]


def test_redaction_drops_the_options_of_volumes_and_classes():
    secret = {"password": "hunter2"}
    rbd = {"volumes": [{"name": "d", "rbd": {"image": "d", "keyring": "hunter2"}}]}
    for each in (
        volume("pv", csi={"driver": DRIVER, "volumeAttributes": secret}, mountOptions=["hunter2"]),
        storage_class() | {"parameters": secret, "mountOptions": ["hunter2"]},
        claim(metadata={"annotations": secret}),
        using(rbd),
    ):
        assert "hunter2" not in json.dumps(redacted(each))


def test_a_change_rebuilds_only_the_gangs_that_read_it():
    catalog = manifests.Catalog()
    gangs = [
        using(name="bound"),
        using(mounts("more"), name="other"),
        using(ephemeral(), name="new"),
        job("plain"),
    ]
    catalog.update(objects(*gangs, *bound(), *bound("more"), LOCAL, volume("free")))

    def rebuilt(document):
        before = {name: catalog.gang(f"default/{name}") for name in ("bound", "other", "new", "plain")}
        catalog.update(objects(document))
        return [name for name, gang in before.items() if catalog.gang(f"default/{name}") is not gang]

    assert rebuilt(bound(where={ZONE: "a"})[1]) == ["bound"]
    assert rebuilt(volume("second")) == ["new"]
    assert rebuilt(claim("unused")) == rebuilt(volume("slow", storageClassName="slow")) == []


@pytest.mark.parametrize("seed", range(20))
def test_the_entities_do_not_depend_on_the_order_of_changes(seed):
    rng = random.Random(seed)
    quota = obj("ResourceQuota", "q", {"hard": {"pods": 9, "requests.storage": "1Ti"}}, api_version="v1")
    choices = objects(
        *NODES[:2],
        *(
            using(pods=2),
            using(ephemeral(), 2, name="new"),
            pod("u1", "a1", spec=DATA),
            pod("u2", "a1", spec=DATA),
        ),
        *(
            pod("u2", "a2", spec=DATA),
            claim(),
            *bound(),
            *bound(mode="ReadWriteOncePod"),
            volume("free", {HOST: "a1"}),
        ),
        *(LOCAL, storage_class(zones="a"), capacity("a", "1Ti"), csi_driver(True), quota),
        *(csi_node("a1", 2), csi_node("a1", 9, uid="u"), csi_node("a2")),
    )
    catalog, cluster, present = manifests.Catalog(), Cluster(), {}
    for _ in range(60):
        each = rng.choice(choices)
        if rng.random() < 0.3:
            present.pop(each.key, None)
            update = catalog.update(deletions=[each.key])
        else:
            present[each.key] = each
            update = catalog.update([each])
        for change in update.changes:
            cluster.apply(change)
        afresh = Cluster(manifests.Catalog().update(present.values()).changes)
        assert {(type(one), one.name): one for one in cluster} == {
            (type(one), one.name): one for one in afresh
        }
