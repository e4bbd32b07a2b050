"""The cluster side of `serve`."""

import asyncio
import resource
from contextlib import suppress
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry

from slicewright.controller.actuators.extender import LiveVerbs
from slicewright.controller.actuators.shadow import Shadow
from slicewright.controller.live import Live
from slicewright.controller.metrics import Metrics
from slicewright.controller.policy import LivePolicy
from slicewright.kube.api import connect
from slicewright.runtime import Engine

_OPEN_FILES = 65_536


class Controller:
    def __init__(
        self,
        engine: Engine,
        rules: LivePolicy,
        *,
        kubeconfig: Path | None,
        shadow: bool,
        advertise: str,
        registry: CollectorRegistry,
    ) -> None:
        """Without a kubeconfig, it uses the service account of its pod."""
        self.advertise = advertise
        self._kubeconfig = kubeconfig
        self._mode = mode = Shadow(engine) if shadow else Live(engine, rules)
        self.verbs: Shadow | LiveVerbs = mode if isinstance(mode, Shadow) else mode.verbs
        source = mode if isinstance(mode, Shadow) else mode.roster
        self._mirror = source.mirror
        self._metrics = metrics = Metrics(registry, source.mirror, engine.cluster)
        metrics.gauge(
            "unreadable_objects", "Objects that are set aside.", lambda: len(source.feed.unreadable)
        )
        if isinstance(mode, Shadow):
            mode.export(metrics)
        else:
            metrics.gauge("leading", "1 while this replica schedules.", lambda: mode.leader is not None)

    @property
    def ready(self) -> bool:
        """A standby is ready too: it passes calls on."""
        return self._mode.is_ready

    @property
    def leader_address(self) -> str:
        """Where extender calls should go instead; empty if they are answered here."""
        return self._mode.lease.leader_address if isinstance(self._mode, Live) and self._mode.lease else ""

    async def bind(self, pod: str, uid: str, node: str) -> str:
        return await self.verbs.bind(pod, uid, node)

    async def run(self) -> None:
        mode = self._mode
        _allow_many_connections()
        asyncio.get_running_loop().set_exception_handler(_report)
        async with connect(self._kubeconfig) as api, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._mirror.run(api))
            tasks.create_task(
                mode.run() if isinstance(mode, Shadow) else mode.run(api, self._metrics, self.advertise)
            )


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop calls it fatal when data arrives for a TLS connection that has just been closed."""
    if "the handler is closed" not in str(context.get("exception")):
        loop.default_exception_handler(context)


def _allow_many_connections() -> None:
    """Each held bind call is a connection, and a container may start with room for 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
