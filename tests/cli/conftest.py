"""Fixtures that run the command line and save its input files."""

import json
from dataclasses import dataclass

import pytest

from slicewright.cli import main
from tests.cli.inputs import write_entities


@dataclass
class CommandResult:
    """The exit status and the output of one command."""

    status: int
    out: str
    err: str

    @property
    def decisions(self):
        return {each["workload"].removeprefix("default/"): each for each in json.loads(self.out)["decisions"]}


@pytest.fixture
def run(capsys):
    """Runs the command in this process."""

    def run_command(*arguments):
        return CommandResult(main(list(map(str, arguments))), *capsys.readouterr())

    return run_command


@pytest.fixture
def save(tmp_path):
    """Writes entities as a file of Kubernetes objects."""
    return lambda entities, name="cluster.json": write_entities(tmp_path / name, entities)
