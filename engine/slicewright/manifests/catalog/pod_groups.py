"""Finds the owner trees whose pods name the same pod group. Such trees start together or not at all."""

from collections.abc import Iterable

from slicewright.manifests.catalog.owner_trees import OwnerTrees, group_key
from slicewright.manifests.containers import MultiMap
from slicewright.manifests.kinds import WORKLOAD_KINDS, WRAPPER_KINDS
from slicewright.manifests.kinds.apps import DEPLOYMENT
from slicewright.manifests.kinds.base import WorkloadSpec
from slicewright.manifests.kinds.kueue import KueueWorkload
from slicewright.manifests.objects import Key, Object
from slicewright.manifests.schema.pods import Pod


class PodGroupIndex:
    """An index of which owner trees belong to which pod group.

    The trees of a group are built together, with the group's key as their root.
    """

    def __init__(self, objects: dict[Key, Object], trees: OwnerTrees) -> None:
        self._objects = objects
        self._trees = trees
        self._roots_by_group = MultiMap[Key, Key]()
        self._groups: dict[Key, Key] = {}

    def build_root(self, root: Key) -> Key:
        """Return the root that a tree is built under: its group's key, or else its own root."""
        return self._groups.get(root, root)

    def regroup(self, roots: Iterable[Key]) -> list[Key]:
        """Update the groups of the changed trees. Return their roots, and their old and new groups."""
        changed = dict.fromkeys(roots)
        for root in list(changed):
            if (group := self._groups.pop(root, None)) is not None:
                self._roots_by_group.discard(group, root)
                changed[group] = None
            if name := self._group_named_by(root):
                group = self._groups[root] = group_key(root.namespace, name)
                self._roots_by_group.add(group, root)
                changed[group] = None
        return list(changed)

    def trees(self, root: Key) -> dict[Key, list[Object]]:
        """Return the objects of each tree that is built under `root`.

        The result is empty for a tree that belongs to a group, as it is built under the group's key.
        """
        roots = () if root in self._groups else (root, *sorted(self._roots_by_group[root]))
        return {each: members for each in roots if (members := self._members(each))}

    def _members(self, root: Key) -> list[Object]:
        return [self._objects[key] for key in self._trees.members[root]]

    def _group_named_by(self, root: Key) -> str:
        """Return the name of the pod group that a tree joins, or "" if it is built on its own."""
        kind = WORKLOAD_KINDS.get(root[:2])
        joins = kind is not None and (kind.replica_of is None or kind is DEPLOYMENT)
        if not joins and root[:2] not in WRAPPER_KINDS:
            return ""
        owners = [self._objects[root]] if root in self._objects else []
        if not joins:
            owners = [*self._members(root), *(child for each in owners for child in each.body.children)]
        specs = (each.body for each in owners if isinstance(each.body, WorkloadSpec) and each.body.pod_sets)
        names = {pod_set.template.group for spec in specs for pod_set in spec.pod_sets}
        for each in self._members(root):
            if isinstance(each.body, KueueWorkload):
                return ""  # Kueue admits and evicts it on its own.
            if isinstance(each.body, Pod):
                names.add(each.body.group)
        return min(filter(None, names), default="")
