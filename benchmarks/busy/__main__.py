"""Measures Slicewright on busy clusters, with and without fair sharing. Writes build/busy.json."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import scenarios, tables
from benchmarks.busy import calls, library
from benchmarks.busy.targets import POLICIES
from benchmarks.mixed import mixed_cluster
from benchmarks.results import machine, progress, save, write_snapshot
from benchmarks.timing import solver_worker
from slicewright.core.solver import Solve
from slicewright.model import Policy

_POLICIES = {name: Policy(fair_sharing=name == "fair") for name in POLICIES}

ByPolicy = dict[str, dict[str, float]]


def measure(seed: int, solve: Solve) -> Iterator[tuple[str, ByPolicy]]:
    """Yield the name of each run with its figures. Only one cluster is in memory at a time."""
    entities = mixed_cluster(urgent=8, ordinary=40, seed=seed)
    yield "mixed_1000", {name: library.decisions(entities, each, solve) for name, each in _POLICIES.items()}

    entities = scenarios.multislice_questions(seed)
    yield "multislice", {name: library.decisions(entities, each, solve) for name, each in _POLICIES.items()}

    entities = mixed_cluster(fill=1, backlog=10_000, seed=seed)
    yield "backlog", {name: library.passes(entities, each, solve) for name, each in _POLICIES.items()}

    entities = mixed_cluster(nodes=5_000, queues=500, urgent=8, ordinary=40, backlog=1_000, seed=seed)
    yield "mixed_5000", {name: library.decisions(entities, each, solve) for name, each in _POLICIES.items()}

    with TemporaryDirectory() as folder:
        snapshot = write_snapshot(Path(folder) / "cluster.json", entities)
        # Collecting this process's garbage would delay its Pings.
        del entities
        yield "service", {name: calls.service(snapshot, each) for name, each in _POLICIES.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.busy", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed, runs = parser.parse_args().seed, {}
    with solver_worker() as solve:
        for name, figures in measure(seed, solve):
            progress(f"measured {name}")
            runs[name] = figures
    print(tables.busy({"runs": runs, "machine": machine()}))
    save("busy", {"seed": seed, "runs": runs})


if __name__ == "__main__":
    main()
