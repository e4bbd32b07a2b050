"""Shadow mode and snapshots: they read the cluster, and change nothing."""

import asyncio
import json
import subprocess
import time
from urllib.parse import urlsplit

import pytest
from kubernetes_asyncio.config import incluster_config

from slicewright import load
from slicewright.controller import LivePolicy, take_snapshot
from slicewright.kube import api
from tests.e2e.kube import BUDGETS, SLICES
from tests.e2e.objects import GPU, block, budget, gpu_job, pod, pod_group, rack, template, tpu_job
from tests.e2e.programs import SLICEWRIGHT, eventually

pytestmark = pytest.mark.e2e


def slicewright(*arguments):
    done = subprocess.run([*SLICEWRIGHT, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_shadow_mode_decides_and_makes_no_write(cluster):
    """The audit log has refused calls too, so the read-only role cannot hide an attempt."""
    cluster.kube.create_all([*rack("a", 2), *block("b", 1)])
    cluster.kube.create(pod("low", template(GPU, 8, schedulerName="other", nodeName="a-0")))
    cluster.release.install({"shadow": True})
    service = cluster.release.start_service()
    cluster.kube.create(gpu_job("urgent", 2, priority="high", schedulerName="other"))
    cluster.kube.create(tpu_job("fits", "4x4x4"))
    cluster.kube.create(tpu_job("large", "4x4x8"))

    def counts():
        return [service.metric(f"shadow_{name}") for name in ("fitting", "preempting", "waiting", "victims")]

    eventually(lambda: counts() == [1, 1, 1, 1], "all three are decided")
    assert "default/urgent would start on 2 nodes from a-0, preempting default/low" in service.log.read_text()
    target = cluster.pods("low")[0]["metadata"]
    call = {"PodName": "low", "PodNamespace": "default", "PodUID": target["uid"], "Node": "a-1"}
    assert "shadow mode" in service.request("/extender/bind", call).json()["Error"]
    cluster.pause()
    assert service.stop() == 0
    assert cluster.plane.service_calls() != []
    assert cluster.plane.service_writes() == []
    assert cluster.kube.items(SLICES) == []


def test_plan_obeys_the_disruption_budgets_of_a_snapshot(cluster):
    cluster.start(rack("a", 2))
    cluster.run_group(pod_group("guarded", 2, template(GPU, 8, priority="low")))
    cluster.kube.create_all([budget("budget", ["guarded"], 1), gpu_job("urgent", 1, priority="high")])
    path = f"{BUDGETS}/budget"
    eventually(lambda: cluster.kube.get(path)["status"]["currentHealthy"] == 2, "the budget is counted")
    cluster.waits("urgent")
    file = cluster.folder / "cluster.yaml"
    slicewright("snapshot", file, "--kubeconfig", cluster.plane.admin_kubeconfig)
    assert (
        "2 pods from disruption budget default/budget, which has 1 left" in slicewright("plan", file).stdout
    )


def test_a_snapshot_has_no_secret_and_plan_reads_it_with_its_hold(cluster):
    service = cluster.start(rack("a", 3), preemptWithoutQueues=True)
    victim = gpu_job("victim", 2)
    secret = {"env": [{"name": "KEY", "value": "hunter2"}], "command": ["hunter2"], "args": ["hunter2"]}
    victim["spec"]["template"]["spec"]["containers"][0] |= secret
    victim["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    cluster.run(victim)
    cluster.linger("victim")
    cluster.kube.create(gpu_job("urgent", 3, priority="high"))
    cluster.waits("urgent", "its victims have yet to leave")

    file = cluster.folder / "cluster.yaml"
    before = int(time.time())
    taken = slicewright("snapshot", file, "--kubeconfig", cluster.plane.admin_kubeconfig)
    assert taken.stderr == ""
    assert before <= load(file).taken_at <= time.time()
    assert "hunter2" not in file.read_text() + service.log.read_text()
    [decision] = json.loads(slicewright("plan", file, "-o", "json").stdout)["decisions"]
    assert (decision["workload"], decision["proof"]["method"]) == ("default/urgent", "HOLD")
    assert [each["workload"] for each in decision["preempt"]["victims"]] == ["default/victim"]


def test_a_pods_service_account_is_enough_to_read_the_cluster(cluster, monkeypatch):
    """The chart's own account is put in the variables and files that a kubelet would give the pod."""
    cluster.kube.create_all(rack("a", 1))
    cluster.release.install({"shadow": True})
    given = json.loads(cluster.plane.kubeconfig_of("slicewright").read_text())
    endpoint, token = given["clusters"][0]["cluster"], cluster.folder / "token"
    token.write_text(given["users"][0]["user"]["token"])
    namespace, server = cluster.folder / "namespace", urlsplit(endpoint["server"])
    namespace.write_text(given["contexts"][0]["context"]["namespace"])
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", server.hostname)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", endpoint["certificate-authority"])
    monkeypatch.setattr(api, "_POD_NAMESPACE_FILE", namespace)
    taken = asyncio.run(take_snapshot(None, LivePolicy()))
    assert [each["metadata"]["name"] for each in taken.objects if each["kind"] == "Node"] == ["a-0"]
