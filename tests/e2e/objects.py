"""Kubernetes objects for tests of the live cluster."""

import hashlib
from collections.abc import Iterator
from copy import deepcopy

from tests.e2e.kube import plural

GKE = "cloud.google.com/"
TPU, GPU = "google.com/tpu", "nvidia.com/gpu"
BLOCK, RACK = f"{GKE}gce-topology-block", f"{GKE}gce-topology-subblock"
HOST = "kubernetes.io/hostname"
CUBE = f"{GKE}gke-tpu-partition-4x4x4-id"
RANK = "batch.kubernetes.io/job-completion-index"
KUEUE = "kueue.x-k8s.io"
SHAPES = ("2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4")
PRIORITIES = {"low": 100, "middle": 200, "high": 300}


def definition(group: str, version: str, kind: str, scope: str = "Cluster") -> dict:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural(kind)}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural(kind)},
            "versions": [served | {"subresources": {"status": {}}}],
        },
    }


def definitions() -> Iterator[dict]:
    """Yield the CRDs to install. The others that the service knows are left out on purpose."""
    yield definition("accelerator.gke.io", "v1beta1", "Slice")
    yield definition("jobset.x-k8s.io", "v1alpha2", "JobSet", "Namespaced")
    yield definition("batch.volcano.sh", "v1alpha1", "Job", "Namespaced")
    yield definition("kubeflow.org", "v1", "MXJob", "Namespaced")
    for kind in ("RayJob", "RayCluster"):
        yield definition("ray.io", "v1", kind, "Namespaced")
    for kind in ("ClusterQueue", "ResourceFlavor"):
        yield definition(KUEUE, "v1beta2", kind)
    for kind in ("LocalQueue", "Workload"):
        yield definition(KUEUE, "v1beta2", kind, "Namespaced")


def priority_classes() -> Iterator[dict]:
    for name, value in PRIORITIES.items():
        yield _object("scheduling.k8s.io/v1", "PriorityClass", name) | {"value": value}


def cube(block: str, number: int, state: str = "HEALTHY") -> list[dict]:
    """Return the sixteen hosts of a cube. Their names say nothing about which are paired."""
    name = f"{block}-c{number}"
    hosts = []
    for host in range(16):
        labels = {f"{GKE}gke-tpu-accelerator": "tpu7x", BLOCK: block}
        for level, shape in enumerate(SHAPES):
            labels[f"{GKE}gke-tpu-partition-{shape}-id"] = f"{name}-{shape}-{host >> level}"
            labels[f"{GKE}gke-tpu-partition-{shape}-state"] = state if shape == "4x4x4" else "HEALTHY"
        suffix = hashlib.sha256(f"{name}-{host}".encode()).hexdigest()[:6]
        hosts.append(_node(f"{name}-{suffix}", labels, TPU, 4))
    return hosts


def block(name: str, cubes: int) -> list[dict]:
    return [host for number in range(cubes) for host in cube(name, number)]


def rack(name: str, nodes: int) -> list[dict]:
    return [_node(f"{name}-{number}", {RACK: name}, GPU, 8) for number in range(nodes)]


