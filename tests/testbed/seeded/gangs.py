"""The gangs as the API server has them, which the invariants judge. The controller's view plays no part."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from slicewright.kube.objects import annotations_of, condition_of, has_ended, is_terminating, node_of, uid_of
from tests.e2e.objects import KUEUE
from tests.testbed.cluster import Testbed, gang_of, size_of
from tests.testbed.stand_ins.reconciler import controller_of


def was_lost_with_its_node(pod: dict) -> bool:
    return condition_of(pod, "DisruptionTarget").get("reason") == "DeletionByTaintManager"


@dataclass
class Gang:
    """One gang. A pod that has no Job and no group is a gang of one."""

    name: str = ""
    size: int = 1
    """How many pods it needs. While it runs, those that it was scaled up by count once they are bound."""
    declared: int = 1
    first_size: int = 1
    """The size that this run began with. It may fall back to that if it loses an added pod at once."""
    bound: dict[str, str] = field(default_factory=dict)
    """The node of each bound pod that is neither terminating nor ended, by UID."""
    bound_since: float = 0.0
    """When it last went from no bound pod to one."""
    partial_since: float | None = None
    """Since when only some of its pods are bound."""
    is_wounded: bool = False
    """Whether it ran whole until a node died under it. It may then wait for a replacement pod."""
    has_owner: bool = False

    @property
    def is_whole(self) -> bool:
        return len(self.bound) >= self.size


class Gangs:
    """Every gang, by name."""

    def __init__(self, cluster: Testbed) -> None:
        self.by_name = defaultdict(Gang)
        self.starts = self.added_pods = 0
        self.on_start: Callable[[Gang], None] = lambda gang: None
        """It is called when the last pod of a gang is bound, and for each pod that it grows by."""
        cluster.kube.subscribe(self._on_change)

    def _on_change(self, change: str, obj: dict, old: dict | None) -> None:
        if obj["kind"] not in ("Pod", "Job", "JobSet"):
            return
        gang = self.by_name[name := gang_of(obj)]
        gang.name = name
        if change == "ADDED" and not controller_of(obj):
            gang.size = int(annotations_of(obj).get(f"{KUEUE}/pod-group-total-count", size_of(obj)))
            gang.declared = gang.first_size = gang.size
        elif obj["kind"] == "Job" and not controller_of(obj):
            gang.declared = size_of(obj)
        if obj["kind"] != "Pod" or not node_of(obj):
            return
        was_whole, gang.has_owner = gang.is_whole, bool(controller_of(obj))
        if change == "DELETED" or has_ended(obj) or is_terminating(obj):
            if gang.bound.pop(uid_of(obj), None) and was_whole:
                gang.is_wounded = was_lost_with_its_node(obj)
        else:
            gang.bound_since = gang.bound_since if gang.bound else time.monotonic()
            gang.bound[uid_of(obj)] = node_of(obj)
        has_grown = gang.size < len(gang.bound) <= gang.declared
        if has_grown or not gang.bound:
            gang.size = len(gang.bound) or gang.declared
            gang.first_size = gang.first_size if has_grown else gang.size
        if gang.is_whole or not gang.bound:
            gang.partial_since, gang.is_wounded = None, False
        elif gang.partial_since is None:
            gang.partial_since = time.monotonic()
        if has_grown or (gang.is_whole and not was_whole):
            self.starts += not has_grown
            self.added_pods += has_grown
            self.on_start(gang)
