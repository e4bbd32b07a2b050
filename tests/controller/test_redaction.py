"""Nothing that could be a credential is kept, and nothing that a decision needs is lost."""

import functools
import json
import re
from pathlib import Path

import pytest
import yaml

from slicewright import manifests
from slicewright.controller.kinds import find_kind
from slicewright.controller.redaction import redact
from slicewright.kube.kinds import POD
from tests.builders import cube, flatten, hosts, queue, running, slice_on, tpu_job
from tests.manifests.documents import cluster_of, read_both_ways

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
        "sparkConf": {
            "spark.hadoop.fs.s3a.secret.key": SECRET,
            "spark.kubernetes.driver.annotation.example.com/token": SECRET,
        },
        "volumes": POD_SPEC["volumes"],
        "executor": {"template": {"spec": {"hostAliases": [{"ip": SECRET}]}}},
        "driver": SPARK_ROLE,
    },
    ("workload.codeflare.dev", "AppWrapper"): {
        "components": [
            {"template": {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": TEMPLATE}}},
            {"template": {"kind": "Other", "data": SECRET, "spec": [TEMPLATE]}, "podSets": [{"path": "p"}]},
        ]
    },
    ("apps", "StatefulSet"): {"template": TEMPLATE, "volumeClaimTemplates": [TEMPLATE]},
    ("batch.volcano.sh", "Job"): {"plugins": {"ssh": [SECRET]}, "tasks": [{"template": TEMPLATE}]},
}


@pytest.mark.parametrize(("kind", "spec"), SPECS.items(), ids=["/".join(kind) for kind in SPECS])
def test_no_secret_is_kept(kind, spec):
    status = {"conditions": [{"type": "Ready", "message": SECRET}], "message": SECRET}
    kept = redact(find_kind(*kind), {"metadata": METADATA, "spec": spec, "status": status})
    assert SECRET not in json.dumps(kept)
    assert kept["metadata"]["labels"] == {"env": "prod"}
    assert "nvidia.com/gpu" in json.dumps(kept)


def test_a_volume_keeps_only_its_kind_or_its_claim():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "c"}}, *POD_SPEC["volumes"]]
    kept = redact(POD, {"metadata": METADATA, "spec": {"volumes": volumes}})
    assert kept["spec"] == {"volumes": [volumes[0], {"flexVolume": {}}]}


def with_one_part_replaced(value, odd):
    yield odd
    if isinstance(value, dict):
        for key, each in value.items():
            yield from (value | {key: part} for part in with_one_part_replaced(each, odd))
    elif isinstance(value, list) and value:
        yield from ([part] for part in with_one_part_replaced(value[0], odd))


DEEP = functools.reduce(lambda inner, _: {"x": [inner]}, range(2000), {})


@pytest.mark.parametrize(
    "odd", [None, 3, "text", [], [None, [1]], {}, DEEP], ids=lambda each: type(each).__name__
)
def test_no_shape_is_too_odd(odd):
    status = {"conditions": [{"type": "Ready"}], "phase": "Running"}
    for kind, spec in (*SPECS.items(), (("", "Node"), {"taints": []})):
        whole = {"metadata": METADATA, "spec": spec, "status": status}
        for obj in ({}, *list(with_one_part_replaced(whole, odd))[1:]):
            assert redact(find_kind(*kind), obj).keys() >= obj.keys()


def test_a_node_that_never_reported_stays_unready():
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}}
    assert (
        not cluster_of(node | {"status": {"conditions": [{"type": "NetworkUnavailable"}]}}).nodes["n"].ready
    )


def assert_means_the_same(text):
    """Check the objects in YAML text. The tests in tests/manifests check theirs as they read them."""
    documents = [each for each in yaml.load_all(text, WithoutDates) if isinstance(each, dict)]
    items = [item for each in documents for item in each.get("items", [each])]
    read_both_ways([each for each in items if "kind" in each and "metadata" in each])


class WithoutDates(yaml.SafeLoader):
    """A loader that leaves a time as text, as Kubernetes does."""


WithoutDates.add_constructor("tag:yaml.org,2002:timestamp", yaml.SafeLoader.construct_yaml_str)


def test_a_cluster_means_the_same_once_redacted():
    saving = running(tpu_job("saving", "2x2x2", queue="team"), hosts("c0", 0, 2), saved_ago=600)
    formed = slice_on("owned", "2x2x2", hosts("c0", 0, 2), owner="saving")
    fleet = flatten(cube(), queue("team", {"google.com/tpu": 64}), saving, formed, tpu_job("next", "2x2x4"))
    read_both_ways(list(manifests.write_objects(fleet)))


def test_public_manifests_mean_the_same_once_redacted(shared):
    files = [*(shared / "data" / "manifests").glob("*.yaml"), *(shared / "reports" / "inputs").glob("*.yaml")]
    assert files
    for file in files:
        assert_means_the_same(file.read_text())


def test_the_manuals_examples_mean_the_same_once_redacted():
    root = Path(__file__).parents[2]
    pages = [root / "README.md", *(root / "docs").glob("*.md")]
    blocks = [block for page in pages for block in re.findall(r"(?ms)^```yaml\n(.*?)^```", page.read_text())]
    assert any("kind: Job" in block for block in blocks)
    for block in blocks:
        assert_means_the_same(block)
