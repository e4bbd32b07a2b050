"""PodDisruptionBudgets are read as the API server applies them, with a status or without one."""

import re
from random import Random

import pytest

from slicewright import manifests
from slicewright.model import Cluster, DisruptionBudget
from tests.manifests.documents import (
    ago,
    cluster_of,
    indexed,
    job,
    kueue_workload,
    obj,
    objects,
    pod,
    read_both_ways,
    template,
    warnings_of,
)

APP = {"app": "serve"}
LIVE = manifests.SchedulerFilter(frozenset(["default-scheduler"]))


def budget(name="serve", *, status=None, api_version="policy/v1", metadata=None, **spec):
    spec = {"selector": {"matchLabels": APP}, **spec}
    return obj("PodDisruptionBudget", name, spec, status=status, api_version=api_version, **(metadata or {}))


def observed(allowed, healthy, desired, **more):
    return {"disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": desired, **more}


def replica(name, ready="True", **options):
    made = pod(name, "a", labels=APP, **options)
    made["status"]["conditions"] = [{"type": "Ready", "status": ready}]
    return made


def replicas(count):
    return [replica(f"p{at}") for at in range(count)]


def read(*documents, is_live=False):
    cluster = Cluster(read_both_ways(documents, LIVE if is_live else None)[1])
    return cluster.disruption_budgets["default/serve"]


def covered(found):
    return {name.removeprefix("default/"): count for name, count in found.pods}


@pytest.mark.parametrize(
    ("spec", "allowed"),
    [
        ({"minAvailable": 3}, 2),
        ({"minAvailable": 9}, 0),
        ({"minAvailable": 0}, 5),
        ({"minAvailable": "50%"}, 2),
        ({"minAvailable": "100%"}, 0),
        ({"maxUnavailable": 1}, 1),
        ({"maxUnavailable": 0}, 0),
        ({"maxUnavailable": 9}, 5),
        ({"maxUnavailable": "30%"}, 2),
        ({}, 0),
    ],
)
@pytest.mark.parametrize("status", [None, observed(0, 0, 0, expectedPods=0)], ids=["written", "dry run"])
def test_without_a_status_the_spec_says_how_many_may_go(spec, allowed, status):
    assert read(budget(status=status, **spec), *replicas(5)).allowed == allowed


def test_pods_that_are_not_healthy_are_unavailable_already():
    sick = [replica("sick", "False"), pod("unbound", labels=APP), replica("old", deletionTimestamp=ago(1))]
    assert (
        read(budget(maxUnavailable=4), *replicas(3), *sick, replica("done", phase="Succeeded")).allowed == 1
    )


def test_an_owner_says_how_many_pods_to_expect():
    deployment = obj("Deployment", "web", {"replicas": 4, "template": template()}, status={"replicas": 3})
    made = [replica(f"web-5f-{at}", owner=obj("ReplicaSet", "web-5f")) for at in range(3)]
    for each in made:
        each["metadata"]["labels"] = APP | {"pod-template-hash": "5f"}
    assert read(budget(maxUnavailable=2), *made).allowed == 2
    assert read(budget(maxUnavailable=2), deployment, *made).allowed == 1


def test_a_bound_pod_that_is_written_without_a_status_is_healthy():
    bare = {key: value for key, value in replica("bare").items() if key != "status"}
    assert read(budget(minAvailable=1), bare, pod("plain", "a", labels=APP)) == DisruptionBudget(
        "default/serve", 1, (("default/bare", 1), ("default/plain", 1))
    )


def test_a_gang_counts_with_all_its_selected_pods():
    owner = job(pods=3)
    made = [indexed(owner, at, "a", labels=APP if at else {}) for at in range(3)]
    assert covered(read(budget(minAvailable=1), owner, *made, replica("away", namespace="other"))) == {
        "train": 2
    }


def test_a_gang_that_only_kueue_shows_counts_by_its_template():
    workload = kueue_workload("w", 2, hosts=["a", "b"])
    workload["spec"]["podSets"][0]["template"]["metadata"]["labels"] = APP
    assert read(budget(minAvailable=1), workload) == DisruptionBudget("default/serve", 1, (("default/w", 2),))


