"""A seeded generator of busy clusters on which several kinds of node, job and team meet.

`pools` has the hardware, `history` starts and ends jobs on it for some hours, `teams` owns the jobs and has
the quotas, and `pending` has the workloads that wait.
"""

from random import Random

from benchmarks.mixed import history, pending, pools
from benchmarks.mixed.teams import Teams
from slicewright.model import Entity

__all__ = ["mixed_cluster"]


def mixed_cluster(
    *,
    nodes: int = 1_000,
    queues: int = 50,
    fill: float = 0.97,
    urgent: int = 0,
    ordinary: int = 0,
    backlog: int = 0,
    seed: int = 0,
) -> list[Entity]:
    """Generate a cluster in which up to the share `fill` of the working GPUs is in use.

    Its pending workloads are `urgent` of each of the families, `ordinary` ones like those that run, and a
    `backlog` that has little right to start. Their numbers do not change what runs.
    """
    rng = Random(seed)
    hardware = {pool: pools.nodes_of(pool, nodes, rng) for pool in pools.POOLS}
    teams = Teams(queues, hardware, rng)
    started = [
        teams.start(job)
        for pool, members in hardware.items()
        for job in history.surviving_jobs(pool, members, fill, rng)
    ]
    every_node = [node for members in hardware.values() for node in members]
    return [
        *every_node,
        *(pod for node in every_node for pod in pools.daemon_pods(node)),
        *teams.queues(),
        *started,
        *pending.ordinary(teams, ordinary, rng),
        *pending.urgent(teams, urgent, rng),
        *pending.backlog(teams, backlog, rng),
    ]
