"""Applies the topology of Kubernetes' own PodGroup, which puts all its pods in one domain."""

from msgspec.structs import replace

from slicewright.manifests.kinds.base import PodSetSpec, WorkloadSpec
from slicewright.manifests.schema.constraints import hard
from slicewright.model import Layer, TopologyRequest

_GROUP = "pod-group"


def in_one_domain(spec: WorkloadSpec, level: str) -> WorkloadSpec:
    """Return the spec with all its pods required to lie in one domain of the node label `level`."""
    topologies = [_topology(each, level, spec) for each in spec.pod_sets]
    if None in topologies:
        left_out = hard(f"its PodGroup's topology {level}, together with its own")
        templates = [
            replace(each.template, unevaluated=each.template.unevaluated + left_out) for each in spec.pod_sets
        ]
    else:
        templates = [
            replace(each.template, topology=topology)
            for each, topology in zip(spec.pod_sets, topologies, strict=True)
        ]
    pod_sets = (
        replace(each, template=template) for each, template in zip(spec.pod_sets, templates, strict=True)
    )
    return replace(spec, pod_sets=tuple(pod_sets))


def _topology(pod_set: PodSetSpec, level: str, spec: WorkloadSpec) -> TopologyRequest | None:
    """Return a request that covers both the pod set's own and the level, or None if there is none."""
    own, is_alone = pod_set.template.topology, len(spec.pod_sets) == 1
    if pod_set.template.slice is not None:
        return None
    layers = own.layers
    if own.required not in ("", level):
        if own.group or pod_set.min_count is not None or not pod_set.count or len(layers) > 1:
            return None
        if layers and (layers[0].level == own.required or pod_set.count % layers[0].size):
            return None
        layers = (Layer(own.required, pod_set.count), *layers)
    # The pod sets of a group must prefer the same level.
    is_shared = all(each.template.topology.preferred == own.preferred for each in spec.pod_sets)
    return TopologyRequest(level, own.preferred if is_shared else "", layers, "" if is_alone else _GROUP)
