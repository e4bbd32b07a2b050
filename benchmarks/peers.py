"""Slicewright beside the real Kueue, on the same snapshot files. Writes build/peers.json."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import kueue_runner, quality, scenarios
from benchmarks.kueue_runner import KueueAnswer
from benchmarks.results import progress, save, write_snapshot
from benchmarks.scenarios import outcome
from benchmarks.timing import Session, TimedDecision, solver_worker, time_decisions
from slicewright import manifests
from slicewright.core.scheduler import Scheduler
from slicewright.core.solver import Solve
from slicewright.model import Policy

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


def time_ours(snapshot: Path, names: Sequence[str], solve: Solve) -> tuple[Scheduler, list[TimedDecision]]:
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


def seconds_with_audit(times: Mapping[str, Any]) -> float:
    """What `plan` and `Reserve` pay for a decision: the search, and then the audit."""
    return float(times["search_seconds"] + times["audit_seconds"])


def speedup(times: Mapping[str, Any]) -> float:
    """Kueue's time over ours with the audit, for one decision or for the medians of several."""
    return float(times["kueue_seconds"] / seconds_with_audit(times))


def summarise(pairs: Sequence[tuple[TimedDecision, KueueAnswer]]) -> dict[str, Any]:
    """The times of each decision, and their medians."""
    return {
        "search_seconds": median(timed.seconds for timed, _ in pairs),
        "audit_seconds": median(timed.audit_seconds for timed, _ in pairs),
        "kueue_seconds": median(answer.seconds for _, answer in pairs),
        "proved": sum(timed.decision.proof.optimal for timed, _ in pairs),
        "used_solver": sum(timed.used_solver for timed, _ in pairs),
        "decisions": [
            {
                "workload": answer.workload,
                "search_seconds": timed.seconds,
                "audit_seconds": timed.audit_seconds,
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
    summaries = {f"{kind}_{row}": rows[row][kind] for row in ROWS for kind in TIMED_OUTCOMES}
    ratios = {key: speedup(summary) for key, summary in summaries.items()}
    ratios["worst_case"] = min(speedup(one) for each in summaries.values() for one in each["decisions"])
    print("Kueue's time over ours, with the audit:")
    for key, ratio in ratios.items():
        print(f"{key:<14}{ratio:>10,.2f}", flush=True)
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
