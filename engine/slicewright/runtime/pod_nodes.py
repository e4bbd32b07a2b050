"""Which pod of a gang goes to which node."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from slicewright.model import Assignment, Placement, PodSet


class Pod(NamedTuple):
    """One pod of a gang."""

    obj: dict[str, Any]
    """Its object, for a caller that writes to it."""
    uid: str
    pod_set: str
    rank: int
    node: str
    """The node that it is bound to, or empty."""
    terminating: bool


@dataclass(slots=True, eq=False)
class PodSlot:
    """The place of one rank in a pod set.

    A slot outlives its pod, so that a replacement gets the same node.
    """

    rank: int
    node: str
    """The slot's node. It is empty while no node is known or kept for the slot."""
    since: float
    """When its node or its pod last changed."""
    pod: Pod | None = None
    has_quota: bool = True
    """Whether the gang holds quota for the slot's pod. If not, the next one has to wait for that."""
    requeued_at: float = -math.inf
    offered: frozenset[str] = frozenset()
    """The nodes that the scheduler last offered its pod, if the slot's node was not among them."""

    @property
    def is_bound(self) -> bool:
        return self.pod is not None and bool(self.pod.node)


def is_ranked(pod_set: PodSet) -> bool:
    """Whether a pod's rank says which slice or which topology domain it belongs in."""
    return bool(pod_set.slice or pod_set.topology.layers)


