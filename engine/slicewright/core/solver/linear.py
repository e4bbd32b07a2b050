"""Linear expressions over Python's integers, which cannot overflow."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


class Linear:
    """An immutable linear expression: a constant plus a coefficient times each variable.

    `terms` maps the number that a Program gave a variable to its coefficient.
    """

    __slots__ = ("constant", "terms")

    def __init__(self, terms: dict[int, int], constant: int = 0) -> None:
        self.terms = terms
        self.constant = constant

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.terms, self.constant + other)
        return weighted(((1, self), (1, other)))

    def __sub__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.terms, self.constant - other)
        return weighted(((1, self), (-1, other)))

    def __rsub__(self, other: int) -> Linear:
        return self * -1 + other

    def __mul__(self, factor: int) -> Linear:
        return self if factor == 1 else weighted(((factor, self),))

    def value(self, values: Sequence[int]) -> int:
        return self.constant + sum(factor * values[variable] for variable, factor in self.terms.items())


ZERO = Linear({})
ONE = Linear({}, 1)


def weighted(parts: Iterable[tuple[int, Linear]]) -> Linear:
    """Return the sum of weight times expression over the pairs."""
    terms: dict[int, int] = {}
    constant = 0
    for weight, part in parts:
        constant += weight * part.constant
        for variable, factor in part.terms.items():
            if combined := terms.get(variable, 0) + weight * factor:
                terms[variable] = combined
            else:
                terms.pop(variable, None)
    return Linear(terms, constant)


def total(parts: Iterable[Linear]) -> Linear:
    return weighted((1, part) for part in parts)
