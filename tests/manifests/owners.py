"""A small owner of each kind, named `train`, whose spec a test can add to."""

from tests.manifests.documents import job, obj, pod, template


def replicated(name="workers", job_spec=None, annotations=None, **fields):
    spec = {"template": template(), **(job_spec or {})}
    return {
        "name": name,
        "template": {"metadata": {"annotations": annotations or {}}, "spec": spec},
        **fields,
    }


def task(name="worker", **fields):
    return {"name": name, "replicas": 1, "template": template(), **fields}


_RAY = {"headGroupSpec": {"template": template()}}
SPECS = {
    "Job": job()["spec"],
    "JobSet": {"replicatedJobs": [replicated()]},
    "SparkApplication": {"executor": {"instances": 0}},
    "RayCluster": _RAY,
    "RayJob": {"rayClusterSpec": _RAY, "submissionMode": "HTTPMode"},
    "PyTorchJob": {"pytorchReplicaSpecs": {"Worker": {"template": template()}}},
    "MPIJob": {"mpiReplicaSpecs": {"Worker": {"template": template()}}},
    "StatefulSet": {"template": template()},
    "LeaderWorkerSet": {"leaderWorkerTemplate": {"workerTemplate": template()}},
    "VolcanoJob": {"tasks": [task()]},
}


def owner_of(kind, spec=None, **options):
    spec = SPECS[kind] | (spec or {})
    if kind == "VolcanoJob":
        return obj("Job", "train", spec, api_version="batch.volcano.sh/v1alpha1", **options)
    return obj(kind, "train", spec, **options)


def running(owner, **options):
    """Return the owner and its one bound pod."""
    return owner, pod("train-0", "a", owner=owner, **options)


def gang_name(kind):
    return "train-0" if kind == "LeaderWorkerSet" else "train"
