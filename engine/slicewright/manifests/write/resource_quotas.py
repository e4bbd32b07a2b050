"""Writes ResourceQuotas."""

from collections.abc import Iterable

from slicewright.manifests.quantities import format_quantity
from slicewright.manifests.schema.resource_quotas import OPPOSITE_SCOPES, unit_of
from slicewright.manifests.write.fields import Json, header, non_empty
from slicewright.model import Requirement, ResourceQuota

_NEGATED = {scope: opposite for opposite, scope in OPPOSITE_SCOPES.items()}


def resource_quota_object(quota: ResourceQuota) -> Json:
    selector = non_empty(matchExpressions=[_scope(each) for each in quota.scopes])
    return header("v1", "ResourceQuota", quota.name) | {
        "spec": non_empty(hard=_quantities(quota.hard), scopeSelector=selector),
        "status": {"used": _quantities(quota.used)},
    }


def _quantities(amounts: Iterable[tuple[str, int]]) -> dict[str, str]:
    return {resource: format_quantity(amount, unit_of(resource)) for resource, amount in amounts}


def _scope(scope: Requirement) -> Json:
    if scope.operator == "DoesNotExist" and scope.key in _NEGATED:
        return {"scopeName": _NEGATED[scope.key], "operator": "Exists"}
    return non_empty(scopeName=scope.key, operator=scope.operator, values=list(scope.values))
