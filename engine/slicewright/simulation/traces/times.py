"""Parses timestamps and durations in their common formats. An ambiguous one is an error, never a guess."""

import re
from datetime import UTC, datetime, tzinfo
from enum import StrEnum
from typing import NamedTuple

from dateutil import parser, tz

from slicewright.simulation.jobs import DAY, HOUR, MAX_SECONDS
from slicewright.simulation.traces.numbers import NumberParser, is_number
from slicewright.simulation.traces.table import SECONDS_BY_UNIT, Column

_COMPACT_DATE = re.compile(r"(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])(?:0[1-9]|[12][0-9]|3[01])(?:[0-9]{6})?")
_YEAR_LAST = re.compile(r"(?<![0-9:.])([0-9]{1,2})([-/.]) ?([0-9]{1,2})\2 ?(?:[0-9]{4}|[0-9]{2})(?![0-9])")
_DOTTED_YEAR = re.compile(r"(?<=[0-9]{4})\.(?= )")
_NAMED_OFFSET = re.compile(r"(?:UTC|GMT)(?=[-+][0-9])")
_CLOCK = re.compile(r"(?:([0-9]{1,9})(?:-| days?,? ))?(?:([0-9]{1,9}):)?([0-9]{1,2}):([0-9]{2}(?:\.[0-9]+)?)")
_AMOUNT = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?) ?([a-z]+),? ?")
_ISO_DURATION = re.compile(r"p([0-9.]+d)?(?:t([0-9.hms]+))?")

_SPREADSHEET_DAYS = (30_000, 60_000)
"""The years 1982 to 2064, as the day numbers that a spreadsheet keeps behind its dates."""
_UNIX_SECONDS = (5e8, 1e10)


class DateOrder(StrEnum):
    """Whether the day or the month comes first in a date such as 01/02/2024."""

    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"


class Timestamps(NamedTuple):
    """A column of times, in seconds."""

    seconds: list[float]
    dated: bool
    """Whether they are Unix times, rather than offsets from some start."""


def infer_date_order(columns: list[Column], given: DateOrder | None) -> DateOrder | None:
    """Return `given`, or else the order that the file's dates show, such as by a day above 12."""
    if given:
        return given
    shown: set[DateOrder] = set()
    for column in columns:
        for match in filter(None, map(_YEAR_LAST.search, column.cells)):
            if int(match[1]) > 12 or match[2] == ".":
                shown.add(DateOrder.DAY_FIRST)
            elif int(match[3]) > 12:
                shown.add(DateOrder.MONTH_FIRST)
    return shown.pop() if len(shown) == 1 else None


def parse_timestamps(
    column: Column, numbers: NumberParser, order: DateOrder | None, unit: float | None = None
) -> Timestamps:
    """Parse a column of dates or of numbers. `unit` applies if the header names none."""
    numeric = sum(map(is_number, column.cells))
    if numeric * 2 <= len(column.cells) or all(map(_COMPACT_DATE.fullmatch, column.cells)):
        return Timestamps(column.parse(lambda cell: _date(cell, order)), dated=True)
    values = column.parse(numbers.real)
    scale = column.unit or unit or _infer_unit(column, values)
    seconds = [value * scale for value in values]
    for row, value in enumerate(seconds):
        if not abs(value) < _UNIX_SECONDS[1]:
            raise column.error(row, "is too far in the past or the future")
    return Timestamps(seconds, dated=min(seconds) >= _UNIX_SECONDS[0])


def _infer_unit(column: Column, values: list[float]) -> float:
    """Infer the unit of numeric times from their size: seconds, or a finer unit of Unix time."""
    least, most = min(values), max(values)
    if _SPREADSHEET_DAYS[0] <= least <= most <= _SPREADSHEET_DAYS[1] and not all(
        map(float.is_integer, values)
    ):
        raise column.error(
            0,
            "may be a spreadsheet's day number; "
            f"name the column '{column.header} (days)' or '{column.header} (seconds)'",
        )
    finer = (1e-3, 1e-6, 1e-9)
    return next((unit for unit in finer if _UNIX_SECONDS[0] <= least * unit < _UNIX_SECONDS[1]), 1)


def _date(cell: str, order: DateOrder | None) -> float:
    if is_number(cell) and not _COMPACT_DATE.fullmatch(cell):
        raise ValueError("is a number among dates; write it as 2024-01-31 13:45:00")
    try:
        # On digits alone, fromisoformat would take the ninth for the separator before the time.
        moment = _spelt_date(cell, order) if cell.isdigit() else datetime.fromisoformat(cell)
    except ValueError:
        moment = _spelt_date(cell, order)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _spelt_date(cell: str, order: DateOrder | None) -> datetime:
    text, day_first = _NAMED_OFFSET.sub("", _DOTTED_YEAR.sub("", cell)), False
    if match := _YEAR_LAST.search(text):
        if order is None and int(match[1]) != int(match[3]):
            raise ValueError("is ambiguous; pass --date-order day-first or --date-order month-first")
        day_first = order is DateOrder.DAY_FIRST
        if int(match[3 if day_first else 1]) > 12 or int(match[1 if day_first else 3]) > 31:
            raise ValueError(f"is not a {order or 'valid'} date")
    try:
        # A part of the date that the text lacks is taken from the default, so the two then differ.
        one, other = (
            parser.parse(text, default=default, dayfirst=day_first, tzinfos=_zone)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        )
        if one == other and one.utcoffset() == other.utcoffset():
            return one
    except LookupError as error:
        raise ValueError("names a time zone that is ambiguous; write an offset such as +02:00") from error
    except (ValueError, ArithmeticError):
        pass
    raise ValueError("is not a date; write it as 2024-01-31 13:45:00")


def _zone(name: str | None, offset: int | None) -> tzinfo:
    if name and offset is None:
        raise LookupError(name)
    return tz.tzoffset(name, offset or 0)


def duration(cell: str, numbers: NumberParser, unit: float, *, slurm: bool = False) -> float:
    """Parse a duration into seconds. It may be a number of `unit`, `1-02:03:04`, `1h30m` or `PT1H30M`."""
    seconds = numbers.real(cell) * unit if is_number(cell) else _spelt_duration(cell.lower(), slurm)
    if not 0 <= seconds <= MAX_SECONDS:
        raise ValueError(f"is not a duration from 0 to {MAX_SECONDS // DAY} days")
    return seconds


def _spelt_duration(text: str, slurm: bool) -> float:
    if clock := _CLOCK.fullmatch(text):
        if clock[2] is None and (clock[1] or not slurm):
            raise ValueError("may be hours and minutes, or minutes and seconds; write it as HH:MM:SS")
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return days * DAY + hours * HOUR + minutes * 60 + seconds
    if iso := _ISO_DURATION.fullmatch(text):
        text = (iso[1] or "") + (iso[2] or "")
    parts = _AMOUNT.findall(text)
    if not parts or _AMOUNT.sub("", text) or any(unit not in SECONDS_BY_UNIT for _, unit in parts):
        raise ValueError("is not a duration; write seconds, 1-02:03:04 or 1h30m")
    return sum(float(amount) * SECONDS_BY_UNIT[unit] for amount, unit in parts)
