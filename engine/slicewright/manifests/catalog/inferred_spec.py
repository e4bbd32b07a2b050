"""What a gang asks for when no owner or Kueue Workload says so: the pods themselves tell."""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.manifests.kinds.base import MAIN, Blueprint, Role, Seat
from slicewright.manifests.kinds.volcano import minimums
from slicewright.manifests.objects import Meta, Object
from slicewright.manifests.schema.group_labels import stated_size
from slicewright.manifests.schema.pods import PodGroup
from slicewright.model import InputError
from slicewright.model.names import HOSTNAME_LABEL
from slicewright.model.workload import MAX_POD_SETS


class Grouped(NamedTuple):
    blueprint: Blueprint
    pods: dict[str, list[Object]]
    """By role."""
    size: int | None
    """How many pods the gang needs; None if nothing says."""


def group_pods(pods: Sequence[Object], group: PodGroup | None, seat_of: Callable[[Meta], Seat]) -> Grouped:
    shaped, by_role, _ = roles_by_shape(pods, seat_of)
    try:
        size, error = group_size(pods, group), shaped.error
    except InputError as fault:
        size, error = 0, str(fault)
    roles = list(shaped.roles)
    if len(roles) == 1 and roles[0].count < (size or 0):
        roles = [replace(roles[0], count=size)]
    blueprint = Blueprint(
        roles=tuple(sized(roles, size or 0, group)),
        priority_class=group.priority_class if group else "",
        unevaluated=group.unevaluated if group else (),
        error=error,
    )
    return Grouped(blueprint, by_role, size)


def roles_by_shape(pods: Sequence[Object], seat_of: Callable[[Meta], Seat]) -> Grouped:
    """One role for each distinct shape of pod."""
    shapes: dict[object, list[Object]] = {}
    for pod in sorted(pods, key=lambda each: (seat_of(each.meta).index or 0, each.key.name)):
        shapes.setdefault(_shape(pod), []).append(pod)
    # Past the limit, pods that are bound only take up room, and a gang that waits is invalid.
    error = (
        f"its pods have more than the limit of {MAX_POD_SETS} shapes" if len(shapes) > MAX_POD_SETS else ""
    )
    by_role: dict[str, list[Object]] = {}
    for number, (shape, alike) in enumerate(shapes.items()):
        name = MAIN if len(shapes) == 1 else seat_of(alike[0].meta).role
        if not name or name in by_role:
            name = f"shape-{hashlib.sha256(repr(shape).encode()).hexdigest()[:10]}"
        by_role.setdefault(name if number < MAX_POD_SETS else "", []).extend(alike)
    roles = [Role(name, _count(alike), alike[0].body.template) for name, alike in by_role.items() if name]
    return Grouped(Blueprint(roles=tuple(roles), error=error), by_role, None)


def _count(pods: Sequence[Object]) -> int:
    """A pod that has failed or is leaving is to be replaced, so it is not counted beside its replacement."""
    return sum(pod.body.phase != "Failed" and not pod.meta.terminating for pod in pods)


def sized(roles: list[Role], size: int, group: PodGroup | None) -> list[Role]:
    """Pods beyond the group's size are optional."""
    counts = [role.count for role in roles]
    if not 0 < size < sum(counts):
        return roles
    floors = [group.min_by_task.get(role.name, 0) if group else 0 for role in roles]
    shares = zip(roles, minimums(counts, floors, size), strict=True)
    return [replace(role, min_count=least if least < role.count else None) for role, least in shares]


def _shape(pod: Object) -> object:
    template = pod.body.template
    node_filter = template.node_filter
    if pod.body.node:
        # Kueue pins each pod that it places to its own host.
        node_filter = replace(
            node_filter, selector=tuple(each for each in node_filter.selector if each[0] != HOSTNAME_LABEL)
        )
    return template.requests, node_filter, template.topology, template.slice, template.error


def group_size(pods: Sequence[Object], group: PodGroup | None, roles: Sequence[Role] = ()) -> int | None:
    stated = {
        stated_size(pod.meta.labels, pod.meta.annotations, f"pod {pod.key.name}: metadata") for pod in pods
    }
    sizes = set(filter(None, (*stated, *(role.template.group_size for role in roles))))
    if len(sizes) > 1:
        raise InputError(f"its pods give its size as both {min(sizes)} and {max(sizes)}; make them agree")
    if sizes or group is None:
        return next(iter(sizes), None)
    return max(group.min_members, sum(group.min_by_task.values()))
