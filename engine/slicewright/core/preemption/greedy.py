"""Kueue's greedy preemption.

It takes candidates in order until the workload fits, and then gives back those that are not needed.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager

from slicewright.core.placement.search import any_node_choices
from slicewright.core.preemption.context import PreemptionContext
from slicewright.core.quota.shares import Share, share_of
from slicewright.model import Phase, Protection

_STEPS_PER_VICTIM = 30


class VictimTester:
    """A check of whether sets of victims let the workload start.

    The last set tested stays assumed gone, so each test updates only the holders that differ.
    """

    def __init__(self, context: PreemptionContext) -> None:
        self._context, self._hosts, self._assumed_gone = (
            context,
            context.index.fleet.hosts,
            set[int](),
        )

    def leaves_room(self, victims: list[int]) -> bool:
        self.assume_gone(set(victims))
        return any_node_choices(self._context.decision, self._context.assignment) is not None

    def suffices(self, victims: list[int]) -> bool:
        """Return whether these victims are permitted and leave room on the nodes."""
        self._context.decision.spend(len(victims) * _STEPS_PER_VICTIM)
        return self._context.allows(victims) and self.leaves_room(victims)

    def only_those_in_the_way(self, victims: list[int]) -> list[int]:
        """Return the victims on the nodes that the workload would take if they suffice, else all of them."""
        self.assume_gone(set(victims))
        assignment = self._context.assignment
        node_choices = any_node_choices(self._context.decision, assignment)
        in_the_way = self._hosts.holders_on(assignment.rows(node_choices) if node_choices else (), True)
        fewer = [holder for holder in victims if holder in in_the_way]
        return fewer if self.suffices(fewer) else victims

    @property
    def is_far_over_budget(self) -> bool:
        return self._context.decision.is_far_over_budget

    def assume_gone(self, victims: set[int]) -> None:
        for holder in victims ^ self._assumed_gone:
            self._hosts.set_assumed_gone(holder, holder in victims)
        self._assumed_gone = victims


@contextmanager
def victim_tester(context: PreemptionContext) -> Iterator[VictimTester]:
    """Yield a VictimTester, and restore the holders that it assumed gone afterwards."""
    tester = VictimTester(context)
    try:
        yield tester
    finally:
        tester.assume_gone(set())


def greedy_victims(context: PreemptionContext) -> list[int] | None:
    """Return the victims that Kueue's order gives, or None if it finds no set that suffices."""
    with victim_tester(context) as tester:
        for order in _candidate_orders(context):
            if (victims := _shortest_prefix(tester, order)) is not None:
                return _fill_back(tester, victims)
    return None


def without_unneeded(context: PreemptionContext, victims: list[int]) -> list[int]:
    """Return the victims without those that are not needed. The most costly are given back first."""
    infos = {holder: context.candidate_info(holder) for holder in victims}
    with victim_tester(context) as tester:
        return _fill_back(tester, sorted(victims, key=lambda each: (-infos[each].tier, infos[each].cost)))


def _candidate_orders(context: PreemptionContext) -> list[list[int]]:
    """Return the orders in which to take candidates. The next is tried only if one finds no victims."""
    ordered = sorted(context.candidates.all_holders(), key=lambda holder: _sort_key(context, holder))
    if context.rights.fair:
        return [_take_by_share(context, ordered)]
    borrowing = [holder for holder in ordered if not context.candidate_info(holder).forbids_borrowing]
    if len(borrowing) == len(ordered):
        return [_take_in_order(context, ordered)]
    reclaims = any(protection == Protection.RECLAIMABLE for protection, _ in context.tiers)
    may_borrow = reclaims or context.queue.spec.preemption.borrow_within_cohort != "Never"
    orders = [_take_in_order(context, each) for each in (borrowing, ordered)]
    return orders if may_borrow else orders[::-1]


def _sort_key(context: PreemptionContext, holder: int) -> tuple[bool, int, int, int, str, str]:
    """Sort those being evicted first, then the least protected, the lowest priority and the newest."""
    workload = context.index.holder_index.workload_of[holder]
    assert workload.admission
    is_running, protection = (
        workload.admission.phase is Phase.RUNNING,
        context.candidate_info(holder).protection,
    )
    return (
        is_running,
        protection,
        workload.priority,
        -workload.admission.reserved_at,
        workload.uid,
        workload.name,
    )


