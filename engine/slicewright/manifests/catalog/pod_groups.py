"""The families whose pods name one pod group, and which therefore start together or not at all."""

from collections.abc import Iterable

from slicewright.manifests.catalog.gang import Rules
from slicewright.manifests.catalog.owner_trees import MultiMap, OwnerTrees, group_key
from slicewright.manifests.kinds import WORKLOAD_KINDS
from slicewright.manifests.kinds.apps import DEPLOYMENT
from slicewright.manifests.kinds.base import WorkloadSpec
from slicewright.manifests.kinds.kueue import KueueWorkload
from slicewright.manifests.objects import Key, Object
from slicewright.manifests.schema.pods import Pod


class PodGroupIndex:
    """An alliance is read as a whole, under the key of its group."""

    def __init__(self, objects: dict[Key, Object], trees: OwnerTrees) -> None:
        self._objects = objects
        self._trees = trees
        self._roots_by_group = MultiMap[Key, Key]()
        self._groups: dict[Key, Key] = {}

    def build_root(self, root: Key) -> Key:
        return self._groups.get(root, root)

    def regroup(self, roots: Iterable[Key], rules: Rules) -> list[Key]:
        """Takes the families that changed. Returns them, and the groups that they are or were in."""
        changed = dict.fromkeys(roots)
        for root in list(changed):
            if (group := self._groups.pop(root, None)) is not None:
                self._roots_by_group.discard(group, root)
                changed[group] = None
            if name := self._group_named_by(root, rules):
                group = self._groups[root] = group_key(root.namespace, name)
                self._roots_by_group.add(group, root)
                changed[group] = None
        return list(changed)

    def trees(self, root: Key) -> dict[Key, list[Object]]:
        """All that are read under this head. None, if its own is read under a group."""
        roots = () if root in self._groups else (root, *sorted(self._roots_by_group[root]))
        return {each: members for each in roots if (members := self._members(each))}

    def _members(self, root: Key) -> list[Object]:
        return [self._objects[key] for key in self._trees.members[root]]

    def _group_named_by(self, root: Key, rules: Rules) -> str:
        kind = WORKLOAD_KINDS.get(root[:2])
        if kind is None or (kind.replica_of is not None and kind is not DEPLOYMENT):
            return ""
        owner = self._objects.get(root)
        spec: WorkloadSpec = owner.body if owner else WorkloadSpec()
        # A gang with no single owner cannot be resumed.
        if spec.suspended and rules.scheduler_names is not None:
            return ""
        names = {pod_set.template.group for pod_set in spec.pod_sets}
        for each in self._members(root):
            if isinstance(each.body, KueueWorkload):
                return ""  # Kueue admits and evicts it on its own.
            if isinstance(each.body, Pod):
                names.add(each.body.group)
        return min(filter(None, names), default="")
