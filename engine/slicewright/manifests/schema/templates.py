"""Reads a pod or a pod template into a `Template`."""

from collections.abc import Sequence
from functools import lru_cache

import msgspec
from msgspec import Struct

from slicewright.manifests.names import KUEUE
from slicewright.manifests.quantities import Quantity
from slicewright.manifests.schema.base import Count, Fields, Int32
from slicewright.manifests.schema.constraints import Constraint
from slicewright.manifests.schema.device_claims import PodClaim, check_pod_claims
from slicewright.manifests.schema.group_labels import named_group, stated_size
from slicewright.manifests.schema.matching import (
    Affinity,
    TolerationFields,
    named_nodes,
    read_affinity,
    read_tolerations,
)
from slicewright.manifests.schema.pod_defaults import check_preemption_policy
from slicewright.manifests.schema.pod_rules import PodRules, Spread, preferences, read_host_ports, read_rules
from slicewright.manifests.schema.requests import Container, PodResources, Resources, read_pod_resources
from slicewright.manifests.schema.topology import PLACEMENT_ANNOTATIONS, read_slice, read_topology
from slicewright.manifests.schema.volumes import ClaimedVolume, Disk, Volume, read_volumes
from slicewright.model import (
    Amounts,
    HostPort,
    InputError,
    NodeFilter,
    PodInfo,
    SliceRequest,
    TopologyRequest,
)

_LARGEST_SHARED_BYTES = 16 * 1024


class _Gate(Fields, frozen=True):
    name: str = ""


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
    topology_spread_constraints: tuple[Spread, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    volumes: tuple[Volume, ...] = ()
    host_network: bool = False
    scheduling_gates: tuple[_Gate, ...] = ()


class TemplateMetadata(Fields, frozen=True):
    """The `metadata` of a pod template."""

    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class PodTemplate(Fields, frozen=True):
    """A pod template, as it is written."""

    metadata: TemplateMetadata = TemplateMetadata()
    spec: PodSpec = PodSpec()

    def without_volumes(self, claims: Sequence[ClaimedVolume]) -> "PodTemplate":
        """Return the template without the volumes that a StatefulSet replaces with its own claims."""
        names = {each.name for each in claims}
        volumes = tuple(Volume() if each.name in names else each for each in self.spec.volumes)
        return PodTemplate(self.metadata, msgspec.structs.replace(self.spec, volumes=volumes))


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
    unevaluated: tuple[Constraint, ...] = ()
    rules: PodRules = PodRules()
    is_gated_by_kueue: bool = False
    group: str = ""
    """The pod group that its pods will join. It is empty for a Pod, so that Pods can share templates."""
    group_size: int | None = None
    metadata: TemplateMetadata = TemplateMetadata()
    """The metadata that its pods will get. It too is empty for a Pod."""
    error: str = ""
    """An error in the placement constraints. The requests stay valid, so a running pod keeps its room."""
    volumes: tuple[ClaimedVolume | Disk, ...] = ()
    device_claims: tuple[PodClaim, ...] = ()
    has_cross_namespace_affinity: bool = False

    def with_volumes(self, volumes: Sequence[ClaimedVolume | Disk]) -> "Template":
        """Return the template with further volumes."""
        return msgspec.structs.replace(self, volumes=(*self.volumes, *volumes)) if volumes else self


def read_template(template: PodTemplate, field: str) -> Template:
    """Read a pod template. `field` is its path in the object, for errors, and is empty for a Pod."""
    spec, given = template.spec, template.metadata.annotations
    annotations = tuple(sorted(each for each in given.items() if each[0] in PLACEMENT_ANNOTATIONS))
    prefix = f"{field}." if field else ""
    if volumes := spec.volumes:
        # The names of volumes differ between pods that are otherwise alike.
        spec = msgspec.structs.replace(spec, volumes=())
    json = msgspec.json.encode(spec)
    if len(json) + sum(len(value) for _, value in annotations) > _LARGEST_SHARED_BYTES:
        found = _template(spec, dict(annotations), prefix)
    else:
        found = _shared_template(json, annotations, prefix)
    if volumes:
        try:
            found = found.with_volumes(list(read_volumes(volumes, f"{prefix}spec.volumes")))
        except InputError as error:
            found = msgspec.structs.replace(found, error=str(error))
    return _with_metadata(found, template, prefix) if field else found


def _with_metadata(found: Template, template: PodTemplate, prefix: str) -> Template:
    labels, annotations = template.metadata.labels, template.metadata.annotations
    if labels or annotations:
        found = msgspec.structs.replace(found, metadata=template.metadata)
    if group := named_group(labels, annotations, template.spec.scheduling_group.pod_group_name):
        size = stated_size(labels, annotations, f"{prefix}metadata")
        found = msgspec.structs.replace(found, group=group, group_size=size)
    return found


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
    rules = _rules(spec, f"{prefix}spec")
    template = Template(
        resources=resources,
        requests=resources.total(),
        scheduler=spec.scheduler_name or "default-scheduler",
        runtime_class=spec.runtime_class_name,
        priority_class=spec.priority_class_name,
        priority=spec.priority,
        preemption_policy=spec.preemption_policy,
        deadline_seconds=spec.active_deadline_seconds,
        unevaluated=(*preferences(spec.affinity, spec.topology_spread_constraints),),
        rules=rules,
        error=rules.error,
        device_claims=spec.resource_claims,
        has_cross_namespace_affinity=spec.affinity.crosses_namespaces,
        is_gated_by_kueue=any(gate.name.startswith(f"{KUEUE}/") for gate in spec.scheduling_gates),
    )
    field = f"{prefix}metadata.annotations"
    try:
        wanted, node_filter = read_slice(annotations, _node_filter(spec, f"{prefix}spec"), field)
        topology = read_topology(annotations, field)
        check_pod_claims(spec.resource_claims, f"{prefix}spec.resourceClaims")
        check_preemption_policy(spec.preemption_policy, f"{prefix}spec.preemptionPolicy")
    except InputError as error:
        return msgspec.structs.replace(template, error=str(error))
    return msgspec.structs.replace(template, node_filter=node_filter, topology=topology, slice=wanted)


def _rules(spec: PodSpec, field: str) -> PodRules:
    ports: tuple[HostPort, ...] = ()
    try:
        ports = read_host_ports(spec.containers, spec.init_containers, spec.host_network, field)
        return read_rules(spec.affinity, spec.topology_spread_constraints, ports, field)
    except InputError as error:
        return PodRules(PodInfo(host_ports=ports), error=str(error))


def _node_filter(spec: PodSpec, field: str) -> NodeFilter:
    affinity = read_affinity(spec.affinity, f"{field}.affinity")
    if spec.node_name:
        (pinned,) = named_nodes([spec.node_name])
        affinity = (pinned,) if affinity is None else tuple(term + pinned for term in affinity if term)
    tolerations = read_tolerations(spec.tolerations, f"{field}.tolerations")
    return NodeFilter(tuple(sorted(spec.node_selector.items())), affinity, tolerations)
