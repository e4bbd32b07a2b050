"""The field that suspends an owner. Each kind names its own."""

from typing import Any

from slicewright import manifests
from slicewright.controller.kinds import kind_of
from slicewright.kube.objects import Json
from slicewright.manifests.schema.base import Switch


def is_suspended(obj: Json) -> bool:
    switch = _switch_of(obj)
    value: Any = obj
    for name in switch.field:
        value = value.get(name) if isinstance(value, dict) else None
    return value is switch.value


def suspension_patch(obj: Json, *, suspend: bool) -> Json:
    """Return the merge patch that suspends or resumes the object."""
    switch = _switch_of(obj)
    patch: Any = switch.value == suspend
    for name in reversed(switch.field):
        patch = {name: patch}
    return dict(patch)


def _switch_of(obj: Json) -> Switch:
    kind = kind_of(obj)
    switch = manifests.KINDS[kind.group, kind.name].switch
    assert switch is not None
    return switch
