"""The cheapest permitted victims: the kernels first, then Kueue's answer to fall back on, then the solver."""

from slicewright.core.placement.search import PlacementResult, place, sketch
from slicewright.core.placement.solver_problem import NodeChoices, read
from slicewright.core.preemption.branch_and_bound import cheapest
from slicewright.core.preemption.context import Costs, PreemptionContext
from slicewright.core.preemption.greedy import greedy, trimmed
from slicewright.core.preemption.solver_problem import problem_of
from slicewright.model import Bound, Method, Protection, Tier


class Verdict:
    """The best set so far, and what is known of all others."""

    def __init__(self, preemption: PreemptionContext) -> None:
        self._preemption = preemption
        self.victims: list[int] | None = None
        self.found = PlacementResult(None, False)
        """Seats in the room that the victims leave."""
        self.method = Method.KERNEL
        self._may_have_spare = False
        self.costs: Costs | None = None
        self.least: Costs | None = (0,) * len(preemption.tiers)
        """A lower bound on every permitted set; None once it is proved that there is none."""

    @property
    def is_proved(self) -> bool:
        if self._may_have_spare:
            return False
        return self.least is None or (self.costs is not None and self.costs <= self.least)

    def offer(self, victims: list[int], method: Method, node_choices: NodeChoices | None = None) -> None:
        """Keep a permitted set if it is the cheapest yet and leaves room."""
        preemption, costs = self._preemption, self._preemption.costs(victims)
        if self.costs is not None and costs >= self.costs:
            return
        with preemption.index.fleet.holders.assumed_gone(victims):
            found = (
                sketch(preemption.context, preemption.assignment)
                if node_choices is None
                else PlacementResult(node_choices, False)
            )
        if found.node_choices is not None:
            self.victims, self.found, self.method, self.costs = victims, found, method, costs

    def raise_bound(self, least: Costs | None) -> None:
        self.least = None if least is None or self.least is None else max(self.least, least)

    def trim(self) -> None:
        if self.is_proved and all(map(self._preemption.cost, self.victims or ())):
            return
        if self.victims and len(fewer := trimmed(self._preemption, self.victims)) < len(self.victims):
            self.costs = None
            self.offer(fewer, self.method)
        for holder in [each for each in self.victims or () if not self._preemption.cost(each)]:
            if self._preemption.context.is_overdrawn:
                self._may_have_spare = True
                return
            self._spare(holder)

    def _spare(self, holder: int) -> None:
        """One that costs nothing escapes the proof, and only the solver may find seats without it."""
        preemption, rest = self._preemption, [each for each in self.victims or () if each != holder]
        if preemption.allows(rest):
            names = [preemption.index.holder_index.workload_of[each].name for each in rest]
            with preemption.index.fleet.holders.assumed_gone(rest):
                found = place(preemption.context, preemption.assignment, ("after", *sorted(names)))
            if found.node_choices is not None:
                self.victims, self.found = rest, found
            elif not found.proved:
                self._may_have_spare = True

    def bound(self) -> Bound:
        """In the most protected tier that the victims touch."""
        top = next((tier for tier, cost in enumerate(self.costs or ()) if cost), None)
        if top is None or self.least is None:
            return Bound(Tier(Protection.FREE, 0), 0)
        return Bound(self._preemption.tier(top), self.least[top])


def find_victims(preemption: PreemptionContext) -> Verdict:
    """The contest has candidates, and the workload cannot start without some of them."""
    context, verdict = preemption.context, Verdict(preemption)
    is_greedy = preemption.index.policy.victim_order == "greedy"
    if context.kernels and not is_greedy:
        if _by_kernels(preemption, verdict):
            return verdict
        if len(preemption.assignment.gangs) > 1:
            _gang_by_gang(preemption, verdict)
    greedy_first = context.kernels and verdict.victims is None
    if greedy_first:
        _by_greedy(preemption, verdict)
    if is_greedy and context.kernels:
        return verdict
    if not verdict.is_proved:
        _by_solver(preemption, verdict)
    if context.kernels and not greedy_first:
        _by_greedy(preemption, verdict)  # So that an unproved answer is never worse than Kueue's.
    verdict.trim()
    return verdict


def _by_greedy(preemption: PreemptionContext, verdict: Verdict) -> None:
    if not verdict.is_proved and (victims := greedy(preemption)) is not None:
        verdict.offer(victims, Method.GREEDY)


def _by_kernels(preemption: PreemptionContext, verdict: Verdict) -> bool:
    """The cheapest victims for a relaxation are a bound, and the answer if all gangs fit in their room."""
    for gang in preemption.assignment.gangs:
        for relaxation in gang.relaxations:
            victims, open_bound = cheapest(preemption, relaxation, preemption.forced)
            bounds = [] if open_bound is None else [open_bound]
            if victims is not None:
                bounds.append(preemption.costs(victims, as_kernels_count=True))
                verdict.offer(victims, Method.KERNEL)
            verdict.raise_bound(min(bounds, default=None))
            if verdict.is_proved:
                return open_bound is None and (verdict.victims is victims or verdict.victims is None)
            if preemption.context.is_spent:
                return False
    return False


def _gang_by_gang(preemption: PreemptionContext, verdict: Verdict) -> None:
    """Each gang adds the victims that are cheapest for it, with the earlier ones seated."""
    context, fleet, trial = preemption.context, preemption.index.fleet, preemption.index.trial_gangs
    victims, node_choices = preemption.forced, []
    try:
        for gang in preemption.assignment.gangs:
            more, _ = cheapest(preemption, gang.relaxations[0], victims)
            with fleet.holders.assumed_gone(more or ()):
                node_choice, _ = gang.place(context)
            if more is None or node_choice is None or context.is_overdrawn:
                return
            victims = more
            gang.occupy(trial, node_choice)
            node_choices.append(node_choice)
    finally:
        fleet.hosts.vacate(trial)
    verdict.offer(victims, Method.KERNEL, node_choices)


def _by_solver(preemption: PreemptionContext, verdict: Verdict) -> None:
    context, holder_of = preemption.context, preemption.index.holder_index.holder_of
    solution = context.solve(lambda budget_ms: problem_of(preemption, budget_ms, verdict.costs))
    victims = [holder_of[name] for name in solution.victims if name in holder_of]
    if solution.gangs is not None:
        if not all(map(preemption.candidates.describe, victims)) or not preemption.allows(victims):
            return
        with preemption.index.fleet.holders.assumed_gone(victims):
            node_choices = read(context, preemption.assignment, solution.gangs)
        if node_choices is None:
            return
        verdict.offer(victims, Method.SOLVER, node_choices)
    if solution.proved:
        verdict.method = Method.SOLVER
        verdict.raise_bound(verdict.costs)
    else:
        verdict.raise_bound((*solution.bound, *[0] * len(preemption.tiers))[: len(preemption.tiers)])