def _node(name: str, labels: dict, resource: str, count: int) -> dict:
    room = {"cpu": "200", "memory": "900Gi", "pods": "110", resource: str(count)}
    return _object("v1", "Node", name, labels=labels | {"kubernetes.io/hostname": name}) | {
        "spec": {"taints": [{"key": resource, "value": "present", "effect": "NoSchedule"}]},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def template(resource: str, amount: int, *, priority: str = "low", annotations=None, **spec) -> dict:
    container = {"name": "main", "image": "none", "resources": {"limits": {resource: str(amount)}}}
    defaults = {"schedulerName": "slicewright", "restartPolicy": "Never", "priorityClassName": priority}
    return {
        "metadata": {"annotations": annotations or {}},
        "spec": defaults | {"containers": [container]} | spec,
    }


def slice_template(shape: str, **options) -> dict:
    selector = {f"{GKE}gke-tpu-accelerator": "tpu7x", f"{GKE}gke-tpu-topology": shape}
    annotations = {f"{GKE}gke-tpu-slice-topology": shape}
    return template(TPU, 4, annotations=annotations, nodeSelector=selector, **options)


def job(name: str, pods: int, pod_template: dict, queue: str = "", labels: dict | None = None) -> dict:
    labels = (labels or {}) | ({f"{KUEUE}/queue-name": queue} if queue else {})
    return _object("batch/v1", "Job", name, namespace="default", labels=labels) | {
        "spec": {
            "completionMode": "Indexed",
            "parallelism": pods,
            "completions": pods,
            "template": pod_template,
        }
    }


def tpu_job(name: str, shape: str, *, queue: str = "", labels: dict | None = None, **options) -> dict:
    x, y, z = map(int, shape.split("x"))
    return job(name, x * y * z // 4, slice_template(shape, **options), queue, labels)


def gpu_job(name: str, pods: int, *, queue: str = "", one_rack: bool = False, **options) -> dict:
    annotations = {f"{KUEUE}/podset-required-topology": RACK} if one_rack else {}
    return job(name, pods, template(GPU, 8, annotations=annotations, **options), queue)


def with_spec(owner: dict, **fields) -> dict:
    return owner | {"spec": owner["spec"] | fields}


def in_group(owner: dict, group: str, size: int) -> dict:
    """Put the Job's pods in a Koordinator gang, and return the Job."""
    fields = {"name": group, "min-available": str(size)}
    annotations = owner["spec"]["template"]["metadata"]["annotations"]
    annotations |= {f"gang.scheduling.koordinator.sh/{key}": value for key, value in fields.items()}
    return owner


def pod(name: str, pod_template: dict, labels: dict | None = None) -> dict:
    annotations = pod_template["metadata"]["annotations"]
    bare = _object("v1", "Pod", name, namespace="default", labels=labels or {}, annotations=annotations)
    return bare | {"spec": pod_template["spec"]}


def pod_of(owner: dict, name: str, pod_template: dict, labels: dict) -> dict:
    """Return a pod that an existing object controls."""
    made = pod(name, pod_template, labels)
    made["metadata"]["ownerReferences"] = [reference_to(owner)]
    return made


def pod_group(name: str, count: int, pod_template: dict) -> list[dict]:
    """Return a gang of plain pods. It has no owner to suspend, so it can only be evicted."""
    annotations = pod_template["metadata"]["annotations"] | {f"{KUEUE}/pod-group-total-count": str(count)}
    member = pod_template | {"metadata": {"annotations": annotations}}
    return [
        pod(
            f"{name}-{rank}",
            member,
            {f"{KUEUE}/pod-group-name": name, f"{KUEUE}/pod-group-pod-index": str(rank)},
        )
        for rank in range(count)
    ]


def labelled(owner: dict, role: str) -> dict:
    """Give the owner's pods the label that `near`, `apart_from` and `spread` select, and return the owner."""
    owner["spec"]["template"]["metadata"]["labels"] = {"role": role}
    return owner


def near(role: str, key: str, kind: str = "podAffinity") -> dict:
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"role": role}}}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def apart_from(role: str, key: str) -> dict:
    return near(role, key, "podAntiAffinity")


def spread(role: str, key: str) -> dict:
    rule = {"topologyKey": key, "labelSelector": {"matchLabels": {"role": role}}}
    return {"topologySpreadConstraints": [rule | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]}


def leader_and_workers(name: str, workers: int) -> list[dict]:
    """Return a gang of plain pods, in which all but the first have to be in the rack of the first."""
    leader, *others = pod_group(name, workers + 1, template(GPU, 8))
    leader["metadata"]["labels"]["role"] = name
    return [leader, *(each | {"spec": each["spec"] | near(name, RACK)} for each in others)]


def budget(name: str, groups: list[str], min_available: int) -> dict:
    expression = {"key": f"{KUEUE}/pod-group-name", "operator": "In", "values": groups}
    return _object("policy/v1", "PodDisruptionBudget", name, namespace="default") | {
        "spec": {"minAvailable": min_available, "selector": {"matchExpressions": [expression]}}
    }


def queues(resource: str, **nominal: int) -> Iterator[dict]:
    """Yield one cohort, in which each queue may reclaim its quota and preempt its own lower priorities."""
    version = f"{KUEUE}/v1beta2"
    yield _object(version, "ResourceFlavor", "any") | {"spec": {}}
    for name, quota in nominal.items():
        flavor = {"name": "any", "resources": [{"name": resource, "nominalQuota": quota}]}
        yield _object(version, "LocalQueue", name, namespace="default") | {"spec": {"clusterQueue": name}}
        yield _object(version, "ClusterQueue", name) | {
            "spec": {
                "cohortName": "all",
                "namespaceSelector": {},
                "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
                "resourceGroups": [{"coveredResources": [resource], "flavors": [flavor]}],
            }
        }


def job_set(name: str, shape: str, replicas: int) -> dict:
    replicated = {"name": "workers", "replicas": replicas, "template": {"spec": tpu_job(name, shape)["spec"]}}
    owner = _object("jobset.x-k8s.io/v1alpha2", "JobSet", name, namespace="default")
    return owner | {"spec": {"replicatedJobs": [replicated]}}


