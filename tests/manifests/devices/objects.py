"""DRA objects as dictionaries, and short ways to decide with them."""

from slicewright import Scheduler
from slicewright.model import Decision, Policy
from tests.builders import NOW
from tests.manifests.documents import cluster_of, job, obj, pod, template

DRA = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"
CLASS = f"deviceclass.resource.kubernetes.io/{DRIVER}"
CPU = {"cpu": 1}


def is_model(model):
    return f"device.attributes['{DRIVER}'].model == '{model}'"


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name=DRIVER, *expressions, **spec):
    listed = selectors(*expressions or [f"device.driver == '{name}'"])
    return obj("DeviceClass", name, {"selectors": listed, **spec}, api_version=DRA)


def device(name, model="A100", attributes=None, **fields):
    return {"name": name, "attributes": {"model": {"string": model}, **(attributes or {})}, **fields}


def resource_slice(node, *devices, name="", driver=DRIVER, generation=1, slices=1, **spec):
    """Return a slice of the node's pool. A device given as a model is named by its position."""
    listed = [device(f"d{at}", each) if isinstance(each, str) else each for at, each in enumerate(devices)]
    pool = {"name": node, "generation": generation, "resourceSliceCount": slices}
    spec = {"driver": driver, "pool": pool, "devices": listed, **(spec or {"nodeName": node})}
    return obj("ResourceSlice", name or f"{node}-{driver}", spec, api_version=DRA)


def node(name, allocatable=None, taints=(), **labels):
    status = {"allocatable": {"cpu": 64, **(allocatable or {})}}
    return obj("Node", name, {"taints": list(taints)}, status=status, labels=labels)


def fleet(**devices):
    """Return the driver's class, and nodes with these devices."""
    slices = (resource_slice(name, *own) for name, own in devices.items() if own)
    return [device_class(), *map(node, devices), *slices]


def ask(count=1, *expressions, device_class=DRIVER, **fields):
    mode = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"deviceClassName": device_class, "selectors": selectors(*expressions), **mode, **fields}


def claim_spec(*asks, constraints=()):
    """A list among `asks` is the alternatives of one request."""
    requests = [
        {"name": f"r{at}", "firstAvailable": [one | {"name": f"a{n}"} for n, one in enumerate(each)]}
        if isinstance(each, list)
        else {"name": f"r{at}", "exactly": each}
        for at, each in enumerate(asks)
    ]
    return {"devices": {"requests": requests, "constraints": list(constraints)}}


def claim_template(name, *asks, **options):
    return obj("ResourceClaimTemplate", name, {"spec": claim_spec(*asks, **options)}, api_version=DRA)


def claim(name, *asks, on="", devices=(), users=(), result=None, **options):
    status = {"reservedFor": [{"resource": "pods", "name": each} for each in users]}
    if on:
        results = [{"driver": DRIVER, "pool": on, "device": each, **(result or {})} for each in devices]
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}
        status["allocation"] = {
            "devices": {"results": results},
            "nodeSelector": {"nodeSelectorTerms": [term]},
        }
    return obj("ResourceClaim", name, claim_spec(*asks), status=status, api_version=DRA, **options)


def from_template(name):
    return {"resourceClaims": [{"name": "devices", "resourceClaimTemplateName": name}]}


def named(name):
    return {"resourceClaims": [{"name": "devices", "resourceClaimName": name}]}


def claiming(*asks, name="train", pods=1, constraints=(), spec=None, **options):
    """Return a Job of high priority whose pods each claim these devices, and the claim's template."""
    pod_template = template(CPU, priority=10, **from_template(name), **(spec or {}))
    return [claim_template(name, *asks, constraints=constraints), job(name, pods, pod_template, **options)]


def holding(name, on, *devices, **options):
    """Return a running pod, and the claim that was made for it."""
    running = pod(name, on, requests=CPU, spec=from_template("gone"), **options)
    own = claim(f"{name}-x", ask(len(devices)), on=on, devices=devices, users=[name], owner=running)
    return [running, own]


def decide(*documents, name="train") -> Decision:
    scheduler = Scheduler(Policy(budget_ms=60_000), cluster_of(*documents))
    return scheduler.decide(scheduler.cluster.workloads[f"default/{name}"], NOW)


def plan(*documents) -> dict[str, Decision]:
    scheduler = Scheduler(Policy(budget_ms=60_000), cluster_of(*documents))
    return {each.workload.removeprefix("default/"): each for each in scheduler.plan(scheduler.pending(), NOW)}
