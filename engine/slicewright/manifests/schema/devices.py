"""Reads what DRA drivers publish: DeviceClasses and ResourceSlices, and the rules that taint devices."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from slicewright.manifests.objects import Meta
from slicewright.manifests.quantities import Exact, Quantity, exact_quantities
from slicewright.manifests.schema.base import USERS_ARE_INVALID, USERS_ARE_WARNED, Fields, Kind, Manifest
from slicewright.manifests.schema.matching import NodeSelector, TaintFields, read_node_selector
from slicewright.model import InputError, Taint
from slicewright.model.matching import Term

DRA = "resource.k8s.io"
_LONGEST_EXPRESSION = 10 * 1024
_ATTRIBUTE_TYPES = {"bool": bool, "int": int, "string": str, "version": str}


class Version(Struct, frozen=True):
    """An attribute that holds a semantic version."""

    text: str


_Value: TypeAlias = bool | int | str
Attribute: TypeAlias = _Value | Version | tuple[_Value | Version, ...]


class Device(Struct, frozen=True, gc=False):
    """One device. The names of its attributes and capacities are qualified, as in domain/name."""

    driver: str
    name: str
    attributes: dict[str, Attribute]
    capacity: dict[str, Exact]
    taints: tuple[Taint, ...]
    """Only those that keep a claim off it."""
    node: str
    """The node that it is in, or empty if it is attached over the network."""
    reach: tuple[Term, ...] | None
    """The nodes that can use a network-attached device. None means all."""
    is_partition: bool
    """Whether it draws on counters that it shares with other devices."""
    is_shareable: bool
    """Whether several claims can be allocated a part of it."""


class ResourceSlice(NamedTuple):
    """A part of a pool of devices."""

    pool: tuple[str, str]
    """The driver, and the pool's name."""
    generation: int
    slices_in_pool: int
    devices: tuple[Device, ...]


class DeviceClass(NamedTuple):
    """What scheduling needs from a DeviceClass."""

    selectors: tuple[str, ...] = ()
    extended_resource: str = ""
    created_at: int = 0
    error: str = ""


class DeviceTaintRule(NamedTuple):
    """A taint for the devices that match all of the other fields. An empty one matches any."""

    taints: tuple[Taint, ...] = ()
    """Its taint, if that keeps claims off."""
    names: tuple[str, str, str] = ("", "", "")
    """A driver, a pool and a device."""
    device_class: str = ""
    selectors: tuple[str, ...] = ()


class _Cel(Fields, frozen=True):
    expression: str = ""


class DeviceSelector(Fields, frozen=True):
    """One entry of `selectors`."""

    cel: _Cel = _Cel()


