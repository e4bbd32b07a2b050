"""The solver's process, and the means by which the synchronous Scheduler waits for it.

The Scheduler is given a `solve` that only looks solutions up. When one is missing, the attempt is abandoned
with the state intact, the problem goes to the worker, and the attempt starts again. Other calls run
meanwhile.
"""

import logging
from collections.abc import Hashable
from functools import partial

from msgspec.structs import replace

from slicewright.core.solver import Problem, Solution, solve
from slicewright.model.errors import UnavailableError
from slicewright.runtime.errors import WorkerError
from slicewright.runtime.worker import Worker

_log = logging.getLogger(__name__)


class Interrupted(Exception):
    """Raised to end an attempt that has to wait for the solver.

    With no problem, it only lets other calls run.
    """

    def __init__(self, problem: Problem | None = None) -> None:
        self.problem = problem


class SolutionCache:
    """The solver's solutions during one call. Calling it looks one up, or raises Interrupted."""

    __slots__ = ("_by_key", "scope", "stale")

    def __init__(self) -> None:
        self._by_key: dict[tuple[int, Hashable], tuple[Problem, Solution]] = {}
        self.scope = 0
        """A number that keeps apart the workloads of one call, which may share a name."""
        self.stale: Solution | None = None
        """The last solution returned, if its problem has changed since it was solved."""

    def __call__(self, problem: Problem) -> Solution:
        known = self._by_key.get((self.scope, problem.key))
        if known is None:
            raise Interrupted(problem)
        asked, solution = known
        if replace(asked, budget_ms=problem.budget_ms) == problem:
            return solution
        self.stale = solution.stale()
        return self.stale

    def add(self, problem: Problem, solution: Solution) -> None:
        self._by_key[self.scope, problem.key] = (problem, solution)


class SolverWorker(Worker):
    """The worker process that runs CP-SAT."""

    def __init__(self) -> None:
        super().__init__("solver", preload="slicewright.core.solver.search")

    async def solve(self, problem: Problem) -> Solution:
        """Solve the problem.

        If the solver fails, return an empty Solution, so the Scheduler's own answer stands.
        """
        try:
            return await self.run(partial(solve, problem), problem.budget_ms / 1000)
        except (UnavailableError, WorkerError):
            _log.exception("the solver gave no answer")
            return Solution()


def never_solve(_: Problem) -> Solution:
    return Solution()
