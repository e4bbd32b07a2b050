"""One Plan call: which workloads it is about, and their decisions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.audit import audit
from slicewright.manifests import Object
from slicewright.model import Decision, InputError, Workload
from slicewright.runtime.solver_worker import Interrupted, SolutionCache
from slicewright.runtime.state import State

_YIELD_AFTER_SECONDS = 0.005


class PlanResult(NamedTuple):
    """The decisions of a Plan call, and warnings about the objects that came with it."""

    decisions: list[Decision]
    warnings: Sequence[str] = ()


@dataclass(slots=True)
class PlanCall:
    """The arguments and the progress of one Plan call, which may be interrupted and attempted again."""

    state: State
    workloads: Sequence[Workload]
    objects: Sequence[Object]
    names: Sequence[str]
    each: bool
    now: int
    budget_ms: int | None
    audited: bool
    _attempts: int = 0
    _revision: int = -1
    _to_decide: list[Workload] = field(default_factory=list)
    _decided: list[Decision] = field(default_factory=list)
    _may_yield: bool = True

    def attempt(self, solve: SolutionCache) -> PlanResult:
        """Make the decisions.

        A batch continues where the last attempt stopped, unless the state has changed.
        """
        self._attempts += 1
        if not self.objects:
            return PlanResult(self._decide((), solve))
        self._may_yield = False
        with self.state.dry_run(self.objects) as update:
            return PlanResult(self._decide(update.workloads, solve), update.warnings)

    def _decide(self, from_manifests: Sequence[str], solve: SolutionCache) -> list[Decision]:
        if self._revision != self.state.revision:
            # All decisions must see one revision. A batch that starts over stops yielding, so that it ends.
            self._may_yield &= self._attempts == 1
            self._revision, self._to_decide, self._decided = (
                self.state.revision,
                self._resolve_workloads(from_manifests),
                [],
            )
        if self.each:
            return self._decide_each(solve)
        if len(self._to_decide) > 1:
            return self._decide_together(solve)
        state, time = self.state, self.state.clock()
        return [
            self._audited_decision(
                workload, state.wait_queue.decide(workload, self.now, time, solve, self.budget_ms)
            )
            for workload in self._to_decide
        ]

    def _resolve_workloads(self, from_manifests: Sequence[str]) -> list[Workload]:
        state = self.state
        known = state.cluster.workloads
        asked = [*self.workloads, *map(state.workload, self.names)]
        for index, workload in enumerate(asked):
            if workload.name in known and known[workload.name].admission is not None:
                asked[index] = replace(workload, admission=None, pod_sets=(), error="it is running already")
        if from_manifests:
            fresh = (known[name] for name in from_manifests if name in known and name not in self.names)
            asked += [workload for workload in fresh if workload.admission is None]
        return asked or state.scheduler.pending()

    def _decide_each(self, solve: SolutionCache) -> list[Decision]:
        decide, decided = self.state.scheduler.decide, self._decided
        yield_at = perf_counter() + _YIELD_AFTER_SECONDS
        for index in range(len(decided), len(self._to_decide)):
            if self._may_yield and perf_counter() > yield_at:
                raise Interrupted
            workload, solve.scope = self._to_decide[index], index
            decision = decide(workload, self.now, solve=solve, budget_ms=self.budget_ms)
            decided.append(self._audited_decision(workload, decision))
        return decided

    def _decide_together(self, solve: SolutionCache) -> list[Decision]:
        state, names = self.state, set[str]()
        for workload in self._to_decide:
            if workload.name in names:
                raise InputError(f"{workload.name} is asked about twice; give it once, or set `each`")
            names.add(workload.name)
        competitors = state.wait_queue.stuck_competitors(
            self._to_decide, self.now, state.clock(), solve, self.budget_ms
        )

        def plan(audited: bool) -> list[Decision]:
            everyone = [*competitors, *self._to_decide]
            return state.scheduler.plan(
                everyone, self.now, solve=solve, budget_ms=self.budget_ms, audit=audited
            )

        if self.audited and self._attempts > 1:
            plan(audited=False)  # The audit is the slow part, so it waits until no answer is missing.
        return [decision for decision in plan(self.audited) if decision.workload in names]

    def _audited_decision(self, workload: Workload, decision: Decision) -> Decision:
        if self.audited:
            audit(self.state.cluster, self.state.policy, workload, decision, self.now)
        return decision
