"""The state of one decision in progress, including what is left of its time budget."""

from collections.abc import Callable, Collection, Hashable

from slicewright.core.index import Index
from slicewright.core.index.slice_table import IndexedSlice
from slicewright.core.solver import Problem, Solution, Solve
from slicewright.core.solver.problem import NodeAnswer
from slicewright.model import SliceRequest, Workload

# The core reads no clock, so the kernels count steps. The same input then always gets the same answer.
_STEPS_PER_MS = 200_000
_KERNEL_SHARE = 0.4
_HOSTS_WRITTEN_PER_MS = 200
_ALLOWED_OVERRUN_MS = 250


class NoTimeToSolve(Exception):
    """Building a problem for the solver used up the time that was left for solving it."""


class DecisionContext:
    """The inputs of one workload's decision, and the time budget that its searches share."""

    __slots__ = (
        "_ms_left",
        "_solve",
        "budget_ms",
        "index",
        "kernels",
        "last_one_by_one",
        "must_leave",
        "now",
        "pinned_slices",
        "slice_names",
        "workload",
    )

    def __init__(
        self, index: Index, workload: Workload, now: int, solve: Solve, budget_ms: int, kernels: bool
    ) -> None:
        self.index, self.workload, self.now, self.kernels = index, workload, now, kernels
        self.budget_ms = budget_ms
        self.pinned_slices: dict[SliceRequest, list[IndexedSlice]] = {}
        """The existing Slices that a request must run on. An empty list means that it cannot run."""
        self.must_leave: list[int] = []
        """The holders that use a Slice whose name the workload needs."""
        self.slice_names: Collection[str] = ()
        """The Slice names that the workload's pod sets ask for."""
        self.last_one_by_one: dict[Hashable, list[NodeAnswer]] = {}
        """The last placement that was found one pod at a time, by the key of its flavor assignment."""
        self._solve, self._ms_left = solve, float(budget_ms)

    @property
    def steps(self) -> int:
        """The steps that one kernel search may take. The minimum lets a zero budget decide easy cases."""
        return int(max(1.0, self._ms_left * _KERNEL_SHARE) * _STEPS_PER_MS)

    @property
    def is_over_budget(self) -> bool:
        """Whether the budget is used up. From then on, proofs are given up but searches continue."""
        return self._ms_left < 1

    @property
    def is_far_over_budget(self) -> bool:
        """Whether the allowed overrun is used up too. From then on, no better answer is searched for."""
        return self._ms_left < -_ALLOWED_OVERRUN_MS

    def spend(self, steps: int) -> None:
        self._ms_left -= steps / _STEPS_PER_MS

    def solve(self, build_problem: Callable[[int], Problem]) -> Solution:
        """Build a problem, solve it, and charge the time to the budget.

        `build_problem` receives the milliseconds that are left. It is not called if there are none.
        """
        if self.is_over_budget:
            return Solution()
        try:
            problem = build_problem(int(self._ms_left))
        except NoTimeToSolve:
            return Solution()
        solution = self._solve(problem)
        self._ms_left -= solution.spent_ms + len(problem.hosts) / _HOSTS_WRITTEN_PER_MS
        return solution
