"""Amounts of resources. cpu is in millicores, and everything else is in whole units."""

from collections.abc import Mapping
from typing import TypeAlias

from slicewright.model.names import TPU

MAX_QUANTITY = 2**63 - 1

Amounts: TypeAlias = tuple[tuple[str, int], ...]
"""Hashable (resource, amount) pairs, sorted by resource and without zeros. Build them with `amounts`."""

FlavorResource: TypeAlias = tuple[str, str]
"""A (flavor, resource) pair. Quota is counted separately for each."""

Usage: TypeAlias = tuple[tuple[FlavorResource, int], ...]
"""An amount of quota for each (flavor, resource) pair."""


def amounts(by_resource: Mapping[str, int]) -> Amounts:
    """Convert a mapping from resource to amount into Amounts."""
    return tuple(sorted((resource, amount) for resource, amount in by_resource.items() if amount))


def is_accelerator(resource: str) -> bool:
    return resource == TPU or resource.endswith("/gpu")
