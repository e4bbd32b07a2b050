"""Turns the shared options into a time, a policy and a Scheduler."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from slicewright import manifests
from slicewright.cli.output import warn
from slicewright.core.scheduler import Scheduler
from slicewright.model import InputError, Policy


def resolve_now(text: str | None) -> int:
    """`--now` in Unix seconds; the clock's time if it was not given."""
    if text is None:
        return int(time.time())
    with _blaming("--now"):
        return manifests.parse_time(text)


def load_policy(path: Path | None, *, fair_sharing: bool = False, budget_ms: int | None = None) -> Policy:
    """The policy file, or the defaults, with the flags on top."""
    policy = Policy() if path is None else manifests.read_policy(path)
    if fair_sharing:
        policy = replace(policy, fair_sharing=True)
    if budget_ms is not None:
        with _blaming("--budget-ms"):
            policy = replace(policy, budget_ms=budget_ms)
    return policy


def load_scheduler(files: Sequence[str], policy: Policy) -> Scheduler:
    """A Scheduler over the objects in `files`. What is odd about them is reported as warnings."""
    return load_with_warnings(files, policy)[0]


def load_with_warnings(files: Sequence[str], policy: Policy) -> tuple[Scheduler, list[str]]:
    entities, warnings = manifests.load(files)
    scheduler = Scheduler(policy, entities)
    warnings = [*warnings, *scheduler.warnings()]
    for warning in warnings:
        warn(warning)
    return scheduler, warnings


@contextmanager
def _blaming(flag: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{flag}: {error}") from error
