"""Infers a gang's spec from its pods, for a gang that has no owner or Kueue Workload to give one."""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.manifests.kinds.base import MAIN, PodPosition, PodSetSpec, WorkloadSpec
from slicewright.manifests.kinds.volcano import min_counts
from slicewright.manifests.objects import Meta, Object
from slicewright.manifests.schema.group_labels import KUEUE_SIZE_ANNOTATION, stated_size
from slicewright.manifests.schema.pods import PodGroup
from slicewright.model import InputError
from slicewright.model.names import HOSTNAME_LABEL
from slicewright.model.workload import MAX_POD_SETS


class InferredSpec(NamedTuple):
    """A spec that was inferred from pods, together with those pods."""

    spec: WorkloadSpec
    pods: dict[str, list[Object]]
    """The pods by pod set name. Those that are in no pod set are under the empty name."""
    size: int | None
    """How many pods the gang needs, or None if nothing states it."""


def infer_spec(
    pods: Sequence[Object], group: PodGroup | None, position_of: Callable[[Meta], PodPosition]
) -> InferredSpec:
    """Infer a gang's pod sets from its pods, and its size from their metadata or their PodGroup."""
    shaped, by_pod_set, _ = pod_sets_by_shape(pods, position_of)
    try:
        size, error = group_size(pods, group), shaped.error
    except InputError as fault:
        size, error = 0, str(fault)
    pod_sets = list(shaped.pod_sets)
    if len(pod_sets) == 1 and pod_sets[0].count < (size or 0):
        pod_sets = [replace(pod_sets[0], count=size)]
    spec = WorkloadSpec(
        pod_sets=tuple(with_min_counts(pod_sets, size or 0, group)),
        priority_class=group.priority_class if group else "",
        error=error,
    )
    return InferredSpec(spec, by_pod_set, size)


def pod_sets_by_shape(pods: Sequence[Object], position_of: Callable[[Meta], PodPosition]) -> InferredSpec:
    """Make one pod set for each distinct shape of pod. Pods of one shape are alike for scheduling."""
    shapes: dict[object, list[Object]] = {}
    for pod in sorted(pods, key=lambda each: (position_of(each.meta).index or 0, each.key.name)):
        shapes.setdefault(_shape(pod), []).append(pod)
    # Past the limit, the extra bound pods only take up room, and a pending gang is invalid.
    error = (
        f"its pods have more than the limit of {MAX_POD_SETS} shapes" if len(shapes) > MAX_POD_SETS else ""
    )
    by_pod_set: dict[str, list[Object]] = {}
    for number, (shape, alike) in enumerate(shapes.items()):
        name = MAIN if len(shapes) == 1 else position_of(alike[0].meta).pod_set
        if not name or name in by_pod_set:
            name = f"shape-{hashlib.sha256(repr(shape).encode()).hexdigest()[:10]}"
        by_pod_set.setdefault(name if number < MAX_POD_SETS else "", []).extend(alike)
    pod_sets = [
        PodSetSpec(name, _count(alike), alike[0].body.template) for name, alike in by_pod_set.items() if name
    ]
    return InferredSpec(WorkloadSpec(pod_sets=tuple(pod_sets), error=error), by_pod_set, None)


def _count(pods: Sequence[Object]) -> int:
    """Count the pods. Failed and terminating ones are left out, as their replacements count instead."""
    return sum(pod.body.phase != "Failed" and not pod.meta.terminating for pod in pods)


def with_min_counts(pod_sets: list[PodSetSpec], size: int, group: PodGroup | None) -> list[PodSetSpec]:
    """Set `min_count` on the pod sets, so that the pods beyond the group's size are optional."""
    counts = [pod_set.count for pod_set in pod_sets]
    if not 0 < size < sum(counts):
        return pod_sets
    # Volcano ignores the minimums of the tasks if they add up to more than the group's.
    by_task = group.min_by_task if group and sum(group.min_by_task.values()) <= group.min_members else {}
    floors = [by_task.get(pod_set.name, 0) for pod_set in pod_sets]
    shares = zip(pod_sets, min_counts(counts, floors, size), strict=True)
    return [replace(pod_set, min_count=least if least < pod_set.count else None) for pod_set, least in shares]


def _shape(pod: Object) -> object:
    """Return what two pods must have in common to be in one pod set."""
    template = pod.body.template
    node_filter = template.node_filter
    if pod.body.node:
        # Kueue pins each pod that it places to its own host.
        node_filter = replace(
            node_filter, selector=tuple(each for each in node_filter.selector if each[0] != HOSTNAME_LABEL)
        )
    return template.requests, node_filter, template.topology, template.slice, template.error


def group_size(
    pods: Sequence[Object], group: PodGroup | None, pod_sets: Sequence[PodSetSpec] = ()
) -> int | None:
    """Return the PodGroup's size, or else the one that the pods or templates state, or else None."""
    is_kueues = any(KUEUE_SIZE_ANNOTATION in pod.meta.annotations for pod in pods)
    if group is not None and group.min_members and not is_kueues:
        return group.min_members
    stated = {
        stated_size(pod.meta.labels, pod.meta.annotations, f"pod {pod.key.name}: metadata") for pod in pods
    }
    sizes = set(filter(None, (*stated, *(pod_set.template.group_size for pod_set in pod_sets))))
    if len(sizes) > 1:
        raise InputError(f"its pods give its size as both {min(sizes)} and {max(sizes)}; make them agree")
    if sizes or group is None:
        return next(iter(sizes), None)
    return group.min_members
