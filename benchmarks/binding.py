"""Pods bound a second on 2,304 nodes, beside the stock scheduler. Writes build/binding.json."""

import argparse
import statistics
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.results import progress, save
from tests.e2e import objects
from tests.e2e.control_plane import control_plane
from tests.e2e.kube import JOBS, PODS, Kube, Watcher
from tests.e2e.programs import eventually
from tests.e2e.release import Release

CUBES = 144
PODS_IN_GANG = 192
TARGET = 0.7
_SETTLE_SECONDS = 2


def gang(name: str) -> dict:
    """Return a Job that asks for whole cubes in one block.

    It needs no Slice, as forming one is GKE's time.
    """
    annotations = {
        f"{objects.KUEUE}/podset-required-topology": objects.BLOCK,
        f"{objects.KUEUE}/podset-slice-required-topology": objects.CUBE,
        f"{objects.KUEUE}/podset-slice-size": "16",
    }
    return objects.job(name, PODS_IN_GANG, objects.template(objects.TPU, 4, annotations=annotations))


def bind(kube: Kube, name: str) -> dict:
    """Time one Job from its creation until its last pod is bound, then remove it."""
    nodes: dict[str, str] = {}
    all_bound = threading.Event()

    def on_change(pod: dict) -> None:
        if node := pod["spec"].get("nodeName"):
            nodes[pod["metadata"]["name"]] = node
            if len(nodes) == PODS_IN_GANG:
                all_bound.set()

    pods = Watcher(kube, PODS, on_change)
    began = time.perf_counter()
    kube.create(gang(name))
    if not all_bound.wait(300):
        raise SystemExit(f"only {len(nodes)} pods of {name} were bound")
    seconds = time.perf_counter() - began
    kube.delete(f"{JOBS}/{name}")
    kube.delete(PODS, gracePeriodSeconds=0)
    eventually(lambda: not pods.objects, "its pods are gone")
    pods.stop()
    time.sleep(_SETTLE_SECONDS)
    cubes = {node.rpartition("-")[0] for node in nodes.values()}
    return {"pods_per_second": PODS_IN_GANG / seconds, "cubes": len(cubes)}


def make_stock(config: dict) -> None:
    """Reset a scheduler's configuration to the defaults, but for its name and its client's rate limit."""
    for key in ("extenders", "percentageOfNodesToScore"):
        del config[key]
    del config["profiles"][0]["plugins"]


def measure(folder: Path, rounds: int) -> dict[str, list[dict]]:
    """Time the stock scheduler and Slicewright in turn, each alone.

    A process's first gang only warms it up.
    """
    runs: dict[str, list[dict]] = {"stock": [], "slicewright": []}
    with control_plane(folder, for_tests=False) as plane:
        progress(f"creating {16 * CUBES:,} nodes")
        plane.kube.create_all(objects.block("a", CUBES))
        release = Release(plane, folder)
        release.install({})
        try:
            for turn in range(rounds):
                for side, found in runs.items():
                    service = release.start_service() if side == "slicewright" else None
                    release.start_scheduler(service, None if service else make_stock)
                    found += [bind(plane.kube, f"{side}-{turn}-{number}") for number in range(3)][1:]
                    progress(f"{side}: {found[-2:]}")
                    release.stop()
        finally:
            release.stop()
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="each times two gangs on each side")
    rounds = parser.parse_args().rounds
    with TemporaryDirectory() as folder:
        runs = measure(Path(folder), rounds)
    rates = {side: statistics.median(run["pods_per_second"] for run in found) for side, found in runs.items()}
    ratio = rates["slicewright"] / rates["stock"]
    for side, found in runs.items():
        print(f"{side:<12}{rates[side]:>6.0f} pods/s on {sorted({run['cubes'] for run in found})} cubes")
    print(f"ratio       {ratio:>6.2f} (target: at least {TARGET})")
    save("binding", {"ratio": ratio, "target": TARGET, "pods_per_second": rates, "runs": runs})


if __name__ == "__main__":
    main()
