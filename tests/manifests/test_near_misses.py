"""What is almost a field, a kind or a key that we read is named, and what is real is not."""

import json

import pytest

from slicewright import manifests
from slicewright.manifests.near_misses.real_fields import UNREAD
from slicewright.manifests.near_misses.spelling import is_within
from slicewright.manifests.schema.requests import Container
from slicewright.manifests.schema.templates import PodSpec
from slicewright.manifests.schema.volumes import Volume
from tests.builders import GPU
from tests.manifests.documents import (
    KUEUE,
    QUEUE,
    container,
    job,
    obj,
    pod,
    priority_class,
    sole,
    template,
    warnings_of,
)
from tests.manifests.owners import SPECS, owner_of, replicated, task


def with_container(**fields):
    return job(pod_template={"spec": {"containers": [{"name": "main", **fields}]}})


def with_pods(**fields):
    return job(pod_template=template(**fields))


TOLERATION = {"key": "a", "operater": "Exists"}
POD = "spec.template.spec"
WRAPPED = obj("AppWrapper", "a", {"components": [{"template": job(spec={"Completions": 2})}]})


@pytest.mark.parametrize(
    ("document", "warning"),
    [
        (obj("Job", "a", {"paralellism": 2}), "spec.paralellism: is ignored; did you mean parallelism?"),
        (with_pods(nodeselector={}), f"{POD}.nodeselector: is ignored; did you mean nodeSelector?"),
        (with_pods(priority_class_name="a"), "did you mean priorityClassName?"),
        (with_pods(priorityClass="a"), "did you mean priorityClassName?"),
        (
            with_pods(affinity={"nodeAffinity": {"requiredDuringScheduling": {}}}),
            "mean requiredDuringSchedulingIg",
        ),
        (with_pods(topologySpreadConstraints=[{"topologyKey": "a", "maxScew": 2}]), "did you mean maxSkew?"),
        (with_pods(tolerations=[TOLERATION]), f"{POD}.tolerations[0].operater: is ignored; did you mean"),
        (with_container(resource={}), f"{POD}.containers[0].resource: is ignored; did you mean resources?"),
        (with_container(resources={"limts": {GPU: 1}}), "did you mean limits?"),
        (with_container(resources={"example.com/fpga": 1}), "move it under limits or requests"),
        (with_container(limits={GPU: 1}), f"move it to {POD}.containers[0].resources.limits"),
        (with_container(nodeSelector={}), f"move it to {POD}.nodeSelector"),
        (job(spec={"tolerations": []}), f"spec.tolerations: is ignored; move it to {POD}.tolerations"),
        (with_pods(completions=2), f"{POD}.completions: is ignored; move it to spec.completions"),
        (with_pods(nodeAffinity={}), f"move it to {POD}.affinity.nodeAffinity"),
        (job(pod_template=template() | {"annotations": {}}), "move it to spec.template.metadata.annotations"),
        (job() | {"suspend": True}, "suspend: is ignored; move it to spec.suspend"),
        (owner_of("JobSet", {"replicatedJobs": [replicated(replica=2)]}), "did you mean replicas?"),
        (owner_of("PyTorchJob", {"suspend": True}), "move it to spec.runPolicy.suspend"),
        (owner_of("MPIJob", {"mpiReplicaSpecs": {"Worker": {"replcas": 2}}}), "Specs.Worker.replcas: is"),
        (obj("Node", "a", status={"alocatable": {}}), "did you mean allocatable?"),
        (obj("ClusterQueue", "a", {"reclaimWithinCohort": "Any"}), "spec.preemption.reclaimWithinCohort"),
        (
            with_pods(topologySpreadConstraints=[{"topologyKey": "a", "labelSelector": {"app": "web"}}]),
            "labelSelector.app: is ignored; move it under matchLabels",
        ),
        (
            obj("PodDisruptionBudget", "b", {"selector": {"name": "web"}}, api_version="policy/v1"),
            "spec.selector.name: is ignored; move it under matchLabels",
        ),
        (
            obj(
                "PersistentVolume", "v", {"nodeAffinity": {"requiredDuringScheduling": {}}}, api_version="v1"
            ),
            "did you mean required?",
        ),
        (WRAPPED, "spec.components[0].template.spec.Completions: is ignored; did you mean completions?"),
    ],
)
def test_a_misspelt_or_misplaced_field_is_named(document, warning):
    (found,) = warnings_of(document).splitlines()
    assert warning in found
    assert found.startswith(f"test: {document['kind']} ")


def test_a_misspelt_preemption_policy_is_not_taken_as_leave_to_preempt():
    assert (
        "spec.preemptionPolicy: 'never' is not known; try Never"
        in sole(with_pods(preemptionPolicy="never")).error
    )
    misspelt = priority_class("high", 9, preemptionPolicy="never")
    assert "preemptionPolicy: 'never' is not known" in warnings_of(misspelt)
    workload = sole(misspelt, with_pods(priorityClassName="high"))
    assert (workload.priority, bool(workload.preemption_bar)) == (9, True)


