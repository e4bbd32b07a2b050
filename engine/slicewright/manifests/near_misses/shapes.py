"""The fields that a schema declares at each level, and a decoder that refuses the others."""

from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import msgspec
from msgspec import inspect

from slicewright.manifests.near_misses.real_fields import ANYWHERE, COMMON, UNREAD
from slicewright.manifests.near_misses.spelling import meant_by
from slicewright.manifests.schema.requests import Container

_LONG_PREFIX = 24


@dataclass(eq=False)
class Shape:
    """The fields of one mapping in a schema."""

    fields: dict[str, "Shape | None"] = field(default_factory=dict)
    """The shape of each field's mapping, or of the mappings in its list. None if it has none."""
    maps: set[str] = field(default_factory=set)
    """The fields whose keys are the author's own words."""
    has_containers: bool = False
    """Whether it is a container, or there is one below it."""
    unread: tuple[str, ...] = ()
    """The real fields that it often has, and that the schema leaves out."""


_SHAPES: dict[type, Shape] = {}


@lru_cache(maxsize=4096)
def meant_field(name: str, shape: Shape) -> str | None:
    shortened = (
        each for each in shape.fields if each in (f"{name}Name", f"{name}PerNode") or _begin_alike(each, name)
    )
    if name.startswith("requiredDuring") and "required" in shape.fields:
        return "required"  # A volume's affinity is spelt unlike a pod's.
    meant = meant_by(name, shape.fields) or next(shortened, None)
    # The two ends of a range are spelt alike.
    return None if meant and {name[:3], meant[:3]} == {"min", "max"} else meant


def _begin_alike(a: str, b: str) -> bool:
    """Whether two long names differ only towards the end, as those that start `requiredDuringScheduling`."""
    return len(a) > _LONG_PREFIX and a[:_LONG_PREFIX] == b[:_LONG_PREFIX]


@cache
def shape_of(schema: type) -> Shape:
    shape, _ = _shape_in(inspect.type_info(schema))
    return shape or Shape()


def _shape_in(info: inspect.Type) -> tuple[Shape | None, bool]:
    """Return the shape of the schema that a field holds, if any, and whether a map is in between."""
    match info:
        case inspect.StructType() if info.fields:
            return _SHAPES.get(info.cls) or _SHAPES.setdefault(info.cls, _new_shape(info)), False
        case inspect.UnionType():
            return next((found for each in info.types if (found := _shape_in(each))[0]), (None, False))
        case inspect.CollectionType():
            return _shape_in(info.item_type)
        case inspect.DictType():
            return _shape_in(info.value_type)[0], True
    return None, False


def _new_shape(info: inspect.StructType) -> Shape:
    shape = Shape(has_containers=info.cls is Container, unread=UNREAD.get(info.cls, ()))
    for each in info.fields:
        below, is_map = _shape_in(each.type)
        shape.fields[each.encode_name] = below
        shape.maps.update([each.encode_name] if is_map else ())
        shape.has_containers |= below is not None and below.has_containers
    return shape


@cache
def strict_decoder(schema: type) -> "msgspec.json.Decoder[Any]":
    """Return a decoder that accepts only what needs no closer look. It spares most documents the walk."""
    return msgspec.json.Decoder(_strict(shape_of(schema)))


@cache
def _strict(shape: Shape) -> Any:
    harmless = () if "matchLabels" in shape.fields else ANYWHERE | COMMON
    types: dict[str, Any] = {name: msgspec.Raw for name in harmless if not meant_field(name, shape)}
    types |= dict.fromkeys(shape.unread, msgspec.Raw)
    for name, below in shape.fields.items():
        inner = below and _strict(below)
        if inner is None:
            # A wrapper's template is an object of any kind.
            types[name] = None if name == "template" else msgspec.Raw
        else:
            types[name] = (dict[str, inner] if name in shape.maps else inner | list[inner]) | None  # type: ignore[valid-type]
    fields = [
        (f"_{at}", each, msgspec.field(default=None, name=name))
        for at, (name, each) in enumerate(types.items())
    ]
    return msgspec.defstruct("Strict", fields, forbid_unknown_fields=True, gc=False)
