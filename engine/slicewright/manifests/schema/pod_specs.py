"""Finds pod specs in objects whose schema is not known."""

from typing import Any


def is_pod_spec(value: Any) -> bool:
    containers = value.get("containers") if isinstance(value, dict) else None
    # A pod's metrics list containers too, with their usage.
    return isinstance(containers, list) and any(
        isinstance(each, dict) and "usage" not in each for each in containers
    )


def holds_pod_spec(document: Any) -> bool:
    """Whether there is a pod spec at any depth of a decoded document."""
    pending = [document]
    while pending:
        if is_pod_spec(value := pending.pop()):
            return True
        pending += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return False
