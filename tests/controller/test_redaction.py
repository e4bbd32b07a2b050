"""Nothing that could be a credential is kept, and nothing that a decision needs is lost."""

import json

import pytest
import yaml

from slicewright import manifests
from slicewright.controller.kinds import find_kind, kind_of
from slicewright.controller.redaction import redact
from slicewright.manifests import Catalog, from_dict
from tests.builders import cube, flatten, hosts, queue, running, slice_on, tpu_job

SECRET = "hunter2"
CONTAINER = {
    "name": "main",
    "image": f"user:{SECRET}@registry/image",
    "command": [SECRET],
    "args": [SECRET],
    "env": [{"name": "KEY", "value": SECRET}],
    "livenessProbe": {"httpGet": {"httpHeaders": [{"name": "Authorization", "value": SECRET}]}},
    "lifecycle": {"postStart": {"exec": {"command": [SECRET]}}},
    "resources": {"limits": {"nvidia.com/gpu": "8"}},
}
METADATA = {
    "name": "x",
    "namespace": "default",
    "labels": {"env": "prod"},
    "annotations": {"kubectl.kubernetes.io/last-applied-configuration": SECRET, "example.com/token": SECRET},
    "managedFields": [{"fieldsV1": {SECRET: {}}}],
}
POD_SPEC = {
    "containers": [CONTAINER],
    "initContainers": [CONTAINER],
    "ephemeralContainers": [CONTAINER],
    "volumes": [{"flexVolume": {"options": {"password": SECRET}}}],
}
TEMPLATE = {"metadata": METADATA, "spec": POD_SPEC}
RAY_CLUSTER = {
    "headGroupSpec": {"rayStartParams": {"redis-password": SECRET}, "template": TEMPLATE},
    "autoscalerOptions": {"env": CONTAINER["env"]},
}
SPARK_ROLE = {"cores": 2, "envVars": {"KEY": SECRET}, "javaOptions": SECRET, "sidecars": [CONTAINER]}
SPECS = {
    ("", "Pod"): POD_SPEC,
    ("batch", "Job"): {"template": TEMPLATE},
    ("jobset.x-k8s.io", "JobSet"): {"replicatedJobs": [{"template": {"spec": {"template": TEMPLATE}}}]},
    ("kueue.x-k8s.io", "Workload"): {"podSets": [{"template": TEMPLATE}]},
    ("ray.io", "RayJob"): {
        "entrypoint": SECRET,
        "runtimeEnvYAML": SECRET,
        "metadata": {"token": SECRET},
        "rayClusterSpec": RAY_CLUSTER,
    },
    ("sparkoperator.k8s.io", "SparkApplication"): {
        "arguments": [SECRET],
        "hadoopConf": {"fs.s3a.secret.key": SECRET},
        "sparkConf": {"spark.hadoop.fs.s3a.secret.key": SECRET},
        "driver": SPARK_ROLE,
    },
    ("batch.volcano.sh", "Job"): {"plugins": {"ssh": [SECRET]}, "tasks": [{"template": TEMPLATE}]},
}


@pytest.mark.parametrize(("kind", "spec"), SPECS.items(), ids=["/".join(kind) for kind in SPECS])
def test_no_secret_is_kept(kind, spec):
    status = {"conditions": [{"type": "Ready", "message": SECRET}], "message": SECRET}
    kept = redact(find_kind(*kind), {"metadata": METADATA, "spec": spec, "status": status})
    assert SECRET not in json.dumps(kept)
    assert kept["metadata"]["labels"] == {"env": "prod"}
    assert "nvidia.com/gpu" in json.dumps(kept)


def entities(documents):
    return Catalog().update([from_dict(each, "test") for each in documents]).changes


def assert_means_the_same(documents):
    watched = [each for each in documents if find_kind(each["apiVersion"].rpartition("/")[0], each["kind"])]
    redacted = [each | redact(kind_of(each), each) for each in watched]
    assert entities(redacted) == entities(watched)


def test_a_cluster_means_the_same_once_redacted():
    saving = running(tpu_job("saving", "2x2x2", queue="team"), hosts("c0", 0, 2), saved_ago=600)
    formed = slice_on("owned", "2x2x2", hosts("c0", 0, 2), owner="saving")
    fleet = flatten(cube(), queue("team", {"google.com/tpu": 64}), saving, formed, tpu_job("next", "2x2x4"))
    assert_means_the_same(list(manifests.write_objects(fleet)))


def test_public_manifests_mean_the_same_once_redacted(shared):
    files = sorted((shared / "data" / "manifests").glob("*.yaml"))
    assert files
    for file in files:
        assert_means_the_same([each for each in yaml.safe_load_all(file.read_text()) if each])
