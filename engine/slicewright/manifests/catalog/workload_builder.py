"""One workload out of an owner, its Kueue Workload and its pods, whichever of them there are."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.manifests import names
from slicewright.manifests.catalog import admission, priorities
from slicewright.manifests.catalog.gang import Gang, Member
from slicewright.manifests.catalog.inferred_spec import group_pods, group_size
from slicewright.manifests.catalog.lookup import Context
from slicewright.manifests.catalog.merged_owners import Joined, as_whole_group
from slicewright.manifests.catalog.ranks import NO_RANK, pods_by_role, ranked, seat_in_group
from slicewright.manifests.kinds.base import Blueprint, Role, WorkloadKind
from slicewright.manifests.kinds.kueue import KueueWorkload
from slicewright.manifests.limits import MAX_MISSING_PODS
from slicewright.manifests.objects import Key, Object
from slicewright.manifests.schema.base import whole_number
from slicewright.manifests.schema.group_labels import KOORDINATOR
from slicewright.manifests.schema.topology import PLACEMENT_ANNOTATIONS
from slicewright.manifests.times import parse_time
from slicewright.model import Admission, InputError, Occupant, Phase, PodSet, Workload, amounts

_KOORDINATOR_RULES = (f"{KOORDINATOR}/groups", f"{KOORDINATOR}/network-topology-spec")


@dataclass(slots=True)
class Parts:
    head: Key
    name: str
    kind: WorkloadKind | None = None
    owner: Object | None = None
    """The object that gives its pod sets."""
    parent: Object | None = None
    """An object that stands for it among others, and gives it labels."""
    kueue: Object | None = None
    group: Object | None = None
    pods: list[Object] = field(default_factory=list)
    joined: Joined | None = None
    """In place of `owner`, for a pod group that is more than one owner's pods."""

    @property
    def owners(self) -> list[Object]:
        return list(self.joined.owners if self.joined else filter(None, [self.owner or self.parent]))

    @property
    def objects(self) -> list[Object]:
        """Those whose labels and annotations count, the most binding first."""
        return list(filter(None, (self.kueue, *self.owners, self.group, *self.pods[:1])))


class Draft(NamedTuple):
    gang: Gang | None
    occupants: tuple[Occupant, ...] = ()
    warnings: tuple[str, ...] = ()
    """About the input. Those for a decision are on the workload."""
    created_at: int = 0

    @classmethod
    def without_gang(cls, pods: Iterable[Object], *warnings: str) -> "Draft":
        return cls(None, _occupants(pods), warnings)


def draft(parts: Parts, context: Context) -> Draft:
    return _Drafter(parts, context).draft() if parts.objects else Draft(None)


def _occupants(pods: Iterable[Object]) -> tuple[Occupant, ...]:
    bound = (pod for pod in pods if pod.body.node and not pod.body.has_ended)
    return tuple(Occupant(pod.key.path, pod.body.node, pod.body.template.requests) for pod in bound)


