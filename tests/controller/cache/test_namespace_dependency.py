"""A gang whose affinity selects namespaces by their labels waits for a stale watch of them."""

import pytest

from slicewright.controller.cache.dependencies import stale_dependency
from slicewright.controller.kinds import find_kind
from tests.manifests.documents import gang_of, job, template
from tests.manifests.test_pod_rules import WEB, apart


@pytest.mark.parametrize(("selector", "depends"), [(WEB, True), ({}, False), (None, False)])
def test_only_a_selector_that_reads_labels_needs_the_namespaces(selector, depends):
    gang = gang_of(job(pod_template=template(**apart(namespaceSelector=selector))))
    assert bool(stale_dependency(gang, {find_kind("", "Namespace")})) == depends