def test_each_of_a_run_of_nodes_is_checked():
    text = "\n".join(map(json.dumps, [obj("Node", "a"), obj("Node", "b", {"taint": []})]))
    update = manifests.Catalog().update(manifests.read_text(text, "nodes"))
    assert ["Node b: spec.taint" in each for each in update.warnings] == [True]


REAL_CONTAINER = container(
    image="i", imagePullPolicy="Never", ports=[{"name": "p", "containerPort": 1}], env=[]
)
REAL_TEMPLATE = {
    "metadata": {"name": "p", "generateName": "p-", "creationTimestamp": None},
    "spec": {"containers": [REAL_CONTAINER], "restartPolicy": "Never", "hostIPC": True, "hostname": "h"},
}
RAY_GROUP = {"template": template(), "resources": {"CPU": "1"}, "labels": {"a": "b"}, "rayStartParams": {}}


@pytest.mark.parametrize(
    "document",
    [
        *(owner_of(kind) for kind in SPECS),
        job(pod_template=REAL_TEMPLATE, spec={"completionMode": "Indexed", "selector": {}}),
        job(spec={"parallellism": 3}),
        job(spec={"completion": 3}, uid="stored"),
        owner_of("RayCluster", {"headGroupSpec": RAY_GROUP}),
        owner_of("VolcanoJob", {"maxRetry": 1, "minSuccess": 1, "tasks": [task(maxRetry=1)]}),
        owner_of("SparkApplication", {"dynamicAllocation": {"maxExecutors": 2}, "volumes": []}),
        pod("p", spec={"volumes": [{"name": "v", "hostPath": {"path": "/", "type": ""}}]}),
    ],
)
def test_a_real_field_or_a_harmless_one_is_not_named(document):
    assert not warnings_of(document)


@pytest.mark.parametrize(
    ("version", "kind", "meant"),
    [
        ("jobset.x-k8s.io/v1alpha2", "Jobset", "JobSet of apiVersion jobset.x-k8s.io/v1alpha2"),
        ("jobset.sigs.k8s.io/v1alpha2", "JobSet", "JobSet of apiVersion jobset.x-k8s.io/v1alpha2"),
        ("batch/v1", "JobSet", "JobSet of apiVersion jobset.x-k8s.io/v1alpha2"),
        ("v1", "Job", "Job of apiVersion batch/v1"),
        ("app/v1", "Deployment", "Deployment of apiVersion apps/v1"),
        ("core/v1", "Pod", "Pod of apiVersion v1"),
        ("kueue.k8s.io/v1beta2", "ClusterQeueu", "ClusterQueue of"),
        ("leaderworkerset.x-k8s.io/v1", "LeaderWorkSet", "LeaderWorkerSet of"),
        ("batch.volcano.io/v1alpha1", "Job", "Job of apiVersion batch.volcano.sh/v1alpha1"),
        ("scheduling.k8s.io/v1", "PriorityClasses", "PriorityClass of"),
        ("scheduling.k8s.io/v1alpha2", "Workload", None),
        ("longhorn.io/v1beta2", "Node", None),
        ("scheduling.run.ai/v2alpha2", "PodGroup", None),
        ("batch/v1", "CronJob", None),
        ("v1", "Service", None),
    ],
)
def test_a_misspelt_kind_or_api_group_is_named(version, kind, meant):
    found = warnings_of(obj(kind, "a", api_version=version))
    assert f"did you mean kind {meant}" in found if meant else not found


def test_any_other_object_with_a_pod_template_is_named():
    nightly = obj("CronJob", "nightly", {"jobTemplate": {"spec": job()["spec"]}})
    cliques = obj(
        "Cliques", "c", {"cliques": [{"podSpec": template()["spec"]}]}, api_version="example.com/v1"
    )
    assert "CronJob default/nightly: it holds a pod template" in warnings_of(nightly)
    steps = obj("Workflow", "w", {"templates": [{"container": {"image": "i"}}]}, api_version="a.io/v1")
    assert "Workflow default/w: it holds a pod template" in warnings_of(steps)
    assert "Cliques default/c: it holds a pod template" in warnings_of(cliques)


def test_what_only_looks_like_a_pod_template_or_repeats_one_is_not_named():
    revision = obj("ReplicaSet", "web-5f", {"template": template()}, owner=obj("Deployment", "web"))
    metrics = obj("PodMetrics", "p", api_version="metrics.k8s.io/v1beta1") | {"containers": [{"usage": {}}]}
    schema = obj("Definition", "d", {"properties": {"containers": {"type": "array"}}}, api_version="a.io/v1")
    assert not warnings_of(revision, metrics, schema)


@pytest.mark.parametrize(
    ("written", "slips"), [("queue", 0), ("qeuue", 1), ("queu", 1), ("queues", 1), ("kueue", 1), ("uqeeu", 2)]
)
def test_the_slips_between_two_words_are_counted(written, slips):
    assert [is_within(written, "queue", each) for each in range(3)] == [each >= slips for each in range(3)]


EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
RACK = f"{KUEUE}/podset-required-topology"


