"""Gangs whose GPUs come through DRA. The test publishes the devices, and kube-scheduler allocates them."""

import pytest

from tests.e2e.cluster import node_of
from tests.e2e.objects import GPU, job, pod, rack, template
from tests.e2e.programs import eventually
from tests.manifests.devices.objects import (
    ask,
    claim_spec,
    claim_template,
    device_class,
    from_template,
    is_model,
    named,
    resource_slice,
)

pytestmark = pytest.mark.e2e

CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"


def in_default(made):
    return made | {"metadata": made["metadata"] | {"namespace": "default"}}


def claiming(claims, priority="low"):
    return template("cpu", 1, priority=priority, tolerations=[{"key": GPU, "operator": "Exists"}], **claims)


def allocated(cluster):
    """Return the devices of the claims that are reserved for a pod, as (node, device) pairs."""
    statuses = (each["status"] for each in cluster.kube.items(CLAIMS) if each["status"].get("reservedFor"))
    results = (result for each in statuses for result in each["allocation"]["devices"]["results"])
    return sorted((each["pool"], each["device"]) for each in results)


def test_a_gang_starts_on_its_devices_and_another_preempts_only_those_who_hold_the_ones_it_selects(cluster):
    models = {"a-0": "H100", "a-1": "H100", "a-2": "A100", "a-3": "A100"}
    slices = [resource_slice(node, model, model) for node, model in models.items()]
    templates = [
        in_default(claim_template(each.lower(), ask(2, is_model(each)))) for each in ("H100", "A100")
    ]
    cluster.start(rack("a", 5), [device_class(), *slices, *templates], preemptWithoutQueues=True)
    assert sorted(cluster.run(job("old", 2, claiming(from_template("h100"))))) == ["a-0", "a-1"]
    assert sorted(cluster.run(job("young", 2, claiming(from_template("a100"))))) == ["a-2", "a-3"]
    spared = cluster.uids("young")

    assert sorted(cluster.run(job("urgent", 2, claiming(from_template("h100"), "high")))) == ["a-0", "a-1"]
    assert (cluster.uids("young"), cluster.failures("old")) == (spared, 0)
    assert allocated(cluster) == [(node, device) for node in models for device in ("d0", "d1")]
    [decision] = cluster.fresh_decisions()
    assert (decision.workload, decision.proof.optimal) == ("default/old", True)
    assert "short of deviceclass.resource.kubernetes.io/" in decision.outcome.message

    cluster.finish("urgent")
    assert sorted(cluster.running("old", 2)) == ["a-0", "a-1"]


def test_pods_that_share_a_claim_start_on_its_node_and_free_it_when_they_are_preempted(cluster):
    shared = in_default(claim_template("shared") | {"kind": "ResourceClaim", "spec": claim_spec(ask(2))})
    devices = [
        device_class(),
        resource_slice("a-1", "H100", "H100"),
        in_default(claim_template("one", ask())),
    ]
    cluster.start(rack("a", 3), [*devices, shared], preemptWithoutQueues=True)
    assert cluster.run(job("pair", 2, claiming(named("shared")))) == ["a-1", "a-1"]
    assert allocated(cluster) == [("a-1", "d0"), ("a-1", "d1")]

    cluster.kube.create(pod("urgent", claiming(from_template("one"), "high")))
    assert (
        eventually(lambda: node_of(cluster.kubelets.pods.objects.get("urgent", {"spec": {}})), "it binds")
        == "a-1"
    )
    assert len(allocated(cluster)) == 1
