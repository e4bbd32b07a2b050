"""An interface as lines of `subject: detail`, and which changes to those lines break its users.

A line is a promise, which may be added and never taken back. The exception is a detail that starts with
`requires`: a demand on callers, which may be dropped, and added only together with a new subject.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

BASELINE = Path(__file__).parent / "baseline"
_DEMAND = ": requires "


def breaking_changes(recorded: Iterable[str], present: Iterable[str]) -> list[str]:
    before, now = set(recorded), set(present)
    subjects = {fact.partition(": ")[0] for fact in before}
    lost = [f"no longer true: {fact}" for fact in before - now if _DEMAND not in fact]
    demanded = [
        f"new demand: {fact}"
        for fact in now - before
        if _DEMAND in fact and fact.partition(": ")[0] in subjects
    ]
    return sorted(lost + demanded)


def read_baseline(interface: str) -> list[str]:
    path = BASELINE / f"{interface}.txt"
    return path.read_text().splitlines() if path.exists() else []


def write_baseline(interface: str, facts: Iterable[str]) -> None:
    BASELINE.mkdir(exist_ok=True)
    (BASELINE / f"{interface}.txt").write_text("".join(f"{fact}\n" for fact in sorted(set(facts))))


def leaves(document: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Yield each scalar of plain data with its path, such as `.runs[0].policy`."""
    if isinstance(document, dict):
        for key, value in document.items():
            yield from leaves(value, f"{path}.{key}")
    elif isinstance(document, list | tuple):
        for index, value in enumerate(document):
            yield from leaves(value, f"{path}[{index}]")
    else:
        yield path, document