class _Drafter:
    def __init__(self, parts: Parts, context: Context) -> None:
        self.parts, self.context = parts, context
        self.name = f"{parts.head.namespace}/{parts.name}"
        self.subject = parts.owner or (parts.group if parts.joined else None) or parts.objects[0]
        self.owned: Blueprint = parts.owner.body if parts.owner else Blueprint()
        self.kueue: KueueWorkload | None = parts.kueue.body if parts.kueue else None
        self.living = [pod for pod in parts.pods if not pod.body.has_ended]
        self.is_bound = any(pod.body.node for pod in self.living)
        self.seat_of = parts.kind.seat if parts.kind else seat_in_group
        if parts.joined:
            self.owned, self.seat_of = parts.joined.blueprint, parts.joined.seat_of
        self.is_live = context.rules.scheduler_names is not None
        self.warnings: list[str] = []

    def draft(self) -> Draft:
        parts, kueue = self.parts, self.kueue
        if self._is_over() or (kueue is None and not self._is_ours()):
            return Draft.without_gang(self.living)
        if self.owned.running and not (self.owned.suspended or parts.pods or kueue):
            return Draft.without_gang(
                (), f"{self.subject}: it runs, but its pods are not in the input; it is left out"
            )
        blueprint, by_role, is_complete = self._blueprint()
        roles = [_remaining(role, by_role.get(role.name, ())) for role in blueprint.roles]
        if self.is_bound:
            roles = list(_within_reason(roles, len(self.living)))
        members = [
            member
            for role in roles
            for member in ranked(role, role.count, _living(by_role.get(role.name, ())), self.seat_of)
        ]
        strays = [Member(pod, "", NO_RANK, pod.body.node) for pod in _living(by_role.get("", ()))]
        started = self._started(roles, members)
        is_wanted = is_complete and not (kueue and kueue.blueprint.suspended)
        has_pods = (
            any(role.count for role in roles) or blueprint.error or (kueue and (roles or kueue.state.error))
        )
        workload = None
        if started or (is_wanted and has_pods):
            workload = self._workload(blueprint, roles, members, started)
        elif not self.living and parts.group is None:
            return Draft.without_gang((), *self.warnings)
        elif not parts.pods and not roles:
            self._warn("none of its pods is in the input, so there is nothing to decide", self.is_live)
        gang = Gang(
            self.name,
            workload,
            (*members, *strays),
            parts.owner,
            parts.kueue,
            self.owned.suspended,
            kueue is not None and kueue.is_admitted,
        )
        outsiders = admission.outsiders(gang.members, started)
        created_at = min(each.meta.created_at for each in parts.objects)
        return Draft(gang, _occupants(outsiders), tuple(self.warnings), created_at)

    def _is_over(self) -> bool:
        if self.kueue is not None and not self.kueue.blueprint.finished:
            return self.kueue.admission is None and self.owned.finished
        is_deleted = self.parts.owner is not None and self.parts.owner.meta.terminating and not self.is_bound
        has_ended = not (self.parts.owner or self.owned.roles) and bool(self.parts.pods) and not self.living
        return self.kueue is not None or self.owned.finished or is_deleted or has_ended

    def _is_ours(self) -> bool:
        templates = [pod.body.template for pod in self.living] or [role.template for role in self.owned.roles]
        rules = self.context.rules
        return not self.is_live or any(rules.is_ours(each.scheduler) for each in templates)

    def _blueprint(self) -> tuple[Blueprint, dict[str, list[Object]], bool]:
        """What the gang asks for, its pods by role, and whether enough is known of it to decide."""
        parts = self.parts
        given = self.kueue.blueprint if self.kueue else self.owned
        if parts.joined:
            return given, parts.joined.pods, self._is_whole(given, parts.joined.size)
        if given.roles and parts.group and not self.kueue:
            size = group_size((), parts.group.body)
            given = as_whole_group(given, parts.group.body, size or 0)
            return given, pods_by_role(given.roles, parts.pods, self.seat_of), self._is_whole(given, size)
        is_apart = self.kueue or parts.parent or (self.is_live and given.suspended)
        size = max((role.template.group_size or 0 for role in given.roles), default=0)
        if size and not is_apart:
            return given, pods_by_role(given.roles, parts.pods, self.seat_of), self._is_whole(given, size)
        if given.roles or not self.living or (given.error and not self.is_bound):
            return given, pods_by_role(given.roles, parts.pods, self.seat_of), True
        counted = [pod for pod in parts.pods if pod.body.phase != "Failed"]
        blueprint, by_role, size = group_pods(
            counted, parts.group.body if parts.group else None, self.seat_of
        )
        staying = sum(not pod.meta.terminating for pod in counted)
        is_complete = staying >= (size or 1)
        if self.is_bound:
            return blueprint, by_role, is_complete
        is_alone = (
            len(parts.pods) == 1 and parts.name == parts.pods[0].key.name and not parts.pods[0].body.group
        )
        if size is None and not is_alone and parts.owner is None:
            # In a live cluster the owner's event is on its way, and a gang must never start in part.
            is_complete &= not self.is_live
            self._warn(
                f"{parts.head} is not in the input, so the {staying} pods that are count as the whole gang",
                self.is_live,
            )
        elif staying and not is_complete:
            self._warn(
                f"its group has {staying} of {size} pods, and is not decided until it has all", self.is_live
            )
        return blueprint, by_role, is_complete

    def _is_whole(self, given: Blueprint, size: int | None) -> bool:
        """Whether the owners in the input bring as many pods as their group needs."""
        promised = sum(role.count for role in given.roles)
        if self.is_bound or given.error:
            return True
        if size is None:
            self._warn(
                f"{self.parts.head} is not in the input, so these {promised} pods count as the whole gang",
                self.is_live,
            )
            return not self.is_live
        if promised < size:
            self._warn(
                f"its group has {promised} of {size} pods, and is not decided until it has all", self.is_live
            )
            return False
        # With no single owner to carry its hold, a gang in a live cluster needs its pods.
        return not (self.is_live and self.parts.joined) or len(self.living) >= max(size, 1)

    def _warn(self, warning: str, is_expected: bool = False) -> None:
        if not is_expected:
            self.warnings.append(f"{self.subject}: {warning}")

    def _started(self, roles: Sequence[Role], members: Sequence[Member]) -> Admission | None:
        owner = self.parts.owner
        reserved = self.kueue.admission if self.kueue else None
        if reserved is not None:
            is_placed = self.is_bound or any(each.nodes for each in reserved.assignments)
            # Kueue has only granted quota. Where its pods go is still to be decided.
            if not is_placed and self.living and reserved.phase is Phase.RUNNING and self._is_ours():
                return None
            started = admission.from_kueue(reserved, members, self.context)
            if unknown := [each.pod_set for each in started.assignments if each.count and not each.nodes]:
                self._warn(
                    f"it holds quota, but the nodes of pod set {', '.join(unknown)} are not known, so they "
                    "count as free; add its pods to the input",
                    self.is_live or bool(self.living) or not (self.kueue and self.kueue.is_admitted),
                )
            return started
        if not any(member.node for member in members):
            return None
        is_leaving = self.kueue is not None or self.owned.suspended or bool(owner and owner.meta.terminating)
        return admission.from_pods(roles, members, is_leaving)

    def _workload(
        self,
        blueprint: Blueprint,
        roles: Sequence[Role],
        members: Sequence[Member],
        started: Admission | None,
    ) -> Workload:
        parts, kueue = self.parts, self.kueue
        base = Workload(
            self.name,
            (),
            self._queue(),
            queued_at=kueue.queued_at if kueue else self._created_at(),
            uid=self.subject.meta.uid if parts.owner or parts.kueue or len(parts.pods) == 1 else "",
            protected=kueue is not None and kueue.state.protected,
            deletes_slices=self._label(names.SLICE_DELETION_LABEL) == "true",
            warnings=(
                *(kueue.state.warnings if kueue else ()),
                *self._unevaluated(blueprint, roles),
                *self._misplaced(roles),
            ),
            error=kueue.state.error if kueue else "",
        )
        kept = [
            role
            for role in roles
            if role.count or kueue or any(each.pod_set == role.name for each in members)
        ]
        if started is None:
            try:
                return self._pending(base, blueprint, kept, members)
            except InputError as error:
                return replace(base, error=f"{self.subject}: {error}")
        pod_sets = tuple(self._pod_set(role, members, is_running=True) for role in kept)
        started = admission.dated(started, members, base.queued_at)
        if kueue is None:
            started = admission.charged(started, pod_sets, base.queue, self.context)
        base = replace(base, pod_sets=pod_sets, admission=replace(started, checkpoint_at=self._checkpoint()))
        try:
            return self._ranked(base, blueprint, roles)
        except InputError as error:
            self._warn(f"{error}. Until then it is never a victim")
            return replace(base, protected=True)

    def _pending(
        self, base: Workload, blueprint: Blueprint, roles: Sequence[Role], members: Sequence[Member]
    ) -> Workload:
        if error := blueprint.error or next(
            (role.template.error for role in roles if role.template.error), ""
        ):
            raise InputError(error)
        base = self._ranked(base, blueprint, roles)
        pod_sets = tuple(self._pod_set(role, members, is_running=False) for role in roles)
        return replace(base, pod_sets=pod_sets)

    def _ranked(self, base: Workload, blueprint: Blueprint, roles: Sequence[Role]) -> Workload:
        """With its priority and its time limit."""
        limit = blueprint.max_run_seconds
        if limit is None and self.kueue is None:
            if text := self._label(names.MAX_RUN_LABEL):
                limit = whole_number(text, f"metadata.labels[{names.MAX_RUN_LABEL}]", least=1)
            elif self.parts.owner is None and all(
                deadlines := [role.template.deadline_seconds for role in roles]
            ):
                limit = max(filter(None, deadlines), default=None)
        if limit is not None and not 0 < limit < 2**40:
            raise InputError(f"its time limit of {limit} seconds must be at least 1, and below 2^40")
        if self.kueue is not None:
            return replace(base, priority=self.kueue.priority or 0, max_run_seconds=limit)
        templates = [*(pod.body.template for pod in self.living), *(role.template for role in roles)]
        label = self._label(names.PRIORITY_CLASS_LABEL)
        priority, caveats = priorities.resolve(label, blueprint.priority_class, templates, self.context)
        if caveats and base.admission is not None:
            raise InputError(caveats[0])
        assumed = (f"{each}. Until then its priority is 0" for each in caveats)
        return replace(base, priority=priority, max_run_seconds=limit, warnings=(*base.warnings, *assumed))

    def _pod_set(self, role: Role, members: Sequence[Member], *, is_running: bool) -> PodSet:
        template = role.template
        is_a_pod = self.kueue is None and not self.owned.roles
        requests = template.requests if is_a_pod else self.context.requests(template)
        if actual := {each.pod.body.template.requests for each in members if each.pod_set == role.name}:
            # Webhooks add sidecars, so a pod may take more than its template says.
            most = Counter(dict(requests))
            for each in actual:
                most |= Counter(dict(each))
            requests = amounts(most)
        topology, least = template.topology, role.min_count
        if is_running and topology.layers and role.count % topology.layers[0].size:
            topology = replace(topology, layers=())
        least = None if least is None else min(least, role.count)
        return PodSet(role.name, role.count, requests, template.node_filter, topology, template.slice, least)

    def _unevaluated(self, blueprint: Blueprint, roles: Sequence[Role]) -> Iterator[str]:
        group = self.parts.group.body.unevaluated if self.parts.group else ()
        for constraint in dict.fromkeys((*blueprint.unevaluated, *self.owned.unevaluated, *group)):
            yield f"not evaluated: {constraint}"
        named = {pod.body.group for pod in self.living} | {role.template.group for role in roles}
        if self.parts.owner and not self.parts.group:
            for name in sorted(filter(None, named)):
                yield f"not evaluated: members of pod group {name} that belong to other workloads"
        for pod in self.living[:1]:
            yield from (f"not evaluated: {key}" for key in _KOORDINATOR_RULES if key in pod.meta.annotations)
        for role in roles:
            if role.template.unevaluated:
                yield f"not evaluated for pod set {role.name}: {', '.join(role.template.unevaluated)}"

    def _misplaced(self, roles: Sequence[Role]) -> Iterator[str]:
        """Markers that have no effect where they stand."""
        templates = [role.template for role in roles]
        if not any(each.slice or each.topology.levels for each in templates):
            for owner in self.parts.owners:
                for key in sorted(PLACEMENT_ANNOTATIONS & owner.meta.annotations.keys()):
                    yield f"not evaluated: {key} on the {owner.key.kind}; move it to the pod template"
        if not (self.kueue or self._label(names.QUEUE_LABEL)) and any(each.names_queue for each in templates):
            yield f"not evaluated: {names.QUEUE_LABEL} on the pod template; move it to the top-level object"

    def _queue(self) -> str:
        if self.kueue is not None:
            return self.kueue.queue
        return self._label(names.QUEUE_LABEL) or (
            "default" if self.context.has_local_queue("default") else ""
        )

    def _label(self, key: str) -> str:
        return next((value for each in self.parts.objects if (value := each.meta.labels.get(key))), "")

    def _created_at(self) -> int:
        parts = self.parts
        return min(
            each.meta.created_at for each in ([parts.owner] if parts.owner else parts.pods or parts.owners)
        )

    def _checkpoint(self) -> int | None:
        key, parts = names.CHECKPOINT_ANNOTATION, self.parts
        for carriers in ([parts.kueue], parts.owners, [parts.group], self.living):
            times = []
            for each in filter(None, carriers):
                if (text := each.meta.annotations.get(key)) is not None:
                    try:
                        times.append(parse_time(text, f"{each}: metadata.annotations[{key}]"))
                    except InputError as error:
                        self.warnings.append(f"{error}. It is ignored")
            if times:
                return max(times)
        return None


def _living(pods: Iterable[Object]) -> list[Object]:
    return [pod for pod in pods if not pod.body.has_ended]


def _remaining(role: Role, pods: Sequence[Object]) -> Role:
    """Without the pods that have done their work."""
    succeeded = max(role.succeeded, sum(pod.body.phase == "Succeeded" for pod in pods))
    if succeeded:
        due = (role.count if role.completions is None else role.completions) - succeeded
        staying = sum(not pod.meta.terminating for pod in _living(pods))
        role = replace(role, count=min(role.count, max(due, staying)))
    return role


def _within_reason(roles: Sequence[Role], pods: int) -> Iterator[Role]:
    """A started gang gets a place for each pod that it lacks, so a few bytes could ask for gigabytes."""
    left = pods + MAX_MISSING_PODS
    for role in roles:
        yield replace(role, count=min(role.count, left))
        left = max(0, left - role.count)
