"""Makes the `PodInfo` of each pod: from the Pod if it exists, and else from its template."""

from slicewright.manifests.catalog.colocation import NO_INFO, merged, shortened
from slicewright.manifests.catalog.pod_labels import PodLabels
from slicewright.manifests.catalog.sources import GangSources
from slicewright.manifests.limits import MAX_DISTINCT_PODS
from slicewright.manifests.schema.matching import label_term
from slicewright.manifests.schema.pod_rules import PodRules, without_exclusive_terms
from slicewright.model import InputError, LimitError, PodInfo


def pod_infos(labels: PodLabels, gang: GangSources, *, is_running: bool) -> tuple[PodInfo, ...]:
    """Return the value of `PodSet.pods`, without exclusive topology."""
    pod_set, pods = labels.pod_set, labels.pods
    for each in () if is_running else pods.values():
        if error := each.body.template.rules.error:
            raise InputError(f"a pod of pod set {pod_set.name}: {error}")
    has_node_selector = not is_running and labels.has_node_selector
    is_as_read = not labels.exclusive_keys and labels.implied is NO_INFO
    infos: list[PodInfo] = []
    alike: dict[PodRules, PodInfo] = {}
    for rank in range(_ranks(labels, gang, is_running)):
        pod = pods.get(rank)
        if pod and is_running:
            info = pod.body.info if is_as_read else _normalized(pod.body.info, labels)
        else:
            rules = pod.body.template.rules if pod else labels.rules_of_missing_pods
            if rules not in alike or labels.selected:
                alike[rules] = _normalized(rules.of(labels.of(rank)), labels)
            info = alike[rules]
        if has_node_selector:
            term = label_term(pod_set.controller.node_selector(labels.new_pod(rank)).items())
            info = merged(info, PodInfo(node_selectors=((term,),)))
        infos.append(info)
    return shortened(infos)


def copies(gang: GangSources) -> int:
    """Return how many gangs are made from the same templates."""
    return (gang.parent.body.replicas if gang.parent else None) or 1


def _ranks(labels: PodLabels, gang: GangSources, is_running: bool) -> int:
    """Return how many ranks need an entry. The pods after those are all like the last."""
    pod_set, existing = labels.pod_set, max(labels.pods, default=-1) + 1
    if existing >= pod_set.count:
        return max(existing, 1)
    if not (labels.selected or (not is_running and labels.has_node_selector)):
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
