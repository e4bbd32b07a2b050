"""Groupings of entities, such as nodes by partition or workloads by their pods' labels."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeAlias, TypeVar

from slicewright.model import Entity

K = TypeVar("K", bound=Hashable)
E = TypeVar("E", bound=Entity)

Groups: TypeAlias = dict[K, dict[int, E]]
"""The entities that have each key, by their `id`. No group is empty."""


class Lookup(Generic[K, E]):
    """Says how to group the entities of some kinds. `Totals.groups` has the result."""

    def __init__(self, kinds: tuple[type[E], ...], keys_of: Callable[[E], Iterable[K]]) -> None:
        self.kinds = kinds
        self.keys_of = keys_of

    def add(self, groups: Groups[K, E], entities: Iterable[E]) -> None:
        for entity in entities:
            for key in self.keys_of(entity):
                if key in groups:
                    groups[key][id(entity)] = entity
                else:
                    groups[key] = {id(entity): entity}

    def remove(self, groups: Groups[K, E], entity: E) -> None:
        for key in set(self.keys_of(entity)):
            del groups[key][id(entity)]
            if not groups[key]:
                del groups[key]
