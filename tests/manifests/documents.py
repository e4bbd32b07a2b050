"""Kubernetes objects as dictionaries, and short ways to read them."""

from slicewright import manifests
from slicewright.controller.kinds import find_kind
from slicewright.controller.redaction import redact
from slicewright.model import Cluster, Workload
from tests.builders import GPU, NOW

KUEUE = "kueue.x-k8s.io"
QUEUE = f"{KUEUE}/queue-name"
SHAPE = "cloud.google.com/gke-tpu-slice-topology"
MIB = 2**20
API_VERSIONS = {
    **dict.fromkeys(("Pod", "Node", "LimitRange", "Service"), "v1"),
    **dict.fromkeys(("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    **dict.fromkeys(("RayJob", "RayCluster", "RayService"), "ray.io/v1"),
    **dict.fromkeys(
        ("PyTorchJob", "MPIJob", "JAXJob", "TFJob", "XGBoostJob", "PaddleJob", "MXJob"), "kubeflow.org/v1"
    ),
    **dict.fromkeys(
        ("TrainJob", "TrainingRuntime", "ClusterTrainingRuntime"), "trainer.kubeflow.org/v1alpha1"
    ),
    "AppWrapper": "workload.codeflare.dev/v1beta2",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
    "SparkApplication": "sparkoperator.k8s.io/v1beta2",
    "PriorityClass": "scheduling.k8s.io/v1",
    "RuntimeClass": "node.k8s.io/v1",
    "PodGroup": "scheduling.x-k8s.io/v1alpha1",
    "Slice": "accelerator.gke.io/v1beta1",
}


def ago(seconds):
    return manifests.format_time(NOW - seconds)


def obj(kind, name, spec=None, *, status=None, owner=None, api_version=None, **metadata):
    if owner is not None:
        reference = {
            "apiVersion": owner["apiVersion"],
            "kind": owner["kind"],
            "name": owner["metadata"]["name"],
        }
        metadata["ownerReferences"] = [reference | {"controller": True}]
    version = api_version or API_VERSIONS.get(kind, f"{KUEUE}/v1beta2")
    fields = {"apiVersion": version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec or {}}
    return fields | ({"status": status} if status else {})


def container(requests=None, **fields):
    return {"name": "main", "resources": {"limits": {GPU: 1} if requests is None else requests}, **fields}


def template(requests=None, annotations=None, **spec):
    return {
        "metadata": {"annotations": annotations or {}},
        "spec": {"containers": [container(requests)], **spec},
    }


def job(name="train", pods=1, pod_template=None, *, spec=None, **options):
    return obj(
        "Job", name, {"parallelism": pods, "template": pod_template or template(), **(spec or {})}, **options
    )


def pod(name, node="", *, requests=None, phase="Running", started=100, spec=None, **options):
    status = {"phase": phase, "startTime": ago(started)} if node else None
    return obj(
        "Pod", name, template(requests, nodeName=node, **(spec or {}))["spec"], status=status, **options
    )


def indexed(owner, index, node="", **options):
    labels = {"batch.kubernetes.io/job-completion-index": str(index), **options.pop("labels", {})}
    name = options.pop("name", f"{owner['metadata']['name']}-{index}")
    return pod(name, node, owner=owner, labels=labels, **options)


def conditions(*types, **fields):
    return {
        "conditions": [{"type": each, "status": "True", "lastTransitionTime": ago(500)} for each in types],
        **fields,
    }


def kueue_workload(name, pods=1, *, hosts=None, is_admitted=False, also=(), **options):
    """Return a Kueue Workload. If `hosts` are given, Kueue has placed it on them."""
    spec = {
        "queueName": "lq",
        "priority": 7,
        "podSets": [{"name": "main", "count": pods, "template": template()}],
    }
    assignment = {"name": "main", "count": pods, "flavors": {GPU: "gpu"}, "resourceUsage": {GPU: str(pods)}}
    if hosts:
        domains = [{"values": [host], "count": 1} for host in hosts]
        assignment["topologyAssignment"] = {"levels": ["kubernetes.io/hostname"], "domains": domains}
    admission = {"clusterQueue": "cq", "podSetAssignments": [assignment]}
    status = (
        conditions("QuotaReserved", "Admitted", *also, admission=admission) if hosts or is_admitted else None
    )
    return obj("Workload", name, spec, status=status, **options)


def priority_class(name, value, kind="PriorityClass", **fields):
    return obj(kind, name) | {"value": value, **fields}


def queues(*flavors):
    """Return a LocalQueue `lq` and its ClusterQueue `cq`, which has GPUs in each flavor.

    A flavor selects the nodes whose label `pool` is the flavor's name.
    """
    quotas = [{"name": name, "resources": [{"name": GPU, "nominalQuota": 8}]} for name in flavors]
    return [
        obj("LocalQueue", "lq", {"clusterQueue": "cq"}),
        obj("ClusterQueue", "cq", {"resourceGroups": [{"coveredResources": [GPU], "flavors": quotas}]}),
        *(obj("ResourceFlavor", name, {"nodeLabels": {"pool": name}}) for name in flavors),
    ]


def objects(*documents):
    return [manifests.from_dict(each, "test") for each in documents]


def redacted(document):
    """Return the document as the controller keeps it. One of a kind that is not watched stays as it is."""
    kind = find_kind(document.get("apiVersion", "").rpartition("/")[0], document.get("kind"))
    if kind is None:
        return document
    kept = redact(kind, document)
    # Only an object that has not been created can lack a name.
    unnamed = {key: value for key, value in document["metadata"].items() if key == "generateName"}
    return (
        {"apiVersion": document["apiVersion"], "kind": kind.name}
        | kept
        | {"metadata": kept["metadata"] | unnamed}
    )


def read_both_ways(documents, scheduler_filter=None):
    """Return a catalog of the documents and its changes, having checked that redaction alters neither."""
    readings = []
    for each in (documents, map(redacted, documents)):
        catalog = manifests.Catalog()
        catalog.scheduler_filter = scheduler_filter or manifests.SchedulerFilter()
        update = catalog.update(objects(*each))
        gangs = [catalog.gang(name) for name in update.workloads]
        facts = [(gang.name, gang.suspensions, gang.suspended, gang.starts_in_stages) for gang in gangs]
        readings.append((catalog, update.changes, facts))
    assert readings[0][1:] == readings[1][1:]
    return readings[0][:2]


def cluster_of(*documents) -> Cluster:
    return Cluster(read_both_ways(documents)[1])


def warnings_of(*documents) -> str:
    return "\n".join(manifests.Catalog().update(objects(*documents)).warnings)


def sole(*documents) -> Workload:
    (workload,) = cluster_of(*documents).workloads.values()
    return workload


def counts(workload):
    assert not workload.error
    return {each.name: each.count for each in workload.pod_sets}


def requests_of(workload, index=0):
    assert not workload.error
    return dict(workload.pod_sets[index].requests)


def nodes(workload):
    return [node for each in workload.admission.assignments for node in each.nodes]


def catalog_of(*documents, is_live=False):
    names = frozenset(["default-scheduler"]) if is_live else None
    return read_both_ways(documents, manifests.SchedulerFilter(names))[0]


def gang_of(*documents, name="train", is_live=False) -> manifests.GangObjects:
    return catalog_of(*documents, is_live=is_live).gang(f"default/{name}")
