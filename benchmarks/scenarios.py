"""The clusters that the benchmarks use, and the questions put to them. All are seeded."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, product, zip_longest
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.mixed import mixed_cluster
from benchmarks.mixed.pending import family_of
from slicewright.core.scheduler import Scheduler
from slicewright.model import Decision, Entity, Node, Workload
from slicewright.model.names import BLOCK_LABEL
from slicewright.synthetic import (
    HIGH,
    LOCAL_QUEUE,
    LOW,
    NOW,
    PRIORITY_MIX,
    SHAPE_MIX,
    SUBBLOCK_LABEL,
    draw_run_seconds,
    gpu_cluster,
    gpu_workload,
    running,
    team_names,
    tpu_fleet,
    tpu_workload,
)

TPU_SIZES = (2_304, 9_216, 64_512)
GPU_NODES = 5_000
TEAMS = 6
_NODES_PER_BLOCK = 2_304
_MULTISLICE = (
    (24, "2x4x4"),
    (6, "4x4x4"),
    (20, "4x4x4"),
    (40, "4x4x4"),
    (12, "4x4x8"),
    (16, "4x8x8"),
    (3, "8x8x8"),
)

TPU_GANGS = [tpu_workload(f"any/{shape}", shape) for shape in SHAPE_MIX]
GPU_GANGS = [
    *(gpu_workload(f"any/block-{pods}", pods, required=BLOCK_LABEL) for pods in (1, 4, 16, 32, 64, 128)),
    *(gpu_workload(f"any/near-{pods}", pods, preferred=SUBBLOCK_LABEL) for pods in (16, 64)),
]


class Questions(NamedTuple):
    """Pending workloads by what Slicewright answers."""

    fit: list[Workload]
    preempt: list[Workload]
    wait: list[Workload]


def busy_tpu_fleet(nodes: int, seed: int = 0) -> list[Entity]:
    """Whole blocks with 97% of their nodes in use. An INCOMPLETE cube lacks a node, so a few are missing."""
    return tpu_fleet(
        blocks=nodes // _NODES_PER_BLOCK, cubes=144, faults=0.03, fill=0.97, queues=TEAMS, seed=seed
    )


def busy_gpu_cluster(seed: int = 0, fill: float = 0.95) -> list[Entity]:
    return gpu_cluster(nodes=GPU_NODES, fill=fill, queues=TEAMS, seed=seed)


def mixed_questions(seed: int = 0) -> list[Entity]:
    """The mixed cluster, less the family `serving`: Kueue groups only one leader with its workers."""
    entities = mixed_cluster(urgent=8, ordinary=40, seed=seed)
    return [each for each in entities if not (isinstance(each, Workload) and family_of(each) == "serving")]


def multislice_questions(seed: int = 0) -> list[Entity]:
    """A busy TPU fleet, and from four teams an urgent workload of each of the sizes in _MULTISLICE."""
    pending = (
        tpu_workload(f"{team}/{slices}of{shape}-0", shape, slices=slices, priority=HIGH, queue=LOCAL_QUEUE)
        for team in team_names(4)
        for slices, shape in _MULTISLICE
    )
    return [*busy_tpu_fleet(9_216, seed), *pending]


def node_jobs(nodes: int, evictable: int) -> list[Entity]:
    """One queue, and a job on every node. Only `evictable` of them have less than HIGH priority."""
    rng, entities = Random(0), gpu_cluster(nodes=nodes, fill=0, queues=1)
    names = [entity.name for entity in entities if isinstance(entity, Node)]
    for rank, node in enumerate(rng.sample(names, nodes)):
        job = gpu_workload(
            f"team-a/run-{rank}", 1, queue=LOCAL_QUEUE, priority=LOW if rank < evictable else HIGH
        )
        since = NOW - draw_run_seconds(rng)
        entities.append(running(job, [node], since=since, cluster_queue="team-a", flavor="h100"))
    return entities


def outcome(decision: Decision) -> str:
    return type(decision.outcome).__name__.lower()


def ask(scheduler: Scheduler, gangs: Sequence[Workload], most: int | None = None) -> Questions:
    """Submit each gang from every team at every priority, and keep up to `most` of each outcome.

    Gangs take turns, so every one that can have an outcome is among the first with it. Nothing but the
    outcome decides what is kept: not the time taken, and not whether the answer was proved.
    """
    rng = Random(0)
    answered = [
        [(each, outcome(scheduler.decide(each, NOW, explain=False))) for each in _submissions(gang, rng)]
        for gang in gangs
    ]

    def having(wanted: str) -> list[Workload]:
        by_gang = ([workload for workload, got in answers if got == wanted] for answers in answered)
        return list(islice(_in_turn(by_gang), most))

    return Questions(*map(having, Questions._fields))


def _submissions(gang: Workload, rng: Random) -> Iterator[Workload]:
    senders = list(product(team_names(TEAMS), PRIORITY_MIX))
    for team, priority in rng.sample(senders, len(senders)):
        name = f"{team}/new-{gang.name.partition('/')[2]}-p{priority}"
        yield replace(gang, name=name, queue=LOCAL_QUEUE, priority=priority)


def _in_turn(groups: Iterable[list[Workload]]) -> Iterator[Workload]:
    return filter(None, chain.from_iterable(zip_longest(*groups)))