class _ClassSpec(Fields, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


class _Class(Manifest, frozen=True):
    spec: _ClassSpec = _ClassSpec()


class _Capacity(Fields, frozen=True):
    value: Quantity = 0


class _Location(Fields, frozen=True):
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False


class _Properties(_Location, frozen=True):
    attributes: dict[str, dict[str, _Value | tuple[_Value, ...]]] = {}
    capacity: dict[str, _Capacity] = {}
    taints: tuple[TaintFields, ...] = ()
    consumes_counters: tuple[Fields, ...] = ()
    allow_multiple_allocations: bool = False


class _Device(_Properties, frozen=True):
    name: str = ""
    basic: _Properties | None = None
    """Where v1beta1 has the properties."""


class _Pool(Fields, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 0


class _SliceSpec(_Location, frozen=True):
    driver: str = ""
    pool: _Pool = _Pool()
    per_device_node_selection: bool = False
    devices: tuple[_Device, ...] = ()


class _Slice(Manifest, frozen=True):
    spec: _SliceSpec = _SliceSpec()


class _RuleSelector(Fields, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    # Kubernetes 1.35 dropped these two.
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()


class _RuleSpec(Fields, frozen=True):
    device_selector: _RuleSelector | None = None
    taint: TaintFields | None = None


class _Rule(Manifest, frozen=True):
    spec: _RuleSpec = _RuleSpec()


def read_selectors(selectors: Sequence[DeviceSelector], field: str) -> tuple[str, ...]:
    for at, each in enumerate(selectors):
        if not 0 < len(each.cel.expression.strip()) <= _LONGEST_EXPRESSION:
            raise InputError(f"{field}[{at}].cel.expression: must have 1 to {_LONGEST_EXPRESSION} characters")
    return tuple(each.cel.expression.strip() for each in selectors)


def _class(manifest: _Class, meta: Meta) -> DeviceClass:
    spec = manifest.spec
    selectors = read_selectors(spec.selectors, "spec.selectors")
    return DeviceClass(selectors, spec.extended_resource_name, meta.created_at)


def _slice(manifest: _Slice, _: Meta) -> ResourceSlice:
    spec = manifest.spec
    if not spec.driver or not spec.pool.name:
        raise InputError(f"spec.{'pool.name' if spec.driver else 'driver'}: is missing")
    devices = tuple(_device(spec, each, f"spec.devices[{at}]") for at, each in enumerate(spec.devices))
    pool = spec.pool
    return ResourceSlice((spec.driver, pool.name), pool.generation, pool.resource_slice_count, devices)


def _device(spec: _SliceSpec, named: _Device, field: str) -> Device:
    def qualified(name: str) -> str:
        return name if "/" in name else f"{spec.driver}/{name}"

    device = named.basic or named
    place, where = (device, field) if spec.per_device_node_selection else (spec, "spec")
    if not named.name:
        raise InputError(f"{field}.name: is missing; name the device")
    if bool(place.node_name) + (place.node_selector is not None) + place.all_nodes != 1:
        raise InputError(f"{where}: set exactly one of nodeName, nodeSelector and allNodes")
    capacity = {name: each.value for name, each in device.capacity.items()}
    return Device(
        spec.driver,
        named.name,
        {qualified(name): _attribute(each, field, name) for name, each in device.attributes.items()},
        {qualified(name): each for name, each in exact_quantities(capacity, f"{field}.capacity").items()},
        _repelling(device.taints),
        place.node_name,
        read_node_selector(place.node_selector, f"{where}.nodeSelector") if place.node_selector else None,
        bool(device.consumes_counters),
        device.allow_multiple_allocations,
    )


def _rule(manifest: _Rule, _: Meta) -> DeviceTaintRule:
    given, taint = manifest.spec.device_selector, manifest.spec.taint
    if not (taint and taint.key and taint.effect):
        raise InputError("spec.taint: needs a key and an effect")
    if given is None:
        return DeviceTaintRule()
    selectors = read_selectors(given.selectors, "spec.deviceSelector.selectors")
    names = (given.driver, given.pool, given.device)
    return DeviceTaintRule(_repelling([taint]), names, given.device_class_name, selectors)


def _repelling(taints: Sequence[TaintFields]) -> tuple[Taint, ...]:
    kept = (each for each in taints if each.effect in ("NoSchedule", "NoExecute"))
    return tuple(Taint(each.key, each.value, each.effect) for each in kept)


def _attribute(given: dict[str, _Value | tuple[_Value, ...]], field: str, name: str) -> Attribute:
    for key, value in given.items():
        kind, values = (key.removesuffix("s"), value) if isinstance(value, tuple) else (key, (value,))
        if len(given) == 1 and all(type(each) is _ATTRIBUTE_TYPES.get(kind) for each in values):
            read = tuple(Version(str(each)) for each in values) if kind == "version" else values
            return read if isinstance(value, tuple) else read[0]
    raise InputError(f"{field}.attributes[{name}]: set one of bool, int, string and version, to such a value")


RESOURCE_SLICE = Kind(
    group=DRA,
    name="ResourceSlice",
    schema=_Slice,
    read=_slice,
    is_namespaced=False,
    read_invalid=lambda _, meta, __: ResourceSlice(("", meta.name), 0, 0, ()),
    when_invalid=USERS_ARE_WARNED,
)
TAINT_RULE = Kind(
    group=DRA,
    name="DeviceTaintRule",
    versions=("v1", "v1beta2", "v1alpha3"),
    schema=_Rule,
    read=_rule,
    is_namespaced=False,
    read_invalid=lambda *_: DeviceTaintRule(),
    when_invalid=USERS_ARE_WARNED,
)
KINDS = (
    Kind(
        group=DRA,
        name="DeviceClass",
        schema=_Class,
        read=_class,
        is_namespaced=False,
        read_invalid=lambda _, __, error: DeviceClass(error=error),
        when_invalid=USERS_ARE_INVALID,
    ),
    RESOURCE_SLICE,
    TAINT_RULE,
)
