"""Reads ResourceQuotas."""

import re
from collections.abc import Collection, Iterator, Mapping

from msgspec import Struct

from slicewright.manifests.objects import Meta
from slicewright.manifests.quantities import Quantity, exact_quantities, rounded
from slicewright.manifests.schema.base import USERS_ARE_WARNED, Fields, Kind, Manifest, one_of
from slicewright.model import InputError, Requirement, ResourceQuota, amounts

PRIORITY_CLASS_SCOPE = "PriorityClass"
OPPOSITE_SCOPES = {"NotTerminating": "Terminating", "NotBestEffort": "BestEffort"}
_NAMED_SCOPES = (PRIORITY_CLASS_SCOPE, "VolumeAttributesClass")
_SCOPES = (*_NAMED_SCOPES, *OPPOSITE_SCOPES, *OPPOSITE_SCOPES.values(), "CrossNamespacePodAffinity")
_EXTENDED_RESOURCE = re.compile(
    r"(?!requests\.)(?:limits?\.|request\.)?([^/]+\.[^/]+(?<!k8s\.io)(?<!openshift\.io)/.+)"
)
"""An extended resource that is not written as a request. The two domains count objects instead."""


class UncountedQuota(Struct, frozen=True):
    """A ResourceQuota with no `status.used`. The catalog counts its usage from the other objects."""

    quota: ResourceQuota


class _ScopeExpression(Fields, frozen=True):
    scope_name: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class _ScopeSelector(Fields, frozen=True):
    match_expressions: tuple[_ScopeExpression, ...] = ()


class _Spec(Fields, frozen=True):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()


class _Status(Fields, frozen=True):
    hard: dict[str, Quantity] = {}
    used: dict[str, Quantity] | None = None


class _ResourceQuota(Manifest, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


def unit_of(resource: str) -> str:
    """Return the resource whose unit a quota's resource has, such as cpu for `limits.cpu`."""
    return resource.removeprefix("requests.").removeprefix("limits.")


def ignored_limits(hard: Collection[str]) -> Iterator[str]:
    """Yield a warning for each extended resource that is named in a way that the API server never counts."""
    for name in hard:
        if (match := _EXTENDED_RESOURCE.fullmatch(name[:317])) and f"requests.{match[1]}" not in hard:
            yield f"spec.hard[{match[0]}]: is ignored; did you mean requests.{match[1]}?"


def _read(manifest: _ResourceQuota, meta: Meta) -> ResourceQuota | UncountedQuota:
    spec, status = manifest.spec, manifest.status
    # The API server goes by `status.hard`, which follows `spec.hard` within moments.
    hard = _amounts(spec.hard, "spec.hard") or _amounts(status.hard, "status.hard")
    quota = ResourceQuota(
        f"{meta.namespace}/{meta.name}",
        tuple(sorted(hard.items())),
        amounts(_amounts(status.used or {}, "status.used")),
        tuple(_scopes(spec)),
    )
    return UncountedQuota(quota) if status.used is None else quota


def _amounts(values: Mapping[str, Quantity], field: str) -> dict[str, int]:
    return {name: rounded(each, unit_of(name)) for name, each in exact_quantities(values, field).items()}


def _scopes(spec: _Spec) -> Iterator[Requirement]:
    for index, name in enumerate(spec.scopes):
        yield _in_scope(one_of(name, _SCOPES, f"spec.scopes[{index}]"))
    for index, each in enumerate(spec.scope_selector.match_expressions):
        field = f"spec.scopeSelector.matchExpressions[{index}]"
        name = one_of(each.scope_name, _SCOPES, f"{field}.scopeName")
        operators = ("In", "NotIn", "Exists", "DoesNotExist") if name in _NAMED_SCOPES else ("Exists",)
        operator = one_of(each.operator, operators, f"{field}.operator")
        if (operator in ("In", "NotIn")) != bool(each.values):
            raise InputError(f"{field}.values: In and NotIn need values, and other operators take none")
        yield _in_scope(name) if operator == "Exists" else Requirement(name, operator, each.values)


def _in_scope(name: str) -> Requirement:
    opposite = OPPOSITE_SCOPES.get(name)
    return Requirement(opposite, "DoesNotExist") if opposite else Requirement(name, "Exists")


RESOURCE_QUOTA = Kind(
    group="",
    name="ResourceQuota",
    is_built_in=True,
    schema=_ResourceQuota,
    read=_read,
    read_invalid=lambda _, meta, __: ResourceQuota(f"{meta.namespace}/{meta.name}"),
    when_invalid=USERS_ARE_WARNED,
)
