"""Parses numbers as spreadsheets write them, with either decimal mark and any grouping of digits."""

import re
from collections.abc import Iterable

from slicewright.simulation.traces.table import Column

_SPACING = str.maketrans("\u2212", "-", " \u00a0\u202f\u2009'\u2019_")
_LOOKS_NUMERIC = re.compile(
    r"[-+\u2212]?(?=[.,]?[0-9])(?:[0-9]{1,3}(?:[ \u00a0\u202f\u2009'\u2019_][0-9]{3})+|[0-9]*)"
    r"[0-9.,]*(?:[eE][-+]?[0-9]{1,3})?"
)
_EITHER_WAY = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_BY_MARK = {
    mark: re.compile(
        rf"[-+]?(?:[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{2,3}})*[{group}][0-9]{{3}}|[0-9]*)"
        rf"(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]{{1,3}})?"
    )
    for mark, group in (".,", ",.")
}


def is_number(cell: str) -> bool:
    return _LOOKS_NUMERIC.fullmatch(cell) is not None and bool(_marks(cell.translate(_SPACING)))


class NumberParser:
    """Parses the numbers of one file. It infers from the file's other numbers what 1,234 or 1.234 means."""

    def __init__(self, columns: Iterable[Column]) -> None:
        marks: set[str] = set()
        usual = {"."}
        for column in columns:
            if column.separator == ";":  # Locales with a decimal comma use this separator.
                usual = set()
            for cell in set(column.cells):
                if ("," in cell or "." in cell) and is_number(cell):
                    possible = _marks(cell.translate(_SPACING))
                    marks.update(possible if len(possible) == 1 else ())
        self._mark = marks.pop() if len(marks) == 1 else None
        self._usual = usual

    def real(self, cell: str) -> float:
        if not is_number(cell):
            raise ValueError("is not a number")
        text = cell.translate(_SPACING)
        mark = _marks(text)[0]
        if _EITHER_WAY.fullmatch(text):
            mark = self._mark or text[-4]
            if self._mark is None and mark not in self._usual:
                digits = text.replace(mark, "")
                raise ValueError(f"is ambiguous; write {digits}, or {text}0 if it has decimals")
        return float(text.replace("," if mark == "." else ".", "").replace(",", "."))

    def whole(self, cell: str, least: int, most: int) -> int:
        # 1,024 cannot be a fraction here, whereas 1,000 can be a whole number either way.
        grouped = _EITHER_WAY.fullmatch(cell) and not cell.endswith("000")
        value = (
            float(cell.replace(cell[-4], ""))
            if grouped and cell[-4] == "," != self._mark
            else self.real(cell)
        )
        if not (value.is_integer() and least <= value <= most):
            raise ValueError(f"is not a whole number from {least} to {most}")
        return int(value)


def _marks(text: str) -> list[str]:
    """Return the decimal marks under which `text` is a number."""
    return [mark for mark, pattern in _BY_MARK.items() if pattern.fullmatch(text)]
