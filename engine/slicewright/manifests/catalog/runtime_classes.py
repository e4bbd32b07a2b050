"""Adds to a gang's pods the node selector and the tolerations that their RuntimeClass will give them."""

from collections.abc import Sequence

from msgspec.structs import replace

from slicewright.manifests.catalog.gang import Member
from slicewright.manifests.catalog.lookup import ObjectLookup
from slicewright.manifests.catalog.unevaluated import leaving_out
from slicewright.manifests.kinds.base import PodSetSpec
from slicewright.manifests.schema.pod_defaults import RUNTIME_CLASS, RuntimeClass
from slicewright.model import InputError, NodeFilter, Workload


def with_runtime_classes(
    workload: Workload, specs: Sequence[PodSetSpec], members: Sequence[Member], lookup: ObjectLookup
) -> Workload:
    for spec in specs:
        if not (name := spec.template.runtime_class):
            continue
        # The API server has applied the class to the pods that it created.
        created = sum(bool(each.pod.meta.uid or each.node) for each in members if each.pod_set == spec.name)
        is_needed = workload.admission is None and created < spec.count
        if found := lookup.runtime_class(name):
            if found.error and is_needed:
                raise InputError(f"RuntimeClass {name}: {found.error}")
            pod_sets = (
                replace(each, node_filter=_merged(each.node_filter, name, found, is_needed))
                if each.name == spec.name and not each.fixed_tolerations
                else each
                for each in workload.pod_sets
            )
            workload = replace(workload, pod_sets=tuple(pod_sets))
        elif is_needed and lookup.lists_all(RUNTIME_CLASS):
            why = f"RuntimeClass {name} does not exist, so its pods cannot be created"
            workload = replace(workload, cannot_start=why)
        elif is_needed:
            workload = leaving_out(workload, [f"RuntimeClass {name}, which is not in the input"])
    return workload


def _merged(own: NodeFilter, name: str, found: RuntimeClass, is_checked: bool) -> NodeFilter:
    selector = dict(own.selector)
    for key, value in found.node_filter.selector:
        if selector.setdefault(key, value) != value and is_checked:
            raise InputError(
                f"nodeSelector[{key}]: {selector[key]!r} conflicts with {value!r} of RuntimeClass {name}; "
                "remove it, or name another class"
            )
    tolerations = dict.fromkeys((*own.tolerations, *found.node_filter.tolerations))
    return replace(own, selector=tuple(sorted(selector.items())), tolerations=tuple(tolerations))
