"""Finds entities by node, partition or label without regrouping the whole cluster for every decision.

Nobody tells the audit what has changed, so a missed update elsewhere cannot mislead it. Instead, each lookup
compares the entities with those that it saw last time, and regroups the ones that differ. Entities are
frozen, so they can be compared by identity.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from slicewright.model import Cluster

K = TypeVar("K", bound=Hashable)
E = TypeVar("E")


class Lookup(Generic[K, E]):
    """A cached grouping of one kind of entity by key, such as workloads by node."""

    def __init__(
        self, entities_of: Callable[[Cluster], Mapping[str, E]], keys_of: Callable[[E], Iterable[K]]
    ) -> None:
        self._entities_of, self._keys_of = entities_of, keys_of
        self._kept = WeakKeyDictionary[Cluster, tuple[list[E], dict[K, list[E]]]]()

    def __call__(self, cluster: Cluster) -> Mapping[K, Sequence[E]]:
        # The entry is taken out while it changes, so that neither an interruption nor another thread sees
        # half an update.
        seen, groups = self._kept.pop(cluster, ([], {}))
        present = list(self._entities_of(cluster).values())
        if present != seen:
            self._regroup(groups, seen, present)
            seen = present
        self._kept[cluster] = seen, groups
        return groups

    def _regroup(self, groups: dict[K, list[E]], seen: list[E], present: list[E]) -> None:
        before, after = set(map(id, seen)), set(map(id, present))
        for key in {key for entity in seen if id(entity) not in after for key in self._keys_of(entity)}:
            groups[key] = [entity for entity in groups[key] if id(entity) in after]
            if not groups[key]:
                del groups[key]
        for entity in (entity for entity in present if id(entity) not in before):
            for key in self._keys_of(entity):
                groups.setdefault(key, []).append(entity)
