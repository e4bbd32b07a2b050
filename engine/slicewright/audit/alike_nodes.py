"""Finds nodes that no selector on some labels can tell apart, so that one can be checked for all."""

from collections.abc import Hashable, Iterable

from slicewright.model import Node
from slicewright.model.matching import NODE_NAME_FIELD

_MOST_KEY_SETS = 16
_MOST_KINDS = 1024


class AlikeNodes:
    """Remembers a stand-in for each node: one with the same readiness, taints and values of some labels."""

    def __init__(self) -> None:
        self._stand_ins: dict[tuple[str, ...], dict[str, Node]] = {}
        self._kinds: dict[Hashable, Node] = {}

    def node_changed(self, node: Node) -> None:
        for by_name in self._stand_ins.values():
            by_name.pop(node.name, None)

    def stand_ins(self, keys: tuple[str, ...], nodes: Iterable[Node]) -> list[Node]:
        """Return a stand-in for each run of nodes that are alike in the labels with these keys."""
        if keys not in self._stand_ins and len(self._stand_ins) >= _MOST_KEY_SETS:
            self._stand_ins.clear()
        by_name = self._stand_ins.setdefault(keys, {})
        found, last = [], None
        for node in nodes:
            stand_in = by_name.get(node.name)
            if stand_in is None:
                stand_in = by_name[node.name] = self._first_like(node, keys)
            if stand_in is not last:
                found.append(stand_in)
                last = stand_in
        return found

    def _first_like(self, node: Node, keys: tuple[str, ...]) -> Node:
        if NODE_NAME_FIELD in keys:
            return node
        if len(self._kinds) >= _MOST_KINDS:
            self._kinds.clear()
        values = tuple([node.labels.get(key) for key in keys])
        return self._kinds.setdefault((keys, values, node.ready, node.cordoned, node.taints), node)
