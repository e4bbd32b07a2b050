"""Claims, volumes and the other storage objects, as dictionaries."""

from tests.manifests.documents import obj

ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"
DRIVER = "disk.example.com"
_STORAGE = "storage.k8s.io/v1"


def mounts(*claims):
    return {"volumes": [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]}


def claim_spec(storage_class="fast", size="10Gi", mode="ReadWriteOnce", **spec):
    named = {} if storage_class is None else {"storageClassName": storage_class}
    return {"accessModes": [mode], "resources": {"requests": {"storage": size}}, **named, **spec}


def ephemeral(**options):
    source = {"volumeClaimTemplate": {"spec": claim_spec(**options)}}
    return {"volumes": [{"name": "scratch", "ephemeral": source}]}


def claim(name="data", *, phase="Pending", metadata=None, **options):
    status = phase and {"phase": phase}
    spec = claim_spec(**options)
    return obj("PersistentVolumeClaim", name, spec, status=status, api_version="v1", **(metadata or {}))


def volume(name, where=None, *, size="10Gi", labels=None, phase="Available", **spec):
    """Return a PersistentVolume. `where` has the node labels that reach it."""
    spec = {"storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "csi": {"driver": DRIVER}} | spec
    if where:
        expressions = [{"key": key, "operator": "In", "values": [value]} for key, value in where.items()]
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": expressions}]}}
    spec["capacity"] = {"storage": size}
    return obj("PersistentVolume", name, spec, status={"phase": phase}, api_version="v1", labels=labels or {})


def bound(name="data", where=None, *, mode="ReadWriteOnce", **options):
    """Return a claim and the volume that it is bound to."""
    done = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    reference = {"namespace": "default", "name": name}
    return [
        claim(name, phase="Bound", mode=mode, volumeName=f"pv-{name}", metadata=done),
        volume(f"pv-{name}", where, phase="Bound", claimRef=reference, **options),
    ]


def storage_class(name="fast", *, zones=(), provisioner=DRIVER, mode="WaitForFirstConsumer", **metadata):
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}] if zones else []
    fields = {"provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": allowed}
    return obj("StorageClass", name, api_version=_STORAGE, **metadata) | fields


def capacity(zone, size, **fields):
    topology = {"nodeTopology": {"matchLabels": {ZONE: zone}}, "storageClassName": "fast", "capacity": size}
    return obj("CSIStorageCapacity", zone, api_version=_STORAGE, namespace="csi") | topology | fields


def csi_driver(publishes_capacity):
    return obj("CSIDriver", DRIVER, {"storageCapacity": publishes_capacity}, api_version=_STORAGE)


def csi_node(node, limit=None, keys=(ZONE,), driver=DRIVER, **metadata):
    entry = {"name": driver, "topologyKeys": list(keys)} | (
        {} if limit is None else {"allocatable": {"count": limit}}
    )
    return obj("CSINode", node, {"drivers": [entry]}, api_version=_STORAGE, **metadata)
