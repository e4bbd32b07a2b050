"""Builds one workload from its owner, its Kueue Workload and its pods. Any of the three may be missing."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.manifests import names
from slicewright.manifests.catalog import admission, priorities
from slicewright.manifests.catalog.gang import GangObjects, Member
from slicewright.manifests.catalog.inferred_spec import group_size, infer_spec
from slicewright.manifests.catalog.lookup import ObjectLookup
from slicewright.manifests.catalog.merged_owners import with_pod_group
from slicewright.manifests.catalog.ranks import NO_RANK, assign_ranks, pods_by_pod_set, position_in_group
from slicewright.manifests.catalog.sources import GangSources
from slicewright.manifests.catalog.stopping import stop_of
from slicewright.manifests.kinds.base import PodSetSpec, WorkloadSpec
from slicewright.manifests.kinds.kueue import KueueWorkload
from slicewright.manifests.limits import MAX_MISSING_PODS
from slicewright.manifests.objects import Object
from slicewright.manifests.schema.base import whole_number
from slicewright.manifests.schema.group_labels import KOORDINATOR
from slicewright.manifests.schema.topology import PLACEMENT_ANNOTATIONS
from slicewright.manifests.times import parse_time
from slicewright.model import Admission, InputError, Occupant, Phase, PodSet, Workload, amounts

_KOORDINATOR_RULES = (f"{KOORDINATOR}/groups", f"{KOORDINATOR}/network-topology-spec")


class BuildResult(NamedTuple):
    """A gang, if its sources make one, and the bound pods that only take up room."""

    gang: GangObjects | None
    occupants: tuple[Occupant, ...] = ()
    warnings: tuple[str, ...] = ()
    """Warnings about the input. Warnings for a decision are on the workload instead."""
    created_at: int = 0

    @classmethod
    def without_gang(cls, pods: Iterable[Object], *warnings: str) -> "BuildResult":
        return cls(None, _occupants(pods), warnings)


def build_gang(sources: GangSources, lookup: ObjectLookup) -> BuildResult:
    return _WorkloadBuilder(sources, lookup).build() if sources.objects else BuildResult(None)


def _occupants(pods: Iterable[Object]) -> tuple[Occupant, ...]:
    bound = (pod for pod in pods if pod.body.node and not pod.body.has_ended)
    return tuple(Occupant(pod.key.path, pod.body.node, pod.body.template.requests) for pod in bound)


class _WorkloadBuilder:
    """The state that is shared by the steps of `build_gang`."""

    def __init__(self, sources: GangSources, lookup: ObjectLookup) -> None:
        self.sources, self.lookup = sources, lookup
        self.name = f"{sources.root.namespace}/{sources.name}"
        self.subject = sources.owner or (sources.group if sources.merged else None) or sources.objects[0]
        self.owner_spec: WorkloadSpec = sources.owner.body if sources.owner else WorkloadSpec()
        self.kueue: KueueWorkload | None = sources.kueue.body if sources.kueue else None
        self.active_pods = [pod for pod in sources.pods if not pod.body.has_ended]
        self.is_bound = any(pod.body.node for pod in self.active_pods)
        self.position_of = sources.kind.position_of if sources.kind else position_in_group
        if sources.merged:
            self.owner_spec, self.position_of = sources.merged.spec, sources.merged.position_of
        self.is_live = lookup.is_live
        self.warnings: list[str] = []

    def build(self) -> BuildResult:
        sources, kueue = self.sources, self.kueue
        if self._has_finished() or (kueue is None and not self._is_ours()):
            return BuildResult.without_gang(self.active_pods)
        if self.owner_spec.running and not (self.owner_spec.suspended or sources.pods or kueue):
            return BuildResult.without_gang(
                (), f"{self.subject}: it runs, but its pods are not in the input; it is left out"
            )
        spec, by_pod_set, is_complete = self._spec()
        pod_sets = [
            _without_succeeded(pod_set, by_pod_set.get(pod_set.name, ())) for pod_set in spec.pod_sets
        ]
        if self.is_bound:
            pod_sets = list(_cap_missing_pods(pod_sets, len(self.active_pods)))
        members = [
            member
            for pod_set in pod_sets
            for member in assign_ranks(
                pod_set, pod_set.count, _active(by_pod_set.get(pod_set.name, ())), self.position_of
            )
        ]
        unmatched = [Member(pod, "", NO_RANK, pod.body.node) for pod in _active(by_pod_set.get("", ()))]
        started = self._admission(pod_sets, members)
        is_wanted = is_complete and not (kueue and kueue.spec.suspended)
        has_pods = (
            any(pod_set.count for pod_set in pod_sets)
            or spec.error
            or (kueue and (pod_sets or kueue.state.error))
        )
        workload, stop = None, stop_of(sources, self.lookup)
        if started or (is_wanted and has_pods):
            workload = self._workload(spec, pod_sets, members, started, stop.retry_risk)
        elif not self.active_pods and sources.group is None and not (sources.merged and self.is_live):
            return BuildResult.without_gang((), *self.warnings)
        elif not sources.pods and not pod_sets:
            self._warn("none of its pods is in the input, so there is nothing to decide", self.is_live)
        gang = GangObjects(
            self.name,
            workload,
            tuple(
                each._replace(is_suspendable=each.pod.key in stop.suspended_pods)
                for each in (*members, *unmatched)
            ),
            sources.owner,
            sources.kueue,
            self.owner_spec.suspended,
            kueue is not None and kueue.is_admitted,
            stop.suspensions,
            self.owner_spec.starts_in_stages,
            sources.unknown_owner,
            stop.wrappers,
        )
        unaccounted_pods = admission.unaccounted_pods(gang.members, started)
        created_at = min(each.meta.created_at for each in sources.objects)
        return BuildResult(gang, _occupants(unaccounted_pods), tuple(self.warnings), created_at)

    def _has_finished(self) -> bool:
        if self.kueue is not None and not self.kueue.spec.finished:
            return self.kueue.admission is None and self.owner_spec.finished
        is_deleted = (
            self.sources.owner is not None and self.sources.owner.meta.terminating and not self.is_bound
        )
        has_ended = (
            not (self.sources.owner or self.owner_spec.pod_sets)
            and bool(self.sources.pods)
            and not self.active_pods
        )
        return self.kueue is not None or self.owner_spec.finished or is_deleted or has_ended

    def _is_ours(self) -> bool:
        templates = [pod.body.template for pod in self.active_pods] or [
            pod_set.template for pod_set in self.owner_spec.pod_sets
        ]
        scheduler_filter = self.lookup.scheduler_filter
        return not self.is_live or any(scheduler_filter.is_ours(each.scheduler) for each in templates)

    def _spec(self) -> tuple[WorkloadSpec, dict[str, list[Object]], bool]:
        """Return the gang's spec, its pods by pod set, and whether enough is known to decide it."""
        sources = self.sources
        given = self.kueue.spec if self.kueue else self.owner_spec
        if sources.merged:
            return given, sources.merged.pods, self._has_enough_pods(given, sources.merged.size)
        if given.pod_sets and sources.group and not self.kueue:
            size = group_size((), sources.group.body)
            given = with_pod_group(given, sources.group.body, size or 0)
            return (
                given,
                pods_by_pod_set(given.pod_sets, sources.pods, self.position_of),
                self._has_enough_pods(given, size),
            )
        is_decided_alone = self.kueue or sources.parent or (self.is_live and given.suspended)
        size = max((pod_set.template.group_size or 0 for pod_set in given.pod_sets), default=0)
        if size and not is_decided_alone:
            return (
                given,
                pods_by_pod_set(given.pod_sets, sources.pods, self.position_of),
                self._has_enough_pods(given, size),
            )
        if given.pod_sets or not self.active_pods or (given.error and not self.is_bound):
            return given, pods_by_pod_set(given.pod_sets, sources.pods, self.position_of), True
        counted = [pod for pod in sources.pods if pod.body.phase != "Failed"]
        spec, by_pod_set, size = infer_spec(
            counted, sources.group.body if sources.group else None, self.position_of
        )
        staying = sum(not pod.meta.terminating for pod in counted)
        is_complete = staying >= (size or 1)
        if self.is_bound:
            return spec, by_pod_set, is_complete
        is_alone = (
            len(sources.pods) == 1
            and sources.name == sources.pods[0].key.name
            and not sources.pods[0].body.group
        )
        if size is None and not is_alone and sources.owner is None and not sources.unknown_owner:
            # In a live cluster the owner's event is on its way, and a gang must never start in part.
            is_complete &= not self.is_live
            self._warn(
                f"{sources.root} is not in the input, so the {staying} pods that are count as the whole gang",
                self.is_live,
            )
        elif staying and not is_complete:
            self._warn(
                f"its group has {staying} of {size} pods, and is not decided until it has all", self.is_live
            )
        return spec, by_pod_set, is_complete

    def _has_enough_pods(self, given: WorkloadSpec, size: int | None) -> bool:
        """Whether the owners in the input declare as many pods as their group needs."""
        declared = sum(pod_set.count for pod_set in given.pod_sets)
        if self.is_bound or given.error:
            return True
        if size is None:
            self._warn(
                f"{self.sources.root} is not in the input, so these {declared} pods count as the whole gang",
                self.is_live,
            )
            return not self.is_live
        if declared < size:
            self._warn(
                f"its group has {declared} of {size} pods, and is not decided until it has all", self.is_live
            )
            return False
        # In a live cluster, a gang with no single owner needs its pods to carry the hold annotation.
        return not (self.is_live and self.sources.merged) or len(self.active_pods) >= max(size, 1)

    def _warn(self, warning: str, is_expected: bool = False) -> None:
        if not is_expected:
            self.warnings.append(f"{self.subject}: {warning}")

    def _admission(self, pod_sets: Sequence[PodSetSpec], members: Sequence[Member]) -> Admission | None:
        """Return what the gang holds if it has started, or None if it is pending."""
        owner = self.sources.owner
        reserved = self.kueue.admission if self.kueue else None
        if reserved is not None:
            is_placed = self.is_bound or any(each.nodes for each in reserved.assignments)
            # Kueue has only granted quota. Where its pods go is still to be decided.
            if not is_placed and self.active_pods and reserved.phase is Phase.RUNNING and self._is_ours():
                return None
            started = admission.from_kueue(reserved, members, self.lookup)
            if unknown := [each.pod_set for each in started.assignments if each.count and not each.nodes]:
                self._warn(
                    f"it holds quota, but the nodes of pod set {', '.join(unknown)} are not known, so they "
                    "count as free; add its pods to the input",
                    self.is_live or bool(self.active_pods) or not (self.kueue and self.kueue.is_admitted),
                )
            return started
        if not any(member.node for member in members):
            return None
        is_leaving = (
            self.kueue is not None or self.owner_spec.suspended or bool(owner and owner.meta.terminating)
        )
        return admission.from_pods(pod_sets, members, is_leaving)

    def _workload(
        self,
        spec: WorkloadSpec,
        pod_sets: Sequence[PodSetSpec],
        members: Sequence[Member],
        started: Admission | None,
        retry_risk: str,
    ) -> Workload:
        kueue = self.kueue
        base = Workload(
            self.name,
            (),
            self._queue(),
            queued_at=kueue.queued_at if kueue else self._created_at(),
            uid=self._uid(),
            protected=kueue is not None and kueue.state.protected,
            deletes_slices=self._label(names.SLICE_DELETION_LABEL) == "true",
            warnings=(
                *(kueue.state.warnings if kueue else ()),
                *self._unevaluated(spec, pod_sets),
                *self._misplaced_metadata(pod_sets),
            ),
            error=kueue.state.error if kueue else "",
            retry_risk=retry_risk if started else "",
        )
        kept = [
            pod_set
            for pod_set in pod_sets
            if pod_set.count or kueue or any(each.pod_set == pod_set.name for each in members)
        ]
        if started is None:
            try:
                return self._pending(base, spec, kept, members)
            except InputError as error:
                return replace(base, error=f"{self.subject}: {error}")
        resolved = tuple(self._pod_set(pod_set, members, is_running=True) for pod_set in kept)
        started = admission.with_start_time(started, members, base.queued_at)
        if kueue is None:
            started = admission.with_quota_usage(started, resolved, base.queue, self.lookup)
        base = replace(
            base, pod_sets=resolved, admission=replace(started, checkpoint_at=self._last_checkpoint())
        )
        try:
            return self._with_priority_and_limit(base, spec, pod_sets)
        except InputError as error:
            self._warn(f"{error}. Until then it is never a victim")
            return replace(base, protected=True)

    def _pending(
        self, base: Workload, spec: WorkloadSpec, pod_sets: Sequence[PodSetSpec], members: Sequence[Member]
    ) -> Workload:
        if error := spec.error or next(
            (pod_set.template.error for pod_set in pod_sets if pod_set.template.error), ""
        ):
            raise InputError(error)
        base = self._with_priority_and_limit(base, spec, pod_sets)
        resolved = tuple(self._pod_set(pod_set, members, is_running=False) for pod_set in pod_sets)
        return replace(base, pod_sets=resolved)

    def _with_priority_and_limit(
        self, base: Workload, spec: WorkloadSpec, pod_sets: Sequence[PodSetSpec]
    ) -> Workload:
        """Return the workload with its priority and its time limit set."""
        limit = spec.max_run_seconds
        if limit is None and self.kueue is None:
            if text := self._label(names.MAX_RUN_LABEL):
                limit = whole_number(text, f"metadata.labels[{names.MAX_RUN_LABEL}]", least=1)
            elif self.sources.owner is None and all(
                deadlines := [pod_set.template.deadline_seconds for pod_set in pod_sets]
            ):
                limit = max(filter(None, deadlines), default=None)
        if limit is not None and not 0 < limit < 2**40:
            raise InputError(f"its time limit of {limit} seconds must be at least 1, and below 2^40")
        if self.kueue is not None:
            return replace(base, priority=self.kueue.priority or 0, max_run_seconds=limit)
        templates = [
            *(pod.body.template for pod in self.active_pods),
            *(pod_set.template for pod_set in pod_sets),
        ]
        label = self._label(names.PRIORITY_CLASS_LABEL)
        priority, caveats = priorities.resolve(label, spec.priority_class, templates, self.lookup)
        if caveats and base.admission is not None:
            raise InputError(caveats[0])
        assumed = (f"{each}. Until then its priority is 0" for each in caveats)
        return replace(
            base,
            priority=priority,
            max_run_seconds=limit,
            warnings=(*base.warnings, *assumed),
            cannot_preempt=priorities.why_cannot_preempt(spec.priority_class, templates, self.lookup),
        )

    def _pod_set(self, pod_set: PodSetSpec, members: Sequence[Member], *, is_running: bool) -> PodSet:
        template = pod_set.template
        is_from_pods = self.kueue is None and not self.owner_spec.pod_sets
        requests = template.requests if is_from_pods else self.lookup.requests(template)
        if actual := {each.pod.body.template.requests for each in members if each.pod_set == pod_set.name}:
            # Webhooks add sidecars, so a pod may take more than its template says.
            most = Counter(dict(requests))
            for each in actual:
                most |= Counter(dict(each))
            requests = amounts(most)
        topology, least = template.topology, pod_set.min_count
        if is_running and topology.layers and pod_set.count % topology.layers[0].size:
            topology = replace(topology, layers=())
        least = None if least is None else min(least, pod_set.count)
        return PodSet(
            pod_set.name, pod_set.count, requests, template.node_filter, topology, template.slice, least
        )

    def _unevaluated(self, spec: WorkloadSpec, pod_sets: Sequence[PodSetSpec]) -> Iterator[str]:
        """Yield a warning for each constraint of the gang that the engine does not evaluate."""
        group = self.sources.group.body.unevaluated if self.sources.group else ()
        for constraint in dict.fromkeys((*spec.unevaluated, *self.owner_spec.unevaluated, *group)):
            yield f"not evaluated: {constraint}"
        named = {pod.body.group for pod in self.active_pods} | {
            pod_set.template.group for pod_set in pod_sets
        }
        if self.sources.owner and not self.sources.group:
            for name in sorted(filter(None, named)):
                yield f"not evaluated: members of pod group {name} that belong to other workloads"
        for pod in self.active_pods[:1]:
            yield from (f"not evaluated: {key}" for key in _KOORDINATOR_RULES if key in pod.meta.annotations)
        for pod_set in pod_sets:
            if pod_set.template.unevaluated:
                yield f"not evaluated for pod set {pod_set.name}: {', '.join(pod_set.template.unevaluated)}"

    def _misplaced_metadata(self, pod_sets: Sequence[PodSetSpec]) -> Iterator[str]:
        """Yield a warning for each label or annotation that is on an object where it has no effect."""
        templates = [pod_set.template for pod_set in pod_sets]
        if not any(each.slice or each.topology.levels for each in templates):
            for owner in self.sources.owners:
                for key in sorted(PLACEMENT_ANNOTATIONS & owner.meta.annotations.keys()):
                    yield f"not evaluated: {key} on the {owner.key.kind}; move it to the pod template"
        if not (self.kueue or self._label(names.QUEUE_LABEL)) and any(each.names_queue for each in templates):
            yield f"not evaluated: {names.QUEUE_LABEL} on the pod template; move it to the top-level object"

    def _uid(self) -> str:
        sources = self.sources
        if sources.unknown_owner:
            return sources.pods[0].meta.owner_uid
        return self.subject.meta.uid if sources.owner or sources.kueue or len(sources.pods) == 1 else ""

    def _queue(self) -> str:
        if self.kueue is not None:
            return self.kueue.queue
        return self._label(names.QUEUE_LABEL) or ("default" if self.lookup.has_local_queue("default") else "")

    def _label(self, key: str) -> str:
        return next((value for each in self.sources.objects if (value := each.meta.labels.get(key))), "")

    def _created_at(self) -> int:
        sources = self.sources
        return min(
            each.meta.created_at
            for each in ([sources.owner] if sources.owner else sources.pods or sources.owners)
        )

    def _last_checkpoint(self) -> int | None:
        key, sources = names.CHECKPOINT_ANNOTATION, self.sources
        for annotated in ([sources.kueue], sources.owners, [sources.group], self.active_pods):
            times = []
            for each in filter(None, annotated):
                if (text := each.meta.annotations.get(key)) is not None:
                    try:
                        times.append(parse_time(text, f"{each}: metadata.annotations[{key}]"))
                    except InputError as error:
                        self.warnings.append(f"{error}. It is ignored")
            if times:
                return max(times)
        return None


def _active(pods: Iterable[Object]) -> list[Object]:
    return [pod for pod in pods if not pod.body.has_ended]


def _without_succeeded(pod_set: PodSetSpec, pods: Sequence[Object]) -> PodSetSpec:
    """Reduce a pod set's count to the pods that still have work to do."""
    succeeded = max(pod_set.succeeded, sum(pod.body.phase == "Succeeded" for pod in pods))
    if succeeded:
        due = (pod_set.count if pod_set.completions is None else pod_set.completions) - succeeded
        staying = sum(not pod.meta.terminating for pod in _active(pods))
        pod_set = replace(pod_set, count=min(pod_set.count, max(due, staying)))
    return pod_set


def _cap_missing_pods(pod_sets: Sequence[PodSetSpec], pods: int) -> Iterator[PodSetSpec]:
    """Limit the pod sets of a started gang to MAX_MISSING_PODS more than the pods that exist.

    Each missing pod gets an entry in the admission, so a few bytes of input could otherwise take gigabytes.
    """
    left = pods + MAX_MISSING_PODS
    for pod_set in pod_sets:
        yield replace(pod_set, count=min(pod_set.count, left))
        left = max(0, left - pod_set.count)
