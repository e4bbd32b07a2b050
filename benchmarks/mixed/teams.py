"""The teams of a mixed cluster. Each has a namespace and a ClusterQueue, in a group, in a division."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, count, pairwise
from random import Random

from msgspec.structs import replace

from benchmarks.mixed.history import Job
from benchmarks.mixed.pools import RESOURCES, Pool
from slicewright.model import (
    ClusterQueue,
    Cohort,
    Entity,
    Flavor,
    LocalQueue,
    Namespace,
    Node,
    PodSet,
    Preemption,
    Quota,
    ResourceGroup,
    Topology,
    Workload,
)
from slicewright.model.names import CPU, MEMORY
from slicewright.synthetic import GPU, GPU_LEVELS, LOCAL_QUEUE, NOW, running, team_names
from slicewright.synthetic.labels import GIB
from slicewright.synthetic.mix import CHECKPOINT_SECONDS

PRIORITIES = range(0, 240, 10)

_SMALL_JOB_PRIORITIES, _GANG_PRIORITIES = PRIORITIES[:18], PRIORITIES[10:]
_TOPOLOGY, _ROOT = "datacenter", "everyone"
_TEAMS_PER_GROUP, _DIVISIONS = 7, 3
_UNITS = {GPU: 1, CPU: 1_000, MEMORY: GIB}
_PREEMPTION = Preemption("LowerPriority", "Any", "LowerPriority")

Key = tuple[str, str]
"""A flavor and a resource."""


class Teams:
    """Quotas follow Zipf's law and add up to the cluster. Demand strays from them, so many teams borrow."""

    def __init__(self, teams: int, hardware: Mapping[Pool, Sequence[Node]], rng: Random) -> None:
        self._rng, self._serial, self._names = rng, count(), team_names(teams)
        self._flavors = [Flavor(pool.name, pool.selector, topology=_TOPOLOGY) for pool in hardware]
        sizes = [1 / (rank + 3) for rank in range(teams)]
        self._by_quota = list(accumulate(sizes))
        self._by_demand = list(accumulate(size * 2 ** rng.uniform(-1.7, 1.7) for size in sizes))
        self._lineage: dict[str, tuple[str, ...]] = {}
        for rank, team in enumerate(self._names):
            group = rank % -(-teams // _TEAMS_PER_GROUP)
            self._lineage[team] = (team, f"group-{group}", f"division-{group % _DIVISIONS}", _ROOT)
        # Both hold the totals of cohorts too.
        self._nominal: dict[Key, Counter[str]] = defaultdict(Counter)
        self._used: dict[Key, Counter[str]] = defaultdict(Counter)
        for pool, nodes in hardware.items():
            for resource, unit in _UNITS.items():
                units = sum(node.allocatable.get(resource, 0) for node in nodes) // unit
                cuts = (round(units * each / self._by_quota[-1]) for each in (0, *self._by_quota))
                for team, (low, high) in zip(self._names, pairwise(cuts), strict=True):
                    self._add(self._nominal[pool.name, resource], team, (high - low) * unit)

    def draw_by_quota(self) -> str:
        return self._rng.choices(self._names, cum_weights=self._by_quota)[0]

    def draw_by_demand(self) -> str:
        return self._rng.choices(self._names, cum_weights=self._by_demand)[0]

    def draw_priority(self, pods: PodSet) -> int:
        """Gangs tend to outrank small jobs, so a preemptor meets many cheap victims and a few dear ones."""
        return self._rng.choice(_GANG_PRIORITIES if pods.topology.levels else _SMALL_JOB_PRIORITIES)

    def borrowers(self, pool: Pool) -> dict[str, int]:
        """The teams that borrow GPUs, as their group and division do, with the least of those amounts.

        If there is none, it is the team that comes nearest.
        """
        used, nominal = self._used[pool.name, GPU], self._nominal[pool.name, GPU]
        over = {
            team: min(used[each] - nominal[each] for each in lineage[:-1])
            for team, lineage in self._lineage.items()
        }
        return {team: gpus for team, gpus in over.items() if gpus > 0} or {max(over, key=over.__getitem__): 1}

    def submit(self, family: str, team: str, priority: int, *pod_sets: PodSet, at: int = NOW) -> Workload:
        name = f"{family}-{next(self._serial)}"
        queued_at = at - self._rng.randrange(1, 3600)
        return Workload(f"{team}/{name}", pod_sets, LOCAL_QUEUE, priority, queued_at, uid=name)

    def start(self, job: Job) -> Workload:
        """Give the job to a team. Half of all jobs save checkpoints, and most declare a time limit."""
        rng, team, age = self._rng, self.draw_by_demand(), NOW - job.start
        workload = self.submit("run", team, self.draw_priority(job.pods), job.pods, at=job.start)
        if rng.random() < 0.75:
            workload = replace(workload, max_run_seconds=2 * (job.end - job.start))
        for resource, amount in job.pods.requests:
            self._add(self._used[job.pool.name, resource], team, amount * job.pods.count)
        saved_at = NOW - age % CHECKPOINT_SECONDS if rng.random() < 0.5 else None
        return running(
            workload,
            job.nodes,
            since=job.start,
            checkpoint_at=saved_at,
            cluster_queue=team,
            flavor=job.pool.name,
        )

    def queues(self) -> Iterator[Entity]:
        """Yield Kueue's objects. Start the jobs first, as the lending limits leave room for them."""
        yield from (Topology(_TOPOLOGY, GPU_LEVELS), *self._flavors, Cohort(_ROOT))
        parents = {child: parent for each in self._lineage.values() for child, parent in pairwise(each[1:])}
        yield from (Cohort(child, parent) for child, parent in parents.items())
        groups = (ResourceGroup(RESOURCES, tuple(flavor.name for flavor in self._flavors)),)
        # Lending limits may hold back half of the quota that nobody uses.
        idle = {key: (each[_ROOT] - self._used[key][_ROOT]) // 2 for key, each in self._nominal.items()}
        for rank, team in enumerate(self._names):
            quotas = tuple(self._quota(team, key, idle if rank % 3 == 1 else None) for key in self._nominal)
            yield Namespace(team, {"kubernetes.io/metadata.name": team})
            yield ClusterQueue(team, groups, quotas, self._lineage[team][1], _PREEMPTION)
            yield LocalQueue(f"{team}/{LOCAL_QUEUE}", team)

    def _quota(self, team: str, key: Key, idle: dict[Key, int] | None) -> Quota:
        """With `idle`, the team keeps up to half of its quota, and takes the unused part of that from it."""
        nominal, used, unit = self._nominal[key][team], self._used[key][team], _UNITS[key[1]]
        if idle is None:
            return Quota(*key, nominal)
        kept = min(nominal // 2, used + idle[key]) // unit * unit
        idle[key] -= max(0, kept - used)
        return Quota(*key, nominal, lending_limit=nominal - kept)

    def _add(self, totals: Counter[str], team: str, amount: int) -> None:
        for each in self._lineage[team]:
            totals[each] += amount
