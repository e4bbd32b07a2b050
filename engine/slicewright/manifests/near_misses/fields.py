"""Finds the fields of a document that are misspelt or at the wrong depth, going by its kind's schema.

A schema declares only what scheduling needs, so most unknown fields are real ones. A field is reported only
if it resembles one that is declared there, or if it is declared nearby and is not known to be real.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec

from slicewright.manifests.near_misses.real_fields import ANYWHERE, is_real
from slicewright.manifests.near_misses.shapes import Shape, meant_field, shape_of, strict_decoder
from slicewright.manifests.registry import KINDS
from slicewright.manifests.schema.base import Kind

_MOST_WARNINGS = 10
_MOST_WRAPPERS = 2
_LONGEST_NAME = 64
_RESOURCE = re.compile(r"cpu|memory|.+/.+")


_Trail = tuple[tuple[Shape, str], ...]
"""The mappings from the top of the document down to one, each with its path."""


def field_warnings(json: bytes, kind: Kind) -> tuple[str, ...]:
    schema: type = kind.schema
    try:
        strict_decoder(schema).decode(json)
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
    return _in_mapping(document, kind, ((shape_of(schema), path),), wrappers)


def _in_mapping(value: Any, kind: Kind, trail: _Trail, wrappers: int) -> Iterator[str]:
    shape, path = trail[-1]
    for name, each in value.items() if isinstance(value, dict) else ():
        if name in shape.fields and shape.fields[name] is None and name != "template":
            continue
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
    if meant := meant_field(name, shape):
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
def _home(name: str, trail: tuple[Shape, ...]) -> tuple[int, tuple[str, ...]] | None:
    """Find the nearest mapping that declares the name: an index in the trail, and the steps from there."""
    # Away from the levels of a workload, many small mappings share their field names.
    is_main = len(trail) <= 2 or trail[-1].has_containers or trail[-2].has_containers
    for depth in range(len(trail) - 1, -1 if is_main else len(trail) - 3, -1):
        level: list[tuple[Shape, tuple[str, ...]]] = [(trail[depth], ())]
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
