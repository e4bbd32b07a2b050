"""The steps that start one gang: record its plan, stop its victims, form its Slices and bind its pods.

Every step is safe to repeat, so a new leader runs the same steps from the recorded plan.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from slicewright.controller import own_annotations
from slicewright.controller.actuators.bind_barrier import BindBarrier, requeue
from slicewright.controller.actuators.hold_annotations import HoldAnnotation
from slicewright.controller.actuators.slice_reconciler import SliceReconciler
from slicewright.controller.cache.gang_cache import GangCache
from slicewright.controller.cache.gang_state import GangState
from slicewright.controller.cache.slices import plans_of
from slicewright.controller.eviction.evictor import Evictor
from slicewright.controller.metrics import Metrics
from slicewright.kube.api import ApiError
from slicewright.kube.writer import Writer
from slicewright.model import AuditError, Fit, Hold, Preempt, SlicePlan, Victim
from slicewright.runtime.hold_store import is_same_request

log = logging.getLogger(__name__)

_WATCH_LAG_SECONDS = 5
_RETRY_SECONDS = 1
_PREEMPTION_BACKOFFS = 6
_RATE_LIMITED = "its victims wait their turn under the policy's evictionsPerMinute"


@dataclass(frozen=True)
class LeaderContext:
    """The components that a replica uses during one term as the leader."""

    cache: GangCache
    writer: Writer
    evictor: Evictor
    reconciler: SliceReconciler
    metrics: Metrics


class _Abandoned(Exception):
    """The plan cannot be carried out.

    `problem` is the label for the problems metric. Without one, the cluster or the gang merely changed, and
    the gang is planned again at once. `avoid` names the nodes to keep off, and `pause` asks for a backoff.
    """

    def __init__(self, why: str, problem: str = "", avoid: Iterable[str] = (), pause: bool = False) -> None:
        super().__init__(why)
        self.problem, self.avoid, self.pause = problem, set(avoid), pause


class Launch:
    """One attempt to carry out a gang's plan. If it fails, any pods that were bound are stopped again."""

    def __init__(self, context: LeaderContext, state: GangState, hold: Hold) -> None:
        self._context, self._state, self._hold = context, state, hold
        self._cache, self._rules = context.cache, context.cache.rules
        self._request = state.gang.workload
        self._hold_annotation = HoldAnnotation(context.writer, context.cache.signer)
        self._has_preempted = False
        self._checked_revision = -1
        self._cache.begin_plan(state, hold)
        assert state.pod_nodes is not None
        self._pod_nodes = state.pod_nodes
        self.barrier = BindBarrier(self._pod_nodes, context.writer, context.cache.signal)
        self.is_blocked = False
        """Whether it waits for something slow, so that a filter call should not wait for it."""

    async def run(self) -> None:
        state, began = self._state, time.monotonic()
        try:
            self._cache.refresh()
            if not state.gang.started:
                await self._hold_annotation.write(state.gang, self._hold)
                await self._drain()
                await self._form_slices()
                await self._wait_for_pods()
                await self._hold_annotation.write(state.gang, self._hold)
            await self._bind()
        except _Abandoned as cause:
            await self._abandon(cause)
        except (ApiError, AuditError) as error:
            problem = "audit" if isinstance(error, AuditError) else "write_refused"
            await self._abandon(_Abandoned(str(error), problem, pause=True))
        else:
            self._report_started(time.monotonic() - began)
            await self._erase_hold_annotation()
        finally:
            self.barrier.close(f"the plan of its gang {state.name} has ended")
            self._cache.end_plan(state)

    async def _drain(self) -> None:
        """Stop the victims as fast as the rate limit allows, and wait until they have left."""
        evictor, deadline = self._context.evictor, time.monotonic() + self._rules.drain_seconds
        while self._remaining_victims():
            is_rate_limited = self._running_victims() and evictor.evictions_left <= 0
            self._set_blocked(_RATE_LIMITED if is_rate_limited else "its victims have yet to leave")
            in_time = await self._until(
                lambda: (
                    not self._remaining_victims() or (self._running_victims() and evictor.evictions_left > 0)
                ),
                deadline - time.monotonic(),
            )
            if not in_time:
                for state in self._remaining_victims():
                    if not state.is_running:
                        state.spared_until = time.monotonic() + self._rules.drain_seconds
                        self._cache.mark_dirty(state)
                raise _Abandoned("its victims did not leave in time", "drain_timeout")
            self._stop_victims()

    def _stop_victims(self) -> None:
        """Check that the preemption is still allowed, and start to stop the victims that still run.

        Nothing is awaited between the last look at the cluster and the decision to evict.
        """
        cache, evictor = self._cache, self._context.evictor
        cache.refresh()
        self._check_plan()
        if not (victims := self._running_victims()):
            return
        gang = self._state.gang
        if refusal := cache.why_cannot_preempt(self._state):
            raise _Abandoned(refusal)
        if gang.why_incomplete and not gang.suspended_by_us:
            raise _Abandoned(gang.why_incomplete)
        if any(cache.engine.cluster.workloads[each.workload].protected for each in victims):
            raise _Abandoned("a victim may no longer be preempted")
        if evictor.over_budget(victims):
            raise _Abandoned("a disruption budget now forbids its victims")
        for victim in victims[: evictor.evictions_left]:
            evictor.preempt(cache.states[victim.workload], victim, self._state)
            self._has_preempted = True
        cache.refresh()

    async def _form_slices(self) -> None:
        reconciler = self._context.reconciler
        if reconciler.not_ready(self._hold):
            self._set_blocked("its slices are being formed")
        if not await self._until(lambda: reconciler.prepare(self._hold), self._rules.activation_seconds):
            late = reconciler.not_ready(self._hold)
            raise _Abandoned(
                f"{_slice_names(late)} did not turn Ready in time", "activation_timeout", self._hosts(late)
            )

    async def _wait_for_pods(self) -> None:
        """Resume the owner if we suspended it, and wait until its pods exist."""
        state, writer = self._state, self._context.writer
        if state.gang.suspended_by_us and (owner := state.gang.owner):
            await writer.annotate(
                owner, own_annotations.removal_patch(own_annotations.SUSPENDED), {"suspend": False}
            )
            writer.record_event(owner, "Resumed", "Resumed, as it fits again")
        state.reason = state.gang.why_incomplete
        if not await self._until(
            lambda: not (state.gang.why_incomplete or state.gang.suspended), self._rules.gang_seconds
        ):
            raise _Abandoned("its pods did not all appear in time", "gang_timeout", pause=True)

    async def _bind(self) -> None:
        barrier, deadline = self.barrier, time.monotonic() + self._rules.bind_seconds
        barrier.is_open, self._state.reason = True, ""
        self._cache.signal.notify()
        while not self._is_bound():
            if not await self._until(self._may_release, deadline - time.monotonic()):
                if not self._has_all_pods():
                    raise _Abandoned("its pods did not all appear in time", "gang_timeout", pause=True)
                # If no pod at all came, the scheduler is at fault and not the nodes.
                late = (
                    [slot.node for _, slot in barrier.not_arrived]
                    if barrier.has_callers or self._has_begun()
                    else []
                )
                why = f"the scheduler did not accept {_abbreviated(late) or 'any node'} in time"
                raise _Abandoned(why, "bind_timeout", late, pause=True)
            self._cache.refresh()
            self._check_plan()
            if barrier.all_have_arrived and self._has_all_pods():
                await barrier.release()

    def _may_release(self) -> bool:
        for pod, slot in self.barrier.not_arrived:
            requeue(self._context.writer, pod, slot)
        if self._is_bound():
            return True
        return (
            self.barrier.all_have_arrived
            and self._has_all_pods()
            and self._context.reconciler.prepare(self._hold)
        )

    def _has_all_pods(self) -> bool:
        return not self._state.gang.why_incomplete or len(self._pod_nodes.by_uid) == sum(
            1 for _ in self._pod_nodes
        )

    def _is_bound(self) -> bool:
        return self._state.gang.started and self._has_all_pods() and not self._pod_nodes.waiting

    def _has_begun(self) -> bool:
        return bool(self.barrier.sent) or self._state.gang.started

    async def _until(self, check: Callable[[], object], seconds: float) -> bool:
        """Wait until `check` is true, checking the plan at each change. Return False on timeout."""

        def checked() -> object:
            self._check_plan()
            return check()

        return await self._cache.signal.until(checked, seconds)

    def _check_plan(self) -> None:
        """Raise _Abandoned if the plan can no longer be carried out."""
        gang, engine = self._state.gang, self._cache.engine
        if gang.withdrawn or not (gang.pods or gang.owner) or self._state.stopping:
            raise _Abandoned("it is no longer wanted")
        if failed := self._context.reconciler.failed(self._hold):
            raise _Abandoned(f"{_slice_names(failed)} FAILED", "slice_failed", self._hosts(failed))
        if self._has_begun():
            lost = [
                slot.node for _, slot in self._pod_nodes.waiting if not self._cache.can_take_pods(slot.node)
            ]
            if lost:
                raise _Abandoned(f"{_abbreviated(lost)} can no longer take a pod", "node_lost")
            return
        if self._request and gang.workload and not is_same_request(self._request, gang.workload):
            raise _Abandoned("it now asks for something else")
        if self._checked_revision != engine.revision:
            self._trim_hold()
            if not engine.has_valid_hold(gang.name):
                raise _Abandoned("its place is no longer available")
            self._checked_revision = engine.revision

    def _trim_hold(self) -> None:
        """Remove the victims and Slices that have gone from the hold.

        The removal is permanent: a victim that starts again elsewhere must not be taken for one that has yet
        to leave.
        """
        engine, outcome = self._cache.engine, self._hold.outcome
        in_the_way = tuple(name for name in outcome.placement.delete_slices if name in engine.cluster.slices)
        trimmed: Fit | Preempt = Fit(replace(outcome.placement, delete_slices=in_the_way))
        if isinstance(outcome, Preempt) and (left := {state.name for state in self._remaining_victims()}):
            victims = tuple(victim for victim in outcome.victims if victim.workload in left)
            trimmed = Preempt(
                trimmed.placement, victims, tuple(name for name in outcome.awaits if name in left)
            )
        if trimmed != outcome and self._hold.name in engine.cluster.holds:
            self._hold = self._state.hold = replace(self._hold, outcome=trimmed)
            engine.apply([self._hold])

    def _remaining_victims(self) -> list[GangState]:
        """Return the gangs that the plan waits for and that still have a bound pod."""
        outcome, states = self._hold.outcome, self._cache.states
        names = (
            (*(each.workload for each in outcome.victims), *outcome.awaits)
            if isinstance(outcome, Preempt)
            else ()
        )
        return [states[name] for name in names if name in states and states[name].gang.started]

    def _running_victims(self) -> list[Victim]:
        """Return the victims that nobody has begun to stop."""
        outcome, states = self._hold.outcome, self._cache.states
        victims = outcome.victims if isinstance(outcome, Preempt) else ()
        return [each for each in victims if each.workload in states and states[each.workload].is_running]

    def _set_blocked(self, reason: str) -> None:
        self.is_blocked, self._state.reason = True, reason
        self._cache.signal.notify()

    def _hosts(self, plans: list[SlicePlan]) -> list[str]:
        return [host for plan in plans for host in self._cache.slices.hosts(plan.partition_ids)]

    def _report_started(self, seconds: float) -> None:
        state, context = self._state, self._context
        state.failures = 0
        state.avoided.clear()
        slices = [plan for _, plan in plans_of(self._hold)]
        where = _slice_names(slices) if slices else _abbreviated([slot.node for slot in self._pod_nodes])
        log.info("started %s on %s", state.name, where)
        context.writer.record_event(
            state.gang.subject, "Started", f"Bound {len(self._pod_nodes.by_uid)} pods on {where}"
        )
        context.metrics.plans.labels("started").inc()
        context.metrics.start_seconds.observe(seconds)

    async def _abandon(self, cause: _Abandoned) -> None:
        """Give up the plan, and stop the gang if part of it is already bound."""
        state, context, now = self._state, self._context, time.monotonic()
        state.reason = f"its plan was given up: {cause}"
        self.barrier.close(f"its gang {state.name} is planned again: {cause}")
        log.log(
            logging.WARNING if cause.problem else logging.INFO,
            "gave up the plan of %s: %s",
            state.name,
            cause,
        )
        if cause.problem:
            context.metrics.problems.labels(cause.problem).inc()
            context.writer.record_event(
                state.gang.subject, "PlanFailed", f"To be planned again: {cause}", warning=True
            )
            state.avoid(cause.avoid, now)
            state.retry_at = now + state.backoff / 2 if cause.pause else 0.0
            if self._has_preempted:
                state.may_preempt_at = now + _PREEMPTION_BACKOFFS * state.backoff
        await self._cache.signal.until(
            lambda: self.barrier.sent.isdisjoint(pod.uid for pod in state.gang.waiting), _WATCH_LAG_SECONDS
        )
        context.metrics.plans.labels("rolled_back" if state.is_running else "abandoned").inc()
        if state.is_running:
            context.evictor.restart(state, "RolledBack", str(cause))
            # Keep the hold annotation until then: it tells a new leader that the gang is half bound.
            await self._cache.signal.until(lambda: all(pod.terminating for pod in state.gang.bound))
        await self._erase_hold_annotation()

    async def _erase_hold_annotation(self) -> None:
        for _ in range(_WATCH_LAG_SECONDS):
            with suppress(ApiError):
                return await self._hold_annotation.erase(self._state.gang)
            await asyncio.sleep(_RETRY_SECONDS)
        return None


def _slice_names(plans: list[SlicePlan]) -> str:
    return f"Slice {_abbreviated([plan.name for plan in plans])}"


def _abbreviated(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:3]) + (f" and {len(distinct) - 3} more" if distinct[3:] else "")
