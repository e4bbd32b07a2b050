"""How the pods of a kind fill dynamic TPU slices."""

from msgspec.structs import replace

from slicewright.manifests.kinds.base import Role
from slicewright.manifests.schema.templates import Template
from slicewright.model.names import TPU
from slicewright.model.shape import CHIPS_PER_HOST


def pods_per_slice(template: Template) -> int | None:
    """None if it asks for no slice, or for a number of chips that no slice serves."""
    chips = dict(template.requests).get(TPU, 0)
    if template.slice is None or not chips or CHIPS_PER_HOST % chips:
        return None
    return template.slice.shape.chips // chips


def filling_one_slice(template: Template, pods: int, field: str) -> Template:
    """With an error if that many pods, as given by `field`, are not exactly one slice."""
    wanted = pods_per_slice(template)
    if template.slice is None or wanted is None or pods in (0, wanted):
        return template
    shape = template.slice.shape
    error = (
        f"{field}: {pods} pods of {shape.chips // wanted} chips do not fill a {shape} slice of "
        f"{shape.chips} chips; try {wanted} pods"
    )
    return replace(template, error=error)


def in_one_slice(group: str, *roles: Role) -> tuple[Role, ...]:
    templates = (
        replace(each.template, topology=replace(each.template.topology, group=group)) for each in roles
    )
    return tuple(replace(role, template=template) for role, template in zip(roles, templates, strict=True))
