"""Volumes and ResourceQuota, as the real scheduler, volume binder and quota admission apply them."""

import pytest

from slicewright.model import Wait
from tests.e2e.objects import GPU, RACK, gpu_job, rack, volume_in_rack
from tests.manifests.documents import obj
from tests.manifests.storage_objects import HOST, claim_spec, mounts, storage_class, volume

pytestmark = pytest.mark.e2e

DATA = mounts("data")


@pytest.fixture(scope="module", autouse=True)
def _controllers(plane):
    with plane.also_running("resourcequota", "persistentvolume-binder"):
        yield


def test_a_gang_starts_in_the_only_rack_that_its_volume_reaches(cluster):
    """The other racks are tighter, so they would come first."""
    racks = [*rack("a", 2), *rack("b", 4), *rack("c", 2), *rack("d", 3)]
    service = cluster.start(racks, volume_in_rack("data", "b"))
    assert all(node.startswith("b-") for node in cluster.run(gpu_job("train", 2, one_rack=True, **DATA)))
    assert service.metric("plans_total", result="abandoned") == 0


def test_a_gang_waits_for_its_claim_and_then_preempts_only_where_the_volume_is(cluster):
    cluster.start([*rack("a", 2), *rack("b", 2)], preemptWithoutQueues=True)
    for name in "ab":
        cluster.run(gpu_job(f"on-{name}", 2, nodeSelector={RACK: name}))
    cluster.kube.create(gpu_job("train", 2, priority="high", **DATA))
    cluster.waits("train", "PersistentVolumeClaim data does not exist")
    assert cluster.suspended() == set()
    cluster.kube.create_all(volume_in_rack("data", "b"))
    assert sorted(cluster.running("train", 2)) == ["b-0", "b-1"]
    assert cluster.suspended() == {"on-b"}


def test_each_pod_of_a_stateful_set_gets_a_node_with_a_free_local_volume(cluster):
    disks = [volume(name, {HOST: name}, csi=None, local={"path": "/data"}) for name in ("a-1", "a-3")]
    local = storage_class(provisioner="kubernetes.io/no-provisioner")
    del local["spec"]
    cluster.start(rack("a", 4), [local, *disks])
    template = gpu_job("db", 1)["spec"]["template"]
    template["metadata"] = {"labels": {"app": "db"}}
    template["spec"]["restartPolicy"] = "Always"
    template["spec"]["containers"][0]["resources"] = {"limits": {GPU: 1}}
    spec = {
        "replicas": 2,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": {"app": "db"}},
        "template": template,
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim_spec()}],
    }
    cluster.kube.create(obj("StatefulSet", "db", spec, namespace="default"))
    assert sorted(cluster.running("db", 2)) == ["a-1", "a-3"]


def test_a_job_that_the_quota_cuts_short_says_so_and_evicts_nobody(cluster):
    hard = {f"requests.{GPU}": "24"}
    quota = obj("ResourceQuota", "gpus", {"hard": hard}, api_version="v1", namespace="default")
    cluster.start(rack("a", 2), [quota], preemptWithoutQueues=True)
    cluster.run(gpu_job("victim", 2))
    cluster.kube.create(gpu_job("train", 2, priority="high"))
    cluster.waits("train", "ResourceQuota default/gpus refuses them")
    [decision] = cluster.fresh_decisions()
    assert isinstance(decision.outcome, Wait) and "has 0 of 24" in decision.outcome.message
    assert cluster.suspended() == set()
    cluster.finish("victim")
    cluster.running("train", 2)
