"""Reads the Standard Workload Format of the Parallel Workloads Archive: 18 numbers a job, -1 if unknown."""

import io
import re
from collections.abc import Iterator
from itertools import islice

from slicewright.model import InputError
from slicewright.simulation.jobs import MAX_SECONDS, Job, JobTrace
from slicewright.simulation.traces.assemble import MAX_JOB_SIZE, assemble, whole_seconds
from slicewright.simulation.traces.numbers import NumberParser, is_number
from slicewright.simulation.traces.table import Column, check_row_count

_FIELD_COUNT = 18
_POSITIONS = {
    "job number": 1,
    "submit time": 2,
    "run time": 4,
    "allocated processors": 5,
    "requested processors": 8,
    "requested time": 9,
    "status": 11,
    "queue number": 15,
}
_PARTIAL_RUNS = (2, 3, 4)
"""The statuses of rows that repeat one part of a job which was swapped out."""
_TITLE_LINES = 5
_MAX_CELLS = 100
_OTHER_SEPARATOR = re.compile(r"[,;|]")
_START_TIME = re.compile(r"^; *UnixStartTime: *([0-9]{1,10}) *$", re.MULTILINE)


def recognises(text: str) -> bool:
    """Return whether the text looks like this format: rows of numbers, after a short title at most."""
    for _, cells in islice(_rows(text), _TITLE_LINES):
        if len(cells) > _FIELD_COUNT // 2 and all(
            is_number(cell[:40]) for cell in cells[: _FIELD_COUNT // 2]
        ):
            return True
    return False


def read(text: str, source: str) -> JobTrace:
    columns = _columns(text, source)
    numbers = NumberParser(columns.values())

    def counts(field: str, most: int = MAX_JOB_SIZE) -> list[int]:
        return columns[field].parse(lambda cell: numbers.whole(cell, -1, most))

    def seconds(field: str) -> list[int]:
        return columns[field].parse(lambda cell: _seconds(numbers.real(cell)))

    start = _START_TIME.search(text)
    rows = zip(
        columns["job number"].parse(str),
        seconds("submit time"),
        seconds("run time"),
        counts("allocated processors"),
        counts("requested processors"),
        seconds("requested time"),
        counts("status"),
        counts("queue number"),
        strict=True,
    )
    jobs = [
        Job(
            name,
            submit + (int(start[1]) if start else 0),
            run if submit >= 0 else 0,
            allocated if allocated > 0 else requested,
            queue=str(queue) if queue >= 0 else "",
            limit_seconds=limit if limit > 0 else None,
        )
        for name, submit, run, allocated, requested, limit, status, queue in rows
        if status not in _PARTIAL_RUNS
    ]
    warning = "the trace names no GPUs, so each processor counts as one"
    return assemble(jobs, source, dated=bool(start), warnings=[warning])


def _seconds(value: float) -> int:
    if not -1 <= value <= MAX_SECONDS:
        raise ValueError(f"is not -1 or a number of seconds up to {MAX_SECONDS}")
    return whole_seconds(value)


def _columns(text: str, source: str) -> dict[str, Column]:
    lines: list[int] = []
    columns = {name: Column(source, name, at, lines, [], " ") for name, at in _POSITIONS.items()}
    for line, cells in _rows(text):
        if not lines and not is_number(cells[0][:40]):
            continue  # A title.
        if len(cells) != _FIELD_COUNT:
            raise InputError(
                f"{source}: line {line}, column {min(len(cells), _FIELD_COUNT) + 1}: the row has "
                f"{len(cells)} fields, and the Standard Workload Format has {_FIELD_COUNT}; "
                "any other table needs a header"
            )
        check_row_count(len(lines) + 1, source)
        lines.append(line)
        for column in columns.values():
            column.cells.append(cells[column.position - 1])
    return columns


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(io.StringIO(text), 1):
        if (row := line.strip()) and not row.startswith((";", "#")):
            cells = row.split(maxsplit=_MAX_CELLS)
            yield number, cells if len(cells) > 1 else _OTHER_SEPARATOR.split(row, maxsplit=_MAX_CELLS)
