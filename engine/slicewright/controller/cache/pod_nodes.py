"""Which pod of a gang goes to which node. A seat outlives its pod, so that a replacement finds it."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from slicewright.controller.cache.gangs import Pod
from slicewright.model import Assignment


@dataclass(slots=True, eq=False)
class Seat:
    rank: int
    node: str
    """Empty while no node is known or kept for it."""
    since: float
    """When its node or its pod last changed."""
    pod: Pod | None = None
    woken_at: float = -math.inf


class Seating:
    def __init__(self, pod_sets: Iterable[tuple[str, Sequence[str]]], now: float) -> None:
        self.rows = {
            name: [Seat(rank, node, now) for rank, node in enumerate(nodes)] for name, nodes in pod_sets
        }
        self.of: dict[str, Seat] = {}
        """By the pod's UID."""
        self._leaving: list[Pod] = []

    def __iter__(self) -> Iterator[Seat]:
        for row in self.rows.values():
            yield from row

    @property
    def waiting(self) -> list[tuple[Pod, Seat]]:
        return [(seat.pod, seat) for seat in self.of.values() if seat.pod and not seat.pod.node]

    def update(self, pods: Sequence[Pod], now: float) -> None:
        """A pod keeps its seat. A new one takes that of its rank if it can, else the first free one."""
        self._leaving = [pod for pod in pods if pod.leaving and pod.node]
        living = {pod.uid: pod for pod in pods if not pod.leaving}
        for uid, seat in list(self.of.items()):
            if (pod := living.get(uid)) and pod.node in ("", seat.node):
                seat.pod = pod
            else:
                self._unseat(seat, now)
        for pod in [pod for pod in living.values() if pod.node and pod.uid not in self.of]:
            self._seat(pod, self._seat_on_node(pod, now), now)
        standing = [pod for pod in living.values() if pod.uid not in self.of]
        for pod in standing:
            if (own := self._own_seat(pod)) and own.pod is None:
                self._seat(pod, own, now)
        free = {name: (seat for seat in row if seat.pod is None) for name, row in self.rows.items()}
        for pod in standing:
            if pod.uid not in self.of and (other := next(free.get(pod.pod_set, iter(())), None)):
                self._seat(pod, other, now)

    def is_clearing(self, seat: Seat) -> bool:
        """Whether a pod of the gang is still terminating on the seat's node."""
        return any(pod.node == seat.node for pod in self._leaving)

    def assignment(self, found: Assignment) -> Assignment:
        """What the pod set occupies: its bound pods, terminating or not, and the seats kept for others."""
        row = self.rows.get(found.pod_set, [])
        spare = found.count - sum(seat.pod is not None for seat in row)
        leaving = Counter(pod.node for pod in self._leaving if pod.pod_set == found.pod_set)
        nodes = []
        for seat in row:
            is_awaited = seat.pod is None and seat.node and (spare := spare - 1) >= 0
            nodes.append(seat.node if seat.pod or is_awaited else "")
            if not (seat.pod and seat.pod.node):
                leaving[nodes[-1]] -= 1
        # The engine keeps room for a hole, which only a pod that is waiting has any use for.
        if not any(seat.pod and not seat.node for seat in row):
            nodes = [node for node in nodes if node]
        nodes += leaving.elements()
        return Assignment(found.pod_set, len(nodes), tuple(nodes), found.flavors)

    def _own_seat(self, pod: Pod) -> Seat | None:
        row = self.rows.get(pod.pod_set, [])
        return row[pod.rank] if 0 <= pod.rank < len(row) else None

    def _seat_on_node(self, pod: Pod, now: float) -> Seat:
        """A bound pod is where it is, whatever was planned."""
        row, own = self.rows.setdefault(pod.pod_set, []), self._own_seat(pod)
        if own and own.pod is None and own.node == pod.node:
            return own
        open_seats = [seat for seat in row if not (seat.pod and seat.pod.node)]
        if not open_seats:
            row.append(Seat(len(row), pod.node, now))
            return row[-1]
        seat = min(
            open_seats, key=lambda each: (each.node != pod.node, each is not own, each.pod is not None)
        )
        self._unseat(seat, now)
        seat.node = pod.node
        return seat

    def _seat(self, pod: Pod, seat: Seat, now: float) -> None:
        seat.pod, seat.since, seat.woken_at = pod, now, -math.inf
        self.of[pod.uid] = seat

    def _unseat(self, seat: Seat, now: float) -> None:
        if seat.pod is not None:
            del self.of[seat.pod.uid]
        seat.pod, seat.since = None, now
