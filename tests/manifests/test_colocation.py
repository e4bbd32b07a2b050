"""Exclusive topology and static TPU slices: which pods must share a domain, and which may not."""

import pytest

from slicewright.manifests.kinds.pod_controller import hashed_name
from slicewright.model import Requirement
from slicewright.model.matching import term_accepts
from slicewright.model.names import SLICE_NAME_LABEL, SLICE_SHAPE_LABEL, TPU
from tests.manifests.documents import (
    SHAPE,
    cluster_of,
    gang_of,
    job,
    obj,
    pod,
    priority_class,
    sole,
    template,
)
from tests.manifests.owners import owner_of, replicated
from tests.manifests.test_pod_rules import INDEX, REQUIRED, near

POOL = "cloud.google.com/gke-nodepool"
JOB_SET, LWS = "jobset.sigs.k8s.io", "leaderworkerset.sigs.k8s.io"
EXCLUSIVE = f"alpha.{JOB_SET}/exclusive-topology"


def groups(workload, key):
    """Return each pod's group, as a letter, with a space between pod sets. A pod that is free has a dot."""
    assert (workload.error, workload.unevaluated) == ("", ())
    letters, words = {}, []
    for pod_set in workload.pod_sets:
        words.append("")
        for rank in range(pod_set.count):
            info, layer = pod_set.pod(rank), pod_set.exclusive
            found = [term.selector for term in info.affinity if term.topology_key == key]
            assert all(term_accepts(each, dict(info.labels)) for each in found)
            found += [(pod_set.name, rank // layer.size)] if layer and layer.level == key else []
            words[-1] += letters.setdefault(found[0], chr(ord("a") + len(letters))) if found else "."
    return " ".join(words)


def repels(one, other, pod_set=-1, rank=0):
    """Whether the first pod of `one` keeps a pod of `other` away."""
    labels = dict(other.pod_sets[pod_set].pod(rank).labels)
    return any(
        term_accepts(term.selector, labels)
        and (term.namespace_selector == () or one.namespace == other.namespace)
        for term in one.pod_sets[0].pod(0).anti_affinity
    )


def jobs(replicas, pods, pod_template=None, name="workers", **options):
    return replicated(
        name, {"parallelism": pods, "template": pod_template or template()}, replicas=replicas, **options
    )


def job_set(*listed, key="rack", name="train", annotations=None, **options):
    annotations = ({EXCLUSIVE: key} if key else {}) | (annotations or {})
    return obj("JobSet", name, {"replicatedJobs": list(listed)}, annotations=annotations, **options)


def lws(size, worker=None, leader=None, *, parts=None, replicas=1, namespace="default", **keys):
    group = {
        "size": size,
        "workerTemplate": worker or template(),
        "leaderTemplate": leader,
        "subGroupPolicy": parts,
    }
    names = {"whole": "exclusive-topology", "part": "subgroup-exclusive-topology"}
    spec = {"replicas": replicas, "leaderWorkerTemplate": group}
    annotations = {f"{LWS}/{names[name]}": key for name, key in keys.items()}
    return owner_of("LeaderWorkerSet", spec, annotations=annotations, namespace=namespace)


def tpu(shape="4x4", chips=4, **spec):
    return template({TPU: chips}, nodeSelector={SLICE_SHAPE_LABEL: shape} | spec.pop("selector", {}), **spec)


HALVES = {"subGroupSize": 2}
TOGETHER = template(**near(topologyKey="zone")) | {"metadata": {"labels": {"app": "web"}}}


@pytest.mark.parametrize(
    ("owner", "expected"),
    [
        (job_set(jobs(1, 3)), "aaa"),
        (job_set(jobs(2, 2), jobs(1, 1, name="head")), "aabb c"),
        (job_set(jobs(1, 2, annotations={EXCLUSIVE: "host"}), jobs(1, 2, name="b")), ".. aa"),
        (job_set(jobs(1, 2, annotations={EXCLUSIVE: "rack"}), jobs(1, 2, name="b"), key=""), "aa .."),
        (job_set(jobs(1, 2, TOGETHER)), "aa"),
        (lws(3, whole="rack"), "aaa"),
        (lws(3, leader=template(), whole="rack"), "a aa"),
        (lws(3, TOGETHER, TOGETHER, whole="rack"), "a aa"),
        (lws(4, parts=HALVES), "...."),
        (lws(4, parts=HALVES, part="rack"), "aabb"),
        (lws(5, parts=HALVES, part="rack"), "aaabb"),
        (lws(4, leader=template(), parts=HALVES, part="rack"), "a abb"),
        (lws(5, parts=HALVES | {"subGroupPolicyType": "LeaderExcluded"}, part="rack"), ".aabb"),
        (
            lws(5, leader=template(), parts=HALVES | {"subGroupPolicyType": "LeaderExcluded"}, part="rack"),
            ". aabb",
        ),
        (lws(4, parts=HALVES, part="host", whole="rack"), "aaaa"),
    ],
)
def test_each_exclusive_group_has_one_domain(owner, expected):
    assert groups(sole(owner), "rack") == expected


def test_subgroups_repel_each_other():
    workload = sole(lws(4, leader=template(), parts=HALVES, part="rack"))
    assert [repels(workload, workload, rank=rank) for rank in range(3)] == [False, True, True]


URGENT = template(priorityClassName="high")


@pytest.mark.parametrize(
    ("other", "is_repelled"),
    [
        (job_set(jobs(1, 1), name="other"), True),
        (job_set(jobs(1, 1), name="other", key="", namespace="far"), True),
        (job_set(jobs(1, 1, URGENT), name="other"), False),
        (job("other"), False),
    ],
)
def test_an_exclusive_job_repels_the_jobs_of_job_sets_of_its_priority(other, is_repelled):
    workloads = dict(
        cluster_of(job_set(jobs(1, 2), jobs(1, 1, name="b")), other, priority_class("high", 9)).workloads
    )
    own, (found,) = workloads.pop("default/train"), workloads.values()
    assert repels(own, found) == is_repelled
    assert (repels(own, own, 0), repels(own, own, 1)) == (False, True)


def test_an_exclusive_group_repels_the_other_groups_of_its_namespace():
    found = cluster_of(lws(2, leader=template(), replicas=2, whole="rack"), lws(2, namespace="far")).workloads
    own = found["default/train-0"]
    assert {name: repels(own, each) for name, each in found.items()} == {
        "default/train-0": False,
        "default/train-1": True,
        "far/train-0": False,
    }


def created(owner, replica, index, node="", key="rack", requests=None, annotations=None):
    """Return a pod of a JobSet as its webhook leaves it."""
    own = hashed_name("default", f"train-workers-{replica}")
    labels = {"jobset-name": "train", "replicatedjob-name": "workers", "job-index": str(replica)}
    labels = {
        f"{JOB_SET}/{name}": value for name, value in (labels | {"job-key": own, "priority": "0"}).items()
    }

    def terms(*listed):
        expressions = [
            {"key": f"{JOB_SET}/{name}", "operator": op, "values": values} for name, op, *values in listed
        ]
        return {
            REQUIRED: [
                {
                    "labelSelector": {"matchExpressions": expressions},
                    "topologyKey": key,
                    "namespaceSelector": {},
                }
            ]
        }

    others = terms(("job-key", "Exists"), ("job-key", "NotIn", own), ("priority", "In", "0"))
    affinity = {"podAffinity": terms(("job-key", "In", own)), "podAntiAffinity": others}
    spec = {"nodeSelector": {key: f"r{replica}"}} if index else {"affinity": affinity}
    name = f"train-workers-{replica}-{index}"
    options = {"requests": requests, "annotations": annotations or {}}
    return pod(name, node, owner=owner, uid=name, labels=labels | {INDEX: str(index)}, spec=spec, **options)


def test_the_pods_of_an_exclusive_job_set_are_all_alike():
    owner = job_set(jobs(3, 2))
    (declared,) = sole(owner).pod_sets
    workload = sole(owner, created(owner, 0, 0), created(owner, 1, 0), created(owner, 1, 1))
    (found,) = workload.pod_sets
    assert (groups(workload, "rack"), len(found.pods), found.node_filter.selector) == ("aabbcc", 1, ())
    assert found.pod(0).anti_affinity == declared.pod(0).anti_affinity


def test_a_running_exclusive_job_repels_a_new_one_and_stays_whole():
    owner = job_set(jobs(2, 2))
    done = created(owner, 0, 1, "a") | {"status": {"phase": "Succeeded"}}
    pods = created(owner, 0, 0, "a"), done, created(owner, 1, 0, "b"), created(owner, 1, 1, "c")
    found = cluster_of(owner, *pods, job_set(jobs(1, 1), name="new", key="")).workloads
    running = found["default/train"]
    assert (groups(running, "rack"), running.admission.assignments[0].nodes) == ("aabb", ("a", "", "b", "c"))
    assert repels(running, found["default/new"])
    assert not repels(running, running, rank=3)


def test_without_its_owner_a_pod_keeps_the_terms_of_the_webhook():
    info = sole(created(job_set(), 0, 0, "a")).pod_sets[0].pod(0)
    assert [term.topology_key for term in info.affinity + info.anti_affinity] == ["rack", "rack"]


@pytest.mark.parametrize(("key", "expected"), [(SLICE_NAME_LABEL, ".."), (POOL, "aa")])
def test_a_dynamic_slice_is_exclusive_only_by_slice(key, expected):
    shape = {"requests": {TPU: 4}, "annotations": {SHAPE: "2x2x2"}}
    owner = job_set(jobs(1, 2, template(**shape)), key=key)
    for workload in (sole(owner), sole(owner, created(owner, 0, 0, key=key, **shape))):
        assert groups(workload, key) == expected
        assert len(workload.pod_sets[0].pod(0).anti_affinity) == (key == POOL)


def test_nodes_that_are_labelled_beforehand_replace_the_terms():
    (found,) = sole(job_set(jobs(2, 1), annotations={f"alpha.{JOB_SET}/node-selector": "true"})).pod_sets
    assert [each.node_selectors for each in found.pods] == [
        (((Requirement(f"alpha.{JOB_SET}/namespaced-job", "In", (f"default_train-workers-{at}",)),),),)
        for at in range(2)
    ]
    assert [each.key for each in found.node_filter.tolerations] == [f"alpha.{JOB_SET}/no-schedule"]
    assert (found.exclusive, found.pod(0).anti_affinity) == (None, ())


@pytest.mark.parametrize(
    ("owner", "error"),
    [
        (job_set(jobs(1, 1), key="a b"), f"metadata.annotations[{EXCLUSIVE}]"),
        (job_set(jobs(1, 2, template(**near()))), "could never be scheduled"),
        (lws(2, parts={"subGroupSize": 0}), "subGroupPolicy.subGroupSize"),
    ],
)
def test_exclusive_topology_that_cannot_work(owner, error):
    assert error in sole(owner).error


def among(*shapes):
    term = {"matchExpressions": [{"key": SLICE_SHAPE_LABEL, "operator": "In", "values": list(shapes)}]}
    return template({TPU: 4}, affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}})


