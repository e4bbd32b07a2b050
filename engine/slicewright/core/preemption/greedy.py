"""Kueue's method: take candidates in order until the workload fits, then give back those it can spare."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from slicewright.core.placement.search import any_node_choices
from slicewright.core.preemption.context import PreemptionContext
from slicewright.core.quota.shares import Share, share_of
from slicewright.model import Phase, Protection

_STEPS_PER_VICTIM = 30


class Trial:
    """Tests sets of victims, moving only those that differ from the set before."""

    def __init__(self, preemption: PreemptionContext) -> None:
        self._preemption, self._hosts, self._assumed_gone = (
            preemption,
            preemption.index.fleet.hosts,
            set[int](),
        )

    def leaves_room(self, victims: list[int]) -> bool:
        self.assume_gone(set(victims))
        return any_node_choices(self._preemption.context, self._preemption.assignment) is not None

    def suffices(self, victims: list[int]) -> bool:
        self._preemption.context.spend(len(victims) * _STEPS_PER_VICTIM)
        return self._preemption.allows(victims) and self.leaves_room(victims)

    def without_bystanders(self, victims: list[int]) -> list[int]:
        """Only those on the nodes that the workload would take, if they suffice as all of these do."""
        self.assume_gone(set(victims))
        assignment = self._preemption.assignment
        node_choices = any_node_choices(self._preemption.context, assignment)
        in_the_way = self._hosts.holders_on(assignment.rows(node_choices) if node_choices else (), True)
        fewer = [holder for holder in victims if holder in in_the_way]
        return fewer if self.suffices(fewer) else victims

    @property
    def is_overdrawn(self) -> bool:
        return self._preemption.context.is_overdrawn

    def assume_gone(self, victims: set[int]) -> None:
        for holder in victims ^ self._assumed_gone:
            self._hosts.set_assumed_gone(holder, holder in victims)
        self._assumed_gone = victims


@contextmanager
def trial_of(preemption: PreemptionContext) -> Iterator[Trial]:
    trial = Trial(preemption)
    try:
        yield trial
    finally:
        trial.assume_gone(set())


def greedy(preemption: PreemptionContext) -> list[int] | None:
    with trial_of(preemption) as trial:
        for order in _attempts(preemption):
            if (victims := _shortest_prefix(trial, order)) is not None:
                return _filled_back(trial, victims)
    return None


def trimmed(preemption: PreemptionContext, victims: list[int]) -> list[int]:
    """Without those that the rest can do without, the dearest going first."""
    standings = {holder: preemption.standing(holder) for holder in victims}
    with trial_of(preemption) as trial:
        return _filled_back(
            trial, sorted(victims, key=lambda each: (-standings[each].tier, standings[each].cost))
        )


def _attempts(preemption: PreemptionContext) -> list[list[int]]:
    ordered = sorted(preemption.candidates.all_holders(), key=lambda holder: _rank(preemption, holder))
    if preemption.rights.fair:
        return [_by_share(preemption, ordered)]
    borrowing = [holder for holder in ordered if not preemption.standing(holder).forbids_borrowing]
    if len(borrowing) == len(ordered):
        return [_while_borrowing(preemption, ordered)]
    reclaims = any(protection == Protection.RECLAIMABLE for protection, _ in preemption.tiers)
    may_borrow = reclaims or preemption.queue.spec.preemption.borrow_within_cohort != "Never"
    orders = [_while_borrowing(preemption, each) for each in (borrowing, ordered)]
    return orders if may_borrow else orders[::-1]


def _rank(preemption: PreemptionContext, holder: int) -> tuple[bool, int, int, int, str, str]:
    workload = preemption.index.holder_index.workload_of[holder]
    assert workload.admission
    is_running, protection = workload.admission.phase is Phase.RUNNING, preemption.standing(holder).protection
    return (
        is_running,
        protection,
        workload.priority,
        -workload.admission.reserved_at,
        workload.uid,
        workload.name,
    )


class _Taking:
    """Victims in the order that they are taken, with their usage out of the ledger until `finish`."""

    def __init__(self, preemption: PreemptionContext) -> None:
        self._preemption, self._quota, self._charge = (
            preemption,
            preemption.index.quota,
            preemption.index.fleet.holders.charge,
        )
        self._taken: list[int] = []

    def take(self, holder: int) -> bool:
        queue, charge = self._charge(holder)
        ledger, path = self._quota.ledger, self._quota.accounts[queue].path_from(self._preemption.queue)
        if not all(ledger.is_borrowing(account.number, self._preemption.rights.chained) for account in path):
            return False
        ledger.book(queue, charge, -1)
        if (
            path
            and self._preemption.fair_share_check
            and not self._preemption.fair_share_check.passes(path[-1], [holder])
        ):
            ledger.book(queue, charge, 1)
            return False
        self._taken.append(holder)
        return True

    def finish(self) -> list[int]:
        for holder in self._taken:
            self._quota.ledger.book(*self._charge(holder), 1)
        return self._taken


def _while_borrowing(preemption: PreemptionContext, ordered: list[int]) -> list[int]:
    taking = _Taking(preemption)
    for holder in ordered:
        taking.take(holder)
    return taking.finish()


def _by_share(preemption: PreemptionContext, ordered: list[int]) -> list[int]:
    """Always from the queue that a descent from the root by highest share ends in."""
    quota, taking, lines = preemption.index.quota, _Taking(preemption), defaultdict[int, list[int]](list)
    for holder in reversed(ordered):
        lines[preemption.standing(holder).queue].append(holder)

    def descent(queue: int) -> list[Share]:
        quota.ledger.book(preemption.queue.number, preemption.rights.request, 1)
        shares = [share_of(quota, account) for account in reversed(quota.accounts[queue].lineage[:-1])]
        quota.ledger.book(preemption.queue.number, preemption.rights.request, -1)
        return shares

    shares = {queue: descent(queue) for queue in sorted(lines)}
    while shares:
        queue = max(shares, key=shares.__getitem__)
        if taking.take(lines[queue].pop()):
            branch = quota.accounts[queue].lineage[-2:][0].number
            shares.update({each: descent(each) for each in shares if quota.ledger.is_under(each, branch)})
        if not lines[queue]:
            del shares[queue]
    return taking.finish()


def _shortest_prefix(trial: Trial, order: list[int]) -> list[int] | None:
    """Room only grows as victims are added, so doubling and halving find where it first suffices."""
    too_few, enough = 0, 1
    while not trial.leaves_room(order[:enough]):
        if enough >= len(order):
            return None
        too_few, enough = enough, 2 * enough
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if trial.leaves_room(order[:middle]) else (middle, enough)
    # Quota and fairness need not improve with each victim, so every length is tried while there is time.
    length = min(enough, len(order))
    while not trial.suffices(order[:length]):
        if length == len(order):
            return None
        length = min(len(order), 2 * length if trial.is_overdrawn else length + 1)
    return order[:length]


def _filled_back(trial: Trial, victims: list[int]) -> list[int]:
    """From the last to the first. Whole runs are tried before their halves, as most can be spared."""
    before = None
    while before != len(victims):
        before, runs = len(victims), [victims]
        while runs:
            if trial.is_overdrawn:
                return trial.without_bystanders(victims)
            run = runs.pop()
            spared = set(run)
            if trial.suffices(rest := [holder for holder in victims if holder not in spared]):
                victims = rest
            elif len(run) > 1:
                runs += [run[: len(run) // 2], run[len(run) // 2 :]]
    return victims
