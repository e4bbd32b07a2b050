"""A gang whose devices come through DRA waits for a stale watch of them, even if it has no claim."""

import pytest

from slicewright import manifests
from slicewright.controller.cache.dependencies import stale_dependency
from slicewright.controller.kinds import find_kind
from tests.builders import GPU
from tests.manifests.devices.objects import CLASS, device_class
from tests.manifests.documents import job, objects, template


@pytest.mark.parametrize(
    ("served", "asked", "depends"),
    [(GPU, GPU, True), ("", CLASS, True), ("", GPU, False), (GPU, "cpu", False)],
)
def test_a_request_that_a_class_serves_needs_the_slices(served, asked, depends):
    catalog = manifests.Catalog()
    catalog.update(objects(device_class(extendedResourceName=served), job("train", 1, template({asked: 1}))))
    stale = {find_kind("resource.k8s.io", "ResourceSlice")}
    assert bool(stale_dependency(catalog.gang("default/train"), stale, catalog.device_resources)) == depends
