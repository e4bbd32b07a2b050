"""What a RuntimeClass adds to the pods that are yet to be created."""

import pytest

from slicewright.model import NodeFilter, Toleration
from tests.manifests.documents import gang_of, indexed, job, obj, pod, requests_of, sole, template

SANDBOX = obj("RuntimeClass", "sandbox") | {
    "overhead": {"podFixed": {"cpu": "250m"}},
    "scheduling": {"nodeSelector": {"rack": "b"}, "tolerations": [{"key": "vm", "operator": "Exists"}]},
}


def sandboxed(**spec):
    return job(pod_template=template(runtimeClassName="sandbox", **spec))


OWN = {"nodeSelector": {"pool": "x", "rack": "b"}, "tolerations": [{"key": "spot", "operator": "Exists"}]}


@pytest.mark.parametrize("owner", [sandboxed(**OWN), pod("p", spec=OWN | {"runtimeClassName": "sandbox"})])
def test_a_class_adds_its_selector_its_tolerations_and_its_overhead(owner):
    workload = sole(owner, SANDBOX)
    tolerations = (Toleration("spot", "Exists"), Toleration("vm", "Exists"))
    assert workload.pod_sets[0].node_filter == NodeFilter((("pool", "x"), ("rack", "b")), None, tolerations)
    assert requests_of(workload)["cpu"] == 250


def test_a_pod_that_was_created_has_what_the_class_said_then():
    owner = sandboxed()
    created = indexed(owner, 0, uid="u", spec={"runtimeClassName": "sandbox", "nodeSelector": {"rack": "a"}})
    assert sole(owner, created, SANDBOX).pod_sets[0].node_filter == NodeFilter((("rack", "a"),))
    assert not gang_of(owner, created, is_live=True).workload.cannot_start


def test_a_selector_that_conflicts_with_the_class_is_invalid():
    error = sole(sandboxed(nodeSelector={"rack": "a"}), SANDBOX).error
    assert "nodeSelector[rack]: 'a' conflicts with 'b' of RuntimeClass sandbox" in error


def test_a_missing_class_stops_the_gang_unless_the_input_has_no_class_at_all():
    why = "RuntimeClass sandbox does not exist, so its pods cannot be created"
    assert gang_of(sandboxed(), is_live=True).workload.cannot_start == why
    assert sole(sandboxed(), obj("RuntimeClass", "other")).cannot_start == why
    alone = sole(sandboxed())
    assert not alone.cannot_start
    assert alone.unevaluated == ("RuntimeClass sandbox, which is not in the input",)
