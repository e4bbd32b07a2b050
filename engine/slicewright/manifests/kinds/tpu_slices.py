"""Helpers for fitting a workload kind's pods to dynamic TPU slices."""

from msgspec.structs import replace

from slicewright.manifests.kinds.base import PodSetSpec
from slicewright.manifests.schema.templates import Template
from slicewright.model.names import TPU
from slicewright.model.shape import CHIPS_PER_HOST


def pods_per_slice(template: Template) -> int | None:
    """Return how many pods fill the slice that the template asks for.

    The result is None if it asks for no slice, or for a number of chips per pod that no slice can serve.
    """
    chips = dict(template.requests).get(TPU, 0)
    if template.slice is None or not chips or CHIPS_PER_HOST % chips:
        return None
    return template.slice.shape.chips // chips


def with_slice_size_check(template: Template, pods: int, field: str) -> Template:
    """Return the template, with an error about `field` if `pods` pods do not fill exactly one slice."""
    wanted = pods_per_slice(template)
    if template.slice is None or wanted is None or pods in (0, wanted):
        return template
    shape = template.slice.shape
    error = (
        f"{field}: {pods} pods of {shape.chips // wanted} chips do not fill a {shape} slice of "
        f"{shape.chips} chips; try {wanted} pods"
    )
    return replace(template, error=error)


def in_one_slice(group: str, *pod_sets: PodSetSpec) -> tuple[PodSetSpec, ...]:
    """Put the pod sets in one topology group, so that they share a slice."""
    templates = (
        replace(each.template, topology=replace(each.template.topology, group=group)) for each in pod_sets
    )
    return tuple(
        replace(pod_set, template=template) for pod_set, template in zip(pod_sets, templates, strict=True)
    )
