"""StrictFIFO and backfill, for callers that reserve one workload at a time."""

from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from slicewright.model import Fit, Policy, Wait, WaitCode
from slicewright.model.names import CPU
from tests.builders import GPU, NOW, job, pods, queue, rack, running
from tests.runtime.harness import engine_with, objects

BUSY = running(job("busy", max_run_seconds=130), ["r1"], age=100)
GANG = job("gang", pods(2), queued_at=NOW - 10, max_run_seconds=500)
SHORT = job("short", queued_at=NOW, max_run_seconds=15)
LONG = job("long", queued_at=NOW, max_run_seconds=60)


def outcome_or_code(decision):
    return Fit if isinstance(decision.outcome, Fit) else decision.outcome.reasons[0].code


@pytest.fixture(params=["synced", "told to wait"])
async def backfilling(request, clock):
    """Two nodes, of which one is busy for 30 s more, and a gang that waits for both."""
    engine = engine_with(clock, rack("r"), BUSY, policy=Policy(backfill=True))
    if request.param == "synced":
        engine.sync(objects(GANG))
    else:
        await engine.reserve(GANG)
    return engine


async def test_only_a_job_that_ends_in_time_backfills(backfilling):
    assert outcome_or_code((await backfilling.reserve(LONG)).decision) is WaitCode.RESERVED_FOR_EARLIER
    assert outcome_or_code((await backfilling.reserve(SHORT)).decision) is Fit


async def test_reserved_quota_does_not_give_way_to_an_earlier_workload(backfilling):
    assert outcome_or_code((await backfilling.reserve(replace(LONG, quota_reserved=True))).decision) is Fit


async def test_plan_says_what_reserve_would_unless_each_is_alone(backfilling):
    [single] = (await backfilling.plan([LONG])).decisions
    both = (await backfilling.plan([LONG, SHORT])).decisions
    [alone] = (await backfilling.plan([LONG], each=True)).decisions
    assert outcome_or_code(single) is WaitCode.RESERVED_FOR_EARLIER
    assert {each.workload: outcome_or_code(each) for each in both} == {
        LONG.name: outcome_or_code(single),
        SHORT.name: Fit,
    }
    assert outcome_or_code(alone) is Fit


async def test_backfill_is_off_by_default(clock):
    engine = engine_with(clock, rack("r"), BUSY, GANG)
    assert outcome_or_code((await engine.reserve(LONG)).decision) is Fit


@pytest.mark.parametrize("how", ["released", "expired"])
async def test_a_place_in_the_wait_queue_ends(clock, how):
    engine = engine_with(clock, rack("r"), BUSY, policy=Policy(backfill=True))
    await engine.reserve(GANG, ttl=5)
    if how == "released":
        assert engine.release(GANG.name)
    else:
        clock.time += 5
    assert outcome_or_code((await engine.reserve(LONG)).decision) is Fit


async def test_asking_again_does_not_send_a_workload_to_the_back(clock):
    engine = engine_with(clock, rack("r"), BUSY, policy=Policy(backfill=True))
    await engine.reserve(GANG)
    await engine.reserve(replace(GANG, queued_at=NOW + 1))
    assert outcome_or_code((await engine.reserve(LONG)).decision) is WaitCode.RESERVED_FOR_EARLIER


async def test_strict_fifo_holds_back_its_own_queue_only(clock):
    engine = engine_with(clock, rack("r"), queue("strict", {GPU: 8}, strict_fifo=True), queue("b", {GPU: 8}))
    await engine.reserve(replace(GANG, queue="strict"))
    behind = await engine.reserve(replace(LONG, queue="strict"))
    assert outcome_or_code(behind.decision) is WaitCode.BEHIND_QUEUE_HEAD
    assert outcome_or_code((await engine.reserve(replace(SHORT, queue="b"))).decision) is Fit


async def test_room_for_a_missing_pod_is_kept_for_its_gang(clock):
    engine = engine_with(clock, rack("r"))
    engine.apply([running(job("wounded", pods(2)), ["r1", ""])])
    assert outcome_or_code((await engine.reserve(LONG)).decision) is WaitCode.RESERVED_FOR_EARLIER


@pytest.mark.parametrize("size", [1, 2], ids=["held back", "without room"])
@pytest.mark.parametrize("strict", [False, True])
async def test_a_pass_over_waiting_gangs_takes_a_linear_number_of_decisions(clock, monkeypatch, size, strict):
    gangs = [job(f"g{at}", pods(size, cpu=at + 1), queued_at=NOW + at, queue="q") for at in range(200)]
    entities = (
        rack("r"),
        queue("q", {GPU: 64, CPU: 10**6}, strict_fifo=strict),
        BUSY,
        replace(GANG, queue="q"),
    )
    engine = engine_with(clock, *entities, policy=Policy(backfill=True))
    decide = Mock(wraps=engine.scheduler.decide)
    monkeypatch.setattr(engine.scheduler, "decide", decide)
    for gang in gangs:
        assert isinstance((await engine.reserve(gang)).decision.outcome, Wait)
    assert len(gangs) <= decide.call_count <= 6 * len(gangs)
    decide.reset_mock()
    engine.scheduler.plan([*engine.scheduler.pending(), *gangs], NOW)
    assert 0 < decide.call_count <= 6 * len(gangs)
