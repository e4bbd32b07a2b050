"""Kueue's method: take candidates in order until the workload fits, then give back those it can spare."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from slicewright.core.placement.search import any_seating
from slicewright.core.preemption.context import Contest
from slicewright.core.quota.shares import Share, share_of
from slicewright.model import Phase, Protection

_STEPS_PER_VICTIM = 30


class Trial:
    """Tests sets of victims, moving only those that differ from the set before."""

    def __init__(self, contest: Contest) -> None:
        self._contest, self._hosts, self._lifted = contest, contest.index.fleet.hosts, set[int]()

    def leaves_room(self, victims: list[int]) -> bool:
        self.lift(set(victims))
        return any_seating(self._contest.question, self._contest.option) is not None

    def suffices(self, victims: list[int]) -> bool:
        self._contest.question.spend(len(victims) * _STEPS_PER_VICTIM)
        return self._contest.allows(victims) and self.leaves_room(victims)

    def without_bystanders(self, victims: list[int]) -> list[int]:
        """Only those on the nodes that the workload would take, if they suffice as all of these do."""
        self.lift(set(victims))
        option = self._contest.option
        seating = any_seating(self._contest.question, option)
        in_the_way = self._hosts.tenants_on(option.rows(seating) if seating else (), True)
        fewer = [tenant for tenant in victims if tenant in in_the_way]
        return fewer if self.suffices(fewer) else victims

    @property
    def is_overdrawn(self) -> bool:
        return self._contest.question.is_overdrawn

    def lift(self, victims: set[int]) -> None:
        for tenant in victims ^ self._lifted:
            self._hosts.set_lifted(tenant, tenant in victims)
        self._lifted = victims


@contextmanager
def trial_of(contest: Contest) -> Iterator[Trial]:
    trial = Trial(contest)
    try:
        yield trial
    finally:
        trial.lift(set())


def greedy(contest: Contest) -> list[int] | None:
    with trial_of(contest) as trial:
        for order in _attempts(contest):
            if (victims := _shortest_prefix(trial, order)) is not None:
                return _filled_back(trial, victims)
    return None


def trimmed(contest: Contest, victims: list[int]) -> list[int]:
    """Without those that the rest can do without, the dearest going first."""
    standings = {tenant: contest.standing(tenant) for tenant in victims}
    with trial_of(contest) as trial:
        return _filled_back(
            trial, sorted(victims, key=lambda each: (-standings[each].tier, standings[each].cost))
        )


def _attempts(contest: Contest) -> list[list[int]]:
    ordered = sorted(contest.candidates.all_tenants(), key=lambda tenant: _rank(contest, tenant))
    if contest.claim.fair:
        return [_by_share(contest, ordered)]
    borrowing = [tenant for tenant in ordered if not contest.standing(tenant).forbids_borrowing]
    if len(borrowing) == len(ordered):
        return [_while_borrowing(contest, ordered)]
    reclaims = any(protection == Protection.RECLAIMABLE for protection, _ in contest.tiers)
    may_borrow = reclaims or contest.queue.spec.preemption.borrow_within_cohort != "Never"
    orders = [_while_borrowing(contest, each) for each in (borrowing, ordered)]
    return orders if may_borrow else orders[::-1]


def _rank(contest: Contest, tenant: int) -> tuple[bool, int, int, int, str, str]:
    workload = contest.index.residents.workload_of[tenant]
    assert workload.admission
    is_running, protection = workload.admission.phase is Phase.RUNNING, contest.standing(tenant).protection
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

    def __init__(self, contest: Contest) -> None:
        self._contest, self._quota, self._charge = (
            contest,
            contest.index.quota,
            contest.index.fleet.tenants.charge,
        )
        self._taken: list[int] = []

    def take(self, tenant: int) -> bool:
        queue, charge = self._charge(tenant)
        ledger, path = self._quota.ledger, self._quota.accounts[queue].path_from(self._contest.queue)
        if not all(ledger.is_borrowing(account.number, self._contest.claim.chained) for account in path):
            return False
        ledger.book(queue, charge, -1)
        if path and self._contest.referee and not self._contest.referee.passes(path[-1], [tenant]):
            ledger.book(queue, charge, 1)
            return False
        self._taken.append(tenant)
        return True

    def finish(self) -> list[int]:
        for tenant in self._taken:
            self._quota.ledger.book(*self._charge(tenant), 1)
        return self._taken


def _while_borrowing(contest: Contest, ordered: list[int]) -> list[int]:
    taking = _Taking(contest)
    for tenant in ordered:
        taking.take(tenant)
    return taking.finish()


def _by_share(contest: Contest, ordered: list[int]) -> list[int]:
    """Always from the queue that a descent from the root by highest share ends in."""
    quota, taking, lines = contest.index.quota, _Taking(contest), defaultdict[int, list[int]](list)
    for tenant in reversed(ordered):
        lines[contest.standing(tenant).queue].append(tenant)

    def descent(queue: int) -> list[Share]:
        quota.ledger.book(contest.queue.number, contest.claim.request, 1)
        shares = [share_of(quota, account) for account in reversed(quota.accounts[queue].lineage[:-1])]
        quota.ledger.book(contest.queue.number, contest.claim.request, -1)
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
            if trial.suffices(rest := [tenant for tenant in victims if tenant not in spared]):
                victims = rest
            elif len(run) > 1:
                runs += [run[: len(run) // 2], run[len(run) // 2 :]]
    return victims
