"""Divides the pods that select a static TPU slice of several hosts into slices, each in one node pool."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.manifests.catalog.colocation import Colocation, Span, colocated
from slicewright.manifests.catalog.lookup import ObjectLookup
from slicewright.manifests.names import KUEUE
from slicewright.manifests.objects import Key
from slicewright.manifests.schema.matching import label_term
from slicewright.model import Layer, Node, PodSet, Workload
from slicewright.model.names import COLOCATION_LABEL, SLICE_NAME_LABEL, SLICE_SHAPE_LABEL, TPU
from slicewright.model.tpu_pools import (
    ACCELERATOR_LABEL,
    EITHER_SHAPE,
    POOL_LABEL,
    selected_values,
    selects_eight_chips,
    static_slice_chips,
)

_SLICE_LABELS = (POOL_LABEL, SLICE_NAME_LABEL)
_NAME = "one node pool for each static TPU slice"
_NO_POOLS = f"{_NAME}, as no node of that shape has the label {POOL_LABEL}"
_HOSTS_UNKNOWN = f"whether each {EITHER_SHAPE} slice is one host or two, which its nodes do not settle"


class _Found(NamedTuple):
    """The rules that keep each static slice of a gang in one node pool."""

    rules: list[Colocation]
    warnings: list[str]
    unevaluated: list[str]


def is_on_static_slices(pod_set: PodSet) -> bool:
    return pod_set.slice is None and bool(static_slice_chips(pod_set.node_filter, pod_set.chips_per_pod))


def with_shape_of_flavors(pod_set: PodSet, queue: str, lookup: ObjectLookup) -> PodSet:
    """Add the labels of the flavors that it may get to a TPU pod set that selects no shape."""
    own = pod_set.node_filter
    if not (queue and pod_set.chips_per_pod) or pod_set.slice or selected_values(own, SLICE_SHAPE_LABEL):
        return pod_set
    found = lookup.cluster_queue("", queue)
    groups = (each for each in (found.resource_groups if found else ()) if TPU in each.resources)
    flavors = (
        lookup.body(Key(KUEUE, "ResourceFlavor", "", name)) for each in groups for name in each.flavors
    )
    terms = tuple(
        label_term(flavor.node_labels)
        for flavor in filter(None, flavors)
        if all(value in (selected_values(own, key) or (value,)) for key, value in flavor.node_labels)
    )
    if not all(terms):
        return pod_set
    affinity = tuple(term + other for term in terms for other in own.affinity or ((),))
    return replace(pod_set, node_filter=replace(own, affinity=affinity))


def with_static_slices(
    workload: Workload,
    pods_per_replica: Mapping[str, int] | None = None,
    other_rules: Sequence[Colocation] = (),
    copies: int = 1,
    shaped: Sequence[PodSet] = (),
    hosts: Callable[[str], Sequence[Node]] = lambda _: (),
) -> Workload:
    """Return the workload with each static slice kept in one node pool, and with the other rules.

    `shaped` are its pod sets with the shapes that their flavors add. `hosts` gives the nodes of a shape.
    """
    found = _slices(shaped or workload.pod_sets, pods_per_replica or {}, other_rules, hosts)
    pod_sets, left_out = colocated(workload.pod_sets, [*other_rules, *found.rules], workload.name, copies)
    left_out += tuple(found.unevaluated)
    # A snapshot may have recorded these already.
    warnings = (*workload.warnings, *found.warnings, *(f"not evaluated: {each}" for each in left_out))
    return replace(
        workload,
        pod_sets=pod_sets,
        warnings=tuple(dict.fromkeys(warnings)),
        unevaluated=tuple(dict.fromkeys(workload.unevaluated + left_out)),
    )


def _slices(
    pod_sets: Sequence[PodSet],
    pods_per_replica: Mapping[str, int],
    exclusive: Sequence[Colocation],
    hosts: Callable[[str], Sequence[Node]],
) -> _Found:
    """Find the slices. `exclusive` are the gang's other rules, which may already keep them together."""
    found = _Found([], [], [])
    settled = {span.pod_set for rule in exclusive if rule.key in _SLICE_LABELS for span in rule.spans}
    partial: dict[tuple[int, Set[str], Set[str]], list[PodSet]] = {}
    has_several_pods = sum(each.count for each in pod_sets if each.chips_per_pod) > 1
    for each in pod_sets:
        if not each.count or not is_on_static_slices(each) or each.name in settled or _is_divided(each):
            continue
        shapes = selected_values(each.node_filter, SLICE_SHAPE_LABEL)
        is_one_host = EITHER_SHAPE in shapes and selects_eight_chips(
            each.node_filter, each.chips_per_pod, hosts(EITHER_SHAPE)
        )
        if not (sizes := static_slice_chips(each.node_filter, each.chips_per_pod, bool(is_one_host))):
            continue
        chips, nodes = min(sizes), [node for shape in shapes for node in hosts(shape)]
        if nodes and not any(POOL_LABEL in node.labels for node in nodes):
            found.unevaluated.extend([_NO_POOLS] if has_several_pods else ())
            continue
        if is_one_host is None and has_several_pods:
            found.unevaluated.append(_HOSTS_UNKNOWN)
        if len(sizes) > 1 and _chips(each) > chips:
            found.unevaluated.append(f"{_NAME}, as pod set {each.name} selects slices of several sizes")
        elif _chips(each) % chips:
            labels = (
                selected_values(each.node_filter, key) for key in (SLICE_SHAPE_LABEL, ACCELERATOR_LABEL)
            )
            partial.setdefault((chips, next(labels), next(labels)), []).append(each)
        else:
            _add(found, [each], chips, pods_per_replica)
    for (chips, *_), alike in partial.items():
        total = sum(map(_chips, alike))
        for members in [alike] if total < chips or not total % chips else [[each] for each in alike]:
            _add(found, members, chips, pods_per_replica)
    return found


