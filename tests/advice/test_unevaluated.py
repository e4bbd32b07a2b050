"""Advice stops no job in vain or for good, and claims no proof for constraints that it left out."""

import pytest
from msgspec.structs import replace

from slicewright import advice
from slicewright.model import Fit
from tests.builders import GPU, NOW, job, pods, queue, rack, running
from tests.scheduling import scheduler_of

VOLUME = ("a volume",)
HALVES = [running(job(f"half{at}", pods(gpus=4)), [f"a{at}"]) for at in (1, 2)]


def moves(workload, halves=HALVES, **policy_fields):
    scheduler = scheduler_of(rack("a"), halves, **policy_fields)
    return advice.defragment(scheduler, workload, NOW, budget_ms=60_000)


@pytest.mark.parametrize("fields", [{"unevaluated": VOLUME}, {"cannot_preempt": "a volume"}])
def test_nothing_moves_for_a_workload_that_may_not_preempt(fields):
    assert len(moves(job("new")).moves) == 1
    found = moves(job("new", **fields))
    assert not found.moves and found.placement is None and "a volume" in found.message


def test_free_room_is_found_but_not_called_optimal():
    found = moves(job("new", unevaluated=VOLUME), HALVES[:1])
    assert found.placement and not found.optimal


def test_a_move_spends_a_retry_only_if_the_policy_agrees():
    risky = [replace(each, retry_risk="no retry is left") for each in HALVES]
    assert moves(job("new"), risky).placement is None
    assert len(moves(job("new"), risky, spend_retries=True).moves) == 1


def test_a_workload_that_might_not_start_elsewhere_stays():
    for pinned, other in (HALVES, HALVES[::-1]):
        (move,) = moves(job("new"), [replace(pinned, unevaluated=VOLUME), other]).moves
        assert move.workload == other.name


def test_no_remedy_preempts_or_is_called_minimal():
    scheduler = scheduler_of(rack("a"), queue("q", {GPU: 8}), running(job("old", queue="q"), ["a1"]))
    assert len(advice.explain(scheduler, job("new", queue="q"), NOW).remedies) == 2
    found = advice.explain(scheduler, job("new", queue="q", unevaluated=VOLUME), NOW)
    (remedy,) = found.remedies
    assert isinstance(remedy.decision.outcome, Fit) and not remedy.minimal
    assert found.decision.unevaluated == remedy.decision.unevaluated == VOLUME


def test_a_repair_names_what_it_left_out():
    gang = running(job("gang", unevaluated=VOLUME), ["a1"])
    found = advice.repair(scheduler_of(rack("a"), gang), gang.name, NOW, failed=["a1"])
    assert found.replacements and not found.optimal and "a volume" in found.message
