"""Which pod of a gang goes to which node. A seat outlives its pod, so that a replacement finds it."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from slicewright.controller.cache.gangs import Pod
from slicewright.model import Assignment


@dataclass(slots=True, eq=False)
class PodSlot:
    rank: int
    node: str
    """Empty while no node is known or kept for it."""
    since: float
    """When its node or its pod last changed."""
    pod: Pod | None = None
    requeued_at: float = -math.inf


class PodNodes:
    def __init__(self, pod_sets: Iterable[tuple[str, Sequence[str]]], now: float) -> None:
        self.by_pod_set = {
            name: [PodSlot(rank, node, now) for rank, node in enumerate(nodes)] for name, nodes in pod_sets
        }
        self.by_uid: dict[str, PodSlot] = {}
        """By the pod's UID."""
        self._terminating: list[Pod] = []

    def __iter__(self) -> Iterator[PodSlot]:
        for slots in self.by_pod_set.values():
            yield from slots

    @property
    def waiting(self) -> list[tuple[Pod, PodSlot]]:
        return [(slot.pod, slot) for slot in self.by_uid.values() if slot.pod and not slot.pod.node]

    def update(self, pods: Sequence[Pod], now: float) -> None:
        """A pod keeps its seat. A new one takes that of its rank if it can, else the first free one."""
        self._terminating = [pod for pod in pods if pod.terminating and pod.node]
        active = {pod.uid: pod for pod in pods if not pod.terminating}
        for uid, slot in list(self.by_uid.items()):
            if (pod := active.get(uid)) and pod.node in ("", slot.node):
                slot.pod = pod
            else:
                self._unassign(slot, now)
        for pod in [pod for pod in active.values() if pod.node and pod.uid not in self.by_uid]:
            self._assign(pod, self._slot_on_node(pod, now), now)
        unassigned = [pod for pod in active.values() if pod.uid not in self.by_uid]
        for pod in unassigned:
            if (own := self._own_slot(pod)) and own.pod is None:
                self._assign(pod, own, now)
        free = {name: (slot for slot in slots if slot.pod is None) for name, slots in self.by_pod_set.items()}
        for pod in unassigned:
            if pod.uid not in self.by_uid and (other := next(free.get(pod.pod_set, iter(())), None)):
                self._assign(pod, other, now)

    def has_terminating_pod(self, slot: PodSlot) -> bool:
        """Whether a pod of the gang is still terminating on the seat's node."""
        return any(pod.node == slot.node for pod in self._terminating)

    def assignment(self, found: Assignment) -> Assignment:
        """What the pod set occupies: its bound pods, terminating or not, and the seats kept for others."""
        slots = self.by_pod_set.get(found.pod_set, [])
        spare = found.count - sum(slot.pod is not None for slot in slots)
        terminating = Counter(pod.node for pod in self._terminating if pod.pod_set == found.pod_set)
        nodes = []
        for slot in slots:
            is_awaited = slot.pod is None and slot.node and (spare := spare - 1) >= 0
            nodes.append(slot.node if slot.pod or is_awaited else "")
            if not (slot.pod and slot.pod.node):
                terminating[nodes[-1]] -= 1
        # The engine keeps room for a hole, which only a pod that is waiting has any use for.
        if not any(slot.pod and not slot.node for slot in slots):
            nodes = [node for node in nodes if node]
        nodes += terminating.elements()
        return Assignment(found.pod_set, len(nodes), tuple(nodes), found.flavors)

    def _own_slot(self, pod: Pod) -> PodSlot | None:
        slots = self.by_pod_set.get(pod.pod_set, [])
        return slots[pod.rank] if 0 <= pod.rank < len(slots) else None

    def _slot_on_node(self, pod: Pod, now: float) -> PodSlot:
        """A bound pod is where it is, whatever was planned."""
        slots, own = self.by_pod_set.setdefault(pod.pod_set, []), self._own_slot(pod)
        if own and own.pod is None and own.node == pod.node:
            return own
        open_slots = [slot for slot in slots if not (slot.pod and slot.pod.node)]
        if not open_slots:
            slots.append(PodSlot(len(slots), pod.node, now))
            return slots[-1]
        slot = min(
            open_slots, key=lambda each: (each.node != pod.node, each is not own, each.pod is not None)
        )
        self._unassign(slot, now)
        slot.node = pod.node
        return slot

    def _assign(self, pod: Pod, slot: PodSlot, now: float) -> None:
        slot.pod, slot.since, slot.requeued_at = pod, now, -math.inf
        self.by_uid[pod.uid] = slot

    def _unassign(self, slot: PodSlot, now: float) -> None:
        if slot.pod is not None:
            del self.by_uid[slot.pod.uid]
        slot.pod, slot.since = None, now
