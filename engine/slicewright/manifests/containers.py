"""The containers that indexes are made of. None keeps a key that has no values, or a count of zero."""

from collections import Counter
from collections.abc import Hashable
from typing import Generic, TypeVar

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value", bound=Hashable)


class MultiMap(Generic[_Key, _Value]):
    """A mapping from keys to ordered sets of values. A key is removed when its set becomes empty."""

    def __init__(self) -> None:
        self._values: dict[_Key, dict[_Value, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._values)

    def __contains__(self, key: _Key) -> bool:
        return key in self._values

    def __getitem__(self, key: _Key) -> list[_Value]:
        return list(self._values.get(key, ()))

    def add(self, key: _Key, value: _Value) -> None:
        self._values.setdefault(key, {})[value] = None

    def discard(self, key: _Key, value: _Value) -> None:
        values = self._values.get(key, {})
        values.pop(value, None)
        if not values:
            self._values.pop(key, None)


def add_count(counts: Counter[_Key], key: _Key, change: int) -> int:
    """Change a count, and return it."""
    total = counts[key] = counts[key] + change
    if not total:
        del counts[key]
    return total


def count_crosses(counts: Counter[_Key], key: _Key, sign: int, threshold: int = 1) -> bool:
    """Change a count by one, and return whether it has now reached the threshold or fallen below it."""
    return add_count(counts, key, sign) == (threshold if sign > 0 else threshold - 1)
