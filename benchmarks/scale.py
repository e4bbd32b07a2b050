"""A benchmark of events, loading and memory as the cluster grows, and of start-up.

Writes build/scale.json.
"""

import gc
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import msgspec
import psutil
from msgspec.structs import replace

from benchmarks import scenarios
from benchmarks.node_dump import write_node_dump
from benchmarks.results import progress, save, write_snapshot
from benchmarks.server import serve
from slicewright import manifests
from slicewright.client import Client
from slicewright.core.scheduler import Scheduler
from slicewright.model import Entity, Node, Policy, Workload
from slicewright.runtime import Engine
from slicewright.synthetic import tpu_fleet, tpu_workload

EVENT_SIZES = (2_304, 64_512)
LOAD_SIZES = (2_304, 16_128, 65_000)
HEAVY_IMPORTS = ("numba", "ortools")
_EVENT_PAIRS = 1_000
_MIB = 2**20

Event = Callable[[], object]


class Events:
    """An engine on a busy fleet, and pairs of events that leave it as it was.

    Objects are sent as JSON text.
    """

    def __init__(self, nodes: int) -> None:
        entities = scenarios.busy_tpu_fleet(nodes)
        self._engine = Engine(Policy())
        self._engine.sync(manifests.read_text(_text(*entities), "fleet"))
        self._rng = Random(0)
        self._nodes = [each for each in entities if isinstance(each, Node) and each.ready]
        # The gangs have one size, since an event costs in proportion to its gang.
        self._gangs = [each for each in entities if isinstance(each, Workload) and each.size == 64]

    def node(self) -> Iterator[Event]:
        """Return two events: a node fails, and comes back."""
        node = self._rng.choice(self._nodes)
        return map(self._upsert, (replace(node, ready=False), node))

    def workload(self) -> Iterator[Event]:
        """Yield two events: a gang of one cube ends, and starts again."""
        gang = self._rng.choice(self._gangs)
        key = manifests.key_of("kueue.x-k8s.io/v1beta2", "Workload", *gang.name.split("/"))
        yield lambda: self._engine.sync(deletions=[key])
        yield self._upsert(gang)

    def time_pair(self, kind: str) -> float:
        events, revision = list(getattr(self, kind)()), self._engine.revision
        start = perf_counter()
        for event in events:
            event()
        elapsed = perf_counter() - start
        assert self._engine.revision == revision + len(events), "an event changed nothing"
        return elapsed / len(events)

    def _upsert(self, entity: Entity) -> Event:
        text = _text(entity)
        return lambda: self._engine.sync(manifests.read_text(text, "event"))


def _text(*entities: Entity) -> bytes:
    return b"".join(manifests.dump_json(manifests.write_objects(entities)))


def event_costs() -> dict[str, Any]:
    fleets = [Events(nodes) for nodes in EVENT_SIZES]
    figures = {}
    for kind in ("node", "workload"):
        # The sizes take turns, so that both meet the same conditions.
        turns = [[fleet.time_pair(kind) for fleet in fleets] for _ in range(_EVENT_PAIRS)]
        small, large = map(median, zip(*turns, strict=True))
        figures[kind] = {"small_seconds": small, "large_seconds": large, "ratio": large / small}
    return figures


class _Metadata(msgspec.Struct):
    name: str
    labels: dict[str, str]


class _Item(msgspec.Struct):
    metadata: _Metadata


class _NamesAndLabels(msgspec.Struct):
    items: list[_Item]


def _decode_whole(path: Path) -> object:
    return msgspec.json.decode(path.read_bytes())


def _decode_labels(path: Path) -> object:
    return msgspec.json.decode(path.read_bytes(), type=_NamesAndLabels)


def _load(path: Path) -> object:
    return Scheduler(Policy(), manifests.load([path]).entities)


def _time_reader(read: Callable[[Path], object], path: Path) -> float:
    if read is not _load:
        gc.disable()  # The collector would more than double msgspec's time, which would flatter ours.
    start = perf_counter()
    kept = read(path)  # noqa: F841 - freeing it is not part of reading.
    return perf_counter() - start


def _in_fresh_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def loading(path: Path, nodes: int) -> dict[str, float]:
    readers = {"load": _load, "decode_whole": _decode_whole, "decode_labels": _decode_labels}
    times = {
        f"{name}_seconds": min(_in_fresh_process(_time_reader, read, path) for _ in range(2))
        for name, read in readers.items()
    }
    return {"nodes": nodes, "file_mib": path.stat().st_size / _MIB, **times}


def service_memory(path: Path) -> dict[str, float]:
    """Measure the memory of the service and its children, once it has loaded the file and answered a call."""
    with serve(path) as server, Client(server.grpc_address) as client:
        (decision,) = client.plan([tpu_workload("default/train", "8x16x16")]).decisions
        assert scenarios.outcome(decision) == "fit"
        main = psutil.Process(server.pid)
        resident = sum(each.memory_info().rss for each in (main, *main.children(recursive=True)))
        figures = {"resident_mib": resident / _MIB}
        if (status := Path(f"/proc/{server.pid}/status")).exists():
            figures["peak_mib"] = int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return figures


def start_up(folder: Path) -> dict[str, Any]:
    """Time the `plan` command on one block of eight cubes, with a few workloads to decide."""
    small = write_snapshot(folder / "small.json", tpu_fleet(blocks=1, cubes=8, queues=2, pending=4))
    command = ["-m", "slicewright", "plan", str(small), "-o", "json"]
    times = []
    for _ in range(5):
        start = perf_counter()
        subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
        times.append(perf_counter() - start)
    traced = subprocess.run(
        [sys.executable, "-X", "importtime", *command], check=True, capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in traced.stderr.splitlines()}
    assert "msgspec" in imported, "the import trace was not understood"
    return {"seconds": median(times), "heavy_imports": sorted(imported.intersection(HEAVY_IMPORTS))}


def main() -> None:
    figures: dict[str, Any] = {"events": _in_fresh_process(event_costs), "loading": []}
    progress(f"events: {figures['events']}")
    with TemporaryDirectory() as name:
        dump = Path(name) / "nodes.json"
        for nodes in LOAD_SIZES:
            figures["loading"].append(loading(write_node_dump(dump, nodes), nodes))
            progress(f"loading: {figures['loading'][-1]}")
        figures |= {"memory": service_memory(dump), "start_up": start_up(Path(name))}
    progress(f"memory: {figures['memory']}\nstart-up: {figures['start_up']}")
    save("scale", figures)


if __name__ == "__main__":
    main()
