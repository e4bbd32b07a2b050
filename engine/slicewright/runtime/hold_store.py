"""The engine's own promises, laid over what callers say about the cluster: holds, and committed holds."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.core.scheduler import Scheduler
from slicewright.manifests import Key
from slicewright.model import (
    Admission,
    Change,
    Decision,
    Drop,
    Fit,
    Hold,
    LimitError,
    Method,
    Phase,
    Proof,
    Slice,
    Workload,
)
from slicewright.model.cluster import kind_of
from slicewright.runtime.departures import has_left, is_recreated, leavers, without

MAX_HOLDS = 10_000


class Seat(NamedTuple):
    rank: int
    is_synced: bool


@dataclass(slots=True)
class Booking:
    """One workload's hold, from the time it is taken until Sync shows the workload running or gone."""

    hold: Hold
    decision: Decision
    is_synced: bool = False
    """It came with the cluster's objects, and goes when they say so."""
    admitted: Workload | None = None
    """Set once committed: what the Scheduler is told in place of `beneath`."""
    beneath: Change | None = None
    """What Sync last said about the committed workload."""
    slices: dict[str, Change] = field(default_factory=dict)
    """For each Slice that the commit changed and Sync has not mentioned since, the change that undoes it."""
    seats: dict[str, dict[Key, Seat]] = field(default_factory=dict)
    """By pod set, what each pod that asked was told."""
    departed: set[str] = field(default_factory=set)
    """Victims that have left, and that the hold still awaits for a Slice of theirs."""
    checked_at: tuple[int, int] | None = None
    """The revision and the second at which the hold was last found to stand."""

    @property
    def name(self) -> str:
        return self.hold.name


