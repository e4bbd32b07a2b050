"""The measures that are taken in process."""

from collections.abc import Sequence
from statistics import median
from time import perf_counter

from msgspec.structs import replace

from benchmarks.mixed.pending import family_of
from benchmarks.timing import Session, time_decisions
from slicewright.core.scheduler import Scheduler
from slicewright.core.solver import Solve
from slicewright.model import Decision, Entity, Fit, Policy, Preempt, Wait, Workload
from slicewright.synthetic import GPU, NOW

_LARGE_GANG_GPUS = 64
_AMPLE_BUDGET_MS = 60_000


def decisions(entities: Sequence[Entity], policy: Policy, solve: Solve) -> dict[str, float]:
    """Decide each urgent workload once, with cold caches. Then time the ordinary workloads that fit."""
    session = Session(Scheduler(policy, entities), solve)
    pending = session.scheduler.pending()
    answers, times = [], []
    for workload in (each for each in pending if family_of(each) not in ("ordinary", "backlog")):
        session.disturb()
        start = perf_counter()
        decision = session.decide(workload)
        times.append(perf_counter() - start)
        answers.append((workload, decision))
    figures = {
        "decisions": len(answers),
        "median_seconds": median(times),
        "slowest_over_budget": 1000 * max(times) / policy.budget_ms,
        "proved": sum(decision.proof.optimal for _, decision in answers) / len(answers),
        "needless_waits": needless_waits(answers, entities, policy),
        "victims_per_gpu": max(victims_per_gpu(*each) for each in answers),
    }
    ordinary = (each for each in pending if family_of(each) == "ordinary")
    if fitting := [each for each in ordinary if isinstance(session.decide(each).outcome, Fit)]:
        timed = time_decisions(session, fitting)
        audited = median(each.audited_seconds for each in timed)
        figures["audited_over_search"] = audited / median(each.seconds for each in timed)
    return figures


def needless_waits(
    answers: Sequence[tuple[Workload, Decision]], entities: Sequence[Entity], policy: Policy
) -> int:
    unproved = [each for each, got in answers if isinstance(got.outcome, Wait) and not got.proof.optimal]
    if not unproved:
        return 0
    greedy = Scheduler(replace(policy, victim_order="greedy", budget_ms=_AMPLE_BUDGET_MS), entities)
    return sum(isinstance(greedy.decide(each, NOW, explain=False).outcome, Preempt) for each in unproved)


def victims_per_gpu(workload: Workload, decision: Decision) -> float:
    """Zero for a smaller gang, as one whole node may well cost it many small pods."""
    gpus = sum(each.count * dict(each.requests).get(GPU, 0) for each in workload.pod_sets)
    if gpus < _LARGE_GANG_GPUS or not isinstance(decision.outcome, Preempt):
        return 0
    return len(decision.outcome.victims) / gpus


def passes(entities: Sequence[Entity], policy: Policy, solve: Solve) -> dict[str, float]:
    """Two passes over every pending workload, a second apart, with the reasons for each wait."""
    scheduler, times = Scheduler(policy, entities), []
    pending = scheduler.pending()
    for now in (NOW, NOW + 1):
        start = perf_counter()
        waits = sum(isinstance(got.outcome, Wait) for _, got in scheduler.cycle(pending, now, solve=solve))
        times.append(perf_counter() - start)
    return {"waits": waits, "first_pass_seconds": times[0], "second_over_first_pass": times[1] / times[0]}
