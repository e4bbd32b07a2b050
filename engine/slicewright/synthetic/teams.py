"""The teams of a synthetic cluster: their queues, and the assignment of workloads to them."""

from collections.abc import Iterator, Sequence
from random import Random
from string import ascii_lowercase
from uuid import UUID

from msgspec.structs import replace

from slicewright.model import (
    ClusterQueue,
    Cohort,
    Entity,
    Flavor,
    LocalQueue,
    Namespace,
    Node,
    Preemption,
    Quota,
    ResourceGroup,
    Topology,
    Workload,
)
from slicewright.synthetic.mix import CHECKPOINT_SECONDS, PRIORITY_MIX, draw, draw_run_seconds
from slicewright.synthetic.workloads import running

COHORT = "fleet"
LOCAL_QUEUE = "main"
"""The name of each team's LocalQueue. The team's namespace and ClusterQueue are named after the team."""

_POLICIES = (
    Preemption("LowerPriority", "Any", "LowerPriority"),
    Preemption("LowerPriority", "Any"),
    Preemption("LowerPriority", "LowerPriority", "LowerPriority"),
    Preemption("LowerPriority", "LowerPriority"),
)
_LONGEST_WAIT_SECONDS = 600


def team_names(count: int) -> list[str]:
    """Return the names of `count` teams: team-a to team-z, and then team-27 onwards."""
    return [f"team-{ascii_lowercase[n] if n < len(ascii_lowercase) else n + 1}" for n in range(count)]


class Teams:
    """Teams with equal quotas in one cohort and unequal demand, so that the later ones borrow.

    With no teams there are no queues, and every workload is in the namespace `default`.
    """

    def __init__(self, count: int, flavor: Flavor, rng: Random, now: int) -> None:
        self._demand = {name: 1 + rank / count for rank, name in enumerate(team_names(count))}
        self._flavor = flavor
        self._rng = rng
        self._now = now

    def queues(
        self, nodes: Sequence[Node], resources: tuple[str, ...], levels: tuple[str, ...]
    ) -> Iterator[Entity]:
        """Yield the Kueue objects that divide the nodes' `resources` equally among the teams."""
        if not self._demand:
            return
        capacity = {each: sum(node.allocatable[each] for node in nodes) for each in resources}
        flavor = self._flavor
        yield from (Topology(flavor.topology, levels), flavor, Cohort(COHORT))
        for rank, team in enumerate(self._demand):
            # Each share is rounded so that the shares add up to the capacity.
            shares = {each: (total + rank) // len(self._demand) for each, total in capacity.items()}
            yield Namespace(team, {"kubernetes.io/metadata.name": team})
            yield ClusterQueue(
                team,
                (ResourceGroup(resources, (flavor.name,)),),
                tuple(Quota(flavor.name, resource, share) for resource, share in shares.items()),
                COHORT,
                _POLICIES[rank % len(_POLICIES)],
            )
            yield LocalQueue(f"{team}/{LOCAL_QUEUE}", team)

    def submit(self, workload: Workload, at: int | None = None) -> Workload:
        """Give a workload a random team, priority and queueing time. Its name must have no namespace yet."""
        team = draw(self._rng, self._demand) if self._demand else ""
        return replace(
            workload,
            name=f"{team or 'default'}/{workload.name}",
            queue=LOCAL_QUEUE if team else "",
            priority=draw(self._rng, PRIORITY_MIX),
            queued_at=(self._now if at is None else at) - self._rng.randrange(_LONGEST_WAIT_SECONDS),
            uid=str(UUID(int=self._rng.getrandbits(128), version=4)),
        )

    def start(self, workload: Workload, nodes: Sequence[str]) -> Workload:
        """Submit a workload in the past, and run it on `nodes`. Half of all workloads checkpoint hourly."""
        age = draw_run_seconds(self._rng)
        checkpoints = self._rng.random() < 0.5 and age > CHECKPOINT_SECONDS
        workload = self.submit(workload, self._now - age)
        return running(
            workload,
            nodes,
            since=self._now - age,
            checkpoint_at=self._now - age % CHECKPOINT_SECONDS if checkpoints else None,
            cluster_queue=workload.namespace if workload.queue else "",
            flavor=self._flavor.name,
        )
