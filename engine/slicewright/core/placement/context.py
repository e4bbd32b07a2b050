"""The state of one decision in progress, including what is left of its time budget."""

from collections.abc import Callable, Collection, Hashable

from msgspec.structs import replace

from slicewright.core.index import Index
from slicewright.core.index.slice_table import IndexedSlice
from slicewright.core.solver import Problem, Solution, Solve
from slicewright.core.solver.deadline import thread_time, wall_time
from slicewright.core.solver.problem import NodeAnswer
from slicewright.model import SliceRequest, Workload

_STEPS_PER_MS = 200_000
_KERNEL_SHARE = 0.4
_KERNEL_SHARE_ALONE = 0.8
_CLOCK_SHARE = 0.9  # A search leaves the rest for checking its answer, or for explaining a wait.
# These two let a zero budget decide easy cases, and decide them alike every time.
_OVERRUN_MS = 2
_LEAST_CLOCKED_MS = 10
# Processor time takes a system call to read, so a decision goes by the wall clock at first.
_WALL_CLOCK_SECONDS = 0.002
# About what it takes to describe each to the solver, and to build its part of the model.
_SOLVER_MS_PER_HOST = 0.03
_SOLVER_MS_PER_CANDIDATE = 0.1
_USEFUL_SOLVE = 8  # A model for victims is seldom solved in less than this multiple of its building time.
_HOSTS_WRITTEN_PER_MS = 200


class NoTimeToSolve(Exception):
    """A problem is too large for the solver to build its model in the time that is left."""


class DecisionContext:
    """The inputs of one workload's decision, and the time budget that its searches share.

    Work is charged to the budget in steps, so that the same input gets the same answer. The thread's
    processor time backs that up, for work that takes longer than its steps say.
    """

    __slots__ = (
        "_began",
        "_deadline",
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

    least_steps = _STEPS_PER_MS
    """The steps that any search gets. They let a zero budget decide easy cases."""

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
        self._began = wall_time()
        self._deadline: float | None = None
        """The processor time at which the budget ends, once that clock is read."""

    @property
    def steps(self) -> int:
        """The steps that one kernel search may take."""
        return max(self.least_steps, int(self._ms_left * _KERNEL_SHARE * _STEPS_PER_MS))

    def search_steps(self, candidates: int) -> int:
        """Return the steps for a search among so many candidates: more if the solver cannot follow."""
        if self._ms_left * (1 - _KERNEL_SHARE) >= _USEFUL_SOLVE * candidates * _SOLVER_MS_PER_CANDIDATE:
            return self.steps
        return max(self.steps, int(self._ms_left * _KERNEL_SHARE_ALONE * _STEPS_PER_MS))

    @property
    def search_seconds(self) -> float:
        """The processor time after which one search must stop, whatever steps it has left."""
        return self._seconds_left() * _CLOCK_SHARE

    @property
    def is_over_budget(self) -> bool:
        """Whether the budget is used up. From then on, proofs are given up."""
        return self._least_ms_left() < 1

    @property
    def is_far_over_budget(self) -> bool:
        """Whether the small overrun is used up too, in which a search may finish an answer that it began."""
        return not self.has_time_for(0)

    def has_time_for(self, steps: int) -> bool:
        """Return whether so much work would end within the budget and its overrun."""
        return self._least_ms_left() - steps / _STEPS_PER_MS >= -_OVERRUN_MS

    def spend(self, steps: int) -> None:
        self._ms_left -= steps / _STEPS_PER_MS

    def has_time_to_solve(self, hosts: int, candidates: int) -> bool:
        """Return whether the solver could build a model of this size in the time that is left."""
        needed = hosts * _SOLVER_MS_PER_HOST + candidates * _SOLVER_MS_PER_CANDIDATE
        return self._least_ms_left() * _CLOCK_SHARE >= 1 + needed

    def solve(self, build_problem: Callable[[], Problem]) -> Solution:
        """Build a problem, solve it in the time that is left then, and charge that to the budget."""
        try:
            if not self.has_time_to_solve(0, 0):
                raise NoTimeToSolve
            problem = build_problem()
        except NoTimeToSolve:
            return Solution()
        budget_ms = max(0, int(self._least_ms_left() * _CLOCK_SHARE))
        seconds_left = self._seconds_left()
        solution = self._solve(replace(problem, budget_ms=budget_ms))
        # The solver may have run in another process, so its own account of the time is the one that counts.
        spent_ms = solution.spent_ms + len(problem.hosts) / _HOSTS_WRITTEN_PER_MS
        self._ms_left -= spent_ms
        self._deadline = thread_time() + seconds_left - spent_ms / 1000
        return solution

    def _least_ms_left(self) -> float:
        return min(self._ms_left, self._seconds_left() * 1000)

    def _seconds_left(self) -> float:
        if self._deadline is not None:
            return self._deadline - thread_time()
        elapsed = wall_time() - self._began
        is_clocked = self.budget_ms > _LEAST_CLOCKED_MS
        left = self.budget_ms / 1000 - elapsed if is_clocked else _LEAST_CLOCKED_MS / 1000
        if elapsed > _WALL_CLOCK_SECONDS:
            self._deadline = thread_time() + left
        return left
