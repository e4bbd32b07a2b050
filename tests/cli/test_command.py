"""What all commands share: help, errors, exit statuses and start-up."""

import gzip
import json
import os
import signal
import subprocess
import sys

import pytest

import slicewright
from slicewright.cli import COMMANDS
from tests.builders import job, node
from tests.cli.inputs import AT_NOW, contested_block

COMMAND = [sys.executable, "-m", "slicewright"]

MISTAKES = {
    "an unknown command": (["plann"], "plann"),
    "no file": (["plan"], "FILE"),
    "an unknown flag": (["plan", "good.json", "--eahc"], "--each"),
    "an unknown form": (["plan", "good.json", "-o", "xml"], "xml"),
    "a negative budget": (["plan", "good.json", "--budget-ms", "-1"], "--budget-ms"),
    "a huge budget": (["plan", "good.json", "--budget-ms", "9" * 30], "--budget-ms"),
    "a time that is none": (["plan", "good.json", "--now", "soon"], "--now"),
    "a missing file": (["plan", "absent.yaml"], "absent.yaml"),
    "broken YAML": (["plan", "good.json", "broken.yaml"], "broken.yaml"),
    "a missing policy": (["plan", "good.json", "--policy", "absent.yaml"], "absent.yaml"),
    "a misspelt policy key": (["plan", "good.json", "--policy", "policy.yaml"], "budgetMS"),
    "a page in a missing folder": (["plan", "good.json", "--html", "absent/plan.html"], "absent/plan.html"),
    "a page that is a folder": (["status", "good.json", "--html", "."], "cannot be written"),
}


@pytest.mark.parametrize(("arguments", "culprit"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named_and_nothing_else_happens(run, save, tmp_path, monkeypatch, arguments, culprit):
    monkeypatch.chdir(tmp_path)
    save([node("n"), job("new")], "good.json")
    (tmp_path / "broken.yaml").write_text("kind: [Node\n")
    (tmp_path / "policy.yaml").write_text("budgetMS: 5\n")
    ran = run(*arguments)
    assert (ran.status, ran.out) == (2, "")
    assert ran.err.startswith("error: ")
    assert culprit in ran.err
    assert len(list(tmp_path.iterdir())) == 3


def test_an_error_cannot_be_forged_or_steer_the_terminal(run):
    lines = run("plan", "\x1b[2J\nerror: forged").err.splitlines()
    assert all(line.isprintable() for line in lines)
    assert sum(line.startswith("error: ") for line in lines) == 1


def test_no_arguments_list_the_commands(run):
    ran = run()
    assert ran.status == 0
    assert all(f"\n  {name} " in ran.out for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(run, name):
    ran = run(name, "--help")
    assert (ran.status, ran.err) == (0, "")
    assert ran.out.startswith(f"Usage: slicewright {name}")


def test_the_version(run):
    assert run("--version").out == f"slicewright {slicewright.__version__}\n"


def test_gzipped_standard_input_is_read(save):
    packed = gzip.compress(save(contested_block()).read_bytes())
    done = subprocess.run(
        [*COMMAND, "plan", "-", "-o", "json"], input=packed, capture_output=True, check=True
    )
    assert len(json.loads(done.stdout)["decisions"]) == 3


@pytest.mark.parametrize("form", ["table", "json"])
def test_plan_starts_without_the_heavy_libraries(save, form):
    arguments = [sys.executable, "-X", "importtime", *COMMAND[1:], "plan", save(contested_block()), *AT_NOW]
    done = subprocess.run([*arguments, "-o", form], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "msgspec" in imported
    assert not imported & {"numba", "ortools", "pandas", "optuna", "grpc", "aiohttp", "jinja2"}


@pytest.mark.parametrize("form", ["table", "json", "yaml"])
def test_a_closed_pipe_ends_the_command_quietly(save, form):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        arguments = [*COMMAND, "plan", save(contested_block()), "-o", form]
        done = subprocess.run(arguments, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, "")


def test_ctrl_c_ends_the_command_quietly(tmp_path):
    os.mkfifo(tmp_path / "slow")
    with (
        subprocess.Popen(
            [*COMMAND, "plan", tmp_path / "slow"],
            stderr=subprocess.PIPE,
            # A test run in the background inherits an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as command,
        (tmp_path / "slow").open("w"),  # Returns once the command is reading.
    ):
        command.send_signal(signal.SIGINT)
        assert (command.stderr.read(), command.wait()) == (b"", 128 + signal.SIGINT)


def test_a_terminal_without_unicode_gets_escapes(save):
    arguments = [*COMMAND, "plan", save([node("nœud"), job("new")])]
    done = subprocess.run(arguments, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True)
    assert rb"n\u0153ud" in done.stdout, done.stderr
