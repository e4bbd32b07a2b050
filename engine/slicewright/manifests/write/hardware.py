"""Writes Nodes, Slices, and the pods that only take up room."""

from slicewright.manifests.names import MANAGED_BY, OWNER_ANNOTATIONS, SLICE_GROUP, STATE_ANNOTATION
from slicewright.manifests.schema.slices import SLICE_TYPE, slice_owner_labels
from slicewright.manifests.schema.stored_pods import encode_occupant
from slicewright.manifests.write.fields import Json, containers, header, non_empty, quantities, taints
from slicewright.model import Node, Occupant, PodInfo, Slice, SlicePlan


def node_object(node: Node) -> Json:
    return header("v1", "Node", node.name, labels=dict(node.labels)) | {
        "spec": non_empty(taints=taints(node.taints), unschedulable=node.cordoned),
        "status": {
            "allocatable": quantities(node.allocatable.items()),
            "conditions": [{"type": "Ready", "status": str(node.ready)}],
        },
    }


def occupant_object(occupant: Occupant) -> Json:
    """Write an occupant as a static pod, which is owned by its node."""
    owner = {"apiVersion": "v1", "kind": "Node", "name": occupant.node, "controller": True}
    annotations = {} if occupant.pod == PodInfo() else {STATE_ANNOTATION: encode_occupant(occupant.pod)}
    return header("v1", "Pod", occupant.name, annotations=annotations, ownerReferences=[owner]) | {
        "spec": {"nodeName": occupant.node, "containers": containers(occupant.requests)},
        "status": {"phase": "Running"},
    }


def slice_object(plan: SlicePlan, workload: str, pod_set: str) -> Json:
    """Write a new Slice of ours, ready for `kubectl apply`. `workload` is its owner's namespace/name."""
    created = _slice(Slice(plan.name, plan.shape, plan.partition_ids, owner=workload))
    created["metadata"]["annotations"] |= {
        f"{SLICE_GROUP}/owner-podset-name": pod_set,
        "slice.gke.io/retry-on-failure": "true",
    }
    return created


def formed_slice_object(formed: Slice) -> Json:
    """Write an existing Slice, with its status."""
    ready = {
        "type": "Ready",
        "status": str(formed.ready),
        "reason": "ACTIVE" if formed.ready else "ACTIVATING",
    }
    return _slice(formed) | {"status": {"conditions": [ready]}}


def _slice(each: Slice) -> Json:
    labels, annotations = dict([MANAGED_BY]) if each.ours else {}, {}
    if each.owner:
        labels |= slice_owner_labels(each.owner)
        annotations = dict(zip(OWNER_ANNOTATIONS, each.owner.partition("/")[::2], strict=True))
    spec = {"type": SLICE_TYPE, "topology": str(each.shape), "partitionIds": list(each.partition_ids)}
    return header(f"{SLICE_GROUP}/v1beta1", "Slice", each.name, labels=labels, annotations=annotations) | {
        "spec": spec
    }
