"""Whatever the model can say survives the wire."""

import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct
from msgspec.structs import fields

from slicewright import wire
from slicewright.advice.results import Defragmentation, Explanation, Lever, Repair
from slicewright.model import (
    Decision,
    Fit,
    Method,
    Placement,
    PodSetPlacement,
    Preempt,
    Proof,
    Protection,
    Shape,
    SlicePlan,
    Tier,
    Victim,
    VictimReason,
    WaitCode,
)
from slicewright.v1 import advice_pb2, decision_pb2

LEAVES = {
    str: st.text("ab/é", max_size=3),
    int: st.integers(0, 2**31 - 1),
    Shape: st.sampled_from([Shape(2, 2, 1), Shape(4, 4, 8)]),
    tuple[tuple[str, str], ...]: st.sampled_from([(), (("cpu", "a"), ("memory", "b"))]),
}


def values(kind):
    """Return a strategy that fills every field, so that a field missing from the wire fails here."""
    parts = getattr(kind, "__args__", ())
    if kind in LEAVES:
        return LEAVES[kind]
    if isinstance(kind, type) and issubclass(kind, Struct):
        return st.builds(kind, **{field.name: values(field.type) for field in fields(kind)})
    if parts and parts[-1] is ...:
        return st.lists(values(parts[0]), max_size=2).map(tuple)
    if getattr(kind, "__origin__", None) is tuple:
        return st.tuples(*map(values, parts))
    return st.one_of(*map(values, parts)) if parts else st.from_type(kind)


CONVERSIONS = {
    Decision: (wire.decision_message, wire.read_decision),
    Explanation: (wire.explanation_message, wire.read_explanation),
    Defragmentation: (wire.defragmentation_message, wire.read_defragmentation),
    Repair: (wire.repair_message, wire.read_repair),
}


@pytest.mark.parametrize("kind", CONVERSIONS, ids=lambda kind: kind.__name__)
@settings(max_examples=40)
@given(data=st.data())
def test_answers_come_back_equal(kind, data):
    write, read = CONVERSIONS[kind]
    value = data.draw(values(kind))
    message = write(value)
    assert read(type(message).FromString(message.SerializeToString())) == value


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (WaitCode, decision_pb2.WaitReason.Code),
        (Method, decision_pb2.Proof.Method),
        (Protection, decision_pb2.Tier.Protection),
        (Lever, advice_pb2.Adjustment.Lever),
    ],
)
def test_enums_have_the_same_members(ours, theirs):
    assert {member.name for member in ours} == set(theirs.keys()[1:])


def preemption(lost):
    slices = (SlicePlan("s", Shape(4, 4, 8), ("c0", "c1"), reused=True),)
    placement = Placement((PodSetPlacement("main", ("n0", "n1"), slices),), ("idle",))
    victim = Victim("team-b/sweep", VictimReason.RECLAMATION, lost, Tier(Protection.RECLAIMABLE, 0))
    return Decision("team-a/train", Preempt(placement, (victim,)), Proof(True))


def test_json_has_the_promised_fields():
    [decision] = MessageToDict(wire.plan_response([preemption(460_800)]))["decisions"]
    slices = [{"name": "s", "topology": "4x4x8", "partitionIds": ["c0", "c1"], "reused": True}]
    assert decision["workload"] == "team-a/train"
    assert decision["proof"]["optimal"] is True
    assert decision["preempt"]["placement"] == {
        "podSets": [{"name": "main", "nodes": ["n0", "n1"], "slices": slices}],
        "deleteSlices": ["idle"],
    }
    [victim] = decision["preempt"]["victims"]
    assert {(key, value) for key, value in victim.items() if key != "tier"} == {
        ("workload", "team-b/sweep"),
        ("reason", "InCohortReclamation"),
        ("lostAcceleratorSeconds", "460800"),
    }


def test_a_number_past_64_bits_saturates():
    assert wire.decision_message(preemption(2**80)).preempt.victims[0].lost_accelerator_seconds == 2**63 - 1


def test_an_empty_placement_is_still_a_fit():
    message = wire.decision_message(Decision("a/b", Fit(Placement(())), Proof(True)))
    assert message.WhichOneof("outcome") == "fit"
