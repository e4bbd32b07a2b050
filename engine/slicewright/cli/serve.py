"""The `slicewright serve` command."""

from __future__ import annotations

import asyncio
import gc
import logging
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
import uvloop
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from slicewright import manifests
from slicewright.cli.inputs import load_policy
from slicewright.cli.options import FILES_HELP, BudgetMs, FairSharing, PolicyFile
from slicewright.model import InputError, Policy
from slicewright.runtime import Engine
from slicewright.service import Access, Listeners, Server
from slicewright.service.access import DEFAULT_GRPC, DEFAULT_HTTP
from slicewright.service.logs import start_logging

if TYPE_CHECKING:
    from slicewright.controller import Controller

_log = logging.getLogger(__name__)

_Files = Annotated[list[str] | None, typer.Argument(metavar="[FILE...]", help=FILES_HELP, show_default=False)]
_Grpc = Annotated[str, typer.Option(metavar="HOST:PORT", help="Where gRPC listens. Port 0 picks a free one.")]
_Http = Annotated[
    str, typer.Option(metavar="HOST:PORT", help="Where the extenders, metrics and the live page listen.")
]
_Kubeconfig = Annotated[Path | None, typer.Option(metavar="FILE", help="Watch and schedule this cluster.")]
_InCluster = Annotated[bool, typer.Option("--in-cluster", help="Watch and schedule the cluster of this pod.")]
_Shadow = Annotated[bool, typer.Option("--shadow", help="In a cluster: decide and log, but write nothing.")]
_Advertise = Annotated[
    str | None, typer.Option(metavar="URL", help="How a standby reaches this replica. Default: --http.")
]
_TlsCert = Annotated[Path | None, typer.Option(metavar="FILE", help="A PEM certificate for both listeners.")]
_TlsKey = Annotated[Path | None, typer.Option(metavar="FILE", help="Its key.")]
_ClientCa = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Admit callers with a certificate from this authority.")
]
_TokenFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Admit callers with this token.")]
_Insecure = Annotated[
    bool, typer.Option("--insecure", help="Listen beyond loopback without TLS or credentials.")
]


@dataclass(frozen=True)
class _LiveCluster:
    kubeconfig: Path | None
    shadow: bool
    advertise: str | None
    policy_file: Path | None


def serve(
    files: _Files = None,
    grpc: _Grpc = DEFAULT_GRPC,
    http: _Http = DEFAULT_HTTP,
    policy: PolicyFile = None,
    fair_sharing: FairSharing = False,
    budget_ms: BudgetMs = None,
    kubeconfig: _Kubeconfig = None,
    in_cluster: _InCluster = False,
    shadow: _Shadow = False,
    advertise: _Advertise = None,
    tls_cert: _TlsCert = None,
    tls_key: _TlsKey = None,
    client_ca: _ClientCa = None,
    token_file: _TokenFile = None,
    insecure: _Insecure = False,
) -> None:
    """Answer schedulers over gRPC and HTTP, until SIGTERM or Ctrl-C.

    The state starts as the objects in FILE and changes by Sync, or comes from a live cluster.
    """
    is_live = kubeconfig is not None or in_cluster
    if bool(files) + (kubeconfig is not None) + in_cluster > 1:
        raise InputError("the state has one source; give only one of FILE, --kubeconfig and --in-cluster")
    if not is_live and (shadow or advertise):
        raise InputError("--shadow and --advertise need a cluster; add --kubeconfig or --in-cluster")
    access = Access(Listeners(grpc, http, tls_cert, tls_key, client_ca, token_file, insecure))
    engine_policy = load_policy(policy, fair_sharing=fair_sharing, budget_ms=budget_ms)
    live = _LiveCluster(kubeconfig, shadow, advertise, policy) if is_live else None
    start_logging()
    uvloop.run(_run(files or [], engine_policy, access, live))


async def _run(files: Sequence[str], policy: Policy, access: Access, live: _LiveCluster | None) -> None:
    registry = CollectorRegistry()
    engine, controller = _watch(live, policy, registry) if live else (_load(files, policy), None)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with engine:
        await engine.solver.warm_up()
        # Freeze what is loaded, or a full collection would walk every module and the fleet during a call.
        gc.collect()
        gc.freeze()
        async with Server(engine, access, registry, controller) as server:
            _log.info(
                "listening: grpc=%s http=%s epoch=%s", server.grpc_address, server.http_address, engine.epoch
            )
            if access.insecure:
                _log.warning("--insecure: strangers may be able to have workloads evicted")
            if controller is None:
                await stop.wait()
            else:
                scheme = "https" if access.http_tls else "http"
                controller.advertise = controller.advertise or f"{scheme}://{server.http_address}"
                await _control_until(stop, controller)
            _log.info("stopping")


def _load(files: Sequence[str], policy: Policy) -> Engine:
    engine = Engine(policy)
    objects = manifests.read_files(files) if files else []
    for warning in (*engine.sync(objects), *engine.scheduler.warnings()):
        _log.warning("%s", warning)
    # Callers compare a hold's expiry with their own clocks, so the service cannot live in the file's time.
    if (taken_at := manifests.snapshot_time(objects)) is not None:
        _log.info(
            "the files were taken at %s; a call decides at the clock's time unless it sets `now`",
            manifests.format_time(taken_at),
        )
    return engine


def _watch(live: _LiveCluster, policy: Policy, registry: CollectorRegistry) -> tuple[Engine, Controller]:
    from slicewright.controller import Controller, LivePolicy

    path = live.policy_file
    rules = LivePolicy() if path is None else manifests.read_policy_section(path, "cluster", LivePolicy)
    if not live.shadow:
        policy = replace(policy, preempt_without_queues=rules.preempt_without_queues)
    engine = Engine(policy)
    return engine, Controller(
        engine,
        rules,
        kubeconfig=live.kubeconfig,
        shadow=live.shadow,
        advertise=live.advertise or "",
        registry=registry,
    )


async def _control_until(stop: asyncio.Event, controller: Controller) -> None:
    """Run the controller until `stop` is set.

    If it fails, so does the command, because a replica that only looks alive stalls the cluster.
    """
    running, stopping = asyncio.create_task(controller.run()), asyncio.create_task(stop.wait())
    await asyncio.wait([running, stopping], return_when=asyncio.FIRST_COMPLETED)
    running.cancel()
    stopping.cancel()
    await asyncio.wait([running, stopping])
    if not running.cancelled():
        running.result()