class PodNodes:
    """The slots of one gang, and the pod that is in each."""

    def __init__(self, pod_sets: Iterable[tuple[str, Sequence[str]]], now: float) -> None:
        self.by_pod_set = {
            name: [PodSlot(rank, node, now) for rank, node in enumerate(nodes)] for name, nodes in pod_sets
        }
        """The slots of each pod set, in rank order."""
        self.by_uid: dict[str, PodSlot] = {}
        """The slots that have a pod, by the pod's UID."""
        self._terminating: list[Pod] = []

    @classmethod
    def planned(cls, placement: Placement, now: float = 0) -> Self:
        return cls(((each.name, each.nodes) for each in placement.pod_sets), now)

    @property
    def size(self) -> int:
        return sum(map(len, self.by_pod_set.values()))

    def __iter__(self) -> Iterator[PodSlot]:
        for slots in self.by_pod_set.values():
            yield from slots

    @property
    def waiting(self) -> list[tuple[Pod, PodSlot]]:
        """The pods that have a slot but are not bound yet."""
        return [(slot.pod, slot) for slot in self.by_uid.values() if slot.pod and not slot.pod.node]

    def update(self, pods: Sequence[Pod], now: float) -> None:
        """Match the gang's pods to slots.

        A pod keeps its slot. A new pod takes the slot of its rank if that is free, or else the first free
        one.
        """
        self._terminating = [pod for pod in pods if pod.terminating and pod.node]
        active = {pod.uid: pod for pod in pods if not pod.terminating}
        for uid, slot in list(self.by_uid.items()):
            pod, before = active.get(uid), slot.pod
            if pod and before and pod.pod_set == before.pod_set and pod.node in ("", slot.node):
                slot.pod = pod
            else:
                self._unassign(slot, now)
        for pod in [pod for pod in active.values() if pod.node and pod.uid not in self.by_uid]:
            self._assign(pod, self._slot_on_node(pod, now), now)
        unassigned = [pod for pod in active.values() if pod.uid not in self.by_uid]
        for pod in unassigned:
            if (own := self.own_slot(pod)) and own.pod is None:
                self._assign(pod, own, now)
        free = {name: (slot for slot in slots if slot.pod is None) for name, slots in self.by_pod_set.items()}
        for pod in unassigned:
            if pod.uid not in self.by_uid and (other := next(free.get(pod.pod_set, iter(())), None)):
                self._assign(pod, other, now)

    def adopt(self, found: Assignment, pods: Sequence[Pod], with_quota: int, now: float) -> None:
        """Make a running pod set's slots afresh. The bound ones hold quota, and so many do in all."""
        for slot in self.by_pod_set.get(found.pod_set, ()):
            self._unassign(slot, now)
        slots = [PodSlot(rank, node, now) for rank, node in enumerate(found.nodes)]
        self.by_pod_set[found.pod_set] = slots
        self.update([pod for pod in pods if pod.pod_set in self.by_pod_set], now)
        for at, slot in enumerate(sorted(slots, key=lambda each: (not each.is_bound, not each.pod))):
            slot.has_quota = slot.is_bound or at < with_quota

    def with_quota(self) -> Counter[str]:
        """Return how many slots of each pod set hold quota."""
        return Counter(
            {name: sum(slot.has_quota for slot in slots) for name, slots in self.by_pod_set.items()}
        )

    def follow(self, before: Iterable[PodSet], after: Iterable[PodSet]) -> None:
        """Give up the nodes and the quota that were kept for pods which the owner no longer makes."""
        requests = {each.name: Counter(dict(each.requests)) for each in before}
        for pod_set in after:
            slots, asked = self.by_pod_set.get(pod_set.name, []), Counter(dict(pod_set.requests))
            is_larger = bool(asked - requests.get(pod_set.name, asked))
            awaited = self._awaited(pod_set.name, pod_set.count)
            for slot in slots:
                is_surplus = len(slots) > pod_set.count and not slot.pod and slot not in awaited
                if is_surplus or (is_larger and not slot.is_bound):
                    slot.node, slot.has_quota = "", False

    def has_terminating_pod(self, slot: PodSlot) -> bool:
        """Whether a pod of the gang is still terminating on the slot's node."""
        return any(pod.node == slot.node for pod in self._terminating)

    def assignment(self, found: Assignment) -> Assignment:
        """Return the nodes of the pod set's bound pods, terminating or not, and those kept for others."""
        slots = self.by_pod_set.get(found.pod_set, [])
        awaited = self._awaited(found.pod_set, found.count)
        terminating = Counter(pod.node for pod in self._terminating if pod.pod_set == found.pod_set)
        nodes = []
        for slot in slots:
            nodes.append(slot.node if slot.pod or slot in awaited else "")
            if not slot.is_bound:
                terminating[nodes[-1]] -= 1
        # The engine keeps room for each entry with no node. That is only useful if a pod waits for one.
        if not any(slot.pod and not slot.node for slot in slots):
            nodes = [node for node in nodes if node]
        nodes += terminating.elements()
        return Assignment(found.pod_set, len(nodes), tuple(nodes), found.flavors)

    def own_slot(self, pod: Pod) -> PodSlot | None:
        slots = self.by_pod_set.get(pod.pod_set, [])
        return slots[pod.rank] if 0 <= pod.rank < len(slots) else None

    def _awaited(self, pod_set: str, count: int) -> set[PodSlot]:
        """Return the slots that keep a node for a pod yet to come, if the pod set has `count` pods in all."""
        slots = self.by_pod_set.get(pod_set, [])
        missing = count - sum(slot.pod is not None for slot in slots)
        return set([slot for slot in slots if slot.pod is None and slot.node][: max(0, missing)])

    def _slot_on_node(self, pod: Pod, now: float) -> PodSlot:
        """Return a slot for a bound pod, and set it to the pod's actual node, whatever was planned."""
        slots, own = self.by_pod_set.setdefault(pod.pod_set, []), self.own_slot(pod)
        if own and own.pod is None and own.node == pod.node:
            return own
        open_slots = [slot for slot in slots if not slot.is_bound]
        if not open_slots:
            slots.append(PodSlot(len(slots), pod.node, now))
            return slots[-1]
        slot = min(
            open_slots, key=lambda each: (each.node != pod.node, each is not own, each.pod is not None)
        )
        self._unassign(slot, now)
        slot.node, slot.has_quota = pod.node, True
        return slot

    def _assign(self, pod: Pod, slot: PodSlot, now: float) -> None:
        slot.pod, slot.since, slot.requeued_at, slot.offered = pod, now, -math.inf, frozenset()
        self.by_uid[pod.uid] = slot

    def _unassign(self, slot: PodSlot, now: float) -> None:
        if slot.pod is not None:
            del self.by_uid[slot.pod.uid]
        slot.pod, slot.since = None, now
