"""Histories small enough to work out by hand, replayed through the real Scheduler with the audit on."""

import pytest
from msgspec.structs import replace

from slicewright.core.preemption.history import EvictionHistory
from slicewright.model import Policy
from slicewright.simulation.attempt_table import AttemptTable
from slicewright.simulation.backlog import Backlog
from slicewright.simulation.goals import as_kueue
from slicewright.simulation.hardware import GpuNodes, TpuBlocks
from slicewright.simulation.history import EndReason
from slicewright.simulation.jobs import HOUR, Fault, Job
from slicewright.simulation.metrics import summarise
from slicewright.simulation.replay import _Replay, replay
from slicewright.simulation.scenario import Scenario, Timing
from slicewright.simulation.scenario_spec import ScenarioSpec
from tests.scheduling import waits

PATIENT = Policy(budget_ms=60_000)


def job(name, at, hours, size=64, priority=0, queue="", limit=None):
    return Job(
        name, round(at * HOUR), round(hours * HOUR), size, priority, queue, limit and round(limit * HOUR)
    )


def scenario(*jobs, cubes=1, hardware=None, faults=(), quotas=None, hours=10, **timing):
    hardware = hardware or TpuBlocks(cubes=cubes)
    jobs = [hardware.round_up(each) for each in jobs]
    timing = Timing(**{"restart_seconds": 0} | timing)
    return Scenario("test", hardware, jobs, hours * HOUR, quotas or {}, timing, faults)


def play(case, **knobs):
    """Replay a scenario. Return each job's attempts as (from, until) in hours, and the run's results."""
    history = replay(case, replace(PATIENT, **knobs), audited=True)
    stays = {}
    for attempt in history.attempts:
        stays.setdefault(case.jobs[attempt.job].name, []).append((attempt.start / HOUR, attempt.end / HOUR))
    return stays, summarise(case, [history]).runs[0]


def test_equals_wait_their_turn_and_completion_counts_from_arrival():
    stays, run = play(scenario(job("a", 0, 2), job("b", 1, 2), job("c", 1.5, 1)))
    assert stays == {"a": [(0, 2)], "b": [(2, 4)], "c": [(4, 5)]}
    assert (run.mean_completion_hours, run.mean_wait_hours) == pytest.approx((8.5 / 3, 3.5 / 3))
    assert (run.utilisation, run.goodput, run.evictions, run.makespan_hours) == (0.5, 0.5, 0, 5)
    assert run.fairness == pytest.approx(6**2 / (3 * (1 + 1.5**2 + 3.5**2)))


@pytest.mark.parametrize(
    ("timing", "end", "lost_hours"),
    [({}, 5.5, 0.5), ({"checkpoint_seconds": 0}, 7.5, 2.5), ({"restart_seconds": 900}, 5.75, 0.75)],
    ids=["from its checkpoint", "from nothing", "after a restart"],
)
def test_a_victim_resumes(timing, end, lost_hours):
    stays, run = play(scenario(job("low", 0, 4), job("high", 2.5, 1, priority=1), **timing))
    assert stays == {"low": [(0, 2.5), (3.5, end)], "high": [(2.5, 3.5)]}
    assert (run.evictions, run.lost_accelerator_hours) == (1, 64 * lost_hours)
    assert (run.goodput, run.utilisation) == pytest.approx((0.5, end / 10))
    assert [(group.name, group.mean_wait_hours) for group in run.by_priority] == [("0", 1), ("1", 0)]
    assert (run.series.evictions[-1], run.series.lost_accelerator_hours[-1]) == (1, 64 * lost_hours)


def test_a_victim_keeps_its_place_in_the_queue():
    stays, _ = play(scenario(job("old", 0, 3), job("new", 0.5, 1), job("high", 1, 1, priority=1)))
    assert (stays["old"], stays["new"]) == ([(0, 1), (2, 4)], [(4, 5)])


@pytest.mark.parametrize(("order", "victim"), [("optimal", "saved"), ("greedy", "young")])
def test_the_scheduler_hears_of_checkpoints(order, victim):
    jobs = job("saved", 0, 9), job("young", 1.5, 9), job("high", 2.25, 1, priority=1)
    stays, _ = play(scenario(*jobs, cubes=2), victim_order=order)
    assert [name for name, each in stays.items() if len(each) > 1] == [victim]