class _VictimSequence:
    """Victims in the order that they are taken. Their usage stays out of the ledger until `finish`."""

    def __init__(self, context: PreemptionContext) -> None:
        self._context, self._quota, self._charge = (
            context,
            context.index.quota,
            context.index.fleet.holders.charge,
        )
        self.taken: list[int] = []
        self._budgets_left = context.budgets_left.copy()

    def take(self, holder: int) -> bool:
        """Take the holder, unless a disruption budget, its queue's nominal quota or fairness protects it."""
        disruptions = self._context.disruptions(holder)
        if disruptions and any(pods > self._budgets_left[each] for each, pods in disruptions.items()):
            return False
        queue, charge = self._charge(holder)
        ledger, path = self._quota.ledger, self._quota.accounts[queue].path_from(self._context.queue)
        if not all(ledger.is_borrowing(account.number, self._context.rights.must_borrow) for account in path):
            return False
        ledger.book(queue, charge, -1)
        self.taken.append(holder)
        if (
            path
            and self._context.fair_share_check
            and not self._context.fair_share_check.passes(path[-1], [holder])
        ):
            ledger.book(queue, charge, 1)
            self.taken.pop()
            return False
        for budget, pods in disruptions.items():
            self._budgets_left[budget] -= pods
        return True

    def close(self) -> None:
        """Put the usage of the taken holders back in the ledger."""
        for holder in self.taken:
            self._quota.ledger.book(*self._charge(holder), 1)


def _take_in_order(context: PreemptionContext, ordered: list[int]) -> list[int]:
    sequence = _VictimSequence(context)
    with closing(sequence):
        for holder in ordered:
            sequence.take(holder)
    return sequence.taken


def _take_by_share(context: PreemptionContext, ordered: list[int]) -> list[int]:
    """Order the candidates for fair sharing.

    Each comes from the queue that is reached by following the highest share down from the root cohort.
    """
    quota, sequence, by_queue = (
        context.index.quota,
        _VictimSequence(context),
        defaultdict[int, list[int]](list),
    )
    for holder in reversed(ordered):
        by_queue[context.candidate_info(holder).queue].append(holder)

    def shares_from_root(queue: int) -> list[Share]:
        with quota.on_trial(context.queue, context.rights.request):
            return [share_of(quota, account) for account in reversed(quota.accounts[queue].lineage[:-1])]

    with closing(sequence):
        shares = {queue: shares_from_root(queue) for queue in sorted(by_queue)}
        while shares:
            queue = max(shares, key=shares.__getitem__)
            if sequence.take(by_queue[queue].pop()):
                branch = quota.accounts[queue].lineage[-2:][0].number
                shares.update(
                    {each: shares_from_root(each) for each in shares if quota.ledger.is_under(each, branch)}
                )
            if not by_queue[queue]:
                del shares[queue]
    return sequence.taken


def _shortest_prefix(tester: VictimTester, order: list[int]) -> list[int] | None:
    """Return the shortest prefix of `order` that suffices, or None.

    Room only grows as victims are added, so a binary search finds the first length with enough room.
    """
    too_few, enough = 0, 1
    while not tester.leaves_room(order[:enough]):
        if enough >= len(order):
            return None
        too_few, enough = enough, 2 * enough
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if tester.leaves_room(order[:middle]) else (middle, enough)
    # Quota and fairness need not improve with each victim, so every length is tried while there is time.
    length = min(enough, len(order))
    while not tester.suffices(order[:length]):
        if length == len(order):
            return None
        length = min(len(order), 2 * length if tester.is_far_over_budget else length + 1)
    return order[:length]


def _fill_back(tester: VictimTester, victims: list[int]) -> list[int]:
    """Give back each victim that is not needed, from the last to the first.

    Most can be given back, so a whole run is tried before its halves.
    """
    before = None
    while before != len(victims):
        before, runs = len(victims), [victims]
        while runs:
            if tester.is_far_over_budget:
                return tester.only_those_in_the_way(victims)
            run = runs.pop()
            spared = set(run)
            if tester.suffices(rest := [holder for holder in victims if holder not in spared]):
                victims = rest
            elif len(run) > 1:
                runs += [run[: len(run) // 2], run[len(run) // 2 :]]
    return victims
