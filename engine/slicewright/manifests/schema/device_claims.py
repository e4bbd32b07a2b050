"""Reads what asks for DRA devices: ResourceClaims, their templates, and a pod's references to them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from slicewright.manifests.objects import Meta
from slicewright.manifests.schema.base import USERS_ARE_INVALID, Fields, Kind, Manifest, decode, one_of
from slicewright.manifests.schema.devices import DRA, DeviceSelector, read_selectors
from slicewright.manifests.schema.matching import (
    NodeSelector,
    TolerationFields,
    read_node_selector,
    read_tolerations,
)
from slicewright.model import Amounts, InputError, Toleration, amounts
from slicewright.model.matching import Term

MAX_DEVICES = 32
"""The most that one claim can be allocated."""
NVIDIA = "resource.nvidia.com"
_EXTENDED_RESOURCE_CLAIM = "resource.kubernetes.io/extended-resource-claim"

DeviceId: TypeAlias = tuple[tuple[str, str], str]
"""A pool, as in `ResourceSlice.pool`, and the name of a device in it."""


class DeviceFilter(Struct, frozen=True, cache_hash=True):
    """What a device must satisfy."""

    device_class: str
    selectors: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()


Selection: TypeAlias = tuple[DeviceFilter, ...]
"""The devices that pass any of these filters."""


class Alternative(Struct, frozen=True):
    """A request's `exactly`, or one entry of its `firstAvailable`."""

    devices: DeviceFilter
    count: int | None = 1
    """None asks for all the devices that a node has."""
    field: str = ""
    name: str = ""
    """How a constraint names it."""
    is_admin: bool = False
    asks_capacity: bool = False


class AttributeConstraint(NamedTuple):
    """A `matchAttribute` or a `distinctAttribute`."""

    attribute: str
    requests: tuple[str, ...]
    is_distinct: bool

    def covers(self, alternative: Alternative) -> bool:
        names = (alternative.name, alternative.name.partition("/")[0])
        return not self.requests or any(each in self.requests for each in names)


class ClaimSpec(Struct, frozen=True, cache_hash=True):
    """What a claim asks for. Each request is its alternatives, in order."""

    requests: tuple[tuple[Alternative, ...], ...] = ()
    constraints: tuple[AttributeConstraint, ...] = ()
    error: str = ""

    @property
    def selections(self) -> set[Selection]:
        """The devices of each alternative, and of each request as a whole."""
        whole = {selection_of(request) for request in self.requests}
        return whole | {(each.devices,) for request in self.requests for each in request}

    @property
    def quota_usage(self) -> Amounts:
        """What one such claim counts for in a ResourceQuota, which assumes the most that it could take."""
        usage = Counter({f"count/resourceclaims.{DRA}": 1})
        for request in self.requests:
            most = Counter[str]()
            for each in request:
                name = f"{each.devices.device_class}.deviceclass.{DRA}/devices"
                most[name] = max(most[name], each.count or MAX_DEVICES)
            usage += most
        return amounts(usage)


class Allocation(NamedTuple):
    """The devices that a claim takes, and the nodes that can use them. None means every node."""

    devices: tuple[DeviceId, ...]
    nodes: tuple[Term, ...] | None


class ResourceClaim(NamedTuple):
    """What scheduling needs from a ResourceClaim."""

    spec: ClaimSpec
    allocation: Allocation | None = None
    pods: tuple[tuple[str, str], ...] = ()
    """The name and uid of the pods that it is reserved for or owned by. Another consumer has no name."""
    is_for_extended_resources: bool = False
    """Whether the scheduler made it, for what a pod's containers request."""
    is_deleted: bool = False


class ComputeDomain(NamedTuple):
    """NVIDIA's ComputeDomain, whose driver makes a ResourceClaimTemplate for one IMEX channel."""

    template: str


