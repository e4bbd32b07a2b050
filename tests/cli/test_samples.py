"""Tests that run the command line on unedited public manifests and recorded cases."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from slicewright.model.names import BLOCK_LABEL, PARTITION_ID_LABELS, PARTITION_STATE_LABELS

SAMPLES = {
    "big-super-slice": ("4x12x16", 1, 12, {"HEALTHY", "DEGRADED"}),
    "two-super-slices": ("4x8x8", 2, 4, {"HEALTHY"}),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_gke_sample_plans_on_a_generated_fleet(run, shared, tmp_path, name):
    shape, count, cubes, states = SAMPLES[name]
    fleet, folder = run("fleet").out, shared / "data/manifests"
    labels = {each["metadata"]["name"]: each["metadata"].get("labels") for each in json.loads(fleet)["items"]}
    (tmp_path / "fleet.json").write_text(fleet)
    files = folder / "gke-dynamic-slice-topology.yaml", folder / f"gke-samples-{name}.yaml"
    ran = run("plan", tmp_path / "fleet.json", *files, "-o", "json")
    assert (ran.status, ran.err) == (0, "")
    assert ran.decisions[name]["proof"]["optimal"]
    (placed,) = ran.decisions[name]["fit"]["placement"]["podSets"]
    assert len(set(placed["nodes"])) == count * cubes * 16
    assert [each["topology"] for each in placed["slices"]] == [shape] * count
    for index, each in enumerate(placed["slices"]):
        members = [labels[node] for node in placed["nodes"][index * cubes * 16 :][: cubes * 16]]
        assert [host[PARTITION_ID_LABELS[-1]] for host in members[::16]] == each["partitionIds"]
        assert len({host[BLOCK_LABEL] for host in members}) == 1
        assert {host[PARTITION_STATE_LABELS[-1]] for host in members} <= states


def test_a_file_of_recorded_cases_is_decided_optimally(shared):
    command = Path(sys.executable).with_name("slicewright")
    checker = [sys.executable, shared / "cases/check.py", "--only", "small-00", command]
    done = subprocess.run(checker, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
