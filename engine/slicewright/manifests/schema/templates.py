"""Reads a pod or a pod template into a `Template`."""

from difflib import get_close_matches
from functools import lru_cache

import msgspec
from msgspec import Struct

from slicewright.manifests.names import KUEUE, QUEUE_LABEL
from slicewright.manifests.quantities import Quantity
from slicewright.manifests.schema.base import Count, Fields, Int32
from slicewright.manifests.schema.group_labels import named_group, stated_size
from slicewright.manifests.schema.matching import Affinity, TolerationFields, read_affinity, read_tolerations
from slicewright.manifests.schema.requests import Container, PodResources, Resources, read_pod_resources
from slicewright.manifests.schema.topology import PLACEMENT_ANNOTATIONS, read_slice, read_topology
from slicewright.model import Amounts, InputError, NodeFilter, Requirement, SliceRequest, TopologyRequest
from slicewright.model.matching import NODE_NAME_FIELD

_LARGEST_SHARED_BYTES = 16 * 1024
_LONGEST_KEY = 317


class _Volume(Fields, frozen=True):
    persistent_volume_claim: Fields | None = None


class _SchedulingGroup(Fields, frozen=True):
    pod_group_name: str = ""


class PodSpec(Fields, frozen=True, omit_defaults=True):
    """The fields of a pod's `spec` that scheduling needs."""

    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: dict[str, Quantity] = {}
    runtime_class_name: str = ""
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[TolerationFields, ...] = ()
    scheduler_name: str = ""
    priority_class_name: str = ""
    priority: Int32 | None = None
    preemption_policy: str = ""
    active_deadline_seconds: Count | None = None
    scheduling_group: _SchedulingGroup = _SchedulingGroup()
    topology_spread_constraints: tuple[Fields, ...] = ()
    resource_claims: tuple[Fields, ...] = ()
    volumes: tuple[_Volume, ...] = ()


class TemplateMetadata(Fields, frozen=True):
    """The `metadata` of a pod template."""

    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class PodTemplate(Fields, frozen=True):
    """A pod template, as it is written."""

    metadata: TemplateMetadata = TemplateMetadata()
    spec: PodSpec = PodSpec()


class Template(Struct, frozen=True, kw_only=True):
    """What scheduling needs from a pod or a pod template, parsed and checked."""

    resources: PodResources = PodResources()
    requests: Amounts = ()
    """The total of `resources`, before any LimitRange or RuntimeClass adds to it."""
    node_filter: NodeFilter = NodeFilter()
    topology: TopologyRequest = TopologyRequest()
    slice: SliceRequest | None = None
    scheduler: str = "default-scheduler"
    runtime_class: str = ""
    priority_class: str = ""
    priority: int | None = None
    preemption_policy: str = ""
    deadline_seconds: int | None = None
    unevaluated: tuple[str, ...] = ()
    group: str = ""
    """The pod group that its pods will join. It is empty for a Pod, so that Pods can share templates."""
    group_size: int | None = None
    names_queue: bool = False
    """Whether the template has Kueue's queue label, which has no effect there."""
    error: str = ""
    """An error in the placement constraints. The requests stay valid, so a running pod keeps its room."""


def read_template(template: PodTemplate, field: str) -> Template:
    """Read a pod template. `field` is its path in the object, for errors, and is empty for a Pod."""
    spec, given = template.spec, template.metadata.annotations
    annotations = tuple(
        sorted(each for each in given.items() if each[0] in PLACEMENT_ANNOTATIONS or _is_misspelt(each[0]))
    )
    prefix = f"{field}." if field else ""
    json = msgspec.json.encode(spec)
    if len(json) + sum(len(value) for _, value in annotations) > _LARGEST_SHARED_BYTES:
        found = _template(spec, dict(annotations), prefix)
    else:
        found = _shared_template(json, annotations, prefix)
    return _with_queue_and_group(found, template, prefix) if field else found


def _with_queue_and_group(found: Template, template: PodTemplate, prefix: str) -> Template:
    labels, annotations = template.metadata.labels, template.metadata.annotations
    if QUEUE_LABEL in labels:
        found = msgspec.structs.replace(found, names_queue=True)
    if group := named_group(labels, annotations, template.spec.scheduling_group.pod_group_name):
        size = stated_size(labels, annotations, f"{prefix}metadata")
        found = msgspec.structs.replace(found, group=group, group_size=size)
    return found


def _is_misspelt(annotation: str) -> bool:
    is_of_a_pod_set = annotation.startswith(f"{KUEUE}/podset-") and len(annotation) <= _LONGEST_KEY
    return is_of_a_pod_set and annotation not in PLACEMENT_ANNOTATIONS


def _misspellings(annotations: dict[str, str]) -> tuple[str, ...]:
    return tuple(
        f"the unknown annotation {key} (try {get_close_matches(key, PLACEMENT_ANNOTATIONS, 1, 0)[0]})"
        for key in annotations
        if _is_misspelt(key)
    )


@lru_cache(maxsize=2048)
def _shared_template(json: bytes, annotations: tuple[tuple[str, str], ...], prefix: str) -> Template:
    """Read a template through a cache. The pods of a gang are alike, so they share one result."""
    return _template(msgspec.json.decode(json, type=PodSpec), dict(annotations), prefix)


def _template(spec: PodSpec, annotations: dict[str, str], prefix: str) -> Template:
    if not spec.containers:
        raise InputError(f"{prefix}spec.containers: is missing or empty; a pod needs a container")
    resources = read_pod_resources(
        spec.containers, spec.init_containers, spec.resources, spec.overhead, f"{prefix}spec"
    )
    template = Template(
        resources=resources,
        requests=resources.total(),
        scheduler=spec.scheduler_name or "default-scheduler",
        runtime_class=spec.runtime_class_name,
        priority_class=spec.priority_class_name,
        priority=spec.priority,
        preemption_policy=spec.preemption_policy,
        deadline_seconds=spec.active_deadline_seconds,
        unevaluated=(*_unevaluated(spec), *_misspellings(annotations)),
    )
    field = f"{prefix}metadata.annotations"
    try:
        wanted, node_filter = read_slice(annotations, _node_filter(spec, f"{prefix}spec"), field)
        topology = read_topology(annotations, field)
    except InputError as error:
        return msgspec.structs.replace(template, error=str(error))
    return msgspec.structs.replace(template, node_filter=node_filter, topology=topology, slice=wanted)


def _node_filter(spec: PodSpec, field: str) -> NodeFilter:
    affinity = read_affinity(spec.affinity, f"{field}.affinity")
    if spec.node_name:
        pinned = (Requirement(NODE_NAME_FIELD, "In", (spec.node_name,)),)
        affinity = (pinned,) if affinity is None else tuple(term + pinned for term in affinity if term)
    tolerations = read_tolerations(spec.tolerations, f"{field}.tolerations")
    return NodeFilter(tuple(sorted(spec.node_selector.items())), affinity, tolerations)


def _unevaluated(spec: PodSpec) -> tuple[str, ...]:
    present = {
        "topology spread constraints": spec.topology_spread_constraints,
        "resource claims": spec.resource_claims,
        "host ports": any(port.host_port for each in spec.containers for port in each.ports),
        "the topology of persistent volumes": any(each.persistent_volume_claim for each in spec.volumes),
    }
    return (*spec.affinity.unevaluated(), *(name for name, is_present in present.items() if is_present))