@pytest.mark.parametrize(
    ("document", "warning"),
    [
        (job(labels={f"{KUEUE}/queue_name": "a"}), f"the unknown label {KUEUE}/queue_name (try {QUEUE})"),
        (job(labels={"kueue.k8s.io/queue-name": "a"}), f"(try {QUEUE})"),
        (job(labels={f"{KUEUE}/queue": "a"}), f"(try {QUEUE})"),
        (job(labels={f"{KUEUE}/priority-class-name": "a"}), f"(try {KUEUE}/priority-class)"),
        (
            owner_of("JobSet", {"replicatedJobs": [replicated(annotations={RACK: "rack"})]}),
            f"{RACK} on a Job template; move it to the pod template",
        ),
        (
            owner_of("JobSet", {"replicatedJobs": [replicated(annotations={f"{EXCLUSIVE[:-1]}ie": "rack"})]}),
            f"(try {EXCLUSIVE})",
        ),
        (job(annotations={EXCLUSIVE: "rack"}), f"{EXCLUSIVE} on the Job; only a JobSet reads it"),
        (job(pod_template=template(annotations={EXCLUSIVE: "rack"})), "only a JobSet reads it"),
        (job(annotations={QUEUE: "a"}), f"the annotation {QUEUE}; make it a label"),
        (pod("p", labels={RACK: "rack"}), f"the label {RACK}; make it an annotation"),
        (job(pod_template=template(annotations={f"{KUEUE}/podset-require-topology": "r"})), f"(try {RACK})"),
        (job(pod_template=template(annotations={f"{KUEUE}/podset-topology": "r"})), "the unknown annotation"),
        (
            owner_of("JobSet", annotations={"jobset.sigs.k8s.io/exclusive-topology": "rack"}),
            f"(try {EXCLUSIVE})",
        ),
        (
            job(pod_template=template() | {"metadata": {"labels": {f"{KUEUE}/priority-class": "a"}}}),
            "priority-class on the pod template; move it",
        ),
    ],
)
def test_a_misspelt_or_misplaced_label_or_annotation_is_named(document, warning):
    workload = sole(document)
    assert [warning in each for each in workload.warnings] == [True]
    assert workload.unevaluated == ()


def test_a_mistake_on_a_running_workload_is_a_warning_about_the_input():
    running = pod("p", "a", annotations={"slicewright.dev/last_checkpoint": "2026-01-01T00:00:00Z"})
    assert "Pod default/p: not evaluated: the unknown annotation" in warnings_of(running)


def test_the_labels_that_controllers_add_are_not_named():
    added = (
        *(
            f"{KUEUE}/{name}"
            for name in ("podset", "managed", "local-queue-name", "workload", "role-hash", "tas")
        ),
        *(f"cloud.google.com/gke-tpu-{name}" for name in ("slice", "topology", "accelerator")),
        *(f"volcano.sh/{name}" for name in ("queue-name", "job-name", "task-spec")),
        *(f"gang.scheduling.koordinator.sh/{name}" for name in ("mode", "total-number", "match-policy")),
        "leaderworkerset.sigs.k8s.io/subgroup-index",
        "app.kubernetes.io/name",
    )
    assert not sole(job(labels=dict.fromkeys(added, "1"))).warnings


@pytest.mark.parametrize("kind", ["Job", "Pod"])
def test_a_closer_look_also_passes_the_fields_that_are_spared_one(kind):
    given = {schema: dict.fromkeys(names, "a") for schema, names in UNREAD.items()}
    spec = given[PodSpec] | {
        "containers": [{"name": "main", **given[Container]}],
        "volumes": [{"name": "data", **given[Volume]}],
        "nodeselector": {},
    }
    document = obj(kind, "a", spec if kind == "Pod" else {"template": {"spec": spec}})
    (warning,) = warnings_of(document).splitlines()
    assert "did you mean nodeSelector?" in warning


def test_a_train_jobs_resources_are_for_each_node():
    found = warnings_of(obj("TrainJob", "t", {"trainer": {"resources": {"limits": {"cpu": 1}}}}))
    assert "spec.trainer.resources: is ignored; did you mean resourcesPerNode?" in found


@pytest.mark.parametrize(
    ("kind", "field", "meant"),
    [
        ("LIST", "items", "kind List"),
        ("List.", "items", "kind List"),
        ("Bundle", "items", "kind List"),
        ("Joblist", "items", "kind JobList"),
        ("List", "Items", "items for Items"),
        ("list", "itmes", "kind List and items for itmes"),
    ],
)
def test_a_misspelt_list_says_that_its_items_are_lost(kind, field, meant):
    text = json.dumps({"apiVersion": "v1", "kind": kind, field: [job()]})
    update = manifests.Catalog().update(manifests.read_text(text, "file"))
    assert update.warnings == [f"file:1: it is skipped with all its items; did you mean {meant}?"]


@pytest.mark.parametrize(("kind", "items"), [("List", None), ("Menu", [{"soup": 3}]), ("Menu", "soup")])
def test_items_that_are_no_objects_are_not_missed(kind, items):
    text = json.dumps({"apiVersion": "example.com/v1", "kind": kind, "items": items})
    assert not manifests.Catalog().update(manifests.read_text(text, "file")).warnings
