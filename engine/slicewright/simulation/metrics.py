"""Computes a Report from the attempts of one or more replays."""

from collections.abc import Sequence
from itertools import chain
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from slicewright.kernels.timeseries import step_means, stranded_shares
from slicewright.simulation.attempt_table import AttemptTable
from slicewright.simulation.history import EndReason, History
from slicewright.simulation.jobs import DAY, HOUR
from slicewright.simulation.report import Group, Report, Run, Series
from slicewright.simulation.scenario import Scenario

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Steps: TypeAlias = tuple[Ints, Floats]
"""A step function of time: sorted times, and the value from each time on."""

SERIES_STEPS = 240
_SHORT_JOB_SECONDS = 600
"""A slowdown divides by at least this, so that jobs of a few seconds do not drown the others."""
_MAX_SIZES = 16


def summarise(scenario: Scenario, histories: Sequence[History]) -> Report:
    """Return the report of a scenario, with one run for each history."""
    tables = [AttemptTable(scenario, history) for history in histories]
    edges = np.linspace(0, max(scenario.seconds, *(table.makespan for table in tables)), SERIES_STEPS + 1)
    runs = [_run(scenario, history, table, edges) for history, table in zip(histories, tables, strict=True)]
    warnings = list(scenario.warnings)
    if len(runs) > 1 and not scenario.quotas and len({job.priority for job in scenario.jobs}) == 1:
        warnings.append(
            "all jobs have one priority and one queue, so nobody is preempted under either victim order; "
            "if a trace has such columns, name them with --column priority=HEADER or queue=HEADER"
        )
    for run in runs:
        if run.unfinished_jobs:
            warnings.append(
                f"{run.policy}: jobs that never found room, and are in no mean: {run.unfinished_jobs}"
            )
        if run.preemption_loops:
            warnings.append(
                f"{run.policy}: times that jobs evicted each other in a loop: {run.preemption_loops}; "
                "a real cluster might evict more"
            )
    return Report(
        source=scenario.source,
        accelerators=scenario.hardware.accelerators,
        jobs=len(scenario.jobs),
        days=scenario.seconds / DAY,
        offered_load=scenario.offered_load,
        runs=runs,
        warnings=warnings,
    )


def _run(scenario: Scenario, history: History, table: AttemptTable, edges: Floats) -> Run:
    jobs, done = scenario.jobs, table.finished
    share = table.size / scenario.hardware.accelerators
    held = _overlap(table.start, table.end, share)
    useful = _overlap(table.work_start, table.saved_until, share)
    stranded = _fragmentation(scenario, history, table)
    window = np.array([0.0, scenario.seconds])
    completion, wait = table.completion[done] / HOUR, table.wait[done] / HOUR
    slowdown = np.maximum(1, table.completion / np.maximum(table.run_seconds, _SHORT_JOB_SECONDS))
    queues = _members([job.queue or "default" for job in jobs], done)
    priorities = _members([job.priority for job in jobs], done)
    return Run(
        policy=history.policy,
        lost_accelerator_hours=float(table.lost_to(EndReason.EVICTED).sum()) / HOUR,
        evictions=int(table.evictions.sum()),
        mean_completion_hours=_mean(completion),
        p95_completion_hours=_p95(completion),
        mean_wait_hours=_mean(wait),
        p95_wait_hours=_p95(wait),
        goodput=float(step_means(*useful, window)[0]),
        utilisation=float(step_means(*held, window)[0]),
        fragmentation=float(step_means(*stranded, window)[0]),
        fairness=_jain(slowdown[done]),
        queue_fairness=_jain(np.array([slowdown[members].mean() for members in queues.values()])),
        finished_jobs=int(done.sum()),
        unfinished_jobs=int((~done).sum()),
        makespan_hours=table.makespan / HOUR,
        fault_interruptions=int((table.end_reason == EndReason.HOST_FAILED).sum()),
        fault_lost_accelerator_hours=float(table.lost_to(EndReason.HOST_FAILED).sum()) / HOUR,
        slices_formed=history.slices_formed,
        slices_reused=history.slices_reused,
        unproved_decisions=history.unproved_decisions,
        preemption_loops=history.preemption_loops,
        by_size=_groups(_size_classes([job.accelerators for job in jobs], done), table),
        by_queue=_groups(queues, table),
        by_priority=_groups(priorities, table),
        series=_series(table, held, stranded, edges),
    )