@pytest.mark.parametrize(
    ("api_version", "selector", "names"),
    [
        ("policy/v1", {}, ["other", "p0"]),
        ("policy/v1", None, []),
        ("policy/v1beta1", {}, []),
        ("policy/v1", {"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]}, ["other"]),
    ],
)
def test_selectors(api_version, selector, names):
    found = read(budget(api_version=api_version, selector=selector), *replicas(1), pod("other", "a"))
    assert list(covered(found)) == names


@pytest.mark.parametrize(
    ("spec", "counts"),
    [
        ({"minAvailable": 2}, False),
        ({"minAvailable": 3}, True),
        ({"minAvailable": 0}, True),
        ({"minAvailable": 3, "unhealthyPodEvictionPolicy": "AlwaysAllow"}, False),
    ],
)
def test_a_pod_that_is_not_ready_goes_freely_only_as_the_policy_says(spec, counts):
    found = read(
        budget(**spec), *replicas(2), replica("sick", "False"), replica("new", "False", phase="Pending")
    )
    assert list(covered(found)) == ["p0", "p1", *["sick"] * counts]


def test_a_pod_under_two_budgets_is_listed_as_an_overlap():
    both = budget("all", selector={}, maxUnavailable=5)
    found = read(
        budget(maxUnavailable=5), both, *replicas(1), replica("new", phase="Pending"), pod("other", "a")
    )
    assert found.overlaps == ("default/p0",)


@pytest.mark.parametrize("is_live", [False, True])
def test_a_status_is_believed_only_as_far_as_the_pods_bear_it_out(is_live):
    def allowed(status, *pods, **metadata):
        return read(budget(minAvailable=1, status=status, metadata=metadata), *pods, is_live=is_live).allowed

    assert allowed(observed(1, 2, 1), *replicas(3)) == 1
    assert allowed(observed(2, 3, 1), *replicas(2), replica("old", deletionTimestamp=ago(1))) == 1
    assert allowed(observed(2, 3, 1, observedGeneration=1), *replicas(3), generation=1) == 2
    assert allowed(observed(2, 3, 1, observedGeneration=1), *replicas(3), generation=2) == 0
    assert allowed(None, *replicas(3), generation=1) == 0
    # A file may leave pods out.
    assert allowed(observed(2, 3, 1), *replicas(1)) == (0 if is_live else 2)


def test_a_pod_whose_eviction_was_granted_is_not_charged_twice():
    found = read(budget(status=observed(1, 3, 1, disruptedPods={"p0": ago(1)})), *replicas(3), is_live=True)
    assert (found.allowed, covered(found)) == (1, {"p1": 1, "p2": 1})


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"minAvailable": 1, "maxUnavailable": 1}, "spec: minAvailable and maxUnavailable"),
        ({"minAvailable": "2"}, "spec.minAvailable: '2'"),
        ({"minAvailable": -1}, "spec.minAvailable"),
        ({"maxUnavailable": "101%"}, "spec.maxUnavailable"),
        ({"maxUnavailable": 0.5}, "spec.maxUnavailable"),
        ({"unhealthyPodEvictionPolicy": "alwaysAllow"}, "try AlwaysAllow"),
        ({"selector": {"matchExpressions": [{"key": "app", "operator": "In"}]}}, "spec.selector"),
    ],
)
def test_a_malformed_budget_protects_its_namespace(spec, message):
    assert re.search(f"PodDisruptionBudget default/serve: .*{message}", warnings_of(budget(**spec)))
    found = read(budget(**spec), pod("unlabelled", "a"), pod("elsewhere", "a", namespace="other"))
    assert (found.allowed, covered(found)) == (0, {"unlabelled": 1})


def test_a_written_budget_reads_back_but_a_real_one_cannot_name_workloads():
    original = DisruptionBudget("default/serve", 2, (("default/a", 1), ("team/b", 3)), ("default/a",))
    (written,) = manifests.write_objects([original])
    assert read(written) == original
    written["metadata"]["generation"] = 1
    assert read(written).pods == ()


def test_the_budgets_depend_on_the_objects_and_not_on_their_order():
    owner = job(pods=2)
    documents = [
        *(budget(name, minAvailable=least) for name in ("serve", "twin") for least in (1, 2)),
        budget("twin", selector={}, maxUnavailable="50%"),
        owner,
        *(indexed(owner, at, "a", labels=labels) for at in (0, 1) for labels in (APP, {})),
        *(replica(name, ready) for name in ("x", "train") for ready in ("True", "False")),
        kueue_workload("w", 2, hosts=["a", "b"]),
    ]
    rng, catalog, cluster, current = Random(0), manifests.Catalog(), Cluster(), {}
    for _ in range(300):
        (each,) = objects(document := rng.choice(documents))
        if rng.random() < 0.3:
            current.pop(each.key, None)
            update = catalog.update(deletions=[each.key])
        else:
            current[each.key] = document
            update = catalog.update([each])
        for change in update.changes:
            cluster.apply(change)
        assert cluster.disruption_budgets == cluster_of(*current.values()).disruption_budgets