@pytest.mark.parametrize(
    ("knobs", "timing", "start"),
    [
        ({"min_run_seconds": 2 * HOUR}, {}, 2),
        ({"max_unsaved_seconds": HOUR}, {"checkpoint_seconds": 3 * HOUR}, 3),
        ({"max_unsaved_seconds": HOUR}, {"checkpoint_seconds": 0}, 9),
    ],
    ids=["old enough", "saved", "finished"],
)
def test_a_preemptor_starts_the_moment_that_a_shield_ends(knobs, timing, start):
    stays, _ = play(scenario(job("low", 0, 9), job("high", 1.5, 1, priority=1), **timing), **knobs)
    assert stays["high"] == [(start, start + 1)]


@pytest.mark.parametrize(("reuse", "second", "formed"), [(False, (1.25, 2.5), 3), (True, (1.25, 2.25), 2)])
def test_only_a_new_slice_takes_time_to_form(reuse, second, formed):
    jobs = job("a", 0, 1), job("b", 1, 1), job("other shape", 3, 1, size=8)
    stays, run = play(scenario(*jobs, formation_seconds=900, reuse_slices=reuse))
    assert stays == {"a": [(0, 1.25)], "b": [second], "other shape": [(3, 4.25)]}
    assert (run.slices_formed, run.slices_reused) == (formed, 3 - formed)


@pytest.mark.parametrize("reuse", [False, True])
def test_a_fault_stops_a_job_until_the_repair_but_not_a_smaller_one(reuse):
    faults = [Fault(5, round(1.5 * HOUR), 4 * HOUR)]
    stays, run = play(
        scenario(job("cube", 0, 3), job("half", 2, 1, size=32), faults=faults, reuse_slices=reuse)
    )
    assert stays == {"cube": [(0, 1.5), (4, 6)], "half": [(2, 3)]}
    assert (run.fault_interruptions, run.fault_lost_accelerator_hours) == (1, 32)
    assert (run.evictions, run.lost_accelerator_hours) == (0, 0)


def test_a_job_that_can_never_start_is_reported():
    case = scenario(job("cube", 0, 1), job("small", 0, 2, size=4), faults=[Fault(0, 0, None)])
    report = summarise(case, [replay(case, PATIENT)])
    assert (report.runs[0].unfinished_jobs, report.runs[0].mean_completion_hours) == (1, 2)
    assert "never found room" in report.warnings[0]


def test_fragmentation_is_the_free_share_in_partly_used_cubes():
    _, run = play(scenario(job("half", 0, 5, size=32), cubes=2))
    assert run.fragmentation == pytest.approx(32 / 96 / 2)


def test_a_queue_borrows_and_its_lender_takes_back():
    jobs = (
        job("own", 0, 5, 8, queue="a"),
        job("borrowed", 0.75, 5, 8, queue="a"),
        job("lender", 1.75, 1, 8, queue="b"),
    )
    stays, run = play(scenario(*jobs, hardware=GpuNodes(2), quotas={"a": 8, "b": 8}))
    assert stays == {"own": [(0, 5)], "borrowed": [(0.75, 1.75), (2.75, 6.75)], "lender": [(1.75, 2.75)]}
    assert [(group.name, group.evictions) for group in run.by_queue] == [("a", 1), ("b", 0)]


@pytest.mark.parametrize("order", ["optimal", "greedy"])
@pytest.mark.parametrize("shield", [0, 600], ids=["within a second", "over time"])
def test_a_preemption_loop_is_stopped_and_would_otherwise_be_reported(order, shield, monkeypatch):
    """The rival evicts `large` for its share, `small` reclaims its quota, and `large` outranks `small`."""
    jobs = job("large", 0, 2, 6, 2, "a"), job("small", 0, 2, 4, 1, "a"), job("rival", 1, 2, 5, 0, "b")
    case = scenario(*jobs, hardware=GpuNodes(1), quotas={"a": 4, "b": 4})
    policy = replace(PATIENT, fair_sharing=True, victim_order=order, min_run_seconds=shield)
    report = summarise(case, [replay(case, policy, audited=True)])
    assert (report.runs[0].finished_jobs, report.runs[0].evictions, report.warnings) == (3, 3, [])
    monkeypatch.setattr(EvictionHistory, "record", lambda *_: None)
    report = summarise(case, [replay(case, policy, audited=True)])
    assert (report.runs[0].finished_jobs, report.runs[0].preemption_loops > 0) == (3, True)
    assert "evicted each other in a loop" in report.warnings[0]


