"""Pods gain a flavor's tolerations and the one for an extended resource, unless they exist already."""

import pytest
from msgspec.structs import replace

from slicewright.model import Fit, Flavor, Taint, Toleration
from tests.audit.decisions import faults
from tests.builders import FLAVOR, GPU, job, node, pods, queue
from tests.scheduling import proved, scheduler_of

SPOT = Toleration("spot", "Exists")


@pytest.mark.parametrize(
    ("taint", "stated", "fixed", "fits"),
    [
        (Taint("spot"), (), False, True),
        (Taint("spot"), (), True, False),
        (Taint("spot"), (SPOT,), True, True),
        (Taint(GPU), (), False, True),
        (Taint(GPU), (), True, False),
        (Taint(GPU, effect="NoExecute"), (), False, False),
        (Taint(GPU, effect="NoExecute"), (Toleration(GPU, "Exists"),), True, True),
    ],
)
def test_the_search_and_the_audit_agree_on_a_taint(taint, stated, fixed, fits):
    entities = [node("a1", taints=(taint,)), queue("q", {GPU: 8}), Flavor(FLAVOR, tolerations=(SPOT,))]
    workload = job("new", replace(pods(tolerations=stated), fixed_tolerations=fixed), queue="q")
    assert isinstance(proved(scheduler_of(entities), workload).outcome, Fit) == fits
    assert ("taint" not in faults(entities, workload, ["a1"])) == fits