def _add(found: _Found, members: Sequence[PodSet], chips: int, per_replica: Mapping[str, int]) -> None:
    spans = tuple(_spans(members, chips))
    first, size = members[0], spans[0].size
    replica = per_replica.get(first.name, 0)
    left = sum(map(_chips, members)) % chips
    if len(members) == 1 and 0 < replica < size and size % replica:
        # A replica is never split between two slices.
        spans, left = (Span(first.name, replica),), replica * first.chips_per_pod
    if left:
        found.warnings.append(
            f"pod set {members[-1].name} takes only {left} of the {chips} chips of a static TPU slice, "
            "and most programs need them all"
        )
    is_one_pod = len(members) == 1 and (first.count == 1 or spans[0].size == 1)
    if not is_one_pod and not (len(members) == 1 and _asks_for_pools(first, spans[0].size)):
        found.rules.append(Colocation(_NAME, POOL_LABEL, spans))


def _spans(members: Sequence[PodSet], chips: int) -> Iterator[Span]:
    taken = 0
    for each in members:
        yield Span(each.name, max(1, chips // each.chips_per_pod), taken // each.chips_per_pod)
        taken += _chips(each)


def _is_divided(pod_set: PodSet) -> bool:
    """Whether it says already which of its pods share a slice."""
    terms = (term for each in pod_set.pods for term in each.affinity if term.topology_key in _SLICE_LABELS)
    is_by_terms = any(each.key == COLOCATION_LABEL for term in terms for each in term.selector or ())
    return is_by_terms or (pod_set.exclusive is not None and pod_set.exclusive.level in _SLICE_LABELS)


def _asks_for_pools(pod_set: PodSet, size: int) -> bool:
    """Whether its own topology request or node selector keeps each slice in one pool."""
    is_in_one = (
        pod_set.topology.required == POOL_LABEL or len(selected_values(pod_set.node_filter, POOL_LABEL)) == 1
    )
    return Layer(POOL_LABEL, size) in pod_set.topology.layers or (is_in_one and pod_set.count <= size)


def _chips(pod_set: PodSet) -> int:
    return pod_set.count * pod_set.chips_per_pod
