"""The kinds that wrap others, and the check for near misses, against what a real API server stores."""

import json

import pytest

from slicewright import load
from tests.e2e.kube import PODS
from tests.e2e.objects import GPU, definition, gpu_job, rack, template
from tests.e2e.test_shadow_and_snapshot import slicewright

pytestmark = pytest.mark.e2e

TRAINER = "trainer.kubeflow.org"


def custom(version, kind, name, spec, **metadata):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def test_a_snapshot_keeps_runtimes_and_wrapped_jobs_but_no_wrapped_secret(cluster):
    cluster.plane.define(definition(TRAINER, "v1alpha1", "ClusterTrainingRuntime"))
    cluster.plane.define(definition(TRAINER, "v1alpha1", "TrainJob", "Namespaced"))
    cluster.plane.define(definition("workload.codeflare.dev", "v1beta2", "AppWrapper", "Namespaced"))
    cluster.start(rack("a", 3))
    step = {"metadata": {"labels": {f"{TRAINER}/trainjob-ancestor-step": "trainer"}}}
    jobs = [{"name": "node", "template": step | {"spec": {"template": template(GPU, 8)}}}]
    training = {"runtimeRef": {"name": "torch"}, "trainer": {"numNodes": 3, "command": ["hunter2"]}}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": "hunter2"}}
    wrapped = {"components": [{"template": secret}, {"template": gpu_job("inner", 2)}]}
    runtime = {"template": {"spec": {"replicatedJobs": jobs}}}
    cluster.kube.create_all(
        [
            custom(f"{TRAINER}/v1alpha1", "ClusterTrainingRuntime", "torch", runtime),
            custom(f"{TRAINER}/v1alpha1", "TrainJob", "train", training, namespace="default"),
            custom("workload.codeflare.dev/v1beta2", "AppWrapper", "app", wrapped, namespace="default"),
        ]
    )
    file = cluster.folder / "cluster.yaml"
    slicewright("snapshot", file, "--kubeconfig", cluster.plane.admin_kubeconfig)
    assert "hunter2" not in file.read_text()
    sizes = {
        each.name: [one.count for one in each.pod_sets] for each in load(file)[0] if hasattr(each, "pod_sets")
    }
    assert sizes == {"default/train": [3], "default/app": [2]}


def test_no_field_that_kubernetes_adds_is_taken_for_a_near_miss(cluster):
    cluster.start(rack("a", 2))
    cluster.run(gpu_job("train", 2))
    file = cluster.folder / "dump.json"
    paths = ("/api/v1/nodes", PODS, "/apis/batch/v1/jobs", "/apis/scheduling.k8s.io/v1/priorityclasses")
    lists = [cluster.kube.get(path) for path in paths]
    for each in (item for listed in lists for item in listed["items"]):
        # An object with a uid would not be checked.
        del each["metadata"]["uid"]
    file.write_text(json.dumps(lists))
    entities, warnings = load(file)
    assert (warnings, [each.warnings for each in entities if hasattr(each, "pod_sets")]) == ([], [()])