def _series(table: AttemptTable, held: Steps, stranded: Steps, edges: Floats) -> Series:
    present = _overlap(table.arrival, np.where(table.finished, table.finished_at, int(edges[-1]) + 1), 1.0)
    running = _overlap(table.start, table.end, 1.0)
    lost = np.histogram(table.end, edges, weights=table.lost_to(EndReason.EVICTED))[0]
    evictions = np.histogram(table.end[table.end_reason == EndReason.EVICTED], edges)[0]
    return Series(
        hours=_listed(edges[1:] / HOUR),
        utilisation=_listed(step_means(*held, edges)),
        fragmentation=_listed(step_means(*stranded, edges)),
        waiting_jobs=_listed(step_means(*present, edges) - step_means(*running, edges)),
        lost_accelerator_hours=_listed(lost.cumsum() / HOUR),
        evictions=_listed(evictions.cumsum().astype(np.float64)),
    )


def _overlap(starts: Ints, ends: Ints, weights: Floats | float) -> Steps:
    """Return, as a step function, the total weight of the intervals that cover each moment."""
    each = np.broadcast_to(weights, starts.shape)
    times, changes = np.concatenate([starts, ends]), np.concatenate([each, -each])
    order = np.argsort(times, kind="stable")
    return times[order], np.maximum(0, changes[order].cumsum())


def _fragmentation(scenario: Scenario, history: History, table: AttemptTable) -> Steps:
    """Return, as a step function, the share of free accelerators that lie in partly used units.

    A failed host counts as used: it is not free, and it breaks its cube.
    """
    hardware, attempts = scenario.hardware, history.attempts
    counts = np.array([len(attempt.units) for attempt in attempts], np.int64)
    units = np.fromiter(chain.from_iterable(attempt.units for attempt in attempts), np.int64)
    taken = (table.size // counts).repeat(counts)
    on_hosts = [(fault.start, fault.host, hardware.host_size) for fault in scenario.faults]
    on_hosts += [
        (each.end, each.host, -hardware.host_size) for each in scenario.faults if each.end is not None
    ]
    fault_times, hosts, fault_taken = np.array(on_hosts, np.int64).reshape(-1, 3).T
    times = np.concatenate([table.start.repeat(counts), table.end.repeat(counts), fault_times])
    order = np.argsort(times, kind="stable")
    shares = stranded_shares(
        np.concatenate([units, units, hosts * hardware.host_size // hardware.unit_size])[order],
        np.concatenate([taken, -taken, fault_taken])[order],
        hardware.accelerators // hardware.unit_size,
        hardware.unit_size,
    )
    return times[order], shares


def _members(labels: Sequence[int] | Sequence[str], finished: NDArray[np.bool_]) -> dict[str, list[int]]:
    """Group the finished jobs by label, with the labels in sorted order."""
    members: dict[int | str, list[int]] = {}
    for job in np.flatnonzero(finished).tolist():
        members.setdefault(labels[job], []).append(job)
    return {str(label): members[label] for label in sorted(members)}


def _size_classes(sizes: list[int], finished: NDArray[np.bool_]) -> dict[str, list[int]]:
    """Group the finished jobs by size, or by power of two if there are many sizes."""
    if len(set(sizes)) <= _MAX_SIZES:
        return _members(sizes, finished)
    by_power = _members([1 << (size - 1).bit_length() for size in sizes], finished)
    return {top if int(top) <= 2 else f"{int(top) // 2 + 1}-{top}": jobs for top, jobs in by_power.items()}


def _groups(members: dict[str, list[int]], table: AttemptTable) -> list[Group]:
    return [
        Group(
            name=name,
            jobs=len(jobs),
            mean_wait_hours=_mean(table.wait[jobs] / HOUR),
            p95_wait_hours=_p95(table.wait[jobs] / HOUR),
            mean_completion_hours=_mean(table.completion[jobs] / HOUR),
            evictions=int(table.evictions[jobs].sum()),
            lost_accelerator_hours=float(table.lost[jobs].sum()) / HOUR,
        )
        for name, jobs in members.items()
    ]


def _mean(values: Floats) -> float:
    return float(values.mean()) if values.size else 0.0


def _p95(values: Floats) -> float:
    return float(np.quantile(values, 0.95)) if values.size else 0.0


def _jain(values: Floats) -> float:
    """Return Jain's fairness index, which is 1 when all values are equal."""
    return min(1.0, float(values.sum() ** 2 / (values.size * (values**2).sum()))) if values.size else 1.0


def _listed(values: Floats) -> list[float]:
    return [round(value, 6) + 0.0 for value in values.tolist()]  # Adding zero turns -0.0 into 0.0.
