"""One scheduling cycle over every pending workload, run beside other work on the event loop."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection, Hashable, Mapping

from msgspec.structs import replace

from slicewright.audit import audit
from slicewright.core.solver import Problem, Solution
from slicewright.core.whatif.dry_run import DryRun
from slicewright.model import AuditError, Decision, Fit, Invalid, Method, Phase, Preempt, Proof, Workload
from slicewright.runtime.solver_worker import Interrupted, SolutionCache, SolverWorker
from slicewright.runtime.state import State

_YIELD_AFTER_SECONDS = 0.02
# After this many solutions, one for an older state has to do. Otherwise a busy cluster would never decide.
_SOLUTIONS_PER_PROBLEM = 2


class CycleCall:
    """The decisions that `Scheduler.plan` would make, all on one revision of the state.

    The state may change while the solver works, and the cycle then starts again.
    """

    def __init__(
        self, state: State, spared: Collection[str], barred: Mapping[str, str], leaving: Collection[str] = ()
    ) -> None:
        """`spared` workloads are not victims, and those that are `barred` with a reason do not preempt.

        Any workload may wait for the room of one that is `leaving`, whatever its right to preempt that one.
        """
        self._state, self._spared, self._barred, self._leaving = state, spared, barred, leaving
        self._now = state.now()
        self._solutions, self._solved = SolutionCache(), Counter[Hashable]()
        self._revision = -1
        self._answers: list[Decision] = []
        """Every answer that the cycle has asked for on this revision, so that it can resume."""
        self._asked = 0
        self.errors: dict[str, Exception] = {}
        """The bug that kept a workload from being decided, by name. Its decision is then Invalid."""

    async def run(self, solver: SolverWorker) -> list[tuple[Workload, Decision]]:
        """Return each workload with its decision, in order. They hold until the caller next awaits.

        Workloads that can start do not wait for the solver to decide those behind them: the list ends early.
        """
        while True:
            turns: list[tuple[Workload, Decision]] = []
            try:
                async with self._state.cycle_lock:
                    await self._attempt(turns)
                return turns
            except Interrupted as interruption:
                problem = interruption.problem
            if problem is not None:
                if any(is_new_start(decision) for _, decision in turns):
                    return turns
                self._solved[problem.key] += 1
                self._solutions.add(problem, await solver.solve(problem))

    async def _attempt(self, turns: list[tuple[Workload, Decision]]) -> None:
        state, scheduler, known = self._state, self._state.scheduler, self._state.cluster.workloads
        state.expire()
        if self._revision != state.revision:
            self._revision, self._answers = state.revision, []
        self._asked, yield_at = 0, time.monotonic() + _YIELD_AFTER_SECONDS
        pending = [
            replace(each, cannot_preempt=why) if (why := self._barred.get(each.name)) else each
            for each in scheduler.pending()
        ]
        with DryRun(scheduler) as dry_run:
            dry_run.apply(replace(known[name], protected=True) for name in self._spared if name in known)
            dry_run.apply(
                replace(each, admission=replace(each.admission, phase=Phase.DRAINING))
                for each in map(known.get, self._leaving)
                if each and each.admission and each.admission.phase is Phase.EVICTING
            )
            for workload, decided in scheduler.cycle(pending, self._now, decide=self._decide):
                decision = self._audited(workload, decided)
                turns.append((workload, decision))
                dry_run.carry_out(workload, decision, self._now)
                if time.monotonic() > yield_at:
                    # Other tasks must see the real state.
                    redo = dry_run.undo()
                    await asyncio.sleep(0)
                    if self._revision != state.revision:
                        raise Interrupted
                    dry_run.apply(redo)
                    yield_at = time.monotonic() + _YIELD_AFTER_SECONDS

    def _decide(self, workload: Workload, now: int) -> Decision:
        if self._asked == len(self._answers):
            try:
                self._answers.append(self._state.scheduler.decide(workload, now, solve=self._solve))
            except Interrupted:
                raise
            except Exception as error:
                self._answers.append(self._failed(workload, error))
        self._asked += 1
        return self._answers[self._asked - 1]

    def _solve(self, problem: Problem) -> Solution:
        self._solutions.stale = None
        solution = self._solutions(problem)
        if self._solutions.stale is not None and self._solved[problem.key] < _SOLUTIONS_PER_PROBLEM:
            raise Interrupted(problem)
        return solution

    def _audited(self, workload: Workload, decision: Decision) -> Decision:
        try:
            if is_new_start(decision):
                audit(self._state.cluster, self._state.policy, workload, decision, self._now)
        except AuditError as error:
            return self._failed(workload, error)
        return decision

    def _failed(self, workload: Workload, error: Exception) -> Decision:
        self.errors[workload.name] = error
        return Decision(workload.name, Invalid("an internal error"), Proof(optimal=False))


def is_new_start(decision: Decision) -> bool:
    """Whether the decision places its workload, other than by keeping a hold."""
    return isinstance(decision.outcome, Fit | Preempt) and decision.proof.method is not Method.HOLD
