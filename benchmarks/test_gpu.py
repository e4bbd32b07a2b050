"""Gangs on 5,000 nodes of 8 GPUs with 95% in use, and one preemption of 700 victims."""

import pytest

from benchmarks import scenarios
from benchmarks.conftest import Measure, Question
from benchmarks.scenarios import GPU_NODES, busy_gpu_cluster
from benchmarks.timing import Session
from slicewright.core.scheduler import Scheduler
from slicewright.core.solver import Solve
from slicewright.model import Entity, Policy, Preempt, Wait, Workload
from slicewright.model.names import BLOCK_LABEL
from slicewright.synthetic import HIGH, LOCAL_QUEUE, SUBBLOCK_LABEL, gpu_workload

GANG_NODES = 64
IN_ONE_BLOCK = gpu_workload("any/block", GANG_NODES, required=BLOCK_LABEL)
CLOSE_TOGETHER = gpu_workload("any/near", GANG_NODES, preferred=SUBBLOCK_LABEL)
SEEDS = range(3)


def ask(clusters: list[list[Entity]], gangs: list[Workload], kind: str, solve: Solve) -> list[Question]:
    sessions = [Session(Scheduler(Policy(), entities), solve) for entities in clusters]
    return [
        (each, asked) for each in sessions for asked in getattr(scenarios.ask(each.scheduler, gangs), kind)
    ]


def with_room_in_a_block(seed: int) -> list[Entity]:
    """At 95% a block seldom has room, so this is a fuller cluster just after such a gang has ended."""
    entities = busy_gpu_cluster(seed, fill=0.95 + GANG_NODES / GPU_NODES)
    ended = next(
        each for each in entities if isinstance(each, Workload) and each.pod_sets[0].count == GANG_NODES
    )
    return [each for each in entities if each is not ended]


def test_fit_in_one_block(measure: Measure, solve: Solve) -> None:
    questions = ask([with_room_in_a_block(seed) for seed in SEEDS], [IN_ONE_BLOCK], "fit", solve)
    decided = measure("GPU, 64 nodes in one block: fit", questions, target_ms=1)
    assert all(each.decision.proof.optimal for each in decided)


def test_fit_in_fewest_racks(measure: Measure, solve: Solve) -> None:
    questions = ask([busy_gpu_cluster(seed) for seed in SEEDS], [CLOSE_TOGETHER], "fit", solve)
    decided = measure("GPU, 64 nodes in the fewest blocks and racks: fit", questions, target_ms=1)
    assert all(each.decision.proof.optimal for each in decided)


def test_preempt_in_one_block(measure: Measure, solve: Solve) -> None:
    questions = ask([busy_gpu_cluster(seed) for seed in range(6)], [IN_ONE_BLOCK], "preempt", solve)
    decided = measure("GPU, 64 nodes in one block: preempt", questions, target_ms=20)
    assert sum(each.decision.proof.optimal for each in decided) >= 0.95 * len(decided)


@pytest.mark.parametrize("evictable", [2000, 700, 699])
def test_700_victims_of_2000_nodes(measure: Measure, solve: Solve, evictable: int) -> None:
    session = Session(Scheduler(Policy(), scenarios.node_jobs(2000, evictable), remember=False), solve)
    gang = gpu_workload("team-a/large", 700, queue=LOCAL_QUEUE, priority=HIGH)
    (decided,) = measure(f"700 of 2,000 nodes, {evictable:,} evictable", [(session, gang)], target_ms=50)
    outcome = decided.decision.outcome
    assert decided.decision.proof.optimal
    if evictable < 700:
        assert isinstance(outcome, Wait)
    else:
        assert isinstance(outcome, Preempt)
        assert len(outcome.victims) == 700
