"""Which static TPU slice a pod selects. On GKE such a slice of several hosts is one whole node pool."""

import re
from collections.abc import Set
from functools import lru_cache
from math import prod

from slicewright.model.matching import NodeFilter
from slicewright.model.names import SLICE_NAME_LABEL, SLICE_SHAPE_LABEL
from slicewright.model.shape import CHIPS_PER_HOST

POOL_LABEL = "cloud.google.com/gke-nodepool"
ACCELERATOR_LABEL = "cloud.google.com/gke-tpu-accelerator"
_CHIPS_LABEL = "cloud.google.com/gke-accelerator-count"
_SHAPE = re.compile(r"[0-9]{1,4}(x[0-9]{1,4}){1,2}")
_SINGLE_HOST_TYPE = "tpu-v5-lite-device"
_EITHER_SHAPE = "2x4"
"""On v5e and v6e this is one host of eight chips, or two of four."""


def selected_values(node_filter: NodeFilter, key: str) -> frozenset[str]:
    """Return the values of a node label that the filter allows, or none if it does not list them."""
    if (value := dict(node_filter.selector).get(key)) is not None:
        return frozenset((value,))
    found: set[str] = set()
    for term in filter(None, node_filter.affinity or ()):
        listed = [each.values for each in term if each.key == key and each.operator == "In"]
        if not listed:
            return frozenset()
        found.update(
            value for value in listed[0] if all(one.accepts(value) for one in term if one.key == key)
        )
    return frozenset(found)


@lru_cache(maxsize=1024)
def static_slice_chips(node_filter: NodeFilter, chips_per_pod: int) -> Set[int]:
    """Return the sizes of the static slices that a pod selects, or none if each is a single host."""
    if not chips_per_pod or SLICE_NAME_LABEL in node_filter.label_keys:
        return frozenset()
    shapes = set(filter(_SHAPE.fullmatch, selected_values(node_filter, SLICE_SHAPE_LABEL)))
    has_eight_chips = (
        chips_per_pod != CHIPS_PER_HOST
        or selected_values(node_filter, _CHIPS_LABEL) == {"8"}
        or selected_values(node_filter, ACCELERATOR_LABEL) == {_SINGLE_HOST_TYPE}
    )
    sizes = {shape: prod(map(int, shape.split("x"))) for shape in shapes}
    has_several_hosts = any(
        size > max(CHIPS_PER_HOST, chips_per_pod) and not (shape == _EITHER_SHAPE and has_eight_chips)
        for shape, size in sizes.items()
    )
    return frozenset(sizes.values() if has_several_hosts else ())
