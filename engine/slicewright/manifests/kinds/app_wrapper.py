"""Reads an AppWrapper. It is one gang, with the pods of all the objects that it wraps."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from slicewright.manifests.kinds.base import MAIN, PodSetSpec, WorkloadSpec
from slicewright.manifests.kinds.wrappers import Wrapper, WrapperKind, child_of, read_child
from slicewright.manifests.objects import Key, Meta, Object
from slicewright.manifests.schema.base import SPEC_SUSPEND, Count, Fields, Kind, Manifest, decode, within
from slicewright.manifests.schema.constraints import hard
from slicewright.manifests.schema.pod_specs import holds_pod_spec
from slicewright.manifests.schema.templates import PodTemplate, read_template
from slicewright.model import InputError

_GROUP, _KIND = "workload.codeflare.dev", "AppWrapper"
_STEP = re.compile(r"\[(\d{1,9})\]|([^.\[]+)")


class _PodSet(Fields, frozen=True):
    path: str = ""
    replicas: Count = 1


class _Component(Fields, frozen=True):
    template: dict[str, Any] = {}
    pod_sets: tuple[_PodSet, ...] = ()


class _Spec(Fields, frozen=True):
    components: tuple[_Component, ...] = ()
    suspend: bool = False


class _Status(Fields, frozen=True):
    phase: str = ""


class _AppWrapper(Manifest, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


def app_wrapper_kind(wrappable: Mapping[tuple[str, str], Kind]) -> WrapperKind:
    """Return the kind. `wrappable` has the kinds that are read inside it, by API group and name."""
    return WrapperKind(
        group=_GROUP,
        name=_KIND,
        versions=("v1beta2",),
        switch=SPEC_SUSPEND,
        is_one_gang=True,
        schema=_AppWrapper,
        read=partial(_read, wrappable),
    )


def _read(wrappable: Mapping[tuple[str, str], Kind], manifest: _AppWrapper, meta: Meta) -> Wrapper:
    found = (
        _child(component, f"spec.components[{at}]", meta, wrappable)
        for at, component in enumerate(manifest.spec.components)
    )
    children, phase = tuple(filter(None, found)), manifest.status.phase
    has_pods = any(
        each.body.pod_sets or each.body.error for each in children if type(each.body) is WorkloadSpec
    )
    has_pods |= any(each.key[:2] in wrappable and each.key.kind != "PodGroup" for each in children)
    no_pods = "spec.components: none is known to have pods; give `podSets` for a kind that is not read"
    return Wrapper(
        children=children,
        suspended=manifest.spec.suspend,
        finished=phase in ("Succeeded", "Failed"),
        running=phase == "Running",
        error="" if has_pods else no_pods,
    )


def _child(
    component: _Component, field: str, meta: Meta, wrappable: Mapping[tuple[str, str], Kind]
) -> Object | None:
    """Return the object that a component makes, or None if it has nothing to do with pods."""
    json = msgspec.json.encode(component.template)
    with within(f"{field}.template"):
        given = decode(json, Manifest)
    key, group = Key(_GROUP, _KIND, meta.namespace, meta.name), given.api_version.rpartition("/")[0]
    child = child_of(key, meta, group, given.kind, given.metadata)
    if kind := wrappable.get(child.key[:2]):
        return replace(child, body=read_child(kind, json, child.meta, f"{field}.template"))
    if component.pod_sets:
        return replace(child, body=WorkloadSpec(pod_sets=_declared_pod_sets(component, field)))
    if holds_pod_spec(component.template):
        name = f"the pods of {given.kind} {child.key.name}, which is of a kind that is not read"
        return replace(child, body=WorkloadSpec(unevaluated=hard(name)))
    return None


def _declared_pod_sets(component: _Component, field: str) -> tuple[PodSetSpec, ...]:
    pod_sets = []
    for at, declared in enumerate(component.pod_sets):
        value: Any = {"template": component.template}
        try:
            for index, name in _STEP.findall(declared.path):
                value = value[int(index) if index else name]
        except (LookupError, TypeError):
            value = None
        if not holds_pod_spec(value):
            raise InputError(
                f"{field}.podSets[{at}].path: there is no pod template at {declared.path[:80]!r}"
            )
        with within(where := f"{field}.{declared.path}"):
            template = decode(msgspec.json.encode(value), PodTemplate)
        name = MAIN if len(component.pod_sets) == 1 else str(at)
        pod_sets.append(PodSetSpec(name, declared.replicas, read_template(template, where)))
    return tuple(pod_sets)