class Ledger:
    """Makes every change to the Scheduler. Each method applies all of its changes or none."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.bookings: dict[str, Booking] = {}
        self.expired_count = 0
        self.has_changed = False
        """Since the last revision."""
        self._scheduler = scheduler
        self._cluster = scheduler.cluster
        self._expiries: list[tuple[float, str]] = []

    @property
    def commit_count(self) -> int:
        return len(self.bookings) - len(self._cluster.holds)

    @property
    def next_expiry(self) -> float:
        """No hold expires earlier."""
        return self._expiries[0][0] if self._expiries else math.inf

    def apply(self, changes: Sequence[Change]) -> None:
        """Apply changes as they are. A Hold among them becomes a booking."""
        self._apply(changes)
        for change in changes:
            if isinstance(change, Hold):
                self._end_commit(change.name)
                self._book(Booking(change, _kept(change), is_synced=True))
            elif isinstance(change, Drop) and change.kind is Hold and not self._is_committed(change.name):
                self.bookings.pop(change.name, None)

    def sync(self, changes: Sequence[Change], gone: Iterable[str], now: int) -> None:
        """Apply what callers say, and end or commit the holds that it overtakes.

        `gone` names workloads that are known to be deleted, even though no change drops them.
        """
        known = self._cluster.workloads
        before = {change.name: known.get(change.name) for change in changes if kind_of(change) is Workload}
        workloads = [
            change for change in changes if kind_of(change) is Workload and change.name in self.bookings
        ]
        started = {change.name for change in workloads if isinstance(change, Workload) and change.admission}
        self.apply([change for change in changes if not self._is_outranked(change, started)])
        self._forget_slices(slices := {change.name for change in changes if kind_of(change) is Slice})
        # Of a committed workload, Sync may say that it is pending: `_follow` decides whether it ends.
        left = {name for name, was in before.items() if has_left(was, known.get(name))}
        if (left := {name for name in left if not self._is_committed(name)}) or slices:
            self._strike(left)
        for change in workloads:
            if booking := self.bookings.get(change.name):
                self._follow(booking, before[change.name], change, now)
        for name in gone:
            self.release(name)

    def hold(self, hold: Hold, decision: Decision) -> Booking:
        if hold.name not in self.bookings and len(self.bookings) >= MAX_HOLDS:
            raise LimitError(f"there are {MAX_HOLDS} holds already; release some, or let them expire")
        self._apply([hold])
        return self._book(Booking(hold, decision))

    def renew(self, booking: Booking, expires_at: float) -> None:
        booking.hold = replace(booking.hold, expires_at=expires_at)
        if booking.admitted is None:
            self._apply([booking.hold])
        self._book(booking)

    def commit(self, booking: Booking, now: int) -> None:
        """Count the workload as running where it was planned. The booking keeps its expiry."""
        hold = booking.hold
        fit = Decision(hold.name, Fit(hold.outcome.placement), booking.decision.proof)
        changes = self._scheduler.enact(hold.workload, fit, now)
        booking.beneath = self._cluster.workloads.get(hold.name, Drop(Workload, hold.name))
        booking.slices = {
            change.name: self._cluster.slices.get(change.name, Drop(Slice, change.name))
            for change in changes
            if kind_of(change) is Slice
        }
        self._apply(changes)
        booking.admitted = self._cluster.workloads[hold.name]

    def release(self, name: str) -> bool:
        if name not in self.bookings:
            return False
        if not self._end_commit(name):
            self.apply([Drop(Hold, name)])
        return True

    def expire(self, time: float) -> None:
        while self._expiries and self._expiries[0][0] <= time:
            booking = self.bookings.get(heapq.heappop(self._expiries)[1])
            if booking is not None and booking.hold.expires_at <= time:
                self.release(booking.name)
                self.expired_count += 1

    def remaining_victims(self, booking: Booking) -> tuple[str, ...]:
        if booking.admitted is not None:
            return ()
        known, names = self._cluster.workloads, leavers(booking.hold.outcome)
        return tuple(
            name for name in names if name in known and known[name].admission and name not in booking.departed
        )

    def _strike(self, left: set[str]) -> None:
        for booking in self.bookings.values():
            hold = booking.hold
            if booking.admitted is not None or isinstance(hold.outcome, Fit):
                continue
            if departed := booking.departed | left.intersection(leavers(hold.outcome)):
                outcome = without(hold.outcome, departed, self._cluster)
                booking.departed = departed.intersection(leavers(outcome))
                if outcome != hold.outcome:
                    booking.hold = replace(hold, outcome=outcome)
                    booking.decision = replace(booking.decision, outcome=outcome)
                    self._apply([booking.hold])

    def _apply(self, changes: Sequence[Change]) -> None:
        self._scheduler.apply(changes)
        self.has_changed |= bool(changes)

    def _book(self, booking: Booking) -> Booking:
        self.bookings[booking.name] = booking
        # Entries of holds that were renewed or released stay in the heap, so it is rebuilt now and then.
        if len(self._expiries) > 2 * len(self.bookings) + 64:
            self._expiries = sorted((each.hold.expires_at, name) for name, each in self.bookings.items())
        else:
            heapq.heappush(self._expiries, (booking.hold.expires_at, booking.name))
        return booking

    def _is_committed(self, name: str) -> bool:
        return name in self.bookings and self.bookings[name].admitted is not None

    def _is_outranked(self, change: Change, started: set[str]) -> bool:
        """A synced hold never replaces or ends one of ours, and outlives its annotation while pods bind."""
        booking = self.bookings.get(change.name) if kind_of(change) is Hold else None
        if booking is None:
            return False
        return not booking.is_synced or booking.admitted is not None or change.name in started

    def _follow(self, booking: Booking, before: Workload | None, said: Change, now: int) -> None:
        """`said` is the Scheduler's view of the booked workload at this point."""
        if booking.admitted is not None:
            booking.beneath = said
        if not isinstance(said, Workload) or not _is_awaited(booking.hold, said):
            self.release(booking.name)
        elif booking.admitted is not None:
            self._apply([booking.admitted])
        elif said.admission is not None:
            if self.remaining_victims(booking):
                self.release(booking.name)
            else:
                self.commit(booking, now)
        elif (
            before is not None
            and not asks_the_same(before, said)
            and not asks_the_same(booking.hold.workload, said)
        ):
            self.release(booking.name)

    def _end_commit(self, name: str) -> bool:
        if not self._is_committed(name):
            return False
        booking = self.bookings.pop(name)
        assert booking.beneath is not None
        self._apply([booking.beneath, *self._hand_over(booking.slices)])
        if has_left(booking.admitted, self._cluster.workloads.get(name)):
            self._strike({name})
        return True

    def _hand_over(self, undo: dict[str, Change]) -> list[Change]:
        """Undo a commit's Slices, but for names that a later commit has taken: it inherits the duty."""
        for other in self.bookings.values() if undo else ():
            for name in undo.keys() & other.slices.keys():
                current = self._cluster.slices.get(name)
                if current is None or current.owner == other.name:
                    other.slices[name] = undo[name]
                    del undo[name]
        return list(undo.values())

    def _forget_slices(self, names: set[str]) -> None:
        for booking in self.bookings.values() if names else ():
            for name in booking.slices.keys() & names:
                del booking.slices[name]


def asks_the_same(one: Workload, other: Workload) -> bool:
    request = (one.pod_sets, one.queue, one.priority)
    return request == (other.pod_sets, other.queue, other.priority) and not is_recreated(one, other)


def _kept(hold: Hold) -> Decision:
    return Decision(hold.name, hold.outcome, Proof(hold.optimal, Method.HOLD), hold.workload.warnings)


def _is_awaited(hold: Hold, workload: Workload) -> bool:
    """Whether this is the workload that was promised, and it is not yet running, or only in part."""
    if is_recreated(hold.workload, workload):
        return False
    return workload.admission is None or _is_binding(hold, workload.admission)


def _is_binding(hold: Hold, admission: Admission) -> bool:
    planned = Counter(node for pod_set in hold.outcome.placement.pod_sets for node in pod_set.nodes)
    bound = Counter(node for assignment in admission.assignments for node in assignment.nodes if node)
    return admission.phase is Phase.RUNNING and bound < planned
