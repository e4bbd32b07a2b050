"""What the chart renders. tests/e2e installs it and runs it."""

import json
import shutil
import subprocess

import pytest
import yaml

from slicewright import __version__, manifests
from slicewright.controller import LivePolicy
from slicewright.controller.kinds import SUSPENDABLE, WATCHED
from tests.e2e.programs import ROOT

CHART = ROOT / "deploy" / "chart"
HELM = shutil.which("helm") or shutil.which("helm", path=ROOT / ".cache" / "kubernetes" / "bin")

pytestmark = pytest.mark.skipif(HELM is None, reason="needs helm")


def helm_template(values):
    command = [HELM, "template", "sw", CHART, "--namespace", "system", "--kube-version", "1.34.3-gke.100"]
    return subprocess.run(
        [*command, "--values", "-"], input=json.dumps(values), capture_output=True, text=True
    )


def render(**values):
    done = helm_template(values)
    assert done.returncode == 0, done.stderr
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in yaml.safe_load_all(done.stdout) if obj}


def rights(role):
    return {
        (verb, group, resource)
        for rule in role["rules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def container(objects, name):
    return objects["Deployment", name]["spec"]["template"]["spec"]["containers"][0]


READS = {(verb, kind.group, kind.plural) for kind in WATCHED for verb in ("list", "watch")}


def test_the_role_grants_what_the_controller_uses_and_no_more():
    writes = {("patch", kind.group, kind.plural) for kind in SUSPENDABLE}
    writes |= {(verb, "accelerator.gke.io", "slices") for verb in ("create", "patch", "delete")}
    writes |= {("create", "", resource) for resource in ("pods/binding", "pods/eviction", "events")}
    writes |= {("patch", "", "pods")}
    assert rights(render()["ClusterRole", "sw"]) == READS | writes


def test_shadow_mode_can_only_read_and_has_no_scheduler():
    objects = render(shadow=True)
    roles = {key: rights(obj) for key, obj in objects.items() if key[0] in ("Role", "ClusterRole")}
    assert roles == {("ClusterRole", "sw"): READS}
    assert [name for kind, name in objects if kind == "Deployment"] == ["sw"]
    assert "--shadow" in container(objects, "sw")["args"]


def test_by_default_callers_need_a_certificate_and_containers_have_no_privilege():
    objects = render()
    arguments = container(objects, "sw")["args"]
    assert "--insecure" not in arguments
    assert any(each.startswith("--client-ca=") for each in arguments)
    [extender] = yaml.safe_load(objects["ConfigMap", "sw-scheduler"]["data"]["config.yaml"])["extenders"]
    assert (extender["enableHTTPS"], extender["ignorable"]) == (True, False)
    assert extender["tlsConfig"].keys() >= {"caFile", "certFile", "keyFile"}
    for name in ("sw", "sw-scheduler"):
        spec = objects["Deployment", name]["spec"]
        assert (spec["replicas"], spec["template"]["spec"]["securityContext"]["runAsNonRoot"]) == (2, True)
        assert container(objects, name)["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }


def test_the_images_follow_this_release_and_the_cluster():
    objects = render()
    assert container(objects, "sw")["image"] == f"slicewright:{__version__}"
    assert container(objects, "sw-scheduler")["image"].endswith("/kube-scheduler:v1.34.3")


def test_the_policy_reaches_both_the_service_and_the_scheduler(tmp_path):
    cluster = {"schedulerNames": ["tpu", "gpu"], "bindSeconds": 100, "managedResources": ["google.com/tpu"]}
    objects = render(policy={"victimCharge": 10_000_000, "cluster": cluster})
    file = tmp_path / "policy.yaml"
    file.write_text(objects["ConfigMap", "sw"]["data"]["policy.yaml"])
    assert manifests.read_policy(file).victim_charge == 10_000_000
    assert manifests.read_policy_section(file, "cluster", LivePolicy) == LivePolicy(
        scheduler_names=("tpu", "gpu"),
        bind_seconds=100,
        activation_seconds=3600,
        managed_resources=("google.com/tpu",),
        lease="system/sw",
    )
    config = yaml.safe_load(objects["ConfigMap", "sw-scheduler"]["data"]["config.yaml"])
    assert [profile["schedulerName"] for profile in config["profiles"]] == ["tpu", "gpu"]
    [extender] = config["extenders"]
    assert (extender["httpTimeout"], extender["managedResources"]) == ("115s", [{"name": "google.com/tpu"}])


def test_the_policy_can_consent_to_spent_retries_and_shorten_the_wait_for_a_dead_node(tmp_path):
    def read(**policy):
        file = tmp_path / "policy.yaml"
        file.write_text(render(policy=policy)["ConfigMap", "sw"]["data"]["policy.yaml"])
        rules = manifests.read_policy_section(file, "cluster", LivePolicy)
        return manifests.read_policy(file).spend_retries, rules.dead_node_seconds, rules.activation_seconds

    assert read() == (False, 30, 3600)
    assert read(spendRetries=True, cluster={"deadNodeSeconds": 5}) == (True, 5, 3600)


def test_without_credentials_a_network_policy_keeps_strangers_out():
    peer = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "volcano-system"}}}
    objects = render(access={"insecure": True, "allowFrom": [peer]})
    assert peer in objects["NetworkPolicy", "sw"]["spec"]["ingress"][0]["from"]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"access": {"insecure": True}}, "access.allowFrom"),
        ({"access": {"serverSecret": "mine"}}, "or neither"),
        ({"shadwo": True}, "shadwo"),
    ],
)
def test_unsafe_or_misspelt_values_are_refused(values, words):
    done = helm_template(values)
    assert (done.returncode, words in done.stderr) == (1, True), done.stderr
