import json

import pytest

from slicewright.model.names import CPU, TPU
from tests.builders import block, cube, flatten, hosts, queue, running, tpu_job
from tests.cli.conftest import run, save  # noqa: F401
from tests.cli.inputs import AT_NOW


@pytest.fixture
def ask(run, save):  # noqa: F811
    strays = [
        running(tpu_job(f"stray{at}", "2x2x1", queue="q"), hosts(f"b0c{at}", count=1)) for at in range(2)
    ]
    damaged = running(tpu_job("ops/hurt", "2x2x2"), hosts("c9", count=2))
    waiting = tpu_job("big", "4x4x4", queue="q"), tpu_job("ops/big", "4x4x16")
    path = save(
        flatten(block(), cube("c9", broken=[0]), queue("q", {TPU: 72, CPU: 1}), strays, damaged, waiting)
    )
    return lambda command, *arguments: run(command, path, *AT_NOW, *arguments)


ANSWERS = {
    "explain -w default/big": ("remedy 1", "raise its priority from 0 to 1", "evicts"),
    "defrag -w default/big": ("one move makes room", "proved optimal", "move default/stray", "4 chips"),
    "defrag --shape 4x4x4 --count 3": ("no moves make room", "192"),
    "defrag --shape 4x4x4 --budget-ms 0": ("out of time", "not proved"),
    "repair": ("ops/hurt", "2 of 2", "main 0-1  c9-[00-01]  ->", "forms"),
    "repair -w stray0": ("no pod has failed",),
    "repair -w stray0 --failed b0c0-00,b0c0-01 --failed c9-00": ("main 0  b0c0-00  ->",),
}


@pytest.mark.parametrize(("line", "phrases"), ANSWERS.items())
def test_the_answer_is_told(ask, line, phrases):
    ran = ask(*line.split())
    assert (ran.status, ran.err) == (0, "")
    assert [each for each in phrases if each not in ran.out] == [], ran.out


def test_json_is_the_message_of_the_grpc_call(ask):
    def answer(*arguments):
        return json.loads(ask(*arguments, "-o", "json").out)

    [adjustment] = answer("explain", "-w", "default/big")["remedies"][0]["adjustments"]
    assert (adjustment["lever"], adjustment["needed"]) == ("PRIORITY", "1")
    moves = answer("defrag", "--shape", "4x4x4")
    assert (len(moves["moves"]), moves["optimal"], moves["fewestMoves"]) == (1, True, 1)
    assert [each["oldNode"] for each in answer("repair")["replacements"]] == ["c9-00", "c9-01"]


MISUSE = {
    "explain": "2 pending workloads",
    "explain -w big": "could be default/big, ops/big",
    "explain -w default/bgi": "did you mean default/big?",
    "explain -w hurt": "running already",
    "defrag": "or give --shape",
    "defrag --shape 4x8x4": "--shape: 4x8x4 must list its axes smallest first",
    "defrag --shape 4x4x4 -w big": "not both",
    "defrag --count 2": "--count needs --shape",
    "defrag --shape 4x4x4 --count 99999999": "exceed the limit",
    "repair -w ops/big": "not running",
    "repair --failed b0c0-00": "2 damaged workloads",
    "repair --failed nowhere": "nowhere does not exist",
}


@pytest.mark.parametrize(("line", "message"), MISUSE.items())
def test_misuse_is_named(ask, line, message):
    ran = ask(*line.split())
    assert (ran.status, ran.out) == (2, "")
    assert message in ran.err


def test_a_mistyped_node_is_named_though_nothing_is_damaged(run, save):  # noqa: F811
    path = save(flatten(block(), running(tpu_job("well", "2x2x1"), hosts("b0c0", count=1))))
    ran = run("repair", path, *AT_NOW, "--failed", "b0c0-0")
    assert (ran.status, "b0c0-0 does not exist" in ran.err) == (2, True)


@pytest.mark.parametrize(("shape", "hinted"), [("4x4x4", True), ("4x4x16", False)])
def test_explain_points_to_defrag_where_only_others_are_in_the_way(run, save, shape, hinted):  # noqa: F811
    strays = [
        running(tpu_job(f"stray{at}", "2x2x1", protected=True), hosts(f"b0c{at}", count=1)) for at in range(2)
    ]
    ran = run("explain", save(flatten(block(), strays, tpu_job("big", shape))), *AT_NOW)
    assert "was found to admit it" in ran.out
    assert ("defrag" in ran.out) == hinted


@pytest.mark.parametrize(("backfill", "outcome"), [("false", "fit"), ("true", "wait")])
def test_plan_backfills_by_the_policy_file_and_the_declared_limits(run, save, tmp_path, backfill, outcome):  # noqa: F811
    old = running(tpu_job("old", "4x4x4", max_run_seconds=100), hosts("b0c0"), age=0)
    limits = {"long": 101, "short": 100}
    later = [tpu_job(name, "2x2x1", queued_at=9, max_run_seconds=limit) for name, limit in limits.items()]
    (policy := tmp_path / "policy.yaml").write_text(f"version: 1\nbackfill: {backfill}\n")
    path = save(flatten(block(), old, tpu_job("head", "4x4x8", queued_at=1), later))
    decisions = run("plan", path, *AT_NOW, "--policy", policy, "-o", "json").decisions
    assert outcome in decisions["long"] and "fit" in decisions["short"]
