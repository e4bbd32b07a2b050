"""Our annotations on objects that users can edit."""

import pytest

from slicewright.controller.own_annotations import STOPPING, SUSPENDED, Signer
from slicewright.manifests import CHECKPOINT_ANNOTATION, HOLD_ANNOTATION

SIGNER = Signer(b"key")


def annotated(uid="one", signer=SIGNER, **changed):
    annotations = signer.signed({"metadata": {"uid": "one"}}, SUSPENDED, "text") | changed
    return {"metadata": {"uid": uid, "annotations": annotations}}


def test_a_signed_annotation_is_read():
    assert SIGNER.read(annotated(), SUSPENDED) == "text"


@pytest.mark.parametrize(
    "forged",
    [
        annotated(uid="another"),
        annotated(signer=Signer(b"guess")),
        annotated(**{SUSPENDED: "edited"}),
        annotated(**{f"{SUSPENDED}-signature": ""}),
        annotated(**{f"{SUSPENDED}-signature": "v1:\N{SNOWMAN}"}),
    ],
    ids=["copied", "another key", "edited", "unsigned", "not ASCII"],
)
def test_a_forged_annotation_is_not(forged):
    assert SIGNER.read(forged, SUSPENDED) is None


def test_one_annotation_cannot_pass_for_another():
    renamed = {
        key.replace(SUSPENDED, STOPPING): text for key, text in annotated()["metadata"]["annotations"].items()
    }
    assert SIGNER.read(annotated(**renamed), STOPPING) is None


def test_without_a_key_nothing_is_genuine():
    assert Signer().read(annotated(signer=Signer()), SUSPENDED) is None


def test_of_our_names_only_the_checkpoint_is_a_users_to_set():
    theirs = {CHECKPOINT_ANNOTATION: "then", "example.com/note": "kept"}
    metadata = {"annotations": theirs | {HOLD_ANNOTATION: "{}"}, "labels": {"slicewright.dev/any": "x"}}
    assert Signer().verified({"metadata": metadata}) == {"metadata": {"annotations": theirs, "labels": {}}}
