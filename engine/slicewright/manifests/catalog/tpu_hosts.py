"""An index of the nodes by the shape of their TPU slice."""

from collections import defaultdict
from collections.abc import Iterator

from slicewright.model import Node
from slicewright.model.names import SLICE_SHAPE_LABEL
from slicewright.model.tpu_pools import POOL_LABEL, has_eight_chips


class TpuHosts:
    """The nodes of each shape, in groups that are alike in their size and in whether they name a pool."""

    def __init__(self) -> None:
        self._groups = defaultdict[str, dict[tuple[bool | None, bool], dict[str, Node]]](dict)

    def of(self, shape: str) -> list[Node]:
        """Return the nodes of a shape. If they are all alike, one stands for them."""
        groups = list(self._groups.get(shape, {}).values())
        if len(groups) == 1:
            return [next(iter(groups[0].values()))]
        return [node for each in groups for node in each.values()]

    def record_change(self, before: Node | None, after: Node | None) -> Iterator[str]:
        """Update the index, and yield the shapes whose nodes may now tell a gang something else."""
        for node, is_added in ((before, False), (after, True)):
            if node is None or not (shape := node.labels.get(SLICE_SHAPE_LABEL)):
                continue
            groups, key = self._groups[shape], (has_eight_chips(node), POOL_LABEL in node.labels)
            group = groups.setdefault(key, {})
            if is_added:
                group[node.name] = node
            else:
                del group[node.name]
            if len(groups) > 1 or len(group) == is_added:
                yield shape
            if not group:
                del groups[key]
