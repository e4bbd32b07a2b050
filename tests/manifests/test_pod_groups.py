"""A pod group is one gang, whoever owns its pods."""

import random

import pytest

from slicewright import manifests
from slicewright.model import Cluster
from tests.builders import GPU
from tests.manifests.documents import (
    ago,
    catalog_of,
    cluster_of,
    conditions,
    counts,
    indexed,
    job,
    kueue_workload,
    nodes,
    obj,
    objects,
    pod,
    priority_class,
    sole,
    template,
    warnings_of,
)

IN_GROUP = {"scheduling.x-k8s.io/pod-group": "g"}
KOORDINATOR = "gang.scheduling.koordinator.sh"


def joining(requests=None, **spec):
    return template(requests, **spec) | {"metadata": {"labels": IN_GROUP}}


def group(size, **spec):
    return obj("PodGroup", "g", {"minMember": size, **spec})


SERVER, WORKERS = job("server", 1, joining({"cpu": 1})), job("workers", 2, joining())
BOUND = [
    indexed(SERVER, 0, "a", labels=IN_GROUP, requests={"cpu": 1}),
    indexed(WORKERS, 1, "b", labels=IN_GROUP),
    indexed(WORKERS, 0, "c", labels=IN_GROUP),
]
WEB = obj("Deployment", "web", {"replicas": 4, "template": joining()})
WEB_POD = pod(
    "web-5f-x", "d", owner=obj("ReplicaSet", "web-5f"), labels=IN_GROUP | {"pod-template-hash": "5f"}
)


def test_two_jobs_in_one_group_are_one_workload():
    workload = sole(SERVER, WORKERS, group(3))
    assert (workload.name, counts(workload)) == ("default/g", {"server": 1, "workers": 2})
    assert (workload.warnings, warnings_of(SERVER, WORKERS, group(3))) == ((), "")


def test_a_groups_pods_run_as_one_with_or_without_their_owners():
    assert nodes(sole(SERVER, WORKERS, group(3), *BOUND)) == ["a", "c", "b"]
    assert sorted(nodes(sole(*BOUND))) == sorted(nodes(sole(WORKERS, *BOUND))) == ["a", "b", "c"]


def test_a_job_does_not_start_without_the_rest_of_its_group():
    assert not cluster_of(WORKERS, group(3)).workloads
    assert "2 of 3 pods" in warnings_of(WORKERS, group(3))
    assert counts(sole(WORKERS, group(3), pod("extra", labels=IN_GROUP))) == {"workers": 2, "main": 1}


def test_a_job_that_is_its_whole_group_keeps_its_name_and_takes_the_groups_class():
    documents = WORKERS, group(2, priorityClassName="high"), priority_class("high", 9)
    workload = sole(*documents)
    assert (workload.name, workload.priority, warnings_of(*documents)) == ("default/workers", 9, "")


def test_a_jobs_pods_beyond_the_groups_size_are_optional():
    assert [(each.count, each.min_count) for each in sole(WORKERS, group(1)).pod_sets] == [(2, 1)]


def test_the_templates_may_give_the_size():
    marked = template(annotations={f"{KOORDINATOR}/name": "g", f"{KOORDINATOR}/min-available": "3"})
    assert "2 of 3 pods" in warnings_of(job("a", 1, marked), job("b", 1, marked))
    assert counts(sole(job("a", 1, marked), job("b", 2, marked))) == {"a": 1, "b": 2}


def test_a_deployment_in_a_group_is_a_gang_with_optional_pods():
    (pod_set,) = sole(WEB, group(3)).pod_sets
    assert (pod_set.count, pod_set.min_count, pod_set.requests) == (4, 3, ((GPU, 1),))
    assert nodes(sole(WEB, group(3), WEB_POD)) == ["d", "", "", ""]


def test_a_finished_member_leaves_the_others_running():
    done = SERVER | {"status": conditions("Complete")}
    assert nodes(sole(done, WORKERS, group(3), *BOUND[1:])) == ["c", "b"]


def test_a_fault_names_the_owner_that_has_it():
    faulty = joining()
    faulty["metadata"] = {"labels": IN_GROUP, "annotations": {"kueue.x-k8s.io/podset-slice-size": "2"}}
    assert "Job default/odd" in sole(WORKERS, job("odd", 1, faulty), group(3)).error


def test_what_kueue_admits_stays_apart_with_a_warning():
    workloads = cluster_of(
        SERVER, WORKERS, kueue_workload("w", 2, hosts=["b", "c"], owner=WORKERS), *BOUND
    ).workloads
    assert sorted(workloads) == ["default/server", "default/workers"]
    assert "pod group g" in workloads["default/workers"].warnings[0]


def test_in_a_live_cluster_the_gang_waits_for_its_pods():
    ours = {"schedulerName": "slicewright"}
    first, second = (job(name, 1, joining(**ours)) for name in "ab")
    pods = [indexed(each, 0, labels=IN_GROUP, spec=ours) for each in (first, second)]
    catalog = manifests.Catalog()
    catalog.scheduler_filter = manifests.SchedulerFilter(frozenset(["slicewright"]))
    assert not catalog.update(objects(first, second, *pods)).changes
    assert catalog.gang("default/g").workload is None
    assert not catalog.update(objects(group(2)), [objects(pods[1])[0].key]).changes
    (workload,) = catalog.update(objects(pods[1])).changes
    assert counts(workload) == {"a": 1, "b": 1}
    assert [each.pod_set for each in catalog.gang("default/g").members] == ["a", "b"]


@pytest.mark.parametrize("seed", range(20))
def test_any_history_gives_the_same_gangs_and_loses_no_pods_room(seed):
    queued = kueue_workload("w", 2, is_admitted=True, owner=WORKERS)
    loose = pod("extra", "e", labels=IN_GROUP)
    everything = objects(SERVER, WORKERS, group(3), *BOUND, WEB, WEB_POD, queued, loose)
    rng, catalog, cluster, present = random.Random(seed), manifests.Catalog(), Cluster(), {}
    for _ in range(60):
        added, deleted = rng.sample(everything, 2), [each.key for each in rng.sample(everything, 2)]
        present = {key: each for key, each in present.items() if key not in deleted}
        present |= {each.key: each for each in added}
        for change in catalog.update(added, deleted).changes:
            cluster.apply(change)
        assert vars(cluster) == vars(Cluster(manifests.Catalog().update(present.values()).changes))
        taken = [
            node for each in cluster.workloads.values() if each.admission for node in nodes(each) if node
        ]
        taken += (each.node for each in cluster.occupants.values())
        assert sorted(taken) == sorted(each.body.node for key, each in present.items() if key.kind == "Pod")


def test_a_spark_role_joins_a_group_by_its_labels():
    spark = obj("SparkApplication", "etl", {"executor": {"labels": IN_GROUP}})
    assert counts(sole(spark, WORKERS, group(4))) == {"etl-driver": 1, "etl-executor": 1, "workers": 2}


@pytest.mark.parametrize("end", ["Complete", "Failed"])
@pytest.mark.parametrize(("age", "is_decided"), [(600, True), (400, False)])
def test_a_finished_owner_counts_unless_it_is_from_an_earlier_run(end, age, is_decided):
    pods = template() | {"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}}
    done = job("p", 2, pods, creationTimestamp=ago(900), status=conditions(end))  # 500 seconds ago.
    rest = job("q", 2, pods, creationTimestamp=ago(age))
    gang = catalog_of(obj("PodGroup", "g", {"minMember": 4}), done, rest).gang("default/g")
    assert bool(gang and gang.workload) == is_decided
