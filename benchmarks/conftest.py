"""`make bench`: times decisions with pytest-benchmark, and sums them up in build/bench.json."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from typing import Any

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from benchmarks.results import save
from benchmarks.timing import Session, TimedDecision, solver_worker, time_decisions
from slicewright.core.solver import Solve
from slicewright.model import Workload

Question = tuple[Session, Workload]
Measure = Callable[..., list[TimedDecision]]

_LEAST_ROUNDS = 30
_LINES = pytest.StashKey[list[dict[str, Any]]]()


@pytest.fixture(scope="session")
def solve() -> Iterator[Solve]:
    with solver_worker() as in_worker:
        yield in_worker


@pytest.fixture
def measure(benchmark: BenchmarkFixture, pytestconfig: pytest.Config) -> Measure:
    """Audit each decision once, which also warms the index; then time them all equally often.

    `renew` makes the workload that is timed from the one in the question, anew for each round.
    """

    def run(
        title: str,
        questions: Sequence[Question],
        target_ms: float | None = None,
        renew: Callable[[Workload], Workload] = lambda workload: workload,
    ) -> list[TimedDecision]:
        audited = [time_decisions(session, [workload], rounds=1)[0] for session, workload in questions]
        upcoming = cycle(questions)

        def next_question() -> tuple[Question, dict[str, Any]]:
            session, workload = next(upcoming)
            session.disturb()
            return (session, renew(workload)), {}

        passes = max(3, -(-_LEAST_ROUNDS // len(questions)))
        benchmark.pedantic(Session.decide, setup=next_question, rounds=passes * len(questions))  # type: ignore[no-untyped-call]
        if benchmark.stats:
            benchmark.extra_info.update(
                title=title,
                decisions=len(audited),
                proved=sum(each.decision.proof.optimal for each in audited),
                by_kernels=sum(each.proved_by_kernels for each in audited),
                median_seconds=benchmark.stats["median"],
                slowest_seconds=benchmark.stats["max"],
                target_seconds=target_ms and target_ms / 1000,
            )
            pytestconfig.stash.setdefault(_LINES, []).append(benchmark.extra_info)
        return audited

    return run


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    if not (lines := config.stash.get(_LINES, [])):
        return
    terminalreporter.section("decisions")
    for line in lines:
        target = line["target_seconds"]
        met = target and line["median_seconds"] < target
        terminalreporter.line(
            f"{line['title']:<52}{line['median_seconds'] * 1000:>9.3f} ms; of {line['decisions']:>3}, "
            f"{line['proved'] / line['decisions']:>4.0%} proved, "
            f"{line['by_kernels'] / line['decisions']:>4.0%} by kernels alone"
            + (f"; target {target * 1000:g} ms: {'met' if met else 'MISSED'}" if target else "")
        )
    save("bench", {"lines": lines})
