"""Kubernetes objects, as a cluster's API server would list them."""

from datetime import UTC, datetime

from tests.builders import GPU, HOUR, LEVELS, NOW, RACK, SPINE

KUEUE = "kueue.x-k8s.io"
NODE_JOB = {GPU: "8"}


def timestamp(seconds_ago=0):
    return datetime.fromtimestamp(NOW - seconds_ago, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def kueue_object(kind, name, spec, **metadata):
    return {
        "apiVersion": f"{KUEUE}/v1beta2",
        "kind": kind,
        "metadata": {"name": name, **metadata},
        "spec": spec,
    }


def node(name, *, rack="r", spine="s", cpu="64", taints=()):
    labels = {"kubernetes.io/hostname": name, SPINE: spine, RACK: rack, "pool": "gpu"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": list(taints)},
        "status": {
            "allocatable": {GPU: "8", "cpu": cpu, "memory": "512Gi", "pods": "110"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def racks(*names):
    """Return two nodes for each rack: rack a holds a1 and a2."""
    return [node(f"{name}{index}", rack=name) for name in names for index in (1, 2)]


def basics():
    """Return one flavor over all nodes, its Topology, and the priority class `high`."""
    return [
        kueue_object("Topology", "racks", {"levels": [{"nodeLabel": level} for level in LEVELS]}),
        kueue_object("ResourceFlavor", "gpu", {"nodeLabels": {"pool": "gpu"}, "topologyName": "racks"}),
        {
            "apiVersion": f"{KUEUE}/v1beta2",
            "kind": "WorkloadPriorityClass",
            "metadata": {"name": "high"},
            "value": 100,
        },
    ]


def _resource_groups(quota):
    resources = [{"name": name, "nominalQuota": amount} for name, amount in quota.items()]
    return [{"coveredResources": list(quota), "flavors": [{"name": "gpu", "resources": resources}]}]


def queue(name="q", quota=None, *, weight=None):
    """Return a ClusterQueue of the cohort `all`, and its LocalQueue. The default quota is ample."""
    spec = {
        "cohortName": "all",
        "namespaceSelector": {},
        "resourceGroups": _resource_groups(quota or {GPU: "1M", "cpu": "1M"}),
        "preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"},
    }
    if weight is not None:
        spec["fairSharing"] = {"weight": weight}
    local = kueue_object("LocalQueue", name, {"clusterQueue": name}, namespace="default")
    return [kueue_object("ClusterQueue", name, spec), local]


def cohort(quota):
    return kueue_object("Cohort", "all", {"resourceGroups": _resource_groups(quota)})


def template(requests, annotations=None):
    container = {"name": "main", "image": "work", "resources": {"limits": requests}}
    return {
        "metadata": {"annotations": {f"{KUEUE}/{key}": value for key, value in (annotations or {}).items()}},
        "spec": {"restartPolicy": "Never", "containers": [container]},
    }


def running(
    name, nodes, requests=NODE_JOB, *, queue="q", priority=0, age=HOUR, saved_ago=None, evicted=False
):
    """Return an admitted Kueue Workload with one pod on each node.

    With several pods, the requests must be whole numbers.
    """
    pod_set = {"name": "main", "count": len(nodes), "template": template(requests)}
    spec = {"queueName": queue, "priority": priority, "podSets": [pod_set]}
    saved = {} if saved_ago is None else {"slicewright.dev/last-checkpoint": timestamp(saved_ago)}
    names = {"individual": {"roots": list(nodes)}}
    assignment = {
        "name": "main",
        "count": len(nodes),
        "flavors": dict.fromkeys(requests, "gpu"),
        "resourceUsage": {
            resource: str(int(amount) * len(nodes)) if len(nodes) > 1 else amount
            for resource, amount in requests.items()
        },
        "topologyAssignment": {
            "levels": ["kubernetes.io/hostname"],
            "slices": [{"domainCount": len(nodes), "podCounts": {"universal": 1}, "valuesPerLevel": [names]}],
        },
    }
    conditions = [("QuotaReserved", "QuotaReserved", age), ("Admitted", "Admitted", age)]
    conditions += [("Evicted", "Preempted", 5)] * evicted
    status = {
        "admission": {"clusterQueue": queue, "podSetAssignments": [assignment]},
        "conditions": [
            {"type": kind, "status": "True", "reason": reason, "lastTransitionTime": timestamp(ago)}
            for kind, reason, ago in conditions
        ],
    }
    metadata = {"namespace": "default", "creationTimestamp": timestamp(age), "annotations": saved}
    return kueue_object("Workload", name, spec, **metadata) | {"status": status}


def submitted(api_version, kind, name, spec, *, queue="q", high=True):
    labels = {f"{KUEUE}/queue-name": queue} | ({f"{KUEUE}/priority-class": "high"} if high else {})
    metadata = {"name": name, "namespace": "default", "labels": labels}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def job_spec(count, requests=NODE_JOB, annotations=None):
    return {"parallelism": count, "completions": count, "template": template(requests, annotations)}


def job(name, count=1, requests=NODE_JOB, *, required=None, **options):
    spec = job_spec(count, requests, required and {"podset-required-topology": required})
    return submitted("batch/v1", "Job", name, {"suspend": True, **spec}, **options)
