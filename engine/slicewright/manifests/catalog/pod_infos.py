"""Makes the `PodInfo` of each pod: from the Pod if it exists, and else from its template."""

from collections.abc import Mapping, Sequence

from slicewright.manifests.catalog.colocation import NO_INFO, merged, shortened
from slicewright.manifests.catalog.lookup import ObjectLookup
from slicewright.manifests.catalog.pod_labels import PodLabels
from slicewright.manifests.catalog.pod_source import Addition, PodSource
from slicewright.manifests.catalog.sources import GangSources
from slicewright.manifests.limits import MAX_DISTINCT_PODS
from slicewright.manifests.objects import Object
from slicewright.manifests.schema.pod_rules import PodRules, without_exclusive_terms
from slicewright.manifests.schema.templates import Template
from slicewright.model import InputError, LimitError, PodInfo, Requirement

_ADDITIONS: tuple[Addition, ...] = ()


def occupant_info(pod: Object, lookup: ObjectLookup) -> PodInfo:
    return pod.body.stored or _with_additions(pod.body.info, PodSource(pod.body.template, pod), lookup)


def pod_infos(
    labels: PodLabels, gang: GangSources, lookup: ObjectLookup, *, is_running: bool
) -> tuple[PodInfo, ...]:
    """Return the value of `PodSet.pods`, without exclusive topology."""
    pod_set, pods = labels.pod_set, labels.pods
    templates = {id(pod.body.template): pod.body.template for pod in pods.values()}.values()
    if not is_running and (error := next((each.rules.error for each in templates if each.rules.error), "")):
        raise InputError(f"a pod of pod set {pod_set.name}: {error}")
    additions = [each for each in _ADDITIONS if any(map(each.applies, (pod_set.template, *templates)))]
    has_node_selector = not is_running and labels.has_node_selector
    infos, alike = [], dict[PodRules, PodInfo]()
    for rank in range(_ranks(labels, additions, gang, is_running)):
        pod = pods.get(rank)
        template: Template = pod.body.template if pod else pod_set.template
        if pod and is_running:
            info = _normalized(pod.body.info, labels)
        else:
            rules = template.rules if pod else labels.rules_of_missing_pods
            if labels.selected or rules not in alike:
                alike[rules] = _normalized(rules.of(labels.of(rank)), labels)
            info = alike[rules]
        if has_node_selector:
            info = merged(info, _selecting(pod_set.controller.node_selector(labels.new_pod(rank))))
        if additions:
            info = _with_additions(info, PodSource(template, pod, gang, pod_set, rank, is_running), lookup)
        infos.append(info)
    return shortened(infos)


def copies(gang: GangSources) -> int:
    """Return how many gangs are made from the same templates."""
    return (gang.parent.body.replicas if gang.parent else None) or 1


def _ranks(labels: PodLabels, additions: Sequence[Addition], gang: GangSources, is_running: bool) -> int:
    """Return how many ranks need an entry. The pods after those are all like the last."""
    pod_set, existing = labels.pod_set, max(labels.pods, default=-1) + 1
    if existing >= pod_set.count:
        return max(existing, 1)
    if not (
        labels.selected
        or (not is_running and labels.has_node_selector)
        or any(each.applies(pod_set.template) and each.differs(pod_set.template) for each in additions)
    ):
        return existing + 1
    if (missing := (pod_set.count - existing) * copies(gang)) <= MAX_DISTINCT_PODS:
        return pod_set.count
    if is_running:
        return existing + 1
    raise LimitError(
        f"pod set {pod_set.name}: {missing} pods that each have their own labels, volumes or node selector "
        f"exceed the limit of {MAX_DISTINCT_PODS}"
    )


def _normalized(info: PodInfo, labels: PodLabels) -> PodInfo:
    """Remove the terms that the owner's exclusive topology stands for, and add the labels that it reads."""
    for key in labels.exclusive_keys if info.affinity or info.anti_affinity else ():
        info = without_exclusive_terms(info, key)
    return info if labels.implied is NO_INFO else merged(labels.implied, info)


def _selecting(selector: Mapping[str, str]) -> PodInfo:
    term = tuple(Requirement(key, "In", (value,)) for key, value in selector.items())
    return PodInfo(node_selectors=((term,),))


def _with_additions(info: PodInfo, source: PodSource, lookup: ObjectLookup) -> PodInfo:
    for addition in _ADDITIONS:
        if addition.applies(source.template):
            try:
                info = merged(info, addition.read(source, lookup))
            except InputError:
                if not source.is_running:
                    raise
    return info
