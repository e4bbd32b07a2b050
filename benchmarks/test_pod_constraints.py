"""Gangs with pod affinity, spread and exclusive topology on 5,000 busy nodes whose pods have labels."""

from collections.abc import Callable
from itertools import count
from random import Random

import pytest
from msgspec.structs import replace

from benchmarks import scenarios
from benchmarks.conftest import Measure
from benchmarks.scenarios import GPU_NODES, TEAMS
from benchmarks.timing import Session
from slicewright.core.scheduler import Scheduler
from slicewright.core.solver import Solve
from slicewright.model import (
    Entity,
    Flavor,
    Layer,
    Node,
    PodAffinityTerm,
    PodInfo,
    PodSet,
    Policy,
    Requirement,
    SpreadConstraint,
    Workload,
)
from slicewright.model.names import BLOCK_LABEL, HOSTNAME_LABEL, TPU
from slicewright.synthetic import NOW, SUBBLOCK_LABEL, gpu_cluster, gpu_workload
from slicewright.synthetic.labels import POOL_LABEL
from slicewright.synthetic.teams import Teams

Template = Callable[[str], tuple[PodInfo, ...]]
"""Makes the pods of the Job with this name."""

GANG_PODS = 64
NODES_PER_RACK = 128
HOSTS_PER_POOL = 16
SEEDS = range(3)
TARGET_MS = {"fit": 1, "preempt": 20}

_JOB = "batch.kubernetes.io/job-name"
_INDEX = "batch.kubernetes.io/job-completion-index"
_SERVING = (Requirement("app", "In", ("serve",)),)
_NUMBERS = count()

both_outcomes = pytest.mark.parametrize("kind", TARGET_MS)


def labelled(job: str, app: str = "train") -> PodInfo:
    return PodInfo((("app", app), (_JOB, job)))


def own_pods(job: str, key: str) -> tuple[PodAffinityTerm, ...]:
    return (PodAffinityTerm(key, (Requirement(_JOB, "In", (job,)),)),)


def in_one_rack(job: str) -> tuple[PodInfo, ...]:
    terms = {"affinity": own_pods(job, SUBBLOCK_LABEL), "anti_affinity": own_pods(job, HOSTNAME_LABEL)}
    return (replace(labelled(job), **terms),)


def indexed(job: str) -> tuple[PodInfo, ...]:
    (pod,) = in_one_rack(job)
    app, name = pod.labels
    return tuple(replace(pod, labels=(app, (_INDEX, str(rank)), name)) for rank in range(GANG_PODS))


def away_from_serving(job: str) -> tuple[PodInfo, ...]:
    (pod,) = in_one_rack(job)
    serving = PodAffinityTerm(HOSTNAME_LABEL, _SERVING, namespace_selector=())
    return (replace(pod, anti_affinity=(*pod.anti_affinity, serving)),)


def spread_over_blocks(job: str) -> tuple[PodInfo, ...]:
    spread = SpreadConstraint(BLOCK_LABEL, 1, (Requirement(_JOB, "In", (job,)),))
    return (replace(labelled(job), spread=(spread,)),)


def as_new_job(template: Template) -> Callable[[Workload], Workload]:
    """No two Jobs have the same labels, so nothing that is cached by the labels may serve a second one."""

    def renew(workload: Workload) -> Workload:
        pods = template(f"job-{next(_NUMBERS)}")
        return replace(workload, pod_sets=(replace(workload.pod_sets[0], pods=pods),))

    return renew


def with_labels(entity: Entity) -> Entity:
    """Jobs that share a node serve, and the others train. Every gang keeps its pods on different hosts."""
    if not isinstance(entity, Workload):
        return entity
    (spec,), job = entity.pod_sets, entity.name.partition("/")[2]
    pod = labelled(job, "serve" if entity.size < 8 else "train")
    pod = replace(pod, anti_affinity=own_pods(job, HOSTNAME_LABEL)) if spec.count > 1 else pod
    return replace(entity, pod_sets=(replace(spec, pods=(pod,)),))


def without_jobs_on(entities: list[Entity], nodes: set[str]) -> list[Entity]:
    def ends(entity: Entity) -> bool:
        admission = entity.admission if isinstance(entity, Workload) else None
        return admission is not None and not nodes.isdisjoint(admission.assignments[0].nodes)

    return [each for each in entities if not ends(each)]