def ray(replicas, hosts):
    group = {"groupName": "tpu", "replicas": replicas, "numOfHosts": hosts, "template": tpu()}
    return owner_of("RayCluster", {"workerGroupSpecs": [group]})


def pytorch(workers):
    specs = {"Master": {"template": tpu()}, "Worker": {"replicas": workers, "template": tpu()}}
    return owner_of("PyTorchJob", {"pytorchReplicaSpecs": specs})


def queued(count, **fields):
    return obj("Workload", "w", {"podSets": [{"count": count, "template": tpu(), **fields}]})


@pytest.mark.parametrize(
    ("owner", "expected", "is_partial"),
    [
        (job(pods=4, pod_template=tpu()), "aaaa", False),
        (job(pods=4, pod_template=tpu("2x2x2")), "aabb", False),
        (job(pods=4, pod_template=tpu("2x2x2", 2)), "aaaa", False),
        (job(pods=4, pod_template=among("4x4", "4x8")), "aaaa", False),
        (
            job(pods=2, pod_template=tpu("2x4", selector={"cloud.google.com/gke-accelerator-count": "4"})),
            "aa",
            False,
        ),
        (job(pods=2, pod_template=tpu("2x4", 8)), "..", False),
        (
            job(pods=2, pod_template=tpu("2x4", selector={"cloud.google.com/gke-accelerator-count": "8"})),
            "..",
            False,
        ),
        (job(pods=2, pod_template=tpu("2x2x1")), "..", False),
        (job(pods=2, pod_template=tpu("4x4", 0)), "..", False),
        (job(pods=2, pod_template=tpu("2x2x2", selector={SLICE_NAME_LABEL: "formed"})), "..", False),
        (job(pods=2, pod_template=tpu("2x2x2", annotations={SHAPE: "2x2x2"})), "..", False),
        (job(pods=3, pod_template=tpu()), "aaa", True),
        (job(pods=6, pod_template=tpu()), "aaaabb", True),
        (job_set(jobs(2, 4, tpu()), key=""), "aaaabbbb", False),
        (job_set(jobs(2, 4, tpu()), key=POOL), "aaaabbbb", False),
        (job_set(jobs(1, 8, tpu()), key="zone"), "aaaabbbb", False),
        (job_set(jobs(4, 3, tpu()), key=""), "aaabbbcccddd", True),
        (job_set(jobs(2, 2, tpu("2x2x2")), key=SLICE_NAME_LABEL), "....", False),
        (job_set(jobs(1, 2, tpu()), jobs(1, 2, tpu(), name="b"), key=""), "aa aa", False),
        (job_set(jobs(1, 3, tpu()), jobs(1, 3, tpu(), name="b"), key=""), "aaa bbb", True),
        (ray(2, 4), ". aaaabbbb", False),
        (lws(4, tpu(), tpu()), "a aaa", False),
        (lws(5, tpu(), template(), whole="zone"), ". aaaa", False),
        (pytorch(7), "a aaabbbb", False),
        (queued(8), "aaaabbbb", False),
        (queued(8, minCount=4), "aaaabbbb", False),
    ],
)
def test_a_static_slice_is_one_node_pool(owner, expected, is_partial):
    workload = sole(owner)
    assert groups(workload, POOL) == expected
    assert any("chips of a static TPU slice" in each for each in workload.warnings) == is_partial


