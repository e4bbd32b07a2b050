"""Kubernetes' Job controller ends some Jobs for good when they are suspended, so those are not."""

import pytest

from tests.e2e.cluster import name_of
from tests.e2e.kube import JOBS, PODS
from tests.e2e.objects import gpu_job, rack, with_spec
from tests.e2e.programs import eventually

pytestmark = pytest.mark.e2e


def test_a_job_that_fails_fast_on_exit_codes_survives_its_preemption(cluster):
    rules = [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
        {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0, 42]}},
    ]
    cluster.start(rack("a", 1), preemptWithoutQueues=True)
    cluster.run(with_spec(gpu_job("victim", 1), podFailurePolicy={"rules": rules}))
    [name] = map(name_of, cluster.pods("victim"))
    cluster.linger("victim")
    cluster.kube.create(gpu_job("urgent", 1, priority="high"))
    eventually(lambda: not cluster.uids("victim"), "the victim is terminating")

    # A kubelet reports the exit before it removes the pod.
    killed = {"name": "main", "image": "none", "state": {"terminated": {"exitCode": 143}}}
    cluster.kube.patch(
        f"{PODS}/{name}/status", {"status": {"phase": "Failed", "containerStatuses": [killed]}}
    )

    def status():
        return cluster.kube.get(f"{JOBS}/victim")["status"]

    eventually(
        lambda: (
            not (status().get("terminating") or status().get("active"))
            and not cluster.kube.get(f"{PODS}/{name}")["metadata"].get("finalizers")
        ),
        "the Job's controller has seen the exit",
    )
    cluster.kubelets.end_lingering()
    cluster.running("urgent", 1)
    assert (status().get("conditions", []), cluster.failures("victim")) == ([], 0)


def test_a_work_queue_with_a_success_is_no_victim_even_if_retries_may_be_spent(cluster):
    cluster.start(rack("a", 2), preemptWithoutQueues=True)
    queue = gpu_job("queue", 2)
    del queue["spec"]["completions"], queue["spec"]["completionMode"]
    queue["metadata"]["annotations"] = {"slicewright.dev/spend-retries": "true"}
    cluster.run(queue)
    cluster.kubelets.end(name_of(cluster.pods("queue")[0]), "Succeeded")
    cluster.running("queue", 1)
    before = cluster.uids("queue")

    cluster.kube.create(gpu_job("urgent", 2, priority="high"))
    cluster.waits("urgent")
    found = cluster.kube.get(f"{JOBS}/queue")
    assert (cluster.uids("queue"), found["spec"]["suspend"]) == (before, False)
    assert not found["status"].get("conditions")
