"""The candidates for one option: what each costs, and which sets of them are permitted."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from slicewright.core.index.holders import saved_at
from slicewright.core.placement.context import DecisionContext
from slicewright.core.placement.flavor_options import FlavorAssignment
from slicewright.core.preemption.fair_sharing import FairShareCheck
from slicewright.core.preemption.rights import rights_of
from slicewright.core.quota import Queue
from slicewright.model import Phase, Protection, Tier, Victim, VictimReason

TierCosts: TypeAlias = tuple[int, ...]
"""One entry for each tier that costs anything, most protected first."""

_FREE = Tier(Protection.FREE, 0)
_PROTECTIONS = tuple(Protection)


class CandidateInfo(NamedTuple):
    queue: int
    protection: int
    forbids_borrowing: bool
    tier: int
    cost: int
    """As the kernels count it: never more than the true cost, unless that is nothing."""


class PreemptionContext:
    """Good until the index collects candidates again."""

    def __init__(
        self, decision: DecisionContext, assignment: FlavorAssignment, queue: Queue, has_room: bool
    ) -> None:
        self.decision, self.assignment, self.queue, self.index = decision, assignment, queue, decision.index
        self.rights = rights = rights_of(decision, assignment, queue, has_room)
        self.candidates, quota = self.index.candidates, self.index.quota
        self.candidates.collect(rights, quota.active_queues)
        self.tiers = [tier for tier in self.candidates.tiers() if tier[0]]
        self.forced = [
            each for each in decision.must_leave if not self.index.fleet.hosts.all_assumed_gone((each,))
        ]
        """Every answer takes these."""
        self.fair_share_check = None
        """Under fair sharing, unless the workload stays within its queue's nominal quota."""
        if (
            rights.fair
            and queue.parent
            and not quota.ledger.has_room(queue.number, queue.number, rights.contested)
        ):
            self.fair_share_check = FairShareCheck(self.index, queue, rights.request)

    def standing(self, holder: int) -> CandidateInfo:
        described = self.candidates.describe(holder)
        assert described
        return CandidateInfo(*described)

    def allows(self, victims: list[int]) -> bool:
        """All but room on the nodes."""
        return self.index.victim_set.allow(victims, self.fair_share_check)

    def lost_work(self, holder: int) -> int | None:
        """Accelerator-seconds; None for a workload that is being evicted anyway."""
        workload = self.index.holder_index.workload_of[holder]
        assert workload.admission
        if workload.admission.phase is Phase.EVICTING:
            return None
        unsaved = max(0, self.decision.now - saved_at(workload.admission))
        return workload.size * (unsaved + self.index.policy.restart_seconds)

    def cost(self, holder: int) -> int:
        lost = self.lost_work(holder)
        return 0 if lost is None else lost + self.index.policy.victim_charge

    def costs(self, victims: Iterable[int], as_kernels_count: bool = False) -> TierCosts:
        totals = [0] * (len(self.tiers) + 1)
        for holder in victims:
            info = self.standing(holder)
            totals[info.tier] += info.cost if as_kernels_count else self.cost(holder)
        return tuple(totals[:-1])

    def tier(self, position: int) -> Tier:
        protection, priority = self.tiers[position]
        return Tier(_PROTECTIONS[protection], priority)

    def victim(self, holder: int) -> Victim:
        workload, info, lost = (
            self.index.holder_index.workload_of[holder],
            self.standing(holder),
            self.lost_work(holder),
        )
        protection = _PROTECTIONS[info.protection]
        reason = VictimReason.RECLAMATION
        if protection is Protection.OWN_QUEUE:
            reason = VictimReason.IN_CLUSTER_QUEUE
        elif self.fair_share_check:
            reason = VictimReason.FAIR_SHARING
        elif protection is Protection.OTHER_QUEUE and not info.forbids_borrowing:
            reason = VictimReason.RECLAIM_WHILE_BORROWING
        return Victim(
            workload.name, reason, lost or 0, _FREE if lost is None else Tier(protection, workload.priority)
        )
