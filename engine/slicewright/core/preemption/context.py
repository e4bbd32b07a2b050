"""The candidates for one option: what each costs, and which sets of them are permitted."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from slicewright.core.index.holders import saved_at
from slicewright.core.placement.context import Question
from slicewright.core.placement.flavor_options import Option
from slicewright.core.preemption.fair_sharing import Referee
from slicewright.core.preemption.rights import claim_of
from slicewright.core.quota import Queue
from slicewright.model import Phase, Protection, Tier, Victim, VictimReason

Costs: TypeAlias = tuple[int, ...]
"""One entry for each tier that costs anything, most protected first."""

_FREE = Tier(Protection.FREE, 0)
_PROTECTIONS = tuple(Protection)


class Standing(NamedTuple):
    queue: int
    protection: int
    forbids_borrowing: bool
    tier: int
    cost: int
    """As the kernels count it: never more than the true cost, unless that is nothing."""


class Contest:
    """Good until the index collects candidates again."""

    def __init__(self, question: Question, option: Option, queue: Queue, has_room: bool) -> None:
        self.question, self.option, self.queue, self.index = question, option, queue, question.index
        self.claim = claim = claim_of(question, option, queue, has_room)
        self.candidates, quota = self.index.candidates, self.index.quota
        self.candidates.collect(claim, quota.active_queues)
        self.tiers = [tier for tier in self.candidates.tiers() if tier[0]]
        self.forced = [each for each in question.must_leave if not self.index.fleet.hosts.all_lifted((each,))]
        """Every answer takes these."""
        self.referee = None
        """Under fair sharing, unless the workload stays within its queue's nominal quota."""
        if (
            claim.fair
            and queue.parent
            and not quota.ledger.has_room(queue.number, queue.number, claim.contested)
        ):
            self.referee = Referee(self.index, queue, claim.request)

    def standing(self, tenant: int) -> Standing:
        described = self.candidates.describe(tenant)
        assert described
        return Standing(*described)

    def allows(self, victims: list[int]) -> bool:
        """All but room on the nodes."""
        return self.index.permits.allow(victims, self.referee)

    def lost(self, tenant: int) -> int | None:
        """Accelerator-seconds; None for a workload that is being evicted anyway."""
        workload = self.index.residents.workload_of[tenant]
        assert workload.admission
        if workload.admission.phase is Phase.EVICTING:
            return None
        unsaved = max(0, self.question.now - saved_at(workload.admission))
        return workload.size * (unsaved + self.index.policy.restart_seconds)

    def cost(self, tenant: int) -> int:
        lost = self.lost(tenant)
        return 0 if lost is None else lost + self.index.policy.victim_charge

    def costs(self, victims: Iterable[int], as_kernels_count: bool = False) -> Costs:
        totals = [0] * (len(self.tiers) + 1)
        for tenant in victims:
            standing = self.standing(tenant)
            totals[standing.tier] += standing.cost if as_kernels_count else self.cost(tenant)
        return tuple(totals[:-1])

    def tier(self, position: int) -> Tier:
        protection, priority = self.tiers[position]
        return Tier(_PROTECTIONS[protection], priority)

    def victim(self, tenant: int) -> Victim:
        workload, standing, lost = (
            self.index.residents.workload_of[tenant],
            self.standing(tenant),
            self.lost(tenant),
        )
        protection = _PROTECTIONS[standing.protection]
        reason = VictimReason.RECLAMATION
        if protection is Protection.OWN_QUEUE:
            reason = VictimReason.IN_CLUSTER_QUEUE
        elif self.referee:
            reason = VictimReason.FAIR_SHARING
        elif protection is Protection.OTHER_QUEUE and not standing.forbids_borrowing:
            reason = VictimReason.RECLAIM_WHILE_BORROWING
        return Victim(
            workload.name, reason, lost or 0, _FREE if lost is None else Tier(protection, workload.priority)
        )
