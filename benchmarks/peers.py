"""Slicewright beside the real Kueue, on the same snapshot files. Writes build/peers.json."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import kueue_runner, quality, scenarios
from benchmarks.quality import Pair
from benchmarks.results import progress, save, write_snapshot
from benchmarks.scenarios import outcome
from benchmarks.timing import Session, TimedDecision, solver_worker, time_decisions
from slicewright import manifests
from slicewright.core.scheduler import Scheduler
from slicewright.core.solver import Solve
from slicewright.model import Entity, Policy, Workload

ROWS = (*map(str, scenarios.TPU_SIZES), "gpu", "mixed", "fair")
"""`fair` is the mixed cluster under fair sharing."""
TIMED_OUTCOMES = ("fit", "preempt")
TARGETS = {
    "fit_2304": 40,
    "fit_9216": 150,
    "fit_64512": 1000,
    "fit_gpu": 20,
    "fit_mixed": 3,
    "preempt_2304": 35,
    "preempt_9216": 500,
    "preempt_64512": 1500,
    "preempt_gpu": 300,
    "preempt_mixed": 10,
    "preempt_fair": 75,
}
"""The least ratio of Kueue's median time to ours with the audit."""

# The most placements, preemptions and waits. On the largest fleet Kueue takes seconds for one preemption.
_ASKED, _ASKED_OF_LARGEST = (36, 36, 12), (12, 6, 0)


def write_row(row: str, folder: Path, seed: int = 0) -> tuple[Path, list[str]]:
    """The snapshot file of one row, and the names of its pending workloads in the file's order."""
    entities = scenarios.mixed_questions(seed) if row in ("mixed", "fair") else _tidy_questions(row, seed)
    pending = [each.name for each in entities if isinstance(each, Workload) and not each.admission]
    return write_snapshot(folder / f"{row}.json", entities), pending


def _tidy_questions(row: str, seed: int) -> list[Entity]:
    if row == "gpu":
        entities, gangs = scenarios.busy_gpu_cluster(seed), scenarios.GPU_GANGS
    else:
        entities, gangs = scenarios.busy_tpu_fleet(int(row), seed), scenarios.TPU_GANGS
    questions = scenarios.ask(Scheduler(Policy(), entities), gangs)
    most = _ASKED_OF_LARGEST if row == str(max(scenarios.TPU_SIZES)) else _ASKED
    return [*entities, *(each for kind, count in zip(questions, most, strict=True) for each in kind[:count])]


def time_ours(
    row: str, snapshot: Path, names: Sequence[str], solve: Solve
) -> tuple[Scheduler, list[TimedDecision]]:
    scheduler = Scheduler(
        Policy(fair_sharing=row == "fair"), manifests.load([snapshot]).entities, remember=False
    )
    pending = [scheduler.cluster.workloads[name] for name in names]
    return scheduler, time_decisions(Session(scheduler, solve), pending)


def measure_row(row: str, program: Path, solve: Solve, options: argparse.Namespace) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        snapshot, names = write_row(row, Path(folder), options.seed)
        scheduler, timed = time_ours(row, snapshot, names, solve)
        answers = kueue_runner.answers(
            program, snapshot, seconds=options.seconds, fair_sharing=scheduler.policy.fair_sharing
        )
        theirs = {each.workload: each for each in answers}
    pairs = [(ours, theirs[ours.workload.name]) for ours in timed if ours.workload.name in theirs]
    agreed = [(ours, answer) for ours, answer in pairs if outcome(ours.decision) == answer.outcome]
    by_outcome = {kind: [pair for pair in agreed if pair[1].outcome == kind] for kind in TIMED_OUTCOMES}
    if missing := [kind for kind, each in by_outcome.items() if not each]:
        raise SystemExit(f"{row}: the two sides share no {missing[0]}; raise --seconds, or change --seed")
    costs = quality.Costs(scheduler.cluster, scheduler.policy)
    return {
        "nodes": len(scheduler.cluster.nodes),
        "asked": len(timed),
        "answered_by_kueue": len(pairs),
        "same_outcome": len(agreed),
        **{kind: summarise(each) for kind, each in by_outcome.items()},
        "quality": quality.compare(pairs, scheduler.cluster, costs),
        "worse_than_kueue": list(quality.worse_than_kueue(pairs, costs)),
    }


def speedup(times: Mapping[str, Any]) -> float:
    """Kueue's time over ours with the audit, for one decision or for the medians of several."""
    return float(times["kueue_seconds"] / times["audited_seconds"])


def summarise(pairs: Sequence[Pair]) -> dict[str, Any]:
    """The times of each decision, and their medians."""
    return {
        **_medians(pairs),
        "proved": sum(timed.decision.proof.optimal for timed, _ in pairs),
        "used_solver": sum(timed.used_solver for timed, _ in pairs),
        "decisions": [{"workload": pair[1].workload, **_medians([pair])} for pair in pairs],
    }


def _medians(pairs: Sequence[Pair]) -> dict[str, float]:
    search = median(timed.seconds for timed, _ in pairs)
    audited = median(timed.audited_seconds for timed, _ in pairs)
    return {
        "search_seconds": search,
        "audit_seconds": max(0, audited - search),
        "audited_seconds": audited,
        "kueue_seconds": median(answer.seconds for _, answer in pairs),
    }


def ratios(rows: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The ratio of each row and outcome, the least of any one decision, and those that have a target."""
    summaries = {f"{kind}_{row}": rows[row][kind] for row in rows for kind in TIMED_OUTCOMES}
    by_key = {key: speedup(summary) for key, summary in summaries.items()}
    audited = {key: by_key[key] for key in TARGETS if key in by_key}
    return by_key | {
        "worst_case": min(speedup(one) for each in summaries.values() for one in each["decisions"]),
        "audited": audited,
        "missed": [key for key, ratio in audited.items() if ratio < TARGETS[key]],
    }


def print_results(figures: Mapping[str, Any]) -> None:
    print(f"The median time of Kueue {figures['kueue_version']} over ours with the audit:")
    for key, ratio in figures["audited"].items():
        verdict = "MISSED" if key in figures["missed"] else "met"
        print(f"{key:<14}{ratio:>10,.1f}   target {TARGETS[key]:>5,}: {verdict}")
    for row, each in figures["rows"].items():
        answered = each["answered_by_kueue"]
        print(f"{row}: Kueue answered {answered} of {each['asked']}, {each['same_outcome']} with our outcome")
    if recorded := figures["recorded"]:
        print(f"Kueue gave the recorded answer in {recorded['equal']} of {recorded['cases']} cases")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument(
        "--seconds", type=float, default=150, help="the most time that Kueue gets for one row"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", nargs="+", choices=ROWS, help="measure only these, and write no file")
    options = parser.parse_args()
    program, rows = kueue_runner.build(), {}
    with solver_worker() as solve:
        for row in options.rows or ROWS:
            progress(f"measuring {row}")
            rows[row] = measure_row(row, program, solve, options)
    figures = ratios(rows) | {
        "baseline": "kueue",
        "kueue_version": kueue_runner.version(program),
        "seed": options.seed,
        "rows": rows,
        "recorded": None if options.rows else kueue_runner.agreement(program),
    }
    print_results(figures)
    if not options.rows:
        save("peers", figures)
    if worse := [f"{row}: {message}" for row, each in rows.items() for message in each["worse_than_kueue"]]:
        raise SystemExit("\n".join(worse))


if __name__ == "__main__":
    main()
