"""The rules by which an API server merges, selects and refuses objects."""

import re

from slicewright.kube.api import ApiError

_MAX_ANNOTATION_BYTES = 256 * 1024
_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
_MUTABLE_POD_FIELDS = {"activeDeadlineSeconds", "tolerations", "schedulingGates"}
_MUTABLE_WHILE_GATED = {"nodeSelector", "affinity"}


def refusal(status, message, retry_after=0):
    error = ApiError(status, message)
    error.retry_after = retry_after
    return error


def merged(target, patch):
    """Apply a JSON merge patch. The result shares whatever the patch leaves alone."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def selects(selector, obj):
    """Whether a LabelSelector matches the object. A missing selector matches nothing."""
    if selector is None:
        return False
    labels = obj["metadata"].get("labels", {})
    return all(labels.get(key) == value for key, value in selector.get("matchLabels", {}).items()) and all(
        _meets(expression, labels) for expression in selector.get("matchExpressions", ())
    )


def _meets(expression, labels):
    key, operator = expression["key"], expression["operator"]
    if operator in ("In", "NotIn"):
        return (labels.get(key) in expression["values"]) == (operator == "In")
    return (key in labels) == (operator == "Exists")


def validate(new, old):
    """Raise a 422 if the API server would find the object, or the change to it, invalid."""
    if fault := _metadata_fault(new["metadata"], old["metadata"] if old else {}) or _spec_fault(new, old):
        raise refusal(422, f'{new["kind"]} "{new["metadata"].get("name", "")}" is invalid: {fault}')


def _metadata_fault(new, old):
    if not old and not _NAME.fullmatch(new.get("name", "")):
        return "metadata.name: Invalid value: a lowercase RFC 1123 subdomain is required"
    if old and new["uid"] != old["uid"]:
        return f'metadata.uid: Invalid value: "{new["uid"]}": field is immutable'
    if new.get("labels") is not old.get("labels"):
        for value in new.get("labels", {}).values():
            if not _LABEL_VALUE.fullmatch(value):
                return f'metadata.labels: Invalid value: "{value}"'
    if sum(len(key) + len(text) for key, text in new.get("annotations", {}).items()) > _MAX_ANNOTATION_BYTES:
        return f"metadata.annotations: Too long: may not be more than {_MAX_ANNOTATION_BYTES} bytes"
    if "deletionTimestamp" in old and set(new.get("finalizers", ())) - set(old.get("finalizers", ())):
        return "metadata.finalizers: Forbidden: no new finalizers can be added if the object is being deleted"
    return ""


def _spec_fault(new, old):
    if not old or new["kind"] != "Pod" or new["spec"] is old["spec"]:
        return ""
    new, old = new["spec"], old["spec"]
    mutable = _MUTABLE_POD_FIELDS | (_MUTABLE_WHILE_GATED if old.get("schedulingGates") else set())
    if any(new.get(field) != old.get(field) for field in (new.keys() | old.keys()) - mutable):
        return "spec: Forbidden: pod updates may not change fields other than a few"
    return ""
