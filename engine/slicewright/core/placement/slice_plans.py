"""The Slice objects of a placement: which are reused, which are deleted, and what new ones are named."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import count
from zlib import crc32

from slicewright.core.index.slice_table import IndexedSlice
from slicewright.core.placement.context import DecisionContext
from slicewright.model import InputError, SliceRequest, Workload
from slicewright.model.names import SLICE_NAME_LABEL
from slicewright.model.workload import gangs_of

_NOT_IN_A_NAME = re.compile("^[^a-z]+|[^a-z0-9]+")
_PREFIX_LENGTH = 32


def reusable_slice(
    context: DecisionContext, request: SliceRequest, ids: Iterable[str], under: set[IndexedSlice]
) -> IndexedSlice | None:
    """Return the existing Slice that has exactly these partitions, if the request may reuse it."""
    # Two Slices may claim the same partitions, and a set's order changes from run to run.
    for indexed in sorted(under, key=lambda each: each.slice.name) if len(under) > 1 else under:
        spec = indexed.slice
        name_suits = spec.name == request.name if request.name else spec.name not in context.slice_names
        if spec.shape != request.shape or not name_suits:
            continue
        is_pinned = indexed in context.pinned_slices.get(request, ())
        if (indexed.reusable or is_pinned) and set(spec.partition_ids) == set(ids):
            return indexed
    return None


def slices_to_delete(context: DecisionContext, under: set[IndexedSlice]) -> list[IndexedSlice]:
    """Return the Slices among `under` whose deletion counts towards a placement's cost.

    A Slice whose name the pods ask for is replaced wherever they land, so it does not affect the choice.
    """
    return [
        indexed for indexed in under if indexed.slice.ours and indexed.slice.name not in context.slice_names
    ]


def new_slice_name(context: DecisionContext, taken: set[str]) -> str:
    """Return an unused Slice name, and add it to `taken`.

    The name has at most 49 characters, as GKE requires, and the same input always gives the same name.
    """
    prefix, existing, held = (
        _name_prefix(context.workload.name),
        context.index.cluster.slices,
        context.index.holds,
    )
    for number in count(len(taken)):
        name = f"{prefix}-{number}"
        is_reserved = name in held.slice_names or name in context.slice_names
        if name not in taken and name not in existing and not is_reserved:
            break
    taken.add(name)
    return name


@lru_cache(maxsize=1024)
def _name_prefix(workload: str) -> str:
    """Return the start of a workload's Slice names.

    Slices have no namespace, so a checksum separates workloads of one name in different namespaces.
    """
    plain = (
        _NOT_IN_A_NAME.sub("-", workload.rpartition("/")[2].lower()).strip("-")[:_PREFIX_LENGTH].rstrip("-")
    )
    return f"{plain or 'slice'}-{crc32(workload.encode(errors='replace')) >> 8:06x}"


def slices_named(workload: Workload) -> set[str]:
    """Return the names of the Slices that the workload's pods ask for or select."""
    requested = {each.slice.name for each in workload.pod_sets if each.slice and each.slice.name}
    return requested | _selected_by_all(workload)


def resolve_existing_slices(context: DecisionContext) -> list[int]:
    """Record in the context how existing Slices constrain the workload.

    Return the holder ids of the blocking Slices that do not block this workload, such as its own.
    """
    workload, slice_table = context.workload, context.index.fleet.slice_table
    own = [slice_table.named[name] for name in sorted(slice_table.owned.get(workload.name, ()))]
    available = [indexed for indexed in own if indexed.slice.ours]
    available += [slice_table.named[name] for name in _selected_by_all(workload) if name in slice_table.named]
    gangs = gangs_of(tuple([each for each in workload.pod_sets if each.count]))
    requests = [(gang[-1].slice, gang) for gang in gangs if gang[-1].slice]
    context.slice_names = names = Counter(request.name for request, _ in requests if request.name)
    for name in (name for name, asked in names.items() if asked > 1):
        raise InputError(f"{names[name]} pod sets each fill a slice named {name}; give each its own name")
    shapes = Counter(request.shape for request, _ in requests)
    for request, gang in requests:
        if request.name:
            available += _resolve_name(context, request)
        elif shapes[request.shape] == 1:
            made = [
                indexed for indexed in own if not indexed.slice.ours and indexed.slice.shape == request.shape
            ]
            if len(made) * request.shape.chips == sum(each.count * each.chips_per_pod for each in gang):
                context.pinned_slices[request] = made
                available += made
    blockers = {indexed.blocker for indexed in available if _is_available_to(workload, indexed)}
    return [blocker for blocker in blockers if blocker is not None]


def _resolve_name(context: DecisionContext, request: SliceRequest) -> list[IndexedSlice]:
    """Record what the request needs to get its Slice name, and return any Slice that it must run on.

    A Slice frees its name if we may delete it, or if it goes when its user leaves. Any other is used as it
    is.
    """
    named = context.index.fleet.slice_table.named.get(request.name)
    is_blocked = named and named.blocker is not None and not _is_available_to(context.workload, named)
    if is_blocked or request.name in context.index.holds.slice_names:
        context.pinned_slices[request] = []
    elif named and (named.slice.ours or named.users):
        context.must_leave += [user for user in named.users if user not in context.must_leave]
    elif named:
        context.pinned_slices[request] = [named]
        return [named]
    return []


def _selected_by_all(workload: Workload) -> set[str]:
    """Return the Slice name in the pods' node selector, if all pods that take chips select the same one."""
    selected = {
        dict(each.node_filter.selector).get(SLICE_NAME_LABEL)
        for each in workload.pod_sets
        if each.count and each.chips_per_pod
    }
    return {name for name in selected if name and len(selected) == 1}


def _is_available_to(workload: Workload, indexed: IndexedSlice) -> bool:
    spec = indexed.slice
    return not indexed.has_occupant and (spec.owner == workload.name or (spec.ready and not spec.owner))
