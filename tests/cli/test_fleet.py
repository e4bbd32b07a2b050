"""Tests of the `fleet` command."""

import json

import pytest

from slicewright import manifests
from slicewright.cli import main
from slicewright.model import Cluster
from slicewright.synthetic import gpu_cluster, tpu_fleet

SAME_CLUSTER = {
    "no queues": ("--cubes 6 --pending 3", lambda: tpu_fleet(cubes=6, pending=3)),
    "queues and Slices as YAML": (
        "--blocks 1 --cubes 8 --faults 0.5 --queues 3 --slices --seed 4 -o yaml",
        lambda: tpu_fleet(blocks=1, cubes=8, faults=0.5, queues=3, slices=True, seed=4),
    ),
    "GPUs at another time": (
        "--gpu-nodes 40 --fill 0.9 --queues 2 --pending 2 --now 2001-09-09T01:46:40Z",
        lambda: gpu_cluster(nodes=40, faults=0.05, fill=0.9, queues=2, pending=2, now=10**9),
    ),
}


@pytest.fixture
def write_fleet(tmp_path, capsys):
    def write(options=""):
        assert main(["fleet", *options.split()]) == 0
        path = tmp_path / "fleet"
        path.write_text(capsys.readouterr().out)
        return str(path)

    return write


@pytest.mark.parametrize(("options", "generate"), SAME_CLUSTER.values(), ids=SAME_CLUSTER)
def test_the_output_reads_back_as_what_was_generated(write_fleet, options, generate):
    entities, warnings = manifests.load([write_fleet(options)])
    assert vars(Cluster(entities)) == vars(Cluster(generate()))
    assert warnings == []


@pytest.mark.parametrize(
    ("options", "complaint"),
    [("--fill 97", "fill is 97"), ("--gpu-nodes 8 --cubes 2", "--cubes"), ("--now noon", "--now")],
)
def test_a_bad_option_writes_nothing(capsys, options, complaint):
    assert main(["fleet", *options.split()]) == 2
    printed = capsys.readouterr()
    assert printed.out == ""
    assert complaint in printed.err


@pytest.mark.parametrize("options", ["", "--seed 1 --queues 4 --slices"])
def test_the_gke_samples_fit_side_by_side(write_fleet, capsys, shared, options):
    names = ("gke-dynamic-slice-topology", "gke-samples-big-super-slice", "gke-samples-two-super-slices")
    samples = [str(shared / "data" / "manifests" / f"{name}.yaml") for name in names]
    assert main(["plan", write_fleet(options), *samples, "-o", "json"]) == 0
    printed = capsys.readouterr()
    shapes = {
        decision["workload"]: [
            each["topology"] for each in decision["fit"]["placement"]["podSets"][0]["slices"]
        ]
        for decision in json.loads(printed.out)["decisions"]
    }
    assert shapes == {"default/big-super-slice": ["4x12x16"], "default/two-super-slices": ["4x8x8", "4x8x8"]}
    assert printed.err == ""
