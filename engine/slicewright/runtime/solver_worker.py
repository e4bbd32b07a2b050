"""Lets the synchronous Scheduler wait for a solver in another process.

The Scheduler is handed a `solve` that only looks answers up. When one is missing, the attempt is abandoned
with the state whole, the problem goes to the worker, and the attempt starts again. Other calls run meanwhile.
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
    """Ends an attempt that has to wait: for the solver or, with no problem, for other calls to run."""

    def __init__(self, problem: Problem | None = None) -> None:
        self.problem = problem


class SolutionCache:
    """What the solver has said during one call."""

    __slots__ = ("_by_key", "scope", "stale")

    def __init__(self) -> None:
        self._by_key: dict[tuple[int, Hashable], tuple[Problem, Solution]] = {}
        self.scope = 0
        """Keeps apart the questions of one call that may share a name."""
        self.stale: Solution | None = None
        """The last answer given, if its problem has changed since it was solved."""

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
    def __init__(self) -> None:
        super().__init__("solver", preload="slicewright.core.solver.search")

    async def solve(self, problem: Problem) -> Solution:
        """If the solver fails, nothing is found and nothing proved, so the Scheduler's own answer stands."""
        try:
            return await self.run(partial(solve, problem), problem.budget_ms / 1000)
        except (UnavailableError, WorkerError):
            _log.exception("the solver gave no answer")
            return Solution()


def never_solve(_: Problem) -> Solution:
    return Solution()
