"""One client of the soak: a scheduler that asks, reserves, evicts, syncs, errs and hangs up at random."""

from collections import Counter, deque
from random import Random

from msgspec.structs import replace

from slicewright import synthetic
from slicewright.client import Client, ServiceError
from slicewright.model import Cluster, Preempt, Shape
from tests.runtime.harness import batch_job, documents, group_pod
from tests.soak.checks import check_snapshot

TEAMS = 3
SHAPES = ("2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4", "4x4x8", "4x8x8")
PRIORITIES = (synthetic.LOW, synthetic.MIDDLE, synthetic.HIGH)
WEIGHTS = {
    "plan": 4000,
    "plan_two_shapes": 30,
    "plan_manifest": 500,
    "reserve": 1500,
    "commit": 600,
    "release": 1200,
    "change_health": 300,
    "run_a_pod": 200,
    "send_rubbish": 300,
    "hang_up": 100,
    "snapshot": 10,
    "explain": 2,
    "defragment": 1,
}
EXPECTED = {
    "reserve": {"ABORTED"},
    "commit": {"FAILED_PRECONDITION"},
    "send_rubbish": {"INVALID_ARGUMENT"},
    "hang_up": {"DEADLINE_EXCEEDED"},
    "explain": {"RESOURCE_EXHAUSTED"},
    "defragment": {"RESOURCE_EXHAUSTED"},
}


class Caller:
    """A client that makes random calls. It uses each name once, so anything kept by name shows as growth."""

    def __init__(self, address: str, fleet: Cluster, seed: int):
        self.counts = Counter()
        self._client, self._impatient = Client(address), Client(address, timeout=0.002)
        self._nodes, self._rng, self._seed = list(fleet.nodes.values()), Random(seed), seed
        self._held = deque()
        self._serial = 0

    def step(self):
        """Make one call or a few."""
        [action] = self._rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
        try:
            getattr(self, action)()
            self.counts[f"{action} OK"] += 1
        except ServiceError as error:
            if error.code.name not in EXPECTED.get(action, ()):
                raise
            self.counts[f"{action} {error.code.name}"] += 1

    def close(self):
        while self._held:
            self.release()
        self._client.close()
        self._impatient.close()

    def plan(self):
        self._client.plan([self._workload() for _ in range(self._rng.choice((1, 1, 1, 3)))])

    def plan_two_shapes(self):
        """Plan a workload of two shapes, which reaches the solver."""
        parts = [self._workload() for _ in range(2)]
        pod_sets = tuple(replace(each.pod_sets[0], name=f"part-{n}") for n, each in enumerate(parts))
        self._client.plan(replace(parts[0], pod_sets=pod_sets, priority=synthetic.HIGH))

    def plan_manifest(self):
        self._client.plan(manifests=batch_job(self._name(), gpus=0))

    def reserve(self):
        if len(self._held) > 2:
            self.release()
        held = self._client.reserve(self._workload(), ttl=self._rng.choice((0.05, 1, 5)))
        if held.expires_at is not None:
            self._held.append(held.decision)

    def commit(self):
        """Commit the latest hold.

        Victims that other callers committed are evicted. Those of the fleet stay, and Commit fails.
        """
        if self._held:
            decision = self._held[-1]
            for victim in decision.outcome.victims if isinstance(decision.outcome, Preempt) else ():
                self._client.release(victim.workload)
            self._client.commit(decision.workload)

    def release(self):
        self._client.release(self._held.popleft().workload if self._held else self._name())

    def change_health(self):
        node = self._rng.choice(self._nodes)
        self._client.sync(documents(replace(node, ready=False)))
        self._client.sync(documents(node))

    def run_a_pod(self):
        pod = group_pod(self._name(), 1, 0, gpus=0)
        self._client.sync(pod)
        self._client.filter(pod["metadata"]["name"])
        self._client.sync(deletions=[pod])

    def send_rubbish(self):
        self._client.sync([batch_job(self._name()), "kind: [unclosed"], replace=True)

    def hang_up(self):
        self._impatient.reserve(self._workload(), ttl=0.05)

    def snapshot(self):
        check_snapshot(self._client.snapshot().manifests)

    def explain(self):
        self._client.explain(self._workload())

    def defragment(self):
        self._client.defragment(Shape(4, 4, 4), budget_ms=100)

    def _name(self):
        self._serial += 1
        return f"soak-{self._seed}-{self._serial}"

    def _workload(self):
        choose = self._rng.choice
        name = f"{choose(synthetic.team_names(TEAMS))}/{self._name()}"
        return synthetic.tpu_workload(
            name, choose(SHAPES), queue=synthetic.LOCAL_QUEUE, priority=choose(PRIORITIES)
        )
