"""Our side of one row of the comparison with Kueue: the slowest decisions, and a profile. Needs no Go."""

import argparse
import cProfile
import pstats
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import peers
from benchmarks.scenarios import outcome
from benchmarks.timing import Session, TimedDecision, solver_worker


def profile(session: Session, decisions: list[TimedDecision]) -> pstats.Stats:
    profiler = cProfile.Profile()
    for timed in decisions * 5:
        session.disturb()
        profiler.runcall(session.decide_and_audit, timed.workload)
    return pstats.Stats(profiler).strip_dirs().sort_stats("tottime")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hotspots", description=__doc__)
    parser.add_argument("row", choices=peers.ROWS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--profile", choices=("fit", "preempt", "wait"), help="profile the decisions of this kind"
    )
    options = parser.parse_args()
    with TemporaryDirectory() as folder, solver_worker() as solve:
        snapshot, names = peers.write_row(options.row, Path(folder), options.seed)
        scheduler, timed = peers.time_ours(options.row, snapshot, names, solve)
        for kind in dict.fromkeys(outcome(each.decision) for each in timed):
            group = [each for each in timed if outcome(each.decision) == kind]
            middle = median(each.audited_seconds for each in group)
            print(f"{kind}: median {middle * 1e6:,.0f} µs of {len(group)}, with the audit")
            for each in sorted(group, key=lambda each: -each.audited_seconds)[:5]:
                proof = "proved" if each.decision.proof.optimal else "UNPROVED"
                method = "solver" if each.used_solver else "kernels"
                print(f"{each.audited_seconds * 1e6:>12,.0f} µs  {each.workload.name}  {method}, {proof}")
            if kind == options.profile:
                profile(Session(scheduler, solve), group).print_stats(25)


if __name__ == "__main__":
    main()
