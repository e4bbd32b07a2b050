"""What the controller remembers about one gang, and the workload that the engine sees for it."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.controller.cache.gangs import INCOMPLETE, LiveGang, is_managed
from slicewright.controller.cache.offers import Offers
from slicewright.controller.policy import LivePolicy
from slicewright.manifests import quota_usage
from slicewright.model import (
    Admission,
    Assignment,
    Phase,
    Placement,
    PodSet,
    Requirement,
    SlicePlan,
    Workload,
)
from slicewright.model.matching import NODE_NAME_FIELD
from slicewright.runtime.pod_nodes import PodNodes, PodSlot, is_ranked

_FIRST_BACKOFF_SECONDS = 5
_FIRST_SPARED_SECONDS = 60
_LAST_BACKOFF_SECONDS = 600
# An owner of an unknown kind is taken to have made all its pods when it has made none for this long.
_SETTLE_SECONDS = 5


class Plan(NamedTuple):
    """Where a gang is being started. Who has yet to leave is known only to the engine's hold."""

    workload: Workload
    placement: Placement

    @property
    def nodes(self) -> set[str]:
        return {node for pod_set in self.placement.pod_sets for node in pod_set.nodes}

    @property
    def slices(self) -> list[tuple[str, SlicePlan]]:
        """Each planned Slice, with the name of its pod set."""
        return [(pod_set.name, each) for pod_set in self.placement.pod_sets for each in pod_set.slices]


