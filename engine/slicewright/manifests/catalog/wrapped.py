"""Divides the tree of a wrapper, such as a TrainJob, into the trees of the owners that it creates.

A child that is in the input is read as it is. For any other, what the wrapper would create stands in.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.manifests.catalog.lookup import ObjectLookup
from slicewright.manifests.catalog.owner_trees import parent_of
from slicewright.manifests.kinds import WRAPPER_KINDS
from slicewright.manifests.kinds.base import WorkloadSpec
from slicewright.manifests.kinds.kueue import KueueWorkload
from slicewright.manifests.kinds.wrappers import Wrapper
from slicewright.manifests.objects import Key, Object
from slicewright.manifests.schema.pods import Pod, PodGroup


class Unwrapped(NamedTuple):
    """The parts of a wrapper's tree."""

    wrappers: tuple[Object, ...]
    """The wrappers that are in the input, the topmost first."""
    trees: dict[Key, list[Object]]
    """The objects of each child's tree, by that child."""
    stand_ins: frozenset[Key]
    """The children that are not in the input."""
    workloads: list[Object]
    """The Kueue Workloads that were made for a wrapper."""
    group: Object | None


def unwrap(root: Key, objects: Sequence[Object], lookup: ObjectLookup) -> Unwrapped:
    by_key = {each.key: each for each in sorted(objects, key=lambda each: (each.key != root, each.key))}
    wrappers = tuple(each for each in by_key.values() if isinstance(each.body, Wrapper))
    trees: dict[Key, list[Object]] = {}
    for each in by_key.values():
        trees.setdefault(_child_above(each.key, by_key), []).append(each)
    # In a live cluster the children are on their way, unless a suspension has deleted them.
    is_wanted = root in by_key and (WRAPPER_KINDS[root[:2]].is_one_gang or not lookup.is_live)
    # A Kueue Workload has the pod sets of them all.
    is_wanted &= not any(key in by_key and isinstance(by_key[key].body, KueueWorkload) for key in trees)
    stand_ins = list(_stand_ins(by_key[root], by_key, list(trees), lookup)) if is_wanted else []
    for each in stand_ins:
        trees.setdefault(each.key, []).append(each)
    children, workloads, group = dict[Key, list[Object]](), list[Object](), None
    for key, members in trees.items():
        top = next((each for each in members if each.key == key), None)
        if top is not None and isinstance(top.body, KueueWorkload):
            workloads.append(top)
        elif top is not None and isinstance(top.body, PodGroup):
            group = top
        elif top is None or not isinstance(top.body, Wrapper):
            children[key] = [_under(each, wrappers) if each is top else each for each in members]
    return Unwrapped(wrappers, children, frozenset(each.key for each in stand_ins), workloads, group)


def _child_above(key: Key, objects: Mapping[Key, Object]) -> Key:
    """Return the topmost ancestor of an object that is below a wrapper. It need not be in the input."""
    seen = set()
    while key in objects and key not in seen and key[:2] not in WRAPPER_KINDS:
        seen.add(key)
        if (parent := parent_of(objects[key])) is None or parent[:2] in WRAPPER_KINDS:
            break
        key = parent
    return key


def _stand_ins(
    wrapper: Object, objects: Mapping[Key, Object], seen: list[Key], lookup: ObjectLookup
) -> Iterator[Object]:
    """Yield the wrapper's children that are missing. `seen` has those of which some object is present."""
    body: Wrapper = wrapper.body
    declared = {each.key for each in body.children}
    # A child may have a generated name, and is then known by its kind.
    renamed = [key for key in seen if key not in declared and key != wrapper.key]
    for child in body.children:
        key = (
            child.key
            if child.key in seen
            else next((k for k in renamed if k[:2] == child.key[:2]), child.key)
        )
        if key in renamed:
            renamed.remove(key)
        if key in objects and key[:2] not in WRAPPER_KINDS:
            continue
        found = objects.get(key) or WRAPPER_KINDS[wrapper.key[:2]].complete(child, lookup.body)
        found = replace(found, key=key, meta=replace(found.meta, name=key.name), source=wrapper.source)
        if isinstance(found.body, Wrapper):
            inner = replace(found.body, running=found.body.running or body.running)
            yield from _stand_ins(replace(found, body=inner), objects, seen, lookup)
        elif isinstance(found.body, WorkloadSpec):
            yield replace(found, body=replace(found.body, running=body.running))
        elif not (isinstance(found.body, Pod) and (body.running or body.finished)):
            yield found


def _under(child: Object, wrappers: Sequence[Object]) -> Object:
    """Return a child in the state of its wrappers, whose controllers are about to put it there."""
    if not isinstance(spec := child.body, WorkloadSpec):
        return child
    bodies: list[Wrapper] = [each.body for each in wrappers]
    is_suspended = any(each.suspended for each in bodies)
    limits = (spec.max_run_seconds, *(each.max_run_seconds for each in bodies))
    spec = replace(
        spec,
        suspended=spec.suspended or is_suspended,
        finished=spec.finished or any(each.finished for each in bodies),
        max_run_seconds=min((each for each in limits if each is not None), default=None),
    )
    # A child that a suspension deletes will be made again.
    is_deleted = any(each.meta.terminating for each in wrappers) or (
        child.meta.terminating and not is_suspended
    )
    return replace(child, meta=replace(child.meta, terminating=is_deleted), body=spec)
