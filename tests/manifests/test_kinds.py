"""The pod sets that each kind of workload stands for."""

import json

import pytest

from slicewright.model import Layer, TopologyRequest
from slicewright.model.names import TPU
from tests.builders import GPU
from tests.manifests.documents import (
    KUEUE,
    MIB,
    SHAPE,
    cluster_of,
    conditions,
    container,
    counts,
    job,
    obj,
    pod,
    priority_class,
    requests_of,
    sole,
    template,
)

VOLCANO = "batch.volcano.sh/v1alpha1"
RAY = {
    "headGroupSpec": {"template": template({"cpu": 1})},
    "workerGroupSpecs": [{"groupName": "TPUs", "replicas": 2, "numOfHosts": 4, "template": template()}],
}


def replicas(count):
    return {"replicas": count, "template": template()}


COUNTS = {
    "Job": (job(pods=4), {"main": 4}),
    "Job with few completions": (job(pods=4, spec={"completions": 3}), {"main": 3}),
    "Job partly done": (job(pods=4, spec={"completions": 6}, status={"succeeded": 4}), {"main": 2}),
    "JobSet": (
        obj("JobSet", "a", {"replicatedJobs": [{"name": "w", "replicas": 2, "template": job(pods=64)}]}),
        {"w": 128},
    ),
    "StatefulSet": (obj("StatefulSet", "a", replicas(3)), {"main": 3}),
    "RayCluster": (obj("RayCluster", "a", RAY), {"head": 1, "tpus": 8}),
    "RayJob": (obj("RayJob", "a", {"rayClusterSpec": RAY}), {"head": 1, "tpus": 8, "submitter": 1}),
    "PyTorchJob": (
        obj("PyTorchJob", "a", {"pytorchReplicaSpecs": {"Worker": replicas(3), "Master": replicas(1)}}),
        {"master": 1, "worker": 3},
    ),
    "MPIJob": (
        obj(
            "MPIJob", "a", {"mpiReplicaSpecs": {"Launcher": {"template": template()}, "Worker": replicas(2)}}
        ),
        {"launcher": 1, "worker": 2},
    ),
    "Volcano": (
        obj("Job", "a", {"tasks": [{"name": "ps", **replicas(1)}, replicas(4)]}, api_version=VOLCANO),
        {"ps": 1, "default1": 4},
    ),
    "Pod": (pod("a"), {"main": 1}),
}


@pytest.mark.parametrize(("document", "expected"), COUNTS.values(), ids=COUNTS)
def test_pod_counts(document, expected):
    assert list(counts(sole(document)).items()) == list(expected.items())


def test_each_replica_of_a_deployment_is_a_workload():
    workloads = cluster_of(obj("Deployment", "web", replicas(2))).workloads
    assert {name: counts(each) for name, each in workloads.items()} == {
        "default/web-0": {"main": 1},
        "default/web-1": {"main": 1},
    }


def test_a_leader_sits_in_the_slice_of_its_workers():
    group = {
        "size": 3,
        "leaderTemplate": template({"cpu": 1}, {SHAPE: "2x2x2"}),
        "workerTemplate": template({TPU: 4}, {SHAPE: "2x2x2"}),
    }
    workloads = cluster_of(
        obj("LeaderWorkerSet", "serve", {"replicas": 2, "leaderWorkerTemplate": group})
    ).workloads
    assert list(workloads) == ["default/serve-0", "default/serve-1"]
    assert counts(workloads["default/serve-1"]) == {"leader": 1, "worker": 2}
    leader, workers = workloads["default/serve-1"].pod_sets
    assert leader.topology.group == workers.topology.group != ""


def test_ray_adds_its_sidecars_to_the_head():
    spec = {"submissionMode": "SidecarMode", "rayClusterSpec": RAY | {"enableInTreeAutoscaling": True}}
    workload = sole(obj("RayJob", "a", spec))
    assert requests_of(workload) == {"cpu": 2000, "memory": 712 * MIB}
    assert "submitter" not in counts(workload)


