"""One decision in progress, and the effort that it may still spend."""

from collections.abc import Callable, Collection

from slicewright.core.index import Index
from slicewright.core.index.slice_table import IndexedSlice
from slicewright.core.solver import Problem, Solution, Solve
from slicewright.model import SliceRequest, Workload

# The core reads no clock, so the kernels count steps. The same question then always gets the same answer.
_STEPS_PER_MS = 200_000
_KERNEL_SHARE = 0.4
_HOSTS_WRITTEN_PER_MS = 200
_ALLOWED_OVERRUN_MS = 250


class NoTimeToSolve(Exception):
    """Writing a problem down has taken the time that there was for solving it."""


class DecisionContext:
    __slots__ = (
        "_ms_left",
        "_solve",
        "index",
        "kernels",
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
        self.pinned_slices: dict[SliceRequest, list[IndexedSlice]] = {}
        """The Slices that a request must run on, if it is to run at all."""
        self.must_leave: list[int] = []
        """The tenants of Slices whose names the workload needs."""
        self.slice_names: Collection[str] = ()
        """Those that its pod sets ask for."""
        self._solve, self._ms_left = solve, float(budget_ms)

    @property
    def steps(self) -> int:
        """For one search by the kernels. The floor lets a budget of zero answer plain questions."""
        return int(max(1.0, self._ms_left * _KERNEL_SHARE) * _STEPS_PER_MS)

    @property
    def is_over_budget(self) -> bool:
        return self._ms_left < 1

    @property
    def is_far_over_budget(self) -> bool:
        """Past the budget only proofs are given up. Past this, so is looking for any better answer."""
        return self._ms_left < -_ALLOWED_OVERRUN_MS

    def spend(self, steps: int) -> None:
        self._ms_left -= steps / _STEPS_PER_MS

    def solve(self, build_problem: Callable[[int], Problem]) -> Solution:
        """`write` is handed the milliseconds that are left, and is not called if there are none."""
        if self.is_over_budget:
            return Solution()
        try:
            problem = build_problem(int(self._ms_left))
        except NoTimeToSolve:
            return Solution()
        solution = self._solve(problem)
        self._ms_left -= solution.spent_ms + len(problem.hosts) / _HOSTS_WRITTEN_PER_MS
        return solution