@dataclass(eq=False)
class GangState:
    """One gang, with what the API server does not store: its plan, its pods' nodes and its backoff.

    Times are read from the monotonic clock.
    """

    gang: LiveGang
    waiting_since: float | None = None
    reason: str = ""
    """Why its pods may not bind.

    It holds no time or counter, since a changing reason makes a scheduler spin.
    """
    paused: str = ""
    """Why nothing is decided about it for now, such as a stale watch."""
    why_protected: str = ""
    """What in other objects keeps it from being a victim, or empty."""
    stuck: str = ""
    """A sentence that names one of its pods that is stuck on a dead node."""
    plan: Plan | None = None
    """The plan that is being carried out."""
    pod_nodes: PodNodes | None = None
    """The node of each pod, while the gang is being started or runs."""
    planned_at: float = 0.0
    nodes: frozenset[str] = frozenset()
    """The nodes that the gang occupies."""
    stopping: bool = False
    """Whether the Evictor is stopping it."""
    is_recovered: bool = False
    """Whether this term of leadership has looked for a plan that an earlier one recorded."""
    failures: int = 0
    """How many plans have failed since it last started."""
    false_starts: int = 0
    """How many plans in a row were given up as soon as they were made."""
    retry_at: float = 0.0
    """It is not planned again before this time."""
    settles_at: float = 0.0
    """Its owner may still be creating pods before this time."""
    may_preempt_at: float = 0.0
    """It may not preempt before this time."""
    preempted_at: dict[str, float] = field(default_factory=dict)
    """When it last preempted each gang, by name."""
    times_spared: int = 0
    spared_until: float = 0.0
    """It may not be chosen as a victim before this time."""
    avoided: set[str] = field(default_factory=set)
    """The nodes on which it has failed since it last started."""
    avoids_until: float = 0.0
    offers: Offers = field(default_factory=Offers)

    @property
    def name(self) -> str:
        return self.gang.name

    @property
    def backoff(self) -> float:
        """The seconds to back off, which double with each failure."""
        return _doubled(_FIRST_BACKOFF_SECONDS, self.failures)

    @property
    def is_running(self) -> bool:
        """Whether it has started and is not being stopped."""
        admission = self.gang.workload and self.gang.workload.admission
        is_leaving = not admission or admission.phase is not Phase.RUNNING or self.stopping
        return self.gang.started and not is_leaving

    @property
    def has_replacement_pods(self) -> bool:
        """Whether it runs, and has unbound pods that wait to join it."""
        return self.plan is None and self.pod_nodes is not None and bool(self.gang.waiting)

    @property
    def why_waiting(self) -> str:
        gang, stuck = self.gang, self.stuck and f": {self.stuck}"
        if self.plan is not None:
            return self.reason + (stuck if self.reason == INCOMPLETE else "")
        if self.is_running:
            return self.reason if gang.waiting else ""
        if gang.started:
            return f"its earlier pods have yet to leave{stuck}"
        if gang.withdrawn:
            return "it is suspended, or not admitted by Kueue"
        return (self.paused or self.reason) if gang.can_be_planned else gang.why_incomplete + stuck

    @property
    def uses_slices(self) -> bool:
        return self.gang.workload is not None and any(each.slice for each in self.gang.workload.pod_sets)

    @property
    def is_fully_evaluated(self) -> bool:
        return self.gang.workload is not None and not self.gang.workload.unevaluated

    @property
    def has_timers(self) -> bool:
        """Whether the workload that the engine sees can change with time alone."""
        timers = (self.avoids_until, self.spared_until, self.retry_at, self.may_preempt_at, self.settles_at)
        if any(timers) or self.offers:
            return True
        return any(slot.since != self.planned_at for slot in self._kept_slots())

    @property
    def awaits_later_stage(self) -> bool:
        """Whether a node is kept for a pod that its owner has yet to create for the first time."""
        is_kept = any(slot.since == self.planned_at for slot in self._kept_slots())
        return is_kept and len(self.gang.pods) < self.gang.due

    def avoid(self, nodes: Iterable[str], now: float) -> None:
        """Count a failure, and avoid these nodes and those of earlier failures for one backoff."""
        self.failures += 1
        self.avoided.update(nodes)
        self.avoids_until = now + self.backoff

    def forget_failures(self) -> None:
        self.failures = self.false_starts = 0
        self.may_preempt_at, self.avoided, self.offers = 0.0, set(), Offers()

    def spare(self, now: float) -> None:
        """Keep it from being a victim for a while, and for longer each time."""
        self.spared_until = now + _doubled(_FIRST_SPARED_SECONDS, self.times_spared)
        self.times_spared += 1

    def update(self, gang: LiveGang, rules: LivePolicy, now: float) -> None:
        """Take the latest version of the gang, expire timers, and match its pods to their slots."""
        if gang.has_unknown_size and not gang.started and len(gang.pods) != len(self.gang.pods):
            self.settles_at = now + _SETTLE_SECONDS
        self.avoids_until, self.spared_until, self.retry_at, self.may_preempt_at, self.settles_at = (
            each if each > now else 0.0
            for each in (
                self.avoids_until,
                self.spared_until,
                self.retry_at,
                self.may_preempt_at,
                self.settles_at,
            )
        )
        before = self.gang.workload
        self.gang = dataclasses.replace(gang, why_incomplete=INCOMPLETE) if self.settles_at else gang
        waiting = gang.waiting
        self.offers.expire(waiting, now)
        if not waiting:
            self.waiting_since = None
        elif self.waiting_since is None:
            self.waiting_since = now
        admission = gang.workload and gang.workload.admission
        if self.plan is None and not (gang.ours and self.is_running):
            self.pod_nodes = None
        elif self.plan is None and admission:
            self.pod_nodes = known = self.pod_nodes or PodNodes((), now)
            for each in self._needing_new_slots(known, before, admission):
                known.adopt(each, gang.pods, gang.recorded.get(each.pod_set, 0), now)
        if self.pod_nodes is None:
            return
        self.pod_nodes.update(gang.pods, now)
        if self.plan is None and gang.workload and not self.uses_slices:
            self.pod_nodes.follow((before or gang.workload).pod_sets, gang.workload.pod_sets)
            self._release_expired_slots(self.pod_nodes, rules, now)

    def workload(self, rules: LivePolicy, *, cannot_preempt: str) -> Workload | None:
        """Return the workload that the engine should see, or None if it should see none."""
        gang, workload = self.gang, self.gang.workload
        if workload is not None and workload.admission is not None:
            is_spared = bool(self.why_protected) or self.spared_until > 0 or not rules.evictions_per_minute
            protected = not gang.ours or gang.under_kueue or self.plan is not None or is_spared
            return replace(
                workload, admission=self._admission(workload, workload.admission), protected=protected
            )
        if workload is None:
            return self.plan and self.plan.workload
        if self.plan is None and (not gang.can_be_planned or self.retry_at or self.paused or self.stopping):
            return (
                replace(workload, admission=gang.kueue_admission, protected=True)
                if gang.kueue_admission
                else None
            )
        pod_sets = (
            self._avoiding_failed_nodes(each) for each in workload.pod_sets if is_managed(each, rules)
        )
        return replace(
            workload,
            pod_sets=tuple(pod_sets),
            cannot_preempt=workload.cannot_preempt or cannot_preempt or self._why_cannot_preempt(),
        )

    def _kept_slots(self) -> list[PodSlot]:
        return [slot for slot in self.pod_nodes or () if slot.node and not slot.pod]

    def _avoiding_failed_nodes(self, pod_set: PodSet) -> PodSet:
        nodes = self.offers.ruled_out(pod_set.name).union(self.avoided if self.avoids_until else ())
        if not nodes:
            return pod_set
        elsewhere = Requirement(NODE_NAME_FIELD, "NotIn", tuple(sorted(nodes)))
        terms = pod_set.node_filter.affinity
        affinity = ((elsewhere,),) if terms is None else tuple((*term, elsewhere) for term in terms if term)
        return replace(pod_set, node_filter=replace(pod_set.node_filter, affinity=affinity))

    def _why_cannot_preempt(self) -> str:
        if node := self.offers.refused:
            return f"the scheduler refused {node} for it, by a rule that Slicewright does not know"
        return "it did not start after its last preemption" if self.may_preempt_at else ""

    def _needing_new_slots(
        self, known: PodNodes, before: Workload | None, found: Admission
    ) -> list[Assignment]:
        """Return the pod sets that are new, have other ranks, or have pods that no owner had declared."""
        renumbered = {name for name, _ in _ranked(self.gang.workload) - _ranked(before)}
        return [
            each
            for each in found.assignments
            if each.pod_set not in known.by_pod_set
            or each.pod_set in renumbered
            or (self.gang.has_unknown_size and each.count > len(known.by_pod_set[each.pod_set]))
        ]

    def _admission(self, workload: Workload, found: Admission) -> Admission:
        if self.pod_nodes is not None:
            if not self.gang.under_kueue:
                # A pod that is being scaled away keeps its quota until it is gone.
                counts = self.pod_nodes.with_quota() | Counter(pod.pod_set for pod in self.gang.bound)
                found = replace(found, usage=quota_usage(found.assignments, workload.pod_sets, counts))
            found = replace(found, assignments=tuple(map(self.pod_nodes.assignment, found.assignments)))
        return replace(found, phase=Phase.EVICTING) if self.stopping else found

    def _release_expired_slots(self, pod_nodes: PodNodes, rules: LivePolicy, now: float) -> None:
        """Stop keeping the nodes of lost pods that have not been replaced in time.

        The node of a later stage is kept for as long as the owner asks for that pod, since the gang was
        admitted whole, and nobody would be preempted for it again.
        """
        for slot in self._kept_slots():
            if pod_nodes.has_terminating_pod(slot):
                slot.since = now
            elif slot.since != self.planned_at and now >= slot.since + rules.replacement_seconds:
                slot.node = ""


def _ranked(workload: Workload | None) -> set[tuple[str, int]]:
    """Return the name and size of each pod set in which a pod's rank says where it belongs."""
    return {(each.name, each.count) for each in workload.pod_sets if is_ranked(each)} if workload else set()


def _doubled(seconds: int, times: int) -> float:
    return float(min(seconds << min(times, 10), _LAST_BACKOFF_SECONDS))