@pytest.mark.parametrize(
    "document",
    [
        obj("RayJob", "a", {"clusterSelector": {"ray.io/cluster": "b"}}),
        job(status=conditions("Complete")),
        job(pods=0),
        obj("Service", "a"),
        pod("a", "n", phase="Succeeded"),
    ],
)
def test_what_asks_for_nothing_is_no_workload(document):
    assert not list(cluster_of(document))


def test_pods_beyond_a_minimum_are_optional():
    tasks = [{"name": "ps", **replicas(1)}, {"name": "work", **replicas(4)}]
    volcano = sole(obj("Job", "a", {"minAvailable": 3, "tasks": tasks}, api_version=VOLCANO))
    assert [each.min_count for each in volcano.pod_sets] == [None, 2]
    assert sole(job(pods=4, annotations={f"{KUEUE}/job-min-parallelism": "2"})).pod_sets[0].min_count == 2


OFF_HEAP = {"spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": str(2**30)}


@pytest.mark.parametrize(
    ("spec", "executor", "millicores", "mebibytes"),
    [
        ({}, {}, 1000, 1408),
        ({}, {"memory": "512m", "cores": 2}, 2000, 896),
        ({}, {"memory": "14g", "cores": 4, "coreRequest": "3500m"}, 3500, 15769),
        (
            {"type": "Python", "sparkConf": {"spark.executor.pyspark.memory": "2g"}},
            {"memory": "14G"},
            1000,
            22118,
        ),
        ({"sparkConf": {"spark.executor.pyspark.memory": "2g"}}, {"memoryOverhead": "100"}, 1000, 1124),
        ({"sparkConf": OFF_HEAP}, {}, 1000, 2432),
        ({"sparkConf": {"spark.executor.memory": "10g", "spark.executor.cores": "3"}}, {}, 3000, 11264),
        (
            {"sparkConf": {"spark.executor.memory": "10g"}, "memoryOverheadFactor": "0.5"},
            {"memory": "2g"},
            1000,
            3072,
        ),
        ({}, {"sidecars": [container({"cpu": "250m", "memory": "92Mi"})]}, 1250, 1500),
    ],
)
def test_an_executor_requests_what_spark_gives_it(spec, executor, millicores, mebibytes):
    workload = sole(obj("SparkApplication", "a", spec | {"executor": executor}))
    assert requests_of(workload, 1) == {"cpu": millicores, "memory": mebibytes * MIB}
    assert requests_of(workload, 0)["cpu"] == 1000


def test_dynamic_allocation_starts_at_its_largest_lower_bound():
    spec = {"dynamicAllocation": {"enabled": True, "minExecutors": 3}, "executor": {"instances": 2}}
    workload = sole(obj("SparkApplication", "a", spec))
    assert counts(workload) == {"driver": 1, "executor": 3}


SIDECAR, SETUP = container({"cpu": 1}, restartPolicy="Always"), container({"cpu": 4})


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"initContainers": [SIDECAR, SETUP], "overhead": {"cpu": 0.25}}, 5250),
        ({"initContainers": [SETUP, SIDECAR], "overhead": {"cpu": 0.25}}, 4250),
        ({"resources": {"requests": {"cpu": 7}}}, 7000),
        ({"containers": [container({"cpu": "0.0005"}), container({"cpu": "0.0005"})]}, 1),
    ],
)
def test_requests_follow_kubernetes(spec, millicores):
    assert requests_of(sole(job(pod_template=template({"cpu": 2}, **spec)))) == {"cpu": millicores}


def test_a_template_gets_the_defaults_that_its_pods_will():
    limits = obj(
        "LimitRange", "a", {"limits": [{"type": "Container", "default": {"cpu": 2, "memory": "1Mi"}}]}
    )
    runtime = obj("RuntimeClass", "kata") | {"overhead": {"podFixed": {"cpu": "100m"}}}
    workload = sole(job(pod_template=template({"cpu": 1}, runtimeClassName="kata")), limits, runtime)
    assert requests_of(workload) == {"cpu": 1100, "memory": MIB}


