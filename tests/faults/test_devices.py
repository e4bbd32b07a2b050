"""The controller leaves the allocation of devices to the scheduler, and works where there is no DRA."""

import pytest

from tests.e2e.objects import GPU, gpu_job, rack
from tests.manifests.devices.objects import device_class, named, resource_slice
from tests.testbed import clock
from tests.testbed.cluster import Testbed, name_of, on_testbed
from tests.testbed.stand_ins import node_filters

PODS = 40


@pytest.mark.parametrize("through_dra", [False, True])
@on_testbed
async def test_every_pod_goes_through_the_scheduler_if_dra_serves_its_gpus(cluster, monkeypatch, through_dra):
    nodes = rack("a", PODS)
    devices = [device_class(extendedResourceName=GPU)]
    if through_dra:
        for node in nodes:
            del node["status"]["allocatable"][GPU]
        devices += [resource_slice(name_of(node), *["H100"] * 8) for node in nodes]
        # The scheduler's stand-in and the check for double bookings know only a node's own resources.
        monkeypatch.setattr(node_filters, "has_room", lambda *_: True)
        cluster.checkers = [cluster.errors]
    await cluster.start(nodes, devices)
    assert len(set(await cluster.run(gpu_job("train", PODS)))) == PODS
    assert (len(cluster.scheduler.attempts) == PODS) == through_dra


def test_a_gang_with_claims_starts_in_a_cluster_that_does_not_serve_dra():
    async def scene():
        kinds = ("DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate", "ComputeDomain")
        async with Testbed(without=kinds) as cluster:
            await cluster.start(rack("a", 2))
            assert sorted(await cluster.run(gpu_job("train", 2, **named("link")))) == ["a-0", "a-1"]
            assert cluster.faults() == []

    clock.run(scene())
