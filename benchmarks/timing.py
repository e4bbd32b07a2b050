"""Timing of Slicewright's decisions. The state changes between them, so that no answer can be reused."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from random import Random
from statistics import median_high
from time import perf_counter

from msgspec.structs import replace

from slicewright.core import solver
from slicewright.core.scheduler import Scheduler
from slicewright.model import Decision, Drop, Fit, Preempt, Workload
from slicewright.synthetic import NOW

_REPEAT_SECONDS = 0.3
"""A decision is repeated until it has used this much time, as in kueue/main.go."""


@contextmanager
def solver_worker() -> Iterator[solver.Solve]:
    """Run CP-SAT in a process of its own, as the service does.

    The round that warms the index warms it too.
    """
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        pool.submit(solver.load).result()
        yield lambda problem: pool.submit(solver.solve, problem).result()


class Session:
    """A Scheduler whose state and clock move between decisions, and whose solver calls are counted."""

    def __init__(self, scheduler: Scheduler, solve: solver.Solve) -> None:
        self.scheduler = scheduler
        self.now = NOW
        self.solver_calls = 0
        self._solve_elsewhere = solve
        self._rng = Random(0)
        self._nodes = list(scheduler.cluster.nodes.values())
        self._running = [each for each in scheduler.cluster.workloads.values() if each.admission]
        self._last: tuple[Workload, Decision] | None = None

    def decide(self, workload: Workload) -> Decision:
        decision = self.scheduler.decide(workload, self.now, solve=self._solve)
        self._last = workload, decision
        return decision

    def decide_and_audit(self, workload: Workload) -> Decision:
        """Make the call that a user of the library waits for."""
        (decision,) = self.scheduler.plan([workload], self.now, each=True, solve=self._solve)
        self._last = workload, decision
        return decision

    def disturb(self) -> None:
        """Carry out the last decision, end a job and cordon a node; then undo each, and let a second pass.

        The cluster ends as it was, so that another scheduler can be asked about the same workloads.
        """
        apply = self.scheduler.apply
        if self._last and isinstance(self._last[1].outcome, Fit | Preempt):
            apply(apply(self.scheduler.enact(*self._last, self.now)))
        apply(apply([Drop(Workload, self._rng.choice(self._running).name)]))
        apply(apply([replace(self._rng.choice(self._nodes), cordoned=True)]))
        self.now += 1

    def _solve(self, problem: solver.Problem) -> solver.Solution:
        self.solver_calls += 1
        return self._solve_elsewhere(problem)


@dataclass(frozen=True)
class TimedDecision:
    """One decision, with the time of its search alone, and of its search and audit together."""

    workload: Workload
    decision: Decision
    now: int
    seconds: float
    audited_seconds: float
    used_solver: bool

    @property
    def proved_by_kernels(self) -> bool:
        return self.decision.proof.optimal and not self.used_solver


def time_decisions(session: Session, workloads: Sequence[Workload], rounds: int = 5) -> list[TimedDecision]:
    """Return each workload's median times over up to `rounds` passes, after one that warms the caches."""
    first = [_first_answer(session, workload) for workload in workloads]
    audited = _median_seconds(session, session.decide_and_audit, workloads, rounds)
    alone = _median_seconds(session, session.decide, workloads, rounds)
    return [
        TimedDecision(workload, decision, now, seconds, audited_seconds, used_solver)
        for workload, (decision, now, used_solver), seconds, audited_seconds in zip(
            workloads, first, alone, audited, strict=True
        )
    ]


def _median_seconds(
    session: Session, decide: Callable[[Workload], Decision], workloads: Sequence[Workload], rounds: int
) -> list[float]:
    times: list[list[float]] = [[] for _ in workloads]
    for _ in range(rounds):
        for workload, taken in zip(workloads, times, strict=True):
            if sum(taken) < _REPEAT_SECONDS:
                session.disturb()
                start = perf_counter()
                decide(workload)
                taken.append(perf_counter() - start)
    return list(map(median_high, times))


def _first_answer(session: Session, workload: Workload) -> tuple[Decision, int, bool]:
    calls = session.solver_calls
    session.disturb()
    return session.decide_and_audit(workload), session.now, session.solver_calls > calls
