"""Turns a declared pod set into the model's, with what the cluster's defaults and its pods add."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from slicewright.manifests.kinds.base import PodSetSpec
from slicewright.manifests.objects import Object
from slicewright.model import Amounts, NodeFilter, PodSet, amounts


def resolve(pod_set: PodSetSpec, requests: Amounts, pods: Sequence[Object], *, is_running: bool) -> PodSet:
    """Return the pod set. `requests` are those of a future pod, and `pods` are those that have not ended."""
    template = pod_set.template
    if actual := {pod.body.template.requests for pod in pods}:
        # A pod that the API server has created is final, whatever its template and the defaults say now.
        most = Counter(dict(() if all(pod.meta.uid for pod in pods) else requests))
        for each in actual:
            most |= Counter(dict(each))
        requests = amounts(most)
    topology, least = template.topology, pod_set.min_count
    if is_running and topology.layers and pod_set.count % topology.layers[0].size:
        topology = replace(topology, layers=())
    filters = [] if is_running else final_filters(pods, pod_set)
    node_filter = _in_common(filters, template.node_filter) if filters else template.node_filter
    if added := [each for each in pod_set.controller.tolerations if each not in node_filter.tolerations]:
        node_filter = replace(node_filter, tolerations=(*node_filter.tolerations, *added))
    return PodSet(
        pod_set.name,
        pod_set.count,
        requests,
        node_filter,
        topology,
        template.slice,
        None if least is None else min(least, pod_set.count),
        fixed_tolerations=bool(filters),
    )


def final_filters(pods: Sequence[Object], pod_set: PodSetSpec) -> list[NodeFilter]:
    """Return the distinct filters of the pods that the API server has created, once Kueue is done with them.

    Kueue and webhooks add selectors and tolerations that no template shows, and the scheduler obeys the pods.
    """
    templates = [pod.body.template for pod in pods if pod.meta.uid and not pod.meta.terminating]
    if any(each.is_gated_by_kueue for each in templates):
        return []
    filters = dict.fromkeys(each.node_filter for each in templates if not each.error)
    # The selectors that exclusive topology adds differ by group, and other rules stand for them.
    if keys := pod_set.controller.selector_keys:
        keys -= dict(pod_set.template.node_filter.selector).keys()
        filters = dict.fromkeys(
            replace(each, selector=tuple(pair for pair in each.selector if pair[0] not in keys))
            for each in filters
        )
    return list(filters)


def _in_common(filters: Sequence[NodeFilter], declared: NodeFilter) -> NodeFilter:
    first, *others = filters
    if not others:
        return first
    return NodeFilter(
        tuple(pair for pair in first.selector if all(pair in each.selector for each in others)),
        first.affinity if all(each.affinity == first.affinity for each in others) else declared.affinity,
        tuple(one for one in first.tolerations if all(one in each.tolerations for each in others)),
    )
