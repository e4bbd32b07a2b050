"""What the controller remembers about one gang, and the workload that the engine sees for it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from slicewright.controller.cache.gangs import LiveGang, is_managed
from slicewright.controller.cache.pod_nodes import PodNodes, PodSlot
from slicewright.controller.policy import LivePolicy
from slicewright.model import Admission, Hold, Phase, PodSet, Requirement, Workload
from slicewright.model.matching import NODE_NAME_FIELD

_FIRST_BACKOFF_SECONDS = 5
_LAST_BACKOFF_SECONDS = 600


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
    hold: Hold | None = None
    """The plan that is being carried out."""
    pod_nodes: PodNodes | None = None
    """The node of each pod, while the gang is being started or runs."""
    planned_at: float = 0.0
    unplanned: frozenset[PodSlot] = frozenset()
    """The slots that had no node when the gang was first seen running: it had lost pods, or had grown."""
    nodes: frozenset[str] = frozenset()
    """The nodes that the gang occupies."""
    stopping: bool = False
    """Whether the Evictor is stopping it."""
    failures: int = 0
    """How many plans have failed since it last started."""
    retry_at: float = 0.0
    """It is not planned again before this time."""
    may_preempt_at: float = 0.0
    """It may not preempt before this time."""
    spared_until: float = 0.0
    """It may not be chosen as a victim before this time."""
    avoided: set[str] = field(default_factory=set)
    """The nodes on which it has failed since it last started."""
    avoids_until: float = 0.0

    @property
    def name(self) -> str:
        return self.gang.name

    @property
    def backoff(self) -> float:
        """The seconds to back off, which double with each failure."""
        return float(min(_FIRST_BACKOFF_SECONDS << min(self.failures, 10), _LAST_BACKOFF_SECONDS))

    @property
    def is_running(self) -> bool:
        """Whether it has started and is not being stopped."""
        admission = self.gang.workload and self.gang.workload.admission
        is_leaving = not admission or admission.phase is not Phase.RUNNING or self.stopping
        return self.gang.started and not is_leaving

    @property
    def has_replacement_pods(self) -> bool:
        """Whether it runs, and has unbound pods that wait to join it."""
        return self.hold is None and self.pod_nodes is not None and bool(self.gang.waiting)

    @property
    def why_waiting(self) -> str:
        gang = self.gang
        if self.hold is not None:
            return self.reason
        if self.is_running:
            return self.reason if gang.waiting else ""
        if gang.started:
            return "its earlier pods have yet to leave"
        if gang.withdrawn:
            return "it is suspended, or not admitted by Kueue"
        return self.reason if gang.can_be_planned else gang.why_incomplete

    @property
    def uses_slices(self) -> bool:
        return self.gang.workload is not None and any(each.slice for each in self.gang.workload.pod_sets)

    @property
    def has_timers(self) -> bool:
        """Whether the workload that the engine sees can change with time alone."""
        if self.avoids_until or self.spared_until or self.retry_at:
            return True
        return self.pod_nodes is not None and len(self.pod_nodes.by_uid) < sum(
            map(len, self.pod_nodes.by_pod_set.values())
        )

    def avoid(self, nodes: Iterable[str], now: float) -> None:
        """Count a failure, and avoid these nodes and those of earlier failures for one backoff."""
        self.failures += 1
        self.avoided.update(nodes)
        self.avoids_until = now + self.backoff

    def update(self, gang: LiveGang, rules: LivePolicy, now: float) -> None:
        """Take the latest version of the gang, expire timers, and match its pods to their slots."""
        self.gang = gang
        self.avoids_until = self.avoids_until if self.avoids_until > now else 0.0
        self.spared_until = self.spared_until if self.spared_until > now else 0.0
        self.retry_at = self.retry_at if self.retry_at > now else 0.0
        if not gang.waiting:
            self.waiting_since = None
        elif self.waiting_since is None:
            self.waiting_since = now
        if self.hold is None and not (gang.ours and self.is_running):
            self.pod_nodes = None
        elif self.pod_nodes is None and gang.workload and (admission := gang.workload.admission):
            self.pod_nodes = PodNodes(((each.pod_set, each.nodes) for each in admission.assignments), now)
            self.unplanned = frozenset(slot for slot in self.pod_nodes if not slot.node)
        if self.pod_nodes is not None:
            self.pod_nodes.update(gang.pods, now)
            if self.hold is None and not self.uses_slices:
                self._release_expired_slots(self.pod_nodes, rules, now)

    def workload(self, rules: LivePolicy, *, blocked: bool) -> Workload | None:
        """Return the workload that the engine should see, or None if it should see none.

        `blocked` says that a disruption budget forbids its eviction.
        """
        gang, workload = self.gang, self.gang.workload
        if workload is not None and workload.admission is not None:
            is_spared = blocked or self.spared_until > 0 or not rules.evictions_per_minute
            protected = not gang.ours or gang.under_kueue or self.hold is not None or is_spared
            return replace(workload, admission=self._admission(workload.admission), protected=protected)
        if self.hold is not None:
            return self.hold.workload
        if workload is None:
            return None
        if not gang.can_be_planned or self.retry_at:
            return (
                replace(workload, admission=gang.kueue_admission, protected=True)
                if gang.kueue_admission
                else None
            )
        managed = (self._avoiding_failed_nodes(each) for each in workload.pod_sets if is_managed(each, rules))
        return replace(workload, pod_sets=tuple(managed))

    def _admission(self, found: Admission) -> Admission:
        if self.pod_nodes is not None:
            found = replace(found, assignments=tuple(map(self.pod_nodes.assignment, found.assignments)))
        return replace(found, phase=Phase.EVICTING) if self.stopping else found

    def _release_expired_slots(self, pod_nodes: PodNodes, rules: LivePolicy, now: float) -> None:
        """Stop keeping nodes for pods that have not appeared in time.

        A slot that never had a pod belongs to a later stage, and gets as long as an owner has to create a
        gang.
        """
        for slot in pod_nodes:
            never_taken = slot.since == self.planned_at
            timeout = rules.gang_seconds if never_taken else rules.replacement_seconds
            if slot.pod is None and slot.node:
                if pod_nodes.has_terminating_pod(slot):
                    slot.since = now
                elif now >= slot.since + timeout:
                    slot.node = ""

    def _avoiding_failed_nodes(self, pod_set: PodSet) -> PodSet:
        if not (self.avoids_until and self.avoided):
            return pod_set
        elsewhere = Requirement(NODE_NAME_FIELD, "NotIn", tuple(sorted(self.avoided)))
        terms = pod_set.node_filter.affinity
        affinity = ((elsewhere,),) if terms is None else tuple((*term, elsewhere) for term in terms if term)
        return replace(pod_set, node_filter=replace(pod_set.node_filter, affinity=affinity))