def test_a_job_behind_one_that_would_close_a_loop_gets_its_turn():
    jobs = job("large", 0, 9, 6, 2, "a"), job("small", 0, 1, 4, 1, "a"), job("rival", 1, 1, 5, 0, "b")
    case = scenario(*jobs, job("twin", 1.5, 1, 5, 0, "b"), hardware=GpuNodes(1), quotas={"a": 4, "b": 4})
    attempts = replay(case, replace(PATIENT, fair_sharing=True)).attempts
    assert min(each.start for each in attempts if each.job == 3) == case.jobs[3].arrival


@pytest.mark.parametrize(("backfill", "start"), [(False, 9), (True, 2)])
def test_backfill_ends_the_starvation_of_a_large_job(backfill, start):
    small = [job(f"small-{n}", n, 2, limit=2) for n in range(8)]
    jobs = small[0], job("large", 0.5, 1, size=128, limit=1), job("short", 0.5, 0.5, limit=0.5), *small[1:]
    stays, _ = play(scenario(*jobs, cubes=2), backfill=backfill)
    assert (stays["short"], stays["large"]) == ([(0.5, 1)], [(start, start + 1)])


TPUS = ScenarioSpec(hardware=TpuBlocks(2, 4), days=1.5, load=1.1)
GPUS = ScenarioSpec(hardware=GpuNodes(8), days=1.5, load=1.1)
MIXES = {
    "default": (TPUS, PATIENT),
    "greedy": (TPUS, as_kueue(PATIENT)),
    "shields": (TPUS, replace(PATIENT, min_run_seconds=600, max_unsaved_seconds=1800)),
    "faults": (replace(TPUS, failure_rate=0.02, repair_hours=3), PATIENT),
    "reuse": (
        replace(TPUS, failure_rate=0.01, timing=Timing(formation_seconds=90, reuse_slices=True)),
        PATIENT,
    ),
    "backfill": (TPUS, replace(PATIENT, backfill=True)),
    "queues": (replace(TPUS, queues=3), PATIENT),
    "fair sharing": (replace(TPUS, queues=3), replace(PATIENT, fair_sharing=True)),
    "GPUs": (replace(GPUS, failure_rate=0.05, repair_hours=3), PATIENT),
    "GPU queues": (replace(GPUS, queues=3), PATIENT),
    "GPU queues with backfill": (replace(GPUS, queues=2), replace(PATIENT, backfill=True)),
}


@pytest.mark.parametrize(("spec", "policy"), MIXES.values(), ids=MIXES)
def test_a_mix_accounts_for_every_accelerator_second(spec, policy):
    case = spec.scenario(seed=1)
    history = replay(case, policy, audited=True)
    table = AttemptTable(case, history)
    assert table.finished.all()
    assert table.evictions.any()
    assert history.unproved_decisions == 0
    kept = ((table.saved_until - table.work_start) * table.size).sum()
    assert kept == sum(each.run_seconds * each.accelerators for each in case.jobs)
    lost = table.lost_to(EndReason.EVICTED).sum() + table.lost_to(EndReason.HOST_FAILED).sum()
    forming = sum(
        (min(a.formed_at, a.end) - a.start) * case.jobs[a.job].accelerators for a in history.attempts
    )
    assert kept + lost + forming == ((table.end - table.start) * table.size).sum()


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize(("spec", "policy"), MIXES.values(), ids=MIXES)
def test_no_job_is_left_waiting_that_the_scheduler_would_start(spec, policy, seed, monkeypatch):
    admit_all = _Replay._admit_all

    def then_ask_about_everyone(self):
        admit_all(self)
        waiting = [self._waiting[job] for job in self._backlog.waiting()]
        self._report_checkpoints()
        turns = self._cluster.scheduler.cycle(waiting, self._now, explain=False)
        assert all(waits(decision) for _, decision in turns)

    monkeypatch.setattr(_Replay, "_admit_all", then_ask_about_everyone)
    assert replay(spec.scenario(seed), policy).attempts


@pytest.mark.parametrize("mix", [name for name, (spec, _) in MIXES.items() if not spec.queues])
def test_in_one_queue_asking_about_every_job_changes_nothing(mix, monkeypatch):
    spec, policy = MIXES[mix]
    case = spec.scenario(seed=1)
    history = replay(case, policy)
    monkeypatch.setattr(Backlog, "jobs_to_decide", Backlog.waiting)
    assert replay(case, policy).attempts == history.attempts
