"""The cheapest permitted victims: the kernels first, then Kueue's answer to fall back on, then the solver."""

from slicewright.core.placement.search import Found, place, sketch
from slicewright.core.placement.solver_problem import Seating, read
from slicewright.core.preemption.branch_and_bound import cheapest
from slicewright.core.preemption.context import Contest, Costs
from slicewright.core.preemption.greedy import greedy, trimmed
from slicewright.core.preemption.solver_problem import problem_of
from slicewright.model import Bound, Method, Protection, Tier


class Verdict:
    """The best set so far, and what is known of all others."""

    def __init__(self, contest: Contest) -> None:
        self._contest = contest
        self.victims: list[int] | None = None
        self.found = Found(None, False)
        """Seats in the room that the victims leave."""
        self.method = Method.KERNEL
        self._may_have_spare = False
        self.costs: Costs | None = None
        self.least: Costs | None = (0,) * len(contest.tiers)
        """A lower bound on every permitted set; None once it is proved that there is none."""

    @property
    def is_proved(self) -> bool:
        if self._may_have_spare:
            return False
        return self.least is None or (self.costs is not None and self.costs <= self.least)

    def offer(self, victims: list[int], method: Method, seating: Seating | None = None) -> None:
        """Keep a permitted set if it is the cheapest yet and leaves room."""
        contest, costs = self._contest, self._contest.costs(victims)
        if self.costs is not None and costs >= self.costs:
            return
        with contest.index.fleet.tenants.lifted(victims):
            found = sketch(contest.question, contest.option) if seating is None else Found(seating, False)
        if found.seating is not None:
            self.victims, self.found, self.method, self.costs = victims, found, method, costs

    def raise_bound(self, least: Costs | None) -> None:
        self.least = None if least is None or self.least is None else max(self.least, least)

    def trim(self) -> None:
        if self.is_proved and all(map(self._contest.cost, self.victims or ())):
            return
        if self.victims and len(fewer := trimmed(self._contest, self.victims)) < len(self.victims):
            self.costs = None
            self.offer(fewer, self.method)
        for tenant in [each for each in self.victims or () if not self._contest.cost(each)]:
            if self._contest.question.is_overdrawn:
                self._may_have_spare = True
                return
            self._spare(tenant)

    def _spare(self, tenant: int) -> None:
        """One that costs nothing escapes the proof, and only the solver may find seats without it."""
        contest, rest = self._contest, [each for each in self.victims or () if each != tenant]
        if contest.allows(rest):
            names = [contest.index.residents.workload_of[each].name for each in rest]
            with contest.index.fleet.tenants.lifted(rest):
                found = place(contest.question, contest.option, ("after", *sorted(names)))
            if found.seating is not None:
                self.victims, self.found = rest, found
            elif not found.proved:
                self._may_have_spare = True

    def bound(self) -> Bound:
        """In the most protected tier that the victims touch."""
        top = next((tier for tier, cost in enumerate(self.costs or ()) if cost), None)
        if top is None or self.least is None:
            return Bound(Tier(Protection.FREE, 0), 0)
        return Bound(self._contest.tier(top), self.least[top])


def find_victims(contest: Contest) -> Verdict:
    """The contest has candidates, and the workload cannot start without some of them."""
    question, verdict = contest.question, Verdict(contest)
    is_greedy = contest.index.policy.victim_order == "greedy"
    if question.kernels and not is_greedy:
        if _by_kernels(contest, verdict):
            return verdict
        if len(contest.option.gangs) > 1:
            _gang_by_gang(contest, verdict)
    greedy_first = question.kernels and verdict.victims is None
    if greedy_first:
        _by_greedy(contest, verdict)
    if is_greedy and question.kernels:
        return verdict
    if not verdict.is_proved:
        _by_solver(contest, verdict)
    if question.kernels and not greedy_first:
        _by_greedy(contest, verdict)  # So that an unproved answer is never worse than Kueue's.
    verdict.trim()
    return verdict


def _by_greedy(contest: Contest, verdict: Verdict) -> None:
    if not verdict.is_proved and (victims := greedy(contest)) is not None:
        verdict.offer(victims, Method.GREEDY)


def _by_kernels(contest: Contest, verdict: Verdict) -> bool:
    """The cheapest victims for a relaxation are a bound, and the answer if all gangs fit in their room."""
    for gang in contest.option.gangs:
        for relaxation in gang.relaxations:
            victims, open_bound = cheapest(contest, relaxation, contest.forced)
            bounds = [] if open_bound is None else [open_bound]
            if victims is not None:
                bounds.append(contest.costs(victims, as_kernels_count=True))
                verdict.offer(victims, Method.KERNEL)
            verdict.raise_bound(min(bounds, default=None))
            if verdict.is_proved:
                return open_bound is None and (verdict.victims is victims or verdict.victims is None)
            if contest.question.is_spent:
                return False
    return False


def _gang_by_gang(contest: Contest, verdict: Verdict) -> None:
    """Each gang adds the victims that are cheapest for it, with the earlier ones seated."""
    question, fleet, trial = contest.question, contest.index.fleet, contest.index.trial_gangs
    victims, seating = contest.forced, []
    try:
        for gang in contest.option.gangs:
            more, _ = cheapest(contest, gang.relaxations[0], victims)
            with fleet.tenants.lifted(more or ()):
                seats, _ = gang.place(question)
            if more is None or seats is None or question.is_overdrawn:
                return
            victims = more
            gang.occupy(trial, seats)
            seating.append(seats)
    finally:
        fleet.hosts.vacate(trial)
    verdict.offer(victims, Method.KERNEL, seating)


def _by_solver(contest: Contest, verdict: Verdict) -> None:
    question, tenant_of = contest.question, contest.index.residents.tenant_of
    solution = question.solve(lambda budget_ms: problem_of(contest, budget_ms, verdict.costs))
    victims = [tenant_of[name] for name in solution.victims if name in tenant_of]
    if solution.gangs is not None:
        if not all(map(contest.candidates.describe, victims)) or not contest.allows(victims):
            return
        with contest.index.fleet.tenants.lifted(victims):
            seating = read(question, contest.option, solution.gangs)
        if seating is None:
            return
        verdict.offer(victims, Method.SOLVER, seating)
    if solution.proved:
        verdict.method = Method.SOLVER
        verdict.raise_bound(verdict.costs)
    else:
        verdict.raise_bound((*solution.bound, *[0] * len(contest.tiers))[: len(contest.tiers)])
