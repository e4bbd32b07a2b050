"""One run of the soak test, and its report of what went wrong."""

import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from statistics import median
from tempfile import TemporaryDirectory
from threading import Event

import psutil

from slicewright import synthetic
from slicewright.client import Client
from slicewright.model import Cluster
from tests.runtime.harness import documents
from tests.service.harness import fetch, metric, serve_process, wait_for
from tests.soak.caller import TEAMS, Caller

CUBES = 32
ALLOWED_GROWTH = 1.1
"""The factor by which resident memory may grow, from the second quarter of the run to the last."""


def soak(calls, clients, seed=0):
    """Run the soak and return its figures. `faults` is empty if it passed."""
    fleet = Cluster(synthetic.tpu_fleet(blocks=1, cubes=CUBES, fill=0.7, queues=TEAMS, seed=seed))
    with (
        TemporaryDirectory() as folder,
        serve_process(folder) as served,
        Client(served.grpc_address) as client,
    ):
        client.sync(documents(list(fleet)))
        before, started = sorted(client.snapshot().manifests), time.monotonic()
        callers = [Caller(served.grpc_address, fleet, seed * clients + n) for n in range(clients)]
        memory = _drive(served, callers, calls)
        names = ("grpc_calls", "decisions", "solver_calls", "holds_expired", "audit_failures")
        figures = {name: int(metric(served.http_address, f"{name}_total")) for name in names}
        figures["seconds"] = round(time.monotonic() - started)
        for caller in callers:
            caller.close()
        wait_for(lambda: metric(served.http_address, "holds") == 0)
        is_restored = sorted(client.snapshot().manifests) == before
        served.process.terminate()
        status, log = served.process.wait(60), served.log.read_text()
    quarter = max(1, len(memory) // 4)
    early, late = median(memory[quarter : 2 * quarter] or memory), median(memory[-quarter:])
    faults = {
        "decisions failed their audit": figures["audit_failures"],
        "memory grew": late > ALLOWED_GROWTH * early,
        "with everything released, the state is not as it began": not is_restored,
        f"the server ended with status {status}": status,
        f"the server logged an error:\n{log[-4000:]}": " ERROR " in log,
    }
    return figures | {
        "clients": clients,
        "early_mib": round(early / 2**20, 1),
        "late_mib": round(late / 2**20, 1),
        "actions": dict(sorted(sum((caller.counts for caller in callers), Counter()).items())),
        "faults": [fault for fault, happened in faults.items() if happened],
    }


def _drive(served, callers, calls):
    """Let the callers run until the server has counted `calls`. Return samples of its memory."""
    enough, memory, process = Event(), [], psutil.Process(served.process.pid)

    def run(caller):
        for _ in range(calls):
            if enough.is_set():
                return
            caller.step()

    with ThreadPoolExecutor(len(callers)) as pool:
        running = [pool.submit(run, caller) for caller in callers]
        try:
            while not wait(running, 0.5, FIRST_EXCEPTION).done:
                if len(memory) % 10 == 0:
                    assert fetch(served.http_address, "/")[0] == 200
                memory.append(process.memory_info().rss)
                if metric(served.http_address, "grpc_calls_total") >= calls:
                    break
        finally:
            enough.set()
    for each in running:
        each.result()
    return memory
