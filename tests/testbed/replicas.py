"""Replicas of the real Controller and Engine, and the Service through which the scheduler reaches them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
from prometheus_client import CollectorRegistry

from slicewright.controller import Controller, LivePolicy
from slicewright.core.solver import Problem, Solution, solve
from slicewright.kube.api import Api
from slicewright.model import Policy
from slicewright.runtime import Engine
from slicewright.service.extenders.kube_scheduler import KubeScheduler
from slicewright.service.failures import describe_failure
from tests.testbed import clock
from tests.testbed.api_server import ApiServer
from tests.testbed.stand_ins.scheduler import ExtenderError

_log = logging.getLogger(__name__)


class Replica:
    """One process of `slicewright serve`. Its solver runs in this process, and takes no virtual time."""

    def __init__(self, name: str, connection, policy: Policy, rules: LivePolicy, *, shadow: bool) -> None:
        self.name, self.connection = name, connection
        self.engine = Engine(policy, clock=clock.now)
        self.engine.solver.solve = self._solve
        self.solver_seconds = 0.0
        """How long each call of the solver takes."""
        self.is_alive = True
        self._registry = CollectorRegistry()
        self.controller = Controller(
            self.engine, rules, kubeconfig=Path(name), shadow=shadow, advertise=name, registry=self._registry
        )
        self._extender = KubeScheduler(self.engine, self.controller)
        self._calls: dict[asyncio.Task, None] = {}
        self.task = asyncio.create_task(self._run())

    def leads(self) -> bool:
        return self.is_alive and self._registry.get_sample_value("slicewright_leading") == 1

    def metric(self, name: str, **labels: str) -> float:
        samples = (sample for family in self._registry.collect() for sample in family.samples)
        named = (each for each in samples if each.name == f"slicewright_{name}")
        return sum(each.value for each in named if labels.items() <= each.labels.items())

    def kill(self) -> None:
        """End it as SIGKILL would: it makes no further call, and the Lease has to run out."""
        self.connection.is_closed = True  # Its watches end with its tasks, so that it logs no last words.
        self._cancel()

    async def stop(self) -> None:
        """End it as SIGTERM would."""
        self._cancel()
        await asyncio.wait([self.task])
        self.connection.close()

    async def call(self, verb: str, request: dict) -> dict:
        """Answer an extender call. A caller that hangs up cancels it, as it does over HTTP."""
        if not self.is_alive:
            raise ExtenderError("connection refused")
        handler = getattr(self._extender, verb.replace("-", "_"))
        call = asyncio.create_task(handler(msgspec.json.encode(request)))
        self._calls[call] = None
        try:
            await asyncio.wait([call])
        finally:
            del self._calls[call]
            call.cancel()
        if call.cancelled():
            raise ExtenderError("connection reset")
        if error := call.exception():
            raise ExtenderError(f"HTTP status {describe_failure(error, verb).status}")
        return call.result()

    def _cancel(self) -> None:
        if self.is_alive:
            self.is_alive = False
            for task in (*self._calls, self.task):
                task.cancel()

    async def _run(self) -> None:
        try:
            async with self.engine:
                await self.controller.run()
        except Exception:
            _log.exception("%s crashed", self.name)
            self.kill()

    async def _solve(self, problem: Problem) -> Solution:
        await asyncio.sleep(self.solver_seconds)
        return solve(problem)


class Service:
    """The replicas. A call goes to each ready one in turn, and a standby forwards it to the leader."""

    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self.replicas: dict[str, Replica] = {}
        self.on_start: Callable[[Replica], None] = lambda replica: None
        """It is given each new replica, before that has made a call."""
        self._turn = 0

    @property
    def alive(self) -> list[Replica]:
        return [each for each in self.replicas.values() if each.is_alive]

    @property
    def leader(self) -> Replica | None:
        return next((each for each in self.alive if each.leads()), None)

    def start(self, policy: Policy, rules: LivePolicy, *, shadow: bool = False) -> Replica:
        name = f"replica-{len(self.replicas)}"
        self.replicas[name] = replica = Replica(
            name, self._server.connect(name), policy, rules, shadow=shadow
        )
        self.on_start(replica)
        return replica

    @asynccontextmanager
    async def connect(self, kubeconfig: Path) -> AsyncIterator[Api]:
        """Stand in for `kube.api.connect`. The kubeconfig's name is that of the connection."""
        replica = self.replicas.get(kubeconfig.name)
        yield (replica.connection if replica else self._server.connect(kubeconfig.name)).api

    async def call(self, verb: str, request: dict) -> dict:
        if not (ready := [each for each in self.alive if each.controller.ready]):
            raise ExtenderError("connection refused")
        self._turn += 1
        called = ready[self._turn % len(ready)]
        return await self.replicas.get(called.controller.leader_address, called).call(verb, request)
