"""Works out what a bound pod's containers hold while they are being resized in place."""

from collections.abc import Sequence

from msgspec.structs import replace

from slicewright.manifests.quantities import Quantity, exact_quantities
from slicewright.manifests.schema.base import Fields
from slicewright.manifests.schema.requests import Container, Resources


class _Applied(Fields, frozen=True):
    requests: dict[str, Quantity] = {}


class ContainerStatus(Fields, frozen=True):
    """What the kubelet has set aside for a container, and what it has applied to it."""

    name: str = ""
    allocated_resources: dict[str, Quantity] = {}
    resources: _Applied = _Applied()


def as_held(
    containers: Sequence[Container], statuses: Sequence[ContainerStatus], field: str, *, is_infeasible: bool
) -> tuple[Container, ...]:
    """Return the containers, each asking for the most of its spec and its status, as the scheduler counts.

    A resize that the kubelet has found infeasible will never happen, so the status alone counts then.
    """
    by_name = {each.name: each for each in statuses}
    return tuple(_as_held(each, by_name.get(each.name), field, is_infeasible) for each in containers)


def _as_held(
    container: Container, status: ContainerStatus | None, field: str, is_infeasible: bool
) -> Container:
    asked = container.resources.limits | container.resources.requests
    held = (status.allocated_resources, status.resources.requests) if status else ()
    if all(each.items() <= asked.items() for each in held):
        return container
    most: dict[str, Quantity] = {}
    for given in held if is_infeasible else (asked, *held):
        so_far = exact_quantities(most, field)
        larger = (
            name for name, each in exact_quantities(given, field).items() if each >= so_far.get(name, 0)
        )
        most |= {name: given[name] for name in larger}
    return replace(container, resources=Resources(requests=asked | most))
