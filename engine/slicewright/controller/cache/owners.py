"""Owners whose pod templates do not name the scheduler that their pods get."""

from typing import Any


def with_scheduler(value: Any, name: str, field: str = "") -> Any:
    """Return a copy of an owner in which every pod template, and each Spark role, names this scheduler."""
    if isinstance(value, list):
        return [with_scheduler(each, name) for each in value]
    if not isinstance(value, dict):
        return value
    if "containers" in value or field in ("driver", "executor"):
        return value | {"schedulerName": name}
    return {key: with_scheduler(each, name, key) for key, each in value.items()}
