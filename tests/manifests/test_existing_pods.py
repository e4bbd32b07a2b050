"""What a pending gang takes from the pods that exist, and from its Job's progress."""

import pytest

from slicewright.model import NodeFilter, Toleration
from tests.manifests.documents import (
    cluster_of,
    counts,
    indexed,
    job,
    kueue_workload,
    obj,
    pod,
    sole,
    template,
)
from tests.manifests.owners import owner_of, replicated

OWNER = job(pods=2, pod_template=template(nodeSelector={"zone": "a"}))
DECLARED = NodeFilter((("zone", "a"),))
SPOT = {"key": "spot", "operator": "Exists"}
ADMITTED = {"nodeSelector": {"zone": "a", "pool": "x"}, "tolerations": [SPOT]}


def filter_of(*pods):
    (pod_set,) = sole(OWNER, *pods).pod_sets
    return pod_set.node_filter, pod_set.fixed_tolerations


def test_created_pods_are_judged_as_they_are():
    actual = NodeFilter((("pool", "x"), ("zone", "a")), None, (Toleration("spot", "Exists"),))
    assert filter_of(indexed(OWNER, 0, uid="0", spec=ADMITTED)) == (actual, True)
    other_gate = ADMITTED | {"schedulingGates": [{"name": "example.com/wait"}]}
    assert filter_of(indexed(OWNER, 0, uid="0", spec=other_gate)) == (actual, True)


@pytest.mark.parametrize(
    "pods",
    [
        [],
        [indexed(OWNER, 0, spec=ADMITTED)],
        [indexed(OWNER, 0, uid="0", spec=ADMITTED, deletionTimestamp="2026-01-01T00:00:00Z")],
        [
            indexed(
                OWNER, 0, uid="0", spec=ADMITTED | {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
            )
        ],
        [indexed(OWNER, 0, "bound", uid="0", spec=ADMITTED)],
    ],
)
def test_otherwise_the_template_counts(pods):
    assert filter_of(*pods) == (DECLARED, False)


def test_pods_that_differ_keep_what_they_share_and_the_rest_is_unevaluated():
    pods = (
        indexed(OWNER, 0, uid="0", spec=ADMITTED),
        indexed(OWNER, 1, uid="1", spec={"nodeSelector": {"zone": "a"}}),
    )
    assert filter_of(*pods) == (DECLARED, True)
    assert sole(OWNER, *pods).unevaluated == ("node selectors that differ between its pods",)


@pytest.mark.parametrize(
    ("completions", "status", "pods"),
    [
        (4, {"failed": 3}, 4),
        (4, {"failedIndexes": "0"}, 3),
        (4, {"failedIndexes": "0", "completedIndexes": "1,3", "succeeded": 2}, 1),
        (10, {"failedIndexes": "0-2", "completedIndexes": "3,5-6"}, 4),
        (10, {"failedIndexes": "0-2,9", "completedIndexes": "3,5-6"}, 3),
    ],
)
def test_an_index_that_is_done_gets_no_pod(completions, status, pods):
    owner = job(pods=4, spec={"completions": completions}, status=status)
    assert counts(sole(owner)) == {"main": pods}
    assert counts(sole(owner, kueue_workload("w", 4, owner=owner))) == {"main": pods}


@pytest.mark.parametrize("indexes", ["a", "3-1", "1,,2", "-1"])
def test_a_malformed_list_of_indexes_is_named(indexes):
    assert (
        "status.failedIndexes" in sole(job(spec={"completions": 4}, status={"failedIndexes": indexes})).error
    )


def test_a_work_queue_gets_no_new_pod_after_a_success():
    owner = job(pods=4, status={"succeeded": 1})
    assert not cluster_of(owner).workloads
    assert counts(sole(owner, pod("a", owner=owner), pod("b", owner=owner))) == {"main": 2}


def test_a_job_sets_progress_is_in_its_jobs():
    size = {"parallelism": 2, "completions": 4}
    job_set = owner_of("JobSet", {"replicatedJobs": [replicated(job_spec=size, replicas=3)]})
    labels = {"jobset.sigs.k8s.io/jobset-name": "train", "jobset.sigs.k8s.io/replicatedjob-name": "workers"}
    statuses = [{"succeeded": 4}, {"failedIndexes": "0-2"}, {"succeeded": 1}]
    jobs = [
        job(f"j{at}", spec=size, status=each, owner=job_set, labels=labels)
        for at, each in enumerate(statuses)
    ]
    assert counts(sole(job_set, *jobs)) == {"workers": 0 + 1 + 2}


@pytest.mark.parametrize("node", ["", "n1"])
@pytest.mark.parametrize(("uid", "cpu"), [("0", 1000), (None, 4000)])
def test_a_created_pod_asks_for_what_it_says_whatever_its_template_says_now(node, uid, cpu):
    owner = job(pod_template=template({"cpu": "4"}))
    limits = obj("LimitRange", "l", {"limits": [{"type": "Container", "defaultRequest": {"memory": "1"}}]})
    own = indexed(owner, 0, node, requests={"cpu": "1"}, **({"uid": uid} if uid else {}))
    (pod_set,) = sole(owner, own, limits).pod_sets
    assert dict(pod_set.requests) == {"cpu": cpu} | ({} if uid else {"memory": 1})


def test_a_slice_may_have_no_partition():
    empty = obj("Slice", "s", {"type": "tpu7x", "topology": "4x4x4", "partitionIds": []})
    assert cluster_of(empty).slices["s"].partition_ids == ()


def test_pods_of_kubernetes_own_pod_group_are_a_gang():
    group = obj(
        "PodGroup",
        "g",
        {"schedulingPolicy": {"gang": {"minCount": 2}}},
        api_version="scheduling.k8s.io/v1alpha2",
    )
    pods = [pod(name, spec={"schedulingGroup": {"podGroupName": "g"}}) for name in "ab"]
    assert not cluster_of(group, pods[0]).workloads
    assert counts(sole(group, *pods)) == {"main": 2}
