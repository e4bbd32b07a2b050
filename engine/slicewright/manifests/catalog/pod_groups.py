"""The families whose pods name one pod group, and which therefore start together or not at all."""

from collections.abc import Iterable

from slicewright.manifests.catalog.gang import Rules
from slicewright.manifests.catalog.owner_trees import Families, Groups, group_key
from slicewright.manifests.kinds import WORKLOAD_KINDS
from slicewright.manifests.kinds.apps import DEPLOYMENT
from slicewright.manifests.kinds.base import Blueprint
from slicewright.manifests.kinds.kueue import KueueWorkload
from slicewright.manifests.objects import Key, Object
from slicewright.manifests.schema.pods import Pod


class Alliances:
    """An alliance is read as a whole, under the key of its group."""

    def __init__(self, objects: dict[Key, Object], families: Families) -> None:
        self._objects = objects
        self._families = families
        self._allies = Groups[Key, Key]()
        self._groups: dict[Key, Key] = {}

    def leader(self, head: Key) -> Key:
        return self._groups.get(head, head)

    def settle(self, heads: Iterable[Key], rules: Rules) -> list[Key]:
        """Takes the families that changed. Returns them, and the groups that they are or were in."""
        changed = dict.fromkeys(heads)
        for head in list(changed):
            if (group := self._groups.pop(head, None)) is not None:
                self._allies.discard(group, head)
                changed[group] = None
            if name := self._named_by(head, rules):
                group = self._groups[head] = group_key(head.namespace, name)
                self._allies.add(group, head)
                changed[group] = None
        return list(changed)

    def families(self, head: Key) -> dict[Key, list[Object]]:
        """All that are read under this head. None, if its own is read under a group."""
        heads = () if head in self._groups else (head, *sorted(self._allies[head]))
        return {each: members for each in heads if (members := self._members(each))}

    def _members(self, head: Key) -> list[Object]:
        return [self._objects[key] for key in self._families.members[head]]

    def _named_by(self, head: Key, rules: Rules) -> str:
        kind = WORKLOAD_KINDS.get(head[:2])
        if kind is None or (kind.replica_of is not None and kind is not DEPLOYMENT):
            return ""
        owner = self._objects.get(head)
        blueprint: Blueprint = owner.body if owner else Blueprint()
        # A gang with no single owner cannot be resumed.
        if blueprint.suspended and rules.scheduler_names is not None:
            return ""
        names = {role.template.group for role in blueprint.roles}
        for each in self._members(head):
            if isinstance(each.body, KueueWorkload):
                return ""  # Kueue admits and evicts it on its own.
            if isinstance(each.body, Pod):
                names.add(each.body.group)
        return min(filter(None, names), default="")
