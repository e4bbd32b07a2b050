"""Conversion between RFC 3339 times and Unix seconds."""

import re
from datetime import UTC, datetime, timedelta

from slicewright.model import InputError

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d{1,30})?([Zz]|[-+]\d\d:\d\d)", re.ASCII)
_GO_ZERO_TIME = "0001-01-01T00:00:00Z"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_time(text: str, field: str = "") -> int:
    if _RFC_3339.fullmatch(text):
        try:
            return (datetime.fromisoformat(text.upper()).astimezone(UTC) - _EPOCH) // timedelta(seconds=1)
        except (ValueError, OverflowError):
            pass
    where = f"{field}: " if field else ""
    raise InputError(f"{where}{text[:40]!r} is not an RFC 3339 time; write it like 2026-12-01T00:00:00Z")


def optional_time(text: str | None, field: str) -> int | None:
    """Parse a time that may be missing. As in Kubernetes, Go's zero time means that it is."""
    return parse_time(text, field) if text and text != _GO_ZERO_TIME else None


def format_time(seconds: float) -> str:
    return (_EPOCH + timedelta(seconds=int(seconds))).isoformat().replace("+00:00", "Z")
