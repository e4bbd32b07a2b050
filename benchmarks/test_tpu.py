"""TPU7x placement and preemption in one block of 144 cubes, and in a fleet of four."""

import pytest

from benchmarks import scenarios
from benchmarks.conftest import Measure, Question
from benchmarks.results import RECORDED_CASES
from benchmarks.timing import Session
from slicewright import manifests
from slicewright.core.scheduler import Scheduler
from slicewright.core.solver import Solve
from slicewright.model import Policy
from slicewright.synthetic import NOW

NODES = {"block": 2_304, "fleet": 9_216}
# A tenth of the medians of Kueue v0.19.2 on the recorded cases.
TARGET_MS = {"block": {"fit": 0.66, "preempt": 2.7}, "fleet": {"fit": 2.8, "preempt": 10.9}}
SEEDS = range(3)

pytestmark = [pytest.mark.parametrize("kind", ["fit", "preempt"]), pytest.mark.parametrize("size", NODES)]


def test_generated(measure: Measure, solve: Solve, size: str, kind: str) -> None:
    questions: list[Question] = []
    for seed in SEEDS:
        session = Session(Scheduler(Policy(), scenarios.busy_tpu_fleet(NODES[size], seed)), solve)
        asked = scenarios.ask(session.scheduler, scenarios.TPU_GANGS, most=36)
        questions += [(session, workload) for workload in getattr(asked, kind)]
    decided = measure(f"TPU {size}, generated: {kind}", questions, TARGET_MS[size][kind])
    assert {scenarios.outcome(each.decision) for each in decided} == {kind}


@pytest.mark.skipif(not RECORDED_CASES.is_dir(), reason="needs the folder ../shared beside the repository")
def test_recorded(measure: Measure, solve: Solve, size: str, kind: str) -> None:
    questions: list[Question] = []
    for path in sorted(RECORDED_CASES.glob(f"{size}-*.json.gz")):
        scheduler = Scheduler(Policy(), manifests.load([path]).entities)
        session = Session(scheduler, solve)
        pending = scheduler.pending()
        questions += [
            (session, each) for each in pending if scenarios.outcome(scheduler.decide(each, NOW)) == kind
        ]
    decided = measure(f"TPU {size}, recorded: {kind}", questions, TARGET_MS[size][kind])
    assert sum(each.proved_by_kernels for each in decided) >= 0.9 * len(decided)
