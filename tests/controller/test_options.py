"""The `cluster` section of the policy file, and the arguments of `snapshot`."""

import json

import pytest

from slicewright import manifests
from slicewright.cli import main
from slicewright.controller import LivePolicy
from slicewright.model import InputError
from tests.e2e.programs import free_port


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("{bindSeconds: 0}", "bindSeconds is 0"),
        ("{evictionsPerMinute: -1}", "evictionsPerMinute is -1"),
        ("{schedulerNames: []}", "schedulerNames is empty"),
        ("{lease: a/b/c}", "namespace/name"),
        ("{idleSliceSecond: 5}", "idleSliceSecond"),
    ],
)
def test_a_bad_setting_is_named_with_its_file(tmp_path, section, words):
    file = tmp_path / "policy.yaml"
    file.write_text(f"version: 1\ncluster: {section}\n")
    with pytest.raises(InputError, match=rf"(?s)policy\.yaml.*{words}"):
        manifests.read_policy_section(file, "cluster", LivePolicy)


def test_snapshot_reads_no_cluster_unless_one_is_named(capsys):
    assert main(["snapshot"]) == 2
    assert "--kubeconfig" in capsys.readouterr().err


def test_a_snapshot_that_fails_names_the_server_and_leaves_the_old_file(tmp_path, capsys):
    address = f"127.0.0.1:{free_port()}"
    config = {
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": f"https://{address}"}}],
        "users": [{"name": "test", "user": {"token": "hunter2"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }
    kubeconfig, file = tmp_path / "kubeconfig", tmp_path / "cluster.json"
    kubeconfig.write_text(json.dumps(config))
    file.write_text("earlier")
    assert main(["snapshot", str(file), "--kubeconfig", str(kubeconfig)]) == 1
    error = capsys.readouterr().err
    assert (address in error, "hunter2" in error, file.read_text()) == (True, False, "earlier")
