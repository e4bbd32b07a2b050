"""A faulty object that workloads only refer to gets a warning, and affects only those that may use it."""

import pytest

from slicewright import manifests
from slicewright.model import InputError
from tests.manifests import storage_objects as storage
from tests.manifests.devices import objects as dra
from tests.manifests.documents import catalog_of, job, obj, objects, priority_class, template, warnings_of

MOUNTS = job(pod_template=template(**storage.mounts("data")))
UNBOUND = [MOUNTS, storage.claim(), storage.storage_class()]
CLAIMS_DEVICES = [*dra.claiming(dra.ask()), *dra.fleet(a=["A100"])]
BAD_VOLUME = storage.volume("free", size="big")


def workloads(*documents):
    catalog = catalog_of(*documents, job("other"))
    return (catalog.gang(f"default/{name}").workload for name in ("train", "other"))


@pytest.mark.parametrize(
    ("bad", "field", "rest"),
    [
        (storage.claim(size="big"), "storage", [MOUNTS]),
        (storage.bound(size="big")[1], "spec.capacity", [MOUNTS, storage.bound()[0]]),
        (storage.storage_class(mode="Later"), "volumeBindingMode", UNBOUND[:2]),
        (storage.csi_driver("yes"), "spec.storageCapacity", UNBOUND),
        (dra.device_class(dra.DRIVER, " "), "cel.expression", CLAIMS_DEVICES[:2]),
        (
            obj("RuntimeClass", "kata") | {"overhead": {"podFixed": {"cpu": "x"}}},
            "overhead.podFixed",
            [job(pod_template=template(runtimeClassName="kata"))],
        ),
    ],
)
def test_a_workload_that_uses_it_is_invalid(bad, field, rest):
    user, other = workloads(bad, *rest)
    assert bad["kind"] in warnings_of(bad)
    assert field in warnings_of(bad)
    assert field in user.error
    assert (other.error, other.unevaluated) == ("", ())


@pytest.mark.parametrize(
    ("bad", "field", "rest"),
    [
        (BAD_VOLUME, "spec.capacity", UNBOUND),
        (storage.capacity("a", "big"), "capacity", UNBOUND),
        (storage.csi_node("a", -1), "allocatable.count", [MOUNTS, *storage.bound()]),
        (
            storage.storage_class(mode="Later"),
            "volumeBindingMode",
            [MOUNTS, storage.claim(storage_class=None)],
        ),
        (dra.resource_slice("b", dra.device("")), "spec.devices[0].name", CLAIMS_DEVICES),
        (obj("DeviceTaintRule", "r", api_version=dra.DRA), "spec.taint", CLAIMS_DEVICES),
        (dra.claim("taken", dra.ask(), on="a", devices=[7]), "status.allocation", CLAIMS_DEVICES),
        (
            priority_class("high", 9, preemptionPolicy="never"),
            "preemptionPolicy",
            [job(pod_template=template(priorityClassName="high"))],
        ),
    ],
)
def test_it_is_not_evaluated_for_a_workload_that_may_depend_on_it(bad, field, rest):
    user, other = workloads(bad, *rest)
    assert field in warnings_of(bad)
    assert (user.error, user.cannot_start) == ("", "")
    assert bad["kind"] in user.unevaluated[0]
    assert (other.error, other.unevaluated) == ("", ())


def test_a_bound_claim_does_not_depend_on_other_volumes():
    assert next(workloads(BAD_VOLUME, MOUNTS, *storage.bound())).unevaluated == ()


def test_mending_it_has_the_workload_evaluated_again():
    catalog = catalog_of(*UNBOUND)
    for document, expected in ((storage.csi_node("a", -1), 1), (storage.csi_node("a", 9), 0)):
        catalog.update(objects(document))
        assert len(catalog.gang("default/train").workload.unevaluated) == expected


def test_one_with_no_name_is_ignored():
    assert "PersistentVolumeClaim: metadata.name: is missing" in warnings_of(storage.claim(""))
    with pytest.raises(InputError, match=r"metadata\.name"):
        objects(job(""))


@pytest.mark.parametrize(("size", "warnings"), [("10Gi", ()), ("1Gi", ("it replaces the one at test",))])
def test_of_two_with_one_name_the_later_counts(size, warnings):
    earlier, later = objects(storage.claim(), storage.claim(size=size))
    (kept,) = manifests.reading.distinct([earlier, later])
    assert (kept.body, kept.warnings) == (later.body, warnings)
