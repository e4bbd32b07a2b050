"""The best that a workload can do in one choice of flavors."""

from enum import IntEnum

from slicewright.core.placement.context import Question
from slicewright.core.placement.flavor_options import Option
from slicewright.core.placement.search import Found, place, placement, sketch
from slicewright.core.placement.solver_problem import Seating
from slicewright.core.preemption.context import Contest
from slicewright.core.preemption.rights import objection
from slicewright.core.preemption.search import find_victims
from slicewright.model import Bound, Fit, Method, Preempt, Victim, VictimReason


class Mode(IntEnum):
    """Kueue's, best first."""

    FIT = 0
    RECLAIM = 1
    PREEMPT = 2


class Attempt:
    __slots__ = ("_question", "_room", "_victims", "bound", "method", "mode", "option", "outcome", "proved")

    def __init__(self, question: Question, option: Option) -> None:
        self._question, self.option = question, option
        self.outcome: Fit | Preempt | None = None
        self.mode, self.method, self.proved = Mode.FIT, Method.KERNEL, True
        self.bound: Bound | None = None
        self._room: Found | None = None
        """On the nodes, once the draining workloads have left."""
        self._victims: list[int] = []

    def without_victims(self) -> None:
        question, option = self._question, self.option
        found = None
        if option.has_quota():
            found = place(question, option, "now")
            self.method, self.proved = found.method, found.proved
            if found.seating is not None:
                self.outcome = Fit(placement(question, option, found.seating))
                return
        draining = question.index.residents.draining()
        if not draining:
            self._room = found
            return
        with question.index.fleet.tenants.lifted(draining):
            if option.has_quota():
                self._room = found = place(question, option, "drained")
                self.method, self.proved = found.method, self.proved and found.proved
                if found.seating is not None:
                    self._conclude(found.seating, (), draining)

    def with_victims(self) -> None:
        """After `without_victims` has found nothing."""
        question, option, tenants = self._question, self.option, self._question.index.fleet.tenants
        draining = question.index.residents.draining()
        with tenants.lifted(draining):
            if option.queue is None or objection(question, option):
                return
            contest = Contest(question, option, option.queue, self._has_room())
            if not contest.candidates.count or not all(map(contest.candidates.describe, contest.forced)):
                return
            verdict = find_victims(contest)
            self.method, self.proved = verdict.method, self.proved and verdict.is_proved
            if verdict.victims is None:
                return
            self._victims, self.bound, found = verdict.victims, verdict.bound(), verdict.found
            victims = sorted(map(contest.victim, verdict.victims), key=lambda victim: victim.workload)
            with tenants.lifted(verdict.victims):
                if not found.proved:
                    found = place(
                        question, option, ("after", *(each.workload for each in victims)), found.seating
                    )
                assert found.seating is not None
                self._conclude(found.seating, tuple(victims), draining)

    def height(self) -> int:
        """How far up the cohorts it borrows once it has started."""
        index, queue = self._question.index, self.option.queue
        if queue is None:
            return 0
        with index.fleet.tenants.lifted([*self._victims, *index.residents.draining()]):
            return index.quota.height(queue, self.option.charge)

    def _has_room(self) -> bool:
        """It narrows what is contested, but only where some pod set is indifferent to topology."""
        if len(self.option.topology_aware) == len(self.option.usage):
            return False
        if self._room is None:
            self._room = sketch(self._question, self.option)
            if self._room.seating is None and not self._room.proved:
                self._room = place(self._question, self.option, "drained")
        if self._room.seating is None and not self._room.proved:
            # Not knowing, claim the less.
            self.proved = False
            return True
        return self._room.seating is not None

    def _conclude(self, seating: Seating, victims: tuple[Victim, ...], draining: list[int]) -> None:
        """With the victims and the draining workloads lifted."""
        placed = placement(self._question, self.option, seating)
        awaits = self._awaited(seating, draining) if draining else ()
        self.outcome = Preempt(placed, victims, awaits) if victims or awaits else Fit(placed)
        if victims:
            own = any(victim.reason is VictimReason.IN_CLUSTER_QUEUE for victim in victims)
            self.mode = Mode.PREEMPT if own else Mode.RECLAIM

    def _awaited(self, seating: Seating, draining: list[int]) -> tuple[str, ...]:
        """Those on its nodes, and as many others as its quota needs."""
        index, tenants = self._question.index, self._question.index.fleet.tenants
        rows = self.option.rows(seating)
        present = index.fleet.hosts.tenants_on(rows, lifted=True).union(self._question.must_leave)
        needed, restored = present.intersection(draining), []
        names = {tenant: index.residents.workload_of[tenant].name for tenant in draining}
        for tenant in sorted(names.keys() - needed, key=names.__getitem__):
            index.quota.ledger.book(*tenants.charge(tenant), 1)
            if self.option.has_quota():
                restored.append(tenant)
            else:
                index.quota.ledger.book(*tenants.charge(tenant), -1)
                needed.add(tenant)
        for tenant in restored:
            index.quota.ledger.book(*tenants.charge(tenant), -1)
        return tuple(sorted([names[tenant] for tenant in needed]))