class PodClaim(Fields, frozen=True, omit_defaults=True):
    """One entry of a pod's `spec.resourceClaims`, or of its `status.resourceClaimStatuses`."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class _Capacity(Fields, frozen=True):
    requests: dict[str, object] = {}


class _Exact(Fields, frozen=True):
    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = ""
    count: int = 0
    admin_access: bool = False
    tolerations: tuple[TolerationFields, ...] = ()
    capacity: _Capacity = _Capacity()


class _Request(_Exact, frozen=True):
    """In v1beta1, the fields of `exactly` are on the request itself."""

    exactly: _Exact | None = None
    first_available: tuple[_Exact, ...] = ()


class _Constraint(Fields, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class _Devices(Fields, frozen=True):
    requests: tuple[_Request, ...] = ()
    constraints: tuple[_Constraint, ...] = ()


class _Spec(Fields, frozen=True):
    devices: _Devices = _Devices()


class _Result(Fields, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False


class _Results(Fields, frozen=True):
    results: tuple[_Result, ...] = ()


class _Allocation(Fields, frozen=True):
    devices: _Results = _Results()
    node_selector: NodeSelector | None = None


class _Consumer(Fields, frozen=True):
    resource: str = "pods"
    name: str = ""
    uid: str = ""


class _Status(Fields, frozen=True):
    allocation: _Allocation | None = None
    reserved_for: tuple[_Consumer, ...] = ()


class _ClaimStatus(Manifest, frozen=True):
    status: _Status = _Status()


class _Claim(_ClaimStatus, frozen=True):
    spec: _Spec = _Spec()


class _TemplateSpec(Fields, frozen=True):
    spec: _Spec | None = None


class _Template(Manifest, frozen=True):
    spec: _TemplateSpec = _TemplateSpec()


class _Named(Fields, frozen=True):
    name: str = ""


class _Channel(Fields, frozen=True):
    resource_claim_template: _Named = _Named()


class _DomainSpec(Fields, frozen=True):
    channel: _Channel = _Channel()


class _Domain(Manifest, frozen=True):
    spec: _DomainSpec = _DomainSpec()


def selection_of(request: Sequence[Alternative]) -> Selection:
    return tuple(dict.fromkeys(each.devices for each in request))


def check_pod_claims(claims: Sequence[PodClaim], field: str) -> None:
    for at, each in enumerate(claims):
        if bool(each.resource_claim_name) == bool(each.resource_claim_template_name):
            raise InputError(
                f"{field}[{at}]: set exactly one of resourceClaimName and resourceClaimTemplateName"
            )


def _spec(spec: _Spec, api_version: str, field: str) -> ClaimSpec:
    field += ".devices"
    requests = tuple(
        _request(each, api_version, f"{field}.requests[{at}]")
        for at, each in enumerate(spec.devices.requests)
    )
    if sum(min(each.count or 1 for each in request) for request in requests) > MAX_DEVICES:
        raise InputError(f"{field}.requests: a claim holds at most {MAX_DEVICES} devices; use several claims")
    names = [each.name for each in spec.devices.requests]
    if len(set(names)) < len(names):
        raise InputError(f"{field}.requests: two have the same name; give each its own")
    names += (each.name for request in requests for each in request if "/" in each.name)
    constraints = (
        _constraint(each, names, f"{field}.constraints[{at}]")
        for at, each in enumerate(spec.devices.constraints)
    )
    return ClaimSpec(requests, tuple(constraints))


def _request(request: _Request, api_version: str, field: str) -> tuple[Alternative, ...]:
    if request.device_class_name and api_version.endswith("/v1beta1"):
        return (_alternative(request, request.name, field),)
    if (request.exactly is None) == (not request.first_available):
        raise InputError(f"{field}: set exactly one of `exactly` and `firstAvailable`")
    if request.count or request.selectors or request.allocation_mode:
        name = "count" if request.count else "selectors" if request.selectors else "allocationMode"
        raise InputError(f"{field}.{name}: belongs under `exactly`, or in an entry of `firstAvailable`")
    if request.exactly is not None:
        return (_alternative(request.exactly, request.name, f"{field}.exactly"),)
    return tuple(
        _alternative(each, f"{request.name}/{each.name}", f"{field}.firstAvailable[{at}]")
        for at, each in enumerate(request.first_available)
    )


def _alternative(given: _Exact, name: str, field: str) -> Alternative:
    if not given.device_class_name:
        raise InputError(f"{field}.deviceClassName: is missing; name a DeviceClass")
    mode = one_of(given.allocation_mode or "ExactCount", ("ExactCount", "All"), f"{field}.allocationMode")
    if given.count < 0 or (given.count and mode == "All"):
        raise InputError(f"{field}.count: must be at least 1, and left out if allocationMode is All")
    devices = DeviceFilter(
        given.device_class_name,
        read_selectors(given.selectors, f"{field}.selectors"),
        read_tolerations(given.tolerations, f"{field}.tolerations"),
    )
    count = None if mode == "All" else given.count or 1
    return Alternative(devices, count, field, name, given.admin_access, bool(given.capacity.requests))


def _constraint(given: _Constraint, names: Sequence[str], field: str) -> AttributeConstraint:
    attribute = given.match_attribute or given.distinct_attribute
    if "/" not in attribute or (given.match_attribute and given.distinct_attribute):
        raise InputError(f"{field}: set one of matchAttribute and distinctAttribute, to a domain/name")
    for at, name in enumerate(given.requests):
        one_of(name, names, f"{field}.requests[{at}]")
    return AttributeConstraint(attribute, given.requests, bool(given.distinct_attribute))


def _with_status(spec: ClaimSpec, status: _Status, meta: Meta) -> ResourceClaim:
    pods = {each.name if each.resource == "pods" else "": each.uid for each in status.reserved_for}
    if meta.owner and meta.owner.kind == "Pod":
        pods.setdefault(meta.owner.name, meta.owner_uid)
    allocation = None
    if given := status.allocation:
        nodes = given.node_selector
        taken = (each for each in given.devices.results if not each.admin_access)
        allocation = Allocation(
            tuple(dict.fromkeys(((each.driver, each.pool), each.device) for each in taken)),
            read_node_selector(nodes, "status.allocation.nodeSelector") if nodes else None,
        )
    is_extended = _EXTENDED_RESOURCE_CLAIM in meta.annotations
    return ResourceClaim(spec, allocation, tuple(pods.items()), is_extended, meta.terminating)


def _claim(manifest: _Claim, meta: Meta) -> ResourceClaim:
    return _with_status(_spec(manifest.spec, manifest.api_version, "spec"), manifest.status, meta)


def _invalid_claim(json: bytes, meta: Meta, error: str) -> ResourceClaim:
    try:
        return _with_status(ClaimSpec(error=error), decode(json, _ClaimStatus).status, meta)
    except InputError as in_status:
        return _with_status(ClaimSpec(error=str(in_status)), _Status(), meta)


def _template(manifest: _Template, _: Meta) -> ClaimSpec:
    if manifest.spec.spec is None:
        raise InputError("spec.spec: is missing; it holds the claim's `devices`")
    return _spec(manifest.spec.spec, manifest.api_version, "spec.spec")


def _domain(manifest: _Domain, _: Meta) -> ComputeDomain:
    return ComputeDomain(manifest.spec.channel.resource_claim_template.name)


RESOURCE_CLAIM = Kind(
    group=DRA,
    name="ResourceClaim",
    schema=_Claim,
    read=_claim,
    read_invalid=_invalid_claim,
    when_invalid=USERS_ARE_INVALID,
)
KINDS = (
    RESOURCE_CLAIM,
    Kind(
        group=DRA,
        name="ResourceClaimTemplate",
        schema=_Template,
        read=_template,
        read_invalid=lambda _, __, error: ClaimSpec(error=error),
        when_invalid=USERS_ARE_INVALID,
    ),
    Kind(
        group=NVIDIA,
        name="ComputeDomain",
        versions=("v1beta1",),
        schema=_Domain,
        read=_domain,
        read_invalid=lambda *_: ComputeDomain(""),
        when_invalid="It is ignored",
    ),
)
