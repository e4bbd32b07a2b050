"""Which static TPU slice a pod selects. On GKE such a slice of several hosts is one whole node pool."""

import re
from collections.abc import Sequence, Set
from functools import lru_cache
from math import prod

from slicewright.model.hardware import Node
from slicewright.model.matching import NODE_NAME_FIELD, NodeFilter, term_accepts
from slicewright.model.names import SLICE_NAME_LABEL, SLICE_SHAPE_LABEL, TPU
from slicewright.model.shape import CHIPS_PER_HOST

POOL_LABEL = "cloud.google.com/gke-nodepool"
ACCELERATOR_LABEL = "cloud.google.com/gke-tpu-accelerator"
_CHIPS_LABEL = "cloud.google.com/gke-accelerator-count"
_SHAPE = re.compile(r"[0-9]{1,4}(x[0-9]{1,4}){1,2}")
_SINGLE_HOST_TYPE = "tpu-v5-lite-device"
EITHER_SHAPE = "2x4"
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


def has_eight_chips(node: Node) -> bool | None:
    """Whether a node has more than four chips, or None if it shows none."""
    # The label stays right while some chips are unhealthy.
    if count := node.labels.get(_CHIPS_LABEL):
        return count == "8"
    return chips > CHIPS_PER_HOST if (chips := node.allocatable.get(TPU)) else None


def selects_eight_chips(node_filter: NodeFilter, chips_per_pod: int, nodes: Sequence[Node]) -> bool | None:
    """Whether a pod gets one of the 2x4 `nodes` that has eight chips, or None if that is not known."""
    if chips_per_pod > CHIPS_PER_HOST:
        return True
    found = set(map(has_eight_chips, nodes)) - {None}
    if len(found) > 1:
        found = {has_eight_chips(each) for each in nodes if _selects(node_filter, each)} - {None}
    found = found or {each == "8" for each in selected_values(node_filter, _CHIPS_LABEL)}
    return found.pop() if len(found) == 1 else None


def _selects(node_filter: NodeFilter, node: Node) -> bool:
    labels, terms = node.labels | {NODE_NAME_FIELD: node.name}, node_filter.affinity
    return all(labels.get(key) == value for key, value in node_filter.selector) and (
        terms is None or any(term and term_accepts(term, labels) for term in terms)
    )


@lru_cache(maxsize=1024)
def static_slice_chips(node_filter: NodeFilter, chips_per_pod: int, on_eight_chips: bool = False) -> Set[int]:
    """Return the sizes of the static slices that a pod selects, or none if each is a single host.

    A 2x4 counts as two hosts, unless `on_eight_chips` or the pod itself says otherwise.
    """
    if not chips_per_pod or SLICE_NAME_LABEL in node_filter.label_keys:
        return frozenset()
    shapes = set(filter(_SHAPE.fullmatch, selected_values(node_filter, SLICE_SHAPE_LABEL)))
    is_one_host = (
        on_eight_chips
        or selected_values(node_filter, _CHIPS_LABEL) == {"8"}
        or selected_values(node_filter, ACCELERATOR_LABEL) == {_SINGLE_HOST_TYPE}
    )
    sizes = {shape: prod(map(int, shape.split("x"))) for shape in shapes}
    has_several_hosts = any(
        size > max(CHIPS_PER_HOST, chips_per_pod) and not (shape == EITHER_SHAPE and is_one_host)
        for shape, size in sizes.items()
    )
    return frozenset(sizes.values() if has_several_hosts else ())