def gpu_racks(seed: int, kind: str) -> list[Entity]:
    """97% is in use. For a fit, the jobs on half of one rack and on a node of each rack have ended."""
    entities = gpu_cluster(
        nodes=GPU_NODES, nodes_per_rack=NODES_PER_RACK, racks_per_block=4, fill=0.97, queues=TEAMS, seed=seed
    )
    if kind == "fit":
        names = [each.name for each in entities if isinstance(each, Node)]
        first = NODES_PER_RACK * Random(seed).randrange(GPU_NODES // NODES_PER_RACK)
        entities = without_jobs_on(entities, {*names[first : first + GANG_PODS], *names[::NODES_PER_RACK]})
    return list(map(with_labels, entities))


def on_pools(name: str, slices: int) -> Workload:
    exclusive = Layer(POOL_LABEL, HOSTS_PER_POOL)
    return Workload(name, (PodSet("main", slices * HOSTS_PER_POOL, ((TPU, 4),), exclusive=exclusive),))


def static_pools(seed: int, kind: str) -> list[Entity]:
    """Pools of 16 TPU hosts that run jobs of one to four slices. Eight are idle for a fit, and else two."""
    rng, pools = Random(seed), GPU_NODES // HOSTS_PER_POOL
    hosts = [
        [
            Node(name, {HOSTNAME_LABEL: name, POOL_LABEL: f"pool-{pool}"}, {TPU: 4})
            for name in (f"tpu-{pool}-{host}" for host in range(HOSTS_PER_POOL))
        ]
        for pool in range(pools)
    ]
    nodes, teams = (
        [node for pool in hosts for node in pool],
        Teams(TEAMS, Flavor("tpu", topology="pools"), rng, NOW),
    )
    free, started = rng.sample(hosts, pools - (8 if kind == "fit" else 2)), list[Entity]()
    while free:
        slices = min(len(free), rng.choice([1, 1, 1, 2, 4]))
        names = [node.name for _ in range(slices) for node in free.pop()]
        started.append(with_labels(teams.start(on_pools(f"run-{len(started)}", slices), names)))
    return [*nodes, *teams.queues(nodes, (TPU,), (POOL_LABEL, HOSTNAME_LABEL)), *started]


def time_jobs(
    measure: Measure,
    solve: Solve,
    title: str,
    clusters: list[list[Entity]],
    gang: Workload,
    template: Template,
    kind: str,
    target_ms: float | None = None,
) -> float:
    """Time the submissions of the gang that have this kind of outcome, and return the share proved."""
    renew = as_new_job(template)
    sessions = [Session(Scheduler(Policy(), entities), solve) for entities in clusters]
    questions = [
        (each, asked)
        for each in sessions
        for asked in getattr(scenarios.ask(each.scheduler, [renew(gang)]), kind)
    ]
    decided = measure(f"{title}: {kind}", questions, target_ms, renew)
    return sum(each.decision.proof.optimal for each in decided) / len(decided)


# Two of these pods would fit on a node.
HALF_NODES = gpu_workload("any/gang", GANG_PODS, gpus=4)
IN_A_RACK = {
    "64 hosts of one rack, by affinity": in_one_rack,
    "the same, with a label for each rank": indexed,
    "the same, away from serving pods": away_from_serving,
}


@both_outcomes
@pytest.mark.parametrize(
    ("title", "template"), IN_A_RACK.items(), ids=[each.__name__ for each in IN_A_RACK.values()]
)
def test_host_anti_affinity_and_rack_affinity(
    measure: Measure, solve: Solve, title: str, template: Template, kind: str
) -> None:
    clusters = [gpu_racks(seed, kind) for seed in SEEDS]
    proved = time_jobs(measure, solve, f"GPU, {title}", clusters, HALF_NODES, template, kind, TARGET_MS[kind])
    assert proved >= (1 if kind == "fit" else 0.95)


@both_outcomes
def test_spread(measure: Measure, solve: Solve, kind: str) -> None:
    clusters, title = [gpu_racks(seed, kind) for seed in SEEDS], "GPU, 64 pods spread over 10 blocks"
    proved = time_jobs(measure, solve, title, clusters, HALF_NODES, spread_over_blocks, kind)
    assert proved == 1 or kind == "preempt"


@both_outcomes
def test_multislice_on_static_pools(measure: Measure, solve: Solve, kind: str) -> None:
    clusters, title = [static_pools(seed, kind) for seed in SEEDS], "TPU, 4 static pools of 16 hosts"
    proved = time_jobs(
        measure, solve, title, clusters, on_pools("any/gang", 4), lambda job: (labelled(job),), kind
    )
    assert proved >= (1 if kind == "fit" else 0.95)
