"""Finds the fields of a document that are misspelt or at the wrong depth, going by its kind's schema.

A schema declares only what scheduling needs, so most unknown fields are real ones. A field is reported only
if it resembles one that is declared there, or if it is declared nearby and is not known to be real.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import msgspec
from msgspec import inspect

from slicewright.manifests.near_misses.real_fields import ANYWHERE, COMMON, is_real
from slicewright.manifests.near_misses.spelling import meant_by
from slicewright.manifests.registry import KINDS
from slicewright.manifests.schema.base import Kind
from slicewright.manifests.schema.requests import Container

_MOST_WARNINGS = 10
_MOST_WRAPPERS = 2
_LONGEST_NAME = 64
_LONG_PREFIX = 24
_RESOURCE = re.compile(r"cpu|memory|.+/.+")


@dataclass(eq=False)
class _Shape:
    """The fields of one mapping in a schema."""

    fields: dict[str, "_Shape | None"] = field(default_factory=dict)
    """The shape of each field's mapping, or of the mappings in its list. None if it has none."""
    maps: set[str] = field(default_factory=set)
    """The fields whose keys are the author's own words."""
    has_containers: bool = False
    """Whether it is a container, or there is one below it."""


_Trail = tuple[tuple[_Shape, str], ...]
"""The mappings from the top of the document down to one, each with its path."""


def field_warnings(json: bytes, kind: Kind) -> tuple[str, ...]:
    schema: type = kind.schema
    try:
        _strict_decoder(schema).decode(json)
    except msgspec.ValidationError:
        try:
            document = msgspec.json.decode(json)
        except (msgspec.DecodeError, UnicodeError):
            return ()
        return tuple(islice(_in_document(document, kind, "", _MOST_WRAPPERS), _MOST_WARNINGS))
    except (msgspec.DecodeError, UnicodeError):
        pass
    return ()


def _in_document(document: Any, kind: Kind, path: str, wrappers: int) -> Iterator[str]:
    schema: type = kind.schema
    return _in_mapping(document, kind, ((_shape(schema), path),), wrappers)


def _in_mapping(value: Any, kind: Kind, trail: _Trail, wrappers: int) -> Iterator[str]:
    shape, path = trail[-1]
    for name, each in value.items() if isinstance(value, dict) else ():
        here = f"{path}.{name[:_LONGEST_NAME]}".removeprefix(".")
        if name not in shape.fields:
            if (
                each is not None
                and len(name) <= _LONGEST_NAME
                and (advice := _advice(name, value, kind, trail))
            ):
                yield f"{here}: is ignored; {advice}"
        elif (below := shape.fields[name]) is not None:
            if isinstance(each, list):
                parts = [(f"{here}[{at}]", item) for at, item in enumerate(each)]
            elif name in shape.maps and isinstance(each, dict):
                parts = [(f"{here}.{key[:_LONGEST_NAME]}", item) for key, item in each.items()]
            else:
                parts = [(here, each)]
            for where, part in parts:
                yield from _in_mapping(part, kind, (*trail, (below, where)), wrappers)
        elif wrappers and name == "template" and (wrapped := _kind_of(each)):
            yield from _in_document(each, wrapped, here, wrappers - 1)


def _kind_of(value: Any) -> Kind | None:
    given = [value.get(key) for key in ("apiVersion", "kind")] if isinstance(value, dict) else []
    match given:
        case [str(version), str(name)]:
            return KINDS.get((version.rpartition("/")[0], name))
    return None


def _advice(name: str, mapping: dict[str, Any], kind: Kind, trail: _Trail) -> str:
    shape, path = trail[-1]
    if is_real(kind.name, path, name):
        return ""
    if meant := _meant(name, shape):
        return "" if meant in mapping else f"did you mean {meant}?"
    if "limits" in shape.fields and _RESOURCE.fullmatch(name):
        return "move it under limits or requests"
    if "matchLabels" in shape.fields and isinstance(mapping[name], str):
        if name in ("key", "operator"):
            return "move it to an entry of matchExpressions"
        if name not in trail[-2][0].fields:
            return "move it under matchLabels, as an empty selector selects everything"
    if name in ANYWHERE or path.startswith("status"):
        return ""
    if home := _home(name, tuple(each for each, _ in trail)):
        depth, steps = home
        return f"move it to {'.'.join(filter(None, (trail[depth][1], *steps, name)))}"
    return ""


@lru_cache(maxsize=4096)
def _meant(name: str, shape: _Shape) -> str | None:
    shortened = (each for each in shape.fields if each == f"{name}Name" or _begin_alike(each, name))
    if name.startswith("requiredDuring") and "required" in shape.fields:
        return "required"  # A volume's affinity is spelt unlike a pod's.
    meant = meant_by(name, shape.fields) or next(shortened, None)
    # The two ends of a range are spelt alike.
    return None if meant and {name[:3], meant[:3]} == {"min", "max"} else meant


def _begin_alike(a: str, b: str) -> bool:
    """Whether two long names differ only towards the end, as those that start `requiredDuringScheduling`."""
    return len(a) > _LONG_PREFIX and a[:_LONG_PREFIX] == b[:_LONG_PREFIX]


@lru_cache(maxsize=4096)
def _home(name: str, trail: tuple[_Shape, ...]) -> tuple[int, tuple[str, ...]] | None:
    """Find the nearest mapping that declares the name: an index in the trail, and the steps from there."""
    # Away from the levels of a workload, many small mappings share their field names.
    is_main = len(trail) <= 2 or trail[-1].has_containers or trail[-2].has_containers
    for depth in range(len(trail) - 1, -1 if is_main else len(trail) - 3, -1):
        level: list[tuple[_Shape, tuple[str, ...]]] = [(trail[depth], ())]
        while level:
            if found := [steps for shape, steps in level if name in shape.fields]:
                return depth, found[0]
            level = [
                (below, (*steps, key))
                for shape, steps in level
                for key, below in shape.fields.items()
                if below
                and (is_main or depth == len(trail) - 1)
                and (key != "status" or name == "allocatable")
                and (below.has_containers or key == "metadata" or not steps)
            ]
    return None


@cache
def _shape(schema: type) -> _Shape:
    shape = _Shape(has_containers=schema is Container)
    for each in msgspec.structs.fields(schema):
        inner, is_map = _struct_in(inspect.type_info(each.type))
        below = shape.fields[each.encode_name] = _shape(inner) if inner else None
        shape.maps.update([each.encode_name] if is_map else ())
        shape.has_containers |= below is not None and below.has_containers
    return shape


def _struct_in(info: inspect.Type) -> tuple[type | None, bool]:
    """Return the schema that a field holds, if any, and whether a map is in between."""
    match info:
        case inspect.StructType() if info.fields:
            return info.cls, False
        case inspect.UnionType():
            return next((found for each in info.types if (found := _struct_in(each))[0]), (None, False))
        case inspect.CollectionType():
            return _struct_in(info.item_type)
        case inspect.DictType():
            return _struct_in(info.value_type)[0], True
    return None, False


@cache
def _strict_decoder(schema: type) -> "msgspec.json.Decoder[Any]":
    """Return a decoder that accepts only what needs no closer look. It spares most documents the walk."""
    return msgspec.json.Decoder(_strict(_shape(schema)))


@cache
def _strict(shape: _Shape) -> Any:
    harmless = () if "matchLabels" in shape.fields else ANYWHERE | COMMON
    types: dict[str, Any] = {name: msgspec.Raw for name in harmless if not _meant(name, shape)}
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
