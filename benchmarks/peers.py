"""Slicewright beside the real Kueue, on the same snapshot files. Writes build/peers.json."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import kueue_runner, quality, scenarios
from benchmarks.kueue_runner import KueueAnswer
from benchmarks.results import progress, save, write_snapshot
from benchmarks.scenarios import outcome
from benchmarks.timing import Session, Timed, solver_worker, time_decisions
from slicewright import manifests
from slicewright.core.scheduler import Scheduler
from slicewright.core.solver import Solve
from slicewright.model import Policy

TARGETS = {
    "fit_2304": 100,
    "preempt_2304": 50,
    "fit_9216": 300,
    "preempt_9216": 150,
    "fit_64512": 1000,
    "preempt_64512": 500,
    "worst_case": 1,
}
ROWS = (*map(str, scenarios.TPU_SIZES), "gpu")
TIMED_OUTCOMES = ("fit", "preempt")
_DECISIONS = 36
_WAITS = 12


def write_row(row: str, folder: Path, seed: int = 0) -> tuple[Path, list[str]]:
    """The snapshot file of one row, and its pending workloads' names: placements, preemptions, then waits."""
    if row == "gpu":
        entities, gangs = scenarios.busy_gpu_cluster(seed), scenarios.GPU_GANGS
    else:
        entities, gangs = scenarios.busy_tpu_fleet(int(row), seed), scenarios.TPU_GANGS
    questions = scenarios.ask(Scheduler(Policy(), entities), gangs, _DECISIONS)
    pending = [*questions.fit, *questions.preempt, *questions.wait[:_WAITS]]
    return write_snapshot(folder / f"{row}.json", [*entities, *pending]), [each.name for each in pending]


def time_ours(snapshot: Path, names: Sequence[str], solve: Solve) -> tuple[Scheduler, list[Timed]]:
    scheduler = Scheduler(Policy(), manifests.load([snapshot]).entities)
    pending = [scheduler.cluster.workloads[name] for name in names]
    return scheduler, time_decisions(Session(scheduler, solve), pending)


def measure_row(row: str, program: Path, solve: Solve, options: argparse.Namespace) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        snapshot, names = write_row(row, Path(folder), options.seed)
        scheduler, timed = time_ours(snapshot, names, solve)
        theirs = {
            each.workload: each for each in kueue_runner.answers(program, snapshot, seconds=options.seconds)
        }
    pairs = [(ours, theirs[ours.workload.name]) for ours in timed if ours.workload.name in theirs]
    by_outcome = {
        kind: [pair for pair in pairs if outcome(pair[0].decision) == kind] for kind in TIMED_OUTCOMES
    }
    if not all(by_outcome.values()):
        raise SystemExit(f"{row}: Kueue reached no preemption in {options.seconds:g} s; raise --seconds")
    return {
        "nodes": len(scheduler.cluster.nodes),
        "asked": len(timed),
        "answered_by_kueue": len(pairs),
        **{kind: summarise(each) for kind, each in by_outcome.items()},
        "quality": quality.compare(pairs, scheduler.cluster, scheduler.policy),
    }


def summarise(pairs: Sequence[tuple[Timed, KueueAnswer]]) -> dict[str, Any]:
    ours = median(timed.seconds for timed, _ in pairs)
    theirs = median(answer.seconds for _, answer in pairs)
    return {
        "ratio": round(theirs / ours, 2),
        "worst_ratio": round(min(answer.seconds / timed.seconds for timed, answer in pairs), 2),
        "slicewright_seconds": ours,
        "kueue_seconds": theirs,
        "audit_seconds": median(timed.audit_seconds for timed, _ in pairs),
        "proved": sum(timed.decision.proof.optimal for timed, _ in pairs),
        "used_solver": sum(timed.used_solver for timed, _ in pairs),
        "decisions": [
            {
                "workload": answer.workload,
                "slicewright_seconds": timed.seconds,
                "kueue_seconds": answer.seconds,
            }
            for timed, answer in pairs
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument(
        "--seconds", type=float, default=150, help="the most time that Kueue gets for one row"
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    program, rows = kueue_runner.build(), {}
    with solver_worker() as solve:
        for row in ROWS:
            progress(f"measuring {row}")
            rows[row] = measure_row(row, program, solve, options)
    ratios = {f"{kind}_{row}": rows[row][kind]["ratio"] for row in ROWS for kind in TIMED_OUTCOMES}
    ratios["worst_case"] = min(rows[row][kind]["worst_ratio"] for row in ROWS for kind in TIMED_OUTCOMES)
    for key, ratio in ratios.items():
        verdict = (
            f"target {TARGETS[key]}: {'met' if ratio >= TARGETS[key] else 'MISSED'}" if key in TARGETS else ""
        )
        print(f"{key:<14}{ratio:>10,.1f}  {verdict}", flush=True)
    recorded = kueue_runner.agreement(program)
    if recorded:
        print(f"Kueue gave the recorded answer in {recorded['equal']} of {recorded['cases']} cases")
    details = {
        "kueue_version": kueue_runner.VERSION,
        "seed": options.seed,
        "rows": rows,
        "recorded": recorded,
    }
    save("peers", {**ratios, "baseline": "kueue", **details})


if __name__ == "__main__":
    main()
