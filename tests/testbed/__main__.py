"""`python -m tests.testbed`, which runs the seeded fault test and fails if any seed does."""

import argparse
import os
import sys
from collections import Counter

from tests.testbed.seeded.pool import run_seeds

parser = argparse.ArgumentParser(prog="python -m tests.testbed")
parser.add_argument("--seeds", type=int, default=10_000, help="how many seeds to run")
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--processes", type=int, default=os.cpu_count())
parser.add_argument("--verbose", action="store_true", help="print every change of every seed")
options = parser.parse_args()

failed, counts = [], Counter()
seeds = range(options.first, options.first + options.seeds)
for outcome in run_seeds(seeds, processes=options.processes, verbose=options.verbose):
    counts += outcome.counts
    if outcome.violations:
        failed.append(outcome.seed)
    if outcome.violations or options.verbose:
        print(outcome.report(), flush=True)
print(", ".join(f"{name}: {count}" for name, count in sorted(counts.items())))
print(f"{len(failed)} of {len(seeds)} seeds failed", *failed)
sys.exit(bool(failed))