def jobs_of(job_set: dict) -> Iterator[dict]:
    """Yield the Jobs that the JobSet controller would create for an existing JobSet."""
    name, [replicated] = job_set["metadata"]["name"], job_set["spec"]["replicatedJobs"]
    for index in range(replicated["replicas"]):
        fields = {"jobset-name": name, "replicatedjob-name": "workers", "job-index": str(index)}
        labels = {f"jobset.sigs.k8s.io/{key}": value for key, value in fields.items()}
        spec = deepcopy(replicated["template"]["spec"])
        spec["template"]["metadata"]["labels"] = labels
        metadata = {"namespace": "default", "labels": labels, "ownerReferences": [reference_to(job_set)]}
        yield _object("batch/v1", "Job", f"{name}-workers-{index}", **metadata) | {"spec": spec}


def stateful_set(name: str, replicas: int) -> dict:
    pod_template = template(GPU, 8, restartPolicy="Always")
    pod_template["metadata"]["labels"] = {"app": name}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pod_template}
    return _object("apps/v1", "StatefulSet", name, namespace="default") | {"spec": spec}


def ray_job(name: str, *, priority: str = "low", **spec) -> dict:
    """Return a RayJob of a head and one worker, each of which fills a node."""
    member = {"template": template(GPU, 8, priority=priority)}
    cluster = {"headGroupSpec": member, "workerGroupSpecs": [member | {"groupName": "gpu", "replicas": 1}]}
    owner = _object("ray.io/v1", "RayJob", name, namespace="default")
    return owner | {"spec": {"submissionMode": "HTTPMode", "rayClusterSpec": cluster} | spec}


def volcano_job(name: str, pods: int) -> dict:
    """Return a Volcano Job that restarts whenever a pod is evicted."""
    return _object("batch.volcano.sh/v1alpha1", "Job", name, namespace="default") | {
        "spec": {
            "minAvailable": pods,
            "maxRetry": 3,
            "policies": [{"event": "PodEvicted", "action": "RestartJob"}],
            "tasks": [{"name": "worker", "replicas": pods, "template": template(GPU, 8)}],
        }
    }


def mx_job(name: str) -> dict:
    """Return an owner of a kind that Slicewright does not read."""
    return _object("kubeflow.org/v1", "MXJob", name, namespace="default") | {"spec": {}}


def volume_in_rack(name: str, rack_name: str) -> list[dict]:
    """Return a PersistentVolume that only one rack reaches, and a claim of that name that is bound to it."""
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"]}
    term = {"matchExpressions": [{"key": RACK, "operator": "In", "values": [rack_name]}]}
    place = {"local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    claim = _object("v1", "PersistentVolumeClaim", name, namespace="default", annotations=bound)
    return [
        _object("v1", "PersistentVolume", name) | {"spec": modes | place | {"capacity": size}},
        claim | {"spec": modes | {"volumeName": name, "resources": {"requests": size}}},
    ]


def admitted_by_kueue(job: dict) -> dict:
    """Return the admitted Workload that Kueue would keep for an existing Job."""
    metadata, count = job["metadata"], job["spec"]["parallelism"]
    [(resource, amount)] = job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"].items()
    queue = metadata["labels"][f"{KUEUE}/queue-name"]
    owner = reference_to(job)
    pod_set = {"name": "main", "count": count}
    assignment = pod_set | {
        "flavors": {resource: "any"},
        "resourceUsage": {resource: str(int(amount) * count)},
    }
    since = {"status": "True", "lastTransitionTime": metadata["creationTimestamp"]}
    name = f"job-{metadata['name']}-1a2b3"
    return _object(f"{KUEUE}/v1beta2", "Workload", name, namespace="default", ownerReferences=[owner]) | {
        "spec": {"queueName": queue, "podSets": [pod_set | {"template": job["spec"]["template"]}]},
        "status": {
            "admission": {"clusterQueue": queue, "podSetAssignments": [assignment]},
            "conditions": [since | {"type": each, "reason": each} for each in ("QuotaReserved", "Admitted")],
        },
    }


def foreign_slice(name: str, shape: str, *partitions: str) -> dict:
    spec = {"type": "tpu7x", "topology": shape, "partitionIds": list(partitions)}
    return _object("accelerator.gke.io/v1beta1", "Slice", name) | {"spec": spec}


def binding_denial_policy(pattern: str) -> list[dict]:
    """Return an admission policy that refuses to bind the pods whose names match."""
    version = "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    check = {"expression": f"!request.name.matches('{pattern}')", "message": "fenced"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    binding = {"policyName": "fence", "validationActions": ["Deny"]}
    return [
        _object(version, "ValidatingAdmissionPolicy", "fence") | {"spec": policy},
        _object(version, "ValidatingAdmissionPolicyBinding", "fence") | {"spec": binding},
    ]


def reference_to(owner: dict) -> dict:
    named = {key: owner["metadata"][key] for key in ("name", "uid")}
    return named | {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}


def _object(api_version: str, kind: str, name: str, **metadata) -> dict:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name} | metadata}
