"""What a pod group asks for when its pods belong to several owners, or to a Deployment."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.manifests.catalog.inferred_spec import group_size, roles_by_shape, sized
from slicewright.manifests.catalog.ranks import pods_by_role, seat_in_group
from slicewright.manifests.kinds import WORKLOAD_KINDS
from slicewright.manifests.kinds.base import MAIN, Blueprint, Role, Seat
from slicewright.manifests.objects import Meta, Object
from slicewright.manifests.schema.pods import PodGroup
from slicewright.model import InputError
from slicewright.model.workload import MAX_POD_SETS


class Joined(NamedTuple):
    owners: tuple[Object, ...]
    blueprint: Blueprint
    pods: dict[str, list[Object]]
    """By role."""
    size: int | None
    seats: dict[str, Seat]
    """By the name of the pod."""

    def seat_of(self, pod: Meta) -> Seat:
        return self.seats.get(pod.name) or seat_in_group(pod)


def join(
    owned: Sequence[tuple[Object, list[Object]]], loose: Sequence[Object], group: PodGroup | None
) -> Joined:
    """Each owner's pod sets under its own name, then a pod set for each shape among the `loose` pods."""
    roles, by_role, seats = list[Role](), {"": list[Object]()}, dict[str, Seat]()
    active = [owner.body for owner, _ in owned if not owner.body.finished]
    for owner, pods in owned:
        seat_of, given = WORKLOAD_KINDS[owner.key[:2]].seat, owner.body
        seats |= {pod.key.name: seat_of(pod.meta) for pod in pods}
        if given.finished:
            by_role[""] += pods
            continue
        seated = pods_by_role(given.roles, pods, seat_of)
        by_role[""] += seated.get("", ())
        for role in given.roles:
            name = owner.key.name if role.name == MAIN else f"{owner.key.name}-{role.name}"
            name += f"-{len(roles)}" if name in by_role else ""
            roles.append(_of_owner(role, name, owner))
            by_role[name] = seated[role.name]
    shaped = roles_by_shape([pod for pod in loose if pod.body.phase != "Failed"], seat_in_group)
    by_role[""] += shaped.pods.get("", ())
    for role in shaped.blueprint.roles:
        name = f"{role.name}-{len(roles)}" if role.name in by_role else role.name
        roles.append(replace(role, name=name))
        by_role[name] = shaped.pods[role.name]
    error = shaped.blueprint.error or next((each.error for each in active if each.error), "")
    if len(roles) > MAX_POD_SETS:
        error = f"its {len(roles)} pod sets exceed the limit of {MAX_POD_SETS} in one workload"
        by_role[""] += (pod for role in roles[MAX_POD_SETS:] for pod in by_role.pop(role.name))
        del roles[MAX_POD_SETS:]
    try:
        size = group_size([*loose, *(pod for _, pods in owned for pod in pods)], group, roles)
    except InputError as fault:
        size, error = 0, str(fault)
    blueprint = Blueprint(
        roles=tuple(sized(roles, size or 0, group)),
        suspended=bool(active) and not loose and all(each.suspended for each in active),
        finished=not active and all(pod.body.has_ended for pod in loose),
        running=any(each.running for each in active),
        priority_class=(group.priority_class if group else "")
        or next((each.priority_class for each in active if each.priority_class), ""),
        unevaluated=tuple(constraint for each in active for constraint in each.unevaluated),
        error=error,
    )
    return Joined(tuple(owner for owner, _ in owned), blueprint, by_role, size, seats)


def as_whole_group(given: Blueprint, group: PodGroup, size: int) -> Blueprint:
    """For an owner that has a PodGroup to itself. What the owner says comes first."""
    is_flexible = all(role.min_count is None and role.template.slice is None for role in given.roles)
    roles = tuple(sized(list(given.roles), size, group)) if is_flexible else given.roles
    return replace(given, roles=roles, priority_class=given.priority_class or group.priority_class)


def _of_owner(role: Role, name: str, owner: Object) -> Role:
    template, replicas = role.template, owner.body.replicas
    if template.error:
        template = replace(template, error=f"{owner}: {template.error}")
    return replace(role, name=name, count=role.count if replicas is None else replicas, template=template)
