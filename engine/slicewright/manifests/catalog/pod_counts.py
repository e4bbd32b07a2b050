"""Counts the pods that a pod set still needs, as its owner's controller does."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from slicewright.manifests.kinds.base import PodSetSpec, WorkloadKind, WorkloadSpec
from slicewright.manifests.limits import MAX_MISSING_PODS
from slicewright.manifests.objects import Object


def with_child_jobs(spec: WorkloadSpec, children: Sequence[Object], kind: WorkloadKind) -> WorkloadSpec:
    """Return an owner's spec with the progress of the Jobs below it, as only their status has that."""
    done = Counter[str]()
    for child in children:
        for each in () if child.meta.terminating else child.body.pod_sets:
            if each.due is not None and each.due < each.count:
                done[kind.position_of(child.meta).pod_set] += each.count - each.due
    working = (child.body for child in children if not (child.meta.terminating or child.body.finished))
    stopping = (spec.stopping or kind.stopping).with_parts(each.stopping for each in working if each.stopping)
    spec = replace(spec, stopping=stopping)
    if not done:
        return spec
    pod_sets = (
        replace(each, due=max(0, each.count - done[each.name])) if each.name in done else each
        for each in spec.pod_sets
    )
    return replace(spec, pod_sets=tuple(pod_sets))


def still_needed(
    spec: WorkloadSpec, owner_spec: WorkloadSpec, pods: Mapping[str, Sequence[Object]]
) -> Iterator[PodSetSpec]:
    """Yield the pod sets of `spec`, each reduced to the pods that still have work to do."""
    due_by_name = {each.name: each.due for each in owner_spec.pod_sets}
    for pod_set in spec.pod_sets:
        own, due = pods.get(pod_set.name, ()), due_by_name.get(pod_set.name)
        due = pod_set.count if due is None else due
        # A status lags behind the pods.
        if succeeded := max(pod_set.succeeded, sum(pod.body.phase == "Succeeded" for pod in own)):
            completions = pod_set.count if pod_set.completions is None else pod_set.completions
            due = min(due, completions - succeeded)
        if due < pod_set.count:
            staying = sum(not pod.meta.terminating and not pod.body.has_ended for pod in own)
            yield replace(pod_set, count=min(pod_set.count, max(due, staying)))
        else:
            yield pod_set


def cap_missing_pods(pod_sets: Sequence[PodSetSpec], pods: int) -> Iterator[PodSetSpec]:
    """Limit the pod sets of a started gang to MAX_MISSING_PODS more than the pods that exist.

    Each missing pod gets an entry in the admission, so a few bytes of input could otherwise take gigabytes.
    """
    left = pods + MAX_MISSING_PODS
    for pod_set in pod_sets:
        yield replace(pod_set, count=min(pod_set.count, left))
        left = max(0, left - pod_set.count)