def test_topology_annotations():
    annotations = {
        f"{KUEUE}/podset-preferred-topology": "block",
        f"{KUEUE}/podset-slice-required-topology-constraints": json.dumps(
            [{"topology": "rack", "size": 4}, {"topology": "host", "size": 2}]
        ),
    }
    (pod_set,) = sole(job(pods=8, pod_template=template(annotations=annotations))).pod_sets
    assert pod_set.topology == TopologyRequest("", "block", (Layer("rack", 4), Layer("host", 2)))


def test_every_constraint_that_is_not_evaluated_is_named():
    spec = {
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}},
        "topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}],
        "resourceClaims": [{"name": "a", "resourceClaimName": "a"}],
    }
    warning = "; ".join(sole(job(pod_template=template(**spec))).warnings)
    assert all(each in warning for each in ("anti-affinity", "spread", "resource claims"))


CLASSES = [
    priority_class("high", 100),
    priority_class("usual", 5, globalDefault=True),
    priority_class("urgent", 900, "WorkloadPriorityClass"),
]


@pytest.mark.parametrize(
    ("document", "priority"),
    [
        (job(), 5),
        (job(pod_template=template(priorityClassName="high")), 100),
        (
            job(
                pod_template=template(priorityClassName="high"), labels={f"{KUEUE}/priority-class": "urgent"}
            ),
            900,
        ),
        (pod("a", spec={"priorityClassName": "deleted", "priority": 3}), 3),
    ],
)
def test_priority(document, priority):
    assert sole(document, *CLASSES).priority == priority


def test_priority_classes_that_were_not_saved_give_a_warning():
    workload = sole(job(pod_template=template(priorityClassName="high")))
    assert (workload.priority, workload.error) == (0, "")
    assert "'high'" in workload.warnings[0]


def on_slice(shape, pods):
    return job(pods=pods, pod_template=template({TPU: 4}, {SHAPE: shape}))


FAULTS = {
    "try 4x4x8": on_slice("4x8x4", 32),
    "spec.parallelism: 33 pods": on_slice("4x4x8", 33),
    "try 16 pods": on_slice("4x4x4", 32),
    "containers[0].resources.limits[memory]: '1GB' is not a quantity; try 1Gi": job(
        pod_template=template({"memory": "1GB"})
    ),
    f"limits[{GPU}]: must be a whole number": job(pod_template=template({GPU: "500m"})),
    "podset-slice-size]: must be text, not a whole number; put it in quotes": job(
        pod_template=template(annotations={f"{KUEUE}/podset-slice-size": 16})
    ),
    "spec.parallelism: must be a whole number": job(pods="4"),
    "metadata.labels[a]: must be text": job(labels={"a": True}),
    "limit of 1000000": job(pods=1_000_001),
    "no PriorityClass 'hihg'": job(pod_template=template(priorityClassName="hihg")),
    "no WorkloadPriorityClass 'high'": job(labels={f"{KUEUE}/priority-class": "high"}),
    "spec.executor.memory: '1.5g'": obj("SparkApplication", "train", {"executor": {"memory": "1.5g"}}),
    "try Worker": obj("PyTorchJob", "train", {"pytorchReplicaSpecs": {"Workers": replicas(1)}}),
    "spec.replicas: 30000": obj("Deployment", "train", replicas(30_000)),
    "spec.podSets": obj("Workload", "train"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_makes_only_its_own_workload_invalid(message):
    workloads = cluster_of(FAULTS[message], job("other"), *CLASSES).workloads
    assert message in workloads["default/train"].error
    assert workloads["default/train"].error.startswith(f"test: {FAULTS[message]['kind']} default/train: ")
    assert not workloads["default/other"].error


@pytest.mark.parametrize("resources", [{GPU: 8}, {TPU: 4}, {"cpu": "1"}, {"limit": {GPU: 8}}])
def test_amounts_outside_requests_and_limits_are_not_taken_for_none(resources):
    error = sole(job(pod_template={"spec": {"containers": [{"resources": resources}]}})).error
    assert f"containers[0].resources: has no field {next(iter(resources))}" in error
