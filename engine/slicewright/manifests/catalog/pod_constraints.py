"""Gives a gang's pod sets the labels and constraints of their pods."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from slicewright.manifests.catalog.colocation import NO_INFO
from slicewright.manifests.catalog.exclusive_topology import with_exclusive_topology
from slicewright.manifests.catalog.gang import Member
from slicewright.manifests.catalog.lookup import ObjectLookup
from slicewright.manifests.catalog.pod_infos import copies, pod_infos
from slicewright.manifests.catalog.pod_labels import PodLabels
from slicewright.manifests.catalog.selected_labels import reads_namespace_labels
from slicewright.manifests.catalog.sources import GangSources
from slicewright.manifests.catalog.static_slices import (
    is_on_static_slices,
    with_shape_of_flavors,
    with_static_slices,
)
from slicewright.manifests.catalog.unevaluated import leaving_out
from slicewright.manifests.catalog.volumes import with_volumes
from slicewright.manifests.kinds.base import PodSetSpec
from slicewright.manifests.objects import Object
from slicewright.manifests.quota.kueue import NAMESPACE
from slicewright.model import Admission, Workload
from slicewright.model.matching import term_accepts


def with_pod_constraints(
    workload: Workload,
    specs: Sequence[PodSetSpec],
    members: Sequence[Member],
    gang: GangSources,
    lookup: ObjectLookup,
) -> Workload:
    """Fill in `pods` and `exclusive` of the workload's pod sets, which were made from `specs`."""
    if gang.kueue and gang.kueue.body.state.pod_sets:
        return workload  # A snapshot has recorded them.
    is_running, pods = workload.admission is not None, _by_rank(members, workload.admission)
    labels = [PodLabels(each, pods[each.name], gang, lookup) for each in specs]
    if members and any(len(each.pods) < each.pod_set.count for each in labels):
        real_values = {label: value for each in labels for label, value in each.unexpected_values().items()}
        for each in labels:
            each.real_values = real_values
    pod_sets = [
        replace(pod_set, pods=pod_infos(each, gang, is_running=is_running))
        for pod_set, each in zip(workload.pod_sets, labels, strict=True)
    ]
    shaped = [with_shape_of_flavors(each, workload.queue, lookup) for each in pod_sets]
    if any(each.controller.exclusive for each in specs) or any(map(is_on_static_slices, shaped)):
        pod_sets, rules = with_exclusive_topology(pod_sets, specs, workload.name, is_running=is_running)
        sizes = {each.name: each.pods_per_replica for each in specs}
        shaped = [
            replace(each, node_filter=one.node_filter) for each, one in zip(pod_sets, shaped, strict=True)
        ]
        workload = replace(workload, pod_sets=tuple(pod_sets))
        workload = with_static_slices(workload, sizes, rules, copies(gang), shaped, lookup.tpu_hosts)
        if list(workload.pod_sets) != pod_sets and any(map(is_on_static_slices, shaped)):
            workload = leaving_out(workload, _merged_replicas(gang))
    else:
        workload = replace(workload, pod_sets=tuple(pod_sets))
    if not (is_running or lookup.is_live) and _needs_namespaces(workload, lookup):
        workload = leaving_out(workload, ["a pod's namespaceSelector, as the input has no Namespace objects"])
    return with_volumes(workload, specs, pods, gang, lookup)


def _merged_replicas(gang: GangSources) -> list[str]:
    """Name the owners whose replicas share pod sets, where a rank does not tell which one a pod is in."""
    owners = gang.merged.owners if gang.merged else ()
    return [
        f"which static TPU slice each replica of {each.key.kind} {each.key.name} gets"
        for each in owners
        if (each.body.replicas or 0) > 1 and each.key.kind != "Deployment"
    ]


def _needs_namespaces(workload: Workload, lookup: ObjectLookup) -> bool:
    """Whether its own terms, or another pod's against it, read labels that only a Namespace has."""
    pods = [pod for each in workload.pod_sets for pod in each.pods or (NO_INFO,)]
    others = lookup.repelled_by_namespace()
    is_read = any(reads_namespace_labels(term) for pod in pods for term in pod.affinity + pod.anti_affinity)
    is_read = is_read or any(term_accepts(selector, dict(pod.labels)) for selector in others for pod in pods)
    return is_read and not lookup.has_any(NAMESPACE)


def _by_rank(members: Sequence[Member], admission: Admission | None) -> dict[str, dict[int, Object]]:
    """Return each pod set's pods by their place in its assignment, which Kueue orders in its own way."""
    found: dict[str, dict[int, Object]] = defaultdict(dict)
    if not members:
        return found
    nodes = {each.pod_set: each.nodes for each in admission.assignments} if admission else {}
    elsewhere, unbound = defaultdict[tuple[str, str], list[Object]](list), []
    for each in members:
        given = nodes.get(each.pod_set)
        if not each.node:
            unbound.append(each)
        elif not given or (each.rank < len(given) and given[each.rank] == each.node):
            found[each.pod_set][each.rank] = each.pod
        else:
            elsewhere[each.pod_set, each.node].append(each.pod)
    for name, given in nodes.items() if elsewhere else ():
        for rank, node in enumerate(given):
            if rank not in found[name] and (pods := elsewhere.get((name, node))):
                found[name][rank] = pods.pop(0)
    for each in unbound:
        if each.rank >= 0:
            found[each.pod_set].setdefault(each.rank, each.pod)
    return found
