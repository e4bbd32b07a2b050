from collections.abc import Sequence

class ChoiceLog:
    """The record of which items several cost curves chose, and the budget of steps that they share."""

class CostCurve:
    """The least cost of getting at least n units, for each n up to a limit."""

def cheapest(
    groups: Sequence[Sequence[tuple[int, Sequence[int]]]], need: int, width: int
) -> tuple[tuple[int, ...], list[tuple[int, int]]] | None: ...
