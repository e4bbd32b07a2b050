"""The measures that are taken by a client of `slicewright serve`."""

import json
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from random import Random
from statistics import median
from time import perf_counter

import psutil

from benchmarks.mixed.pools import TRAINING
from benchmarks.server import serve
from slicewright.client import Client
from slicewright.model import Fit, Policy, Workload
from slicewright.synthetic import LOCAL_QUEUE, NOW

_RESERVATIONS = 100
_PING_EVERY_SECONDS = 0.02
_TIMEOUT_SECONDS = 300
_MIB = 2**20


def service(snapshot: Path, policy: Policy) -> dict[str, float]:
    settings = snapshot.with_name("policy.json")
    settings.write_text(json.dumps({"fairSharing": policy.fair_sharing}))
    with (
        serve(snapshot, policy=settings) as server,
        Client(server.grpc_address, timeout=_TIMEOUT_SECONDS) as client,
    ):
        figures = _reserve_beside_plan(client) | _pings_during_plan(client)
        main = psutil.Process(server.pid)
        return figures | {
            "resident_mib": main.memory_info().rss / _MIB,
            "solver_mib": sum(each.memory_info().rss for each in main.children(recursive=True)) / _MIB,
        }


def _reserve_beside_plan(client: Client) -> dict[str, float]:
    pods, plans, reserves = TRAINING.gpu_pods("main", 1, 1, Random(0)), [], []
    for number in range(_RESERVATIONS):
        workload = Workload(f"team-a/probe-{number}", (pods,), LOCAL_QUEUE, queued_at=NOW)
        start = perf_counter()
        client.plan(workload)
        planned = perf_counter()
        outcome = client.reserve(workload).decision.outcome
        reserves.append(perf_counter() - planned)
        plans.append(planned - start)
        if not isinstance(outcome, Fit):
            raise SystemExit(f"a pod of one GPU must fit for `Reserve` to be timed, but got {outcome}")
        client.release(workload.name)
    plan, reserve = median(plans), median(reserves)
    return {"plan_seconds": plan, "reserve_seconds": reserve, "reserve_over_plan": reserve / plan}


def _pings_during_plan(client: Client) -> dict[str, float]:
    with ThreadPoolExecutor(1) as pool:
        began, planning, pings = perf_counter(), pool.submit(client.plan, now=NOW), []
        while not pings or not planning.done():
            start = perf_counter()
            client.ping()
            pings.append(perf_counter() - start)
            wait([planning], _PING_EVERY_SECONDS)
        return {
            "planned": len(planning.result().decisions),
            "plan_of_all_seconds": perf_counter() - began,
            "longest_ping_ms": 1000 * max(pings),
        }
