"""The solver's entry point, which builds the program for a problem and minimises its cost."""

from contextlib import suppress

from slicewright.core.solver.answer import read_gangs, read_victims
from slicewright.core.solver.constraints import PLACEMENT_RULES
from slicewright.core.solver.deadline import Deadline, OutOfTime
from slicewright.core.solver.linear import ZERO, Linear
from slicewright.core.solver.objective import free_victims, placement_costs, victim_costs
from slicewright.core.solver.problem import Problem, Solution
from slicewright.core.solver.program import Program
from slicewright.core.solver.quota_constraints import QUOTA_RULES
from slicewright.core.solver.quota_expressions import QuotaVariables
from slicewright.core.solver.variables import Variables


def search(problem: Problem) -> Solution:
    """Return the best solution found within the problem's budget."""
    deadline = Deadline(problem.budget_ms)
    program = Program(deadline)
    try:
        variables = _build(program, problem)
        costs = (
            victim_costs(problem, variables) if problem.candidates else placement_costs(program, variables)
        )
    except OutOfTime:
        return Solution(spent_ms=deadline.spent_ms())

    minimiser = _LexicographicSearch(program, costs or [ZERO], problem.to_beat)
    with suppress(OutOfTime):
        minimiser.run()
        minimiser.break_ties(free_victims(problem, variables))
    bound = () if minimiser.proved else tuple(minimiser.bound)
    if (values := minimiser.answer()) is None:
        return Solution(None, (), minimiser.proved, bound, deadline.spent_ms())
    gangs, victims = read_gangs(problem, variables, values), read_victims(problem, variables, values)
    return Solution(gangs, victims, minimiser.proved, bound, deadline.spent_ms())


def _build(program: Program, problem: Problem) -> Variables:
    variables = Variables(program, problem)
    for rule in PLACEMENT_RULES:
        rule(program, problem, variables)
    if problem.quota:
        quota = QuotaVariables(program, problem, problem.quota, variables.evicted)
        for quota_rule in QUOTA_RULES:
            quota_rule(program, problem, quota)
    return variables


class _LexicographicSearch:
    """A search that minimises one entry of the cost, fixes it at that value, and goes on to the next.

    It may be interrupted at any point: `bound`, `proved` and `answer` are always valid for the work so far.
    """

    def __init__(self, program: Program, costs: list[Linear], to_beat: tuple[int, ...] | None) -> None:
        self._program, self._costs = program, costs
        self._to_beat = None if to_beat is None else [*to_beat, *[0] * len(costs)][: len(costs)]
        self._best: list[int] | None = None
        self.bound: list[int] = []
        self.proved = False

    def run(self) -> None:
        for cost in self._costs:
            ceiling = self._ceiling()
            if ceiling is not None:
                self._program.require(ceiling - cost)
            # No cost is negative, so a ceiling of 0 fixes this entry. A later entry shows whether any
            # solution remains.
            if ceiling == 0 and len(self.bound) + 1 < len(self._costs):
                least = 0
                self._best = None if self._best is None or cost.value(self._best) else self._best
            elif self._best is not None and cost.value(self._best) == 0 and ceiling != -1:
                least = 0
            else:
                found = self._program.minimise(cost, self._best or ())
                self._keep_better(found.values)
                if not found.proved:
                    self.bound.append(found.bound if ceiling is None else min(found.bound, ceiling + 1))
                    return
                if found.values is None:
                    break
                least = found.bound
            self.bound.append(least)
            self._program.require(least - cost)
        self.proved = True

    def break_ties(self, cost: Linear) -> None:
        """Among the proved cheapest answers, prefer one that minimises `cost`."""
        if self.proved and (best := self.answer()) is not None and cost.value(best):
            values = self._program.minimise(cost, best).values
            if values is not None and cost.value(values) < cost.value(best):
                self._best = values

    def answer(self) -> list[int] | None:
        """Return the variables' values in the best solution, or None if none beats `to_beat`."""
        if self._best is None or (self._to_beat is not None and self._cost(self._best) >= self._to_beat):
            return None
        return self._best

    def _ceiling(self) -> int | None:
        """Return the most that the next entry may be, or None unless the earlier ones equal `to_beat`."""
        done = len(self.bound)
        if self._to_beat is None or self.bound != self._to_beat[:done]:
            return None
        must_gain_here = not any(self._to_beat[done + 1 :])
        return self._to_beat[done] - must_gain_here

    def _keep_better(self, values: list[int] | None) -> None:
        if values is not None and (self._best is None or self._cost(values) <= self._cost(self._best)):
            self._best = values

    def _cost(self, values: list[int]) -> list[int]:
        return [cost.value(values) for cost in self._costs]