def test_a_kueue_workload_has_its_owners_exclusive_topology():
    owner = job_set(jobs(2, 2))
    workload = obj(
        "Workload", "w", {"podSets": [{"name": "workers", "count": 4, "template": template()}]}, owner=owner
    )
    assert groups(sole(owner, workload), "rack") == "aabb"


def test_a_static_slice_leaves_the_pods_own_affinity_as_it_is():
    (found,) = sole(job(pods=4, pod_template=tpu(**near()))).pod_sets
    assert ([each.topology_key for each in found.pod(0).affinity], found.exclusive.level) == (["rack"], POOL)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (job(pods=8, pod_template=among("4x4", "4x8")), "slices of several sizes"),
        (lws(4, tpu(**near()), tpu()), "one node pool for each static TPU slice"),
        (lws(4, leader=template(), parts=HALVES, part="host", whole="rack"), f"{LWS}/exclusive-topology"),
    ],
)
def test_what_cannot_be_expressed_is_named(owner, name):
    (left_out,) = sole(owner).unevaluated
    assert name in left_out


def test_ray_pods_that_name_only_their_replica_stay_together():
    owner, labels = ray(2, 4), {"ray.io/node-type": "worker", "ray.io/group": "tpu"}
    pods = [pod(f"w{at}", owner=owner, labels=labels | {"replicaIndex": f"tpu-{at % 2}"}) for at in range(8)]
    ranks = {each.pod.key.name: each.rank for each in gang_of(owner, *pods).members}
    assert [ranks[f"w{at}"] // 4 for at in range(8)] == [0, 1] * 4
