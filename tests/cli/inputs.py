"""Inputs that several tests of the command line share."""

from slicewright import manifests
from slicewright.model.names import CPU, TPU
from tests.builders import NOW, block, flatten, hosts, queue, running, tpu_job

AT_NOW = ("--now", manifests.format_time(NOW))


def write_entities(path, entities):
    path.write_bytes(b"".join(manifests.dump_json(manifests.write_objects(entities))))
    return path


def contested_block():
    """Three cubes, two of them taken. In queue order: one workload fits, one preempts and one waits."""
    return flatten(
        block("b0", cubes=3),
        queue("team", {TPU: 1024, CPU: 10**9}),
        running(tpu_job("cheap", "4x4x4", queue="team", priority=1), hosts("b0c0"), saved_ago=600),
        running(tpu_job("dear", "4x4x4", queue="team", priority=1), hosts("b0c1")),
        tpu_job("first", "4x4x4", queue="team", priority=9),
        tpu_job("second", "4x4x4", queue="team", priority=5),
        tpu_job("third", "4x4x8", queue="team", priority=1),
    )


def tpu_job_manifest(name, shape, pods):
    container = {"name": "main", "resources": {"limits": {TPU: 4}}}
    template = {
        "metadata": {"annotations": {"cloud.google.com/gke-tpu-slice-topology": shape}},
        "spec": {"containers": [container]},
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"parallelism": pods, "completions": pods, "suspend": True, "template": template},
    }
