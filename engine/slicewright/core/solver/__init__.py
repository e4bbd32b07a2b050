"""The CP-SAT solver, which answers what the kernels cannot prove."""

from slicewright.core.solver.problem import Problem, Solution, Solve

__all__ = ["Problem", "Solution", "Solve", "solve"]


def solve(problem: Problem) -> Solution:
    """Solve a problem in this process.

    OR-Tools takes half a second to import, so it is imported on the first call.
    """
    from slicewright.core.solver.search import search

    return search(problem)
