"""Who has lately evicted whom, from which a loop of evictions can be told before it closes."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from slicewright.model import Policy, VictimReason, Workload

MAX_EVICTIONS = 10_000
"""The most evictions that are remembered. The oldest goes first."""

_KEEP_SECONDS = 3600
_STEPS_OF_A_LOOP = 3

STRENGTH = {
    VictimReason.FAIR_SHARING: 0,
    VictimReason.RECLAIM_WHILE_BORROWING: 0,
    VictimReason.IN_CLUSTER_QUEUE: 1,
    VictimReason.RECLAMATION: 2,
}
"""How good a right each reason is. In a loop, a preemptor with the weakest gives way."""


class _Eviction(NamedTuple):
    strength: int
    at: int
    changes: int
    """How often the cluster had moved on by then."""


class EvictionHistory:
    """The evictions that were really carried out, by the workloads' names.

    One lapses once it is old and the cluster has moved on since. Age alone would let a loop go on for ever,
    only slowly. A change alone would hide every loop of a busy cluster. Reading changes nothing.
    """

    def __init__(self, policy: Policy) -> None:
        self.version = 0
        """A counter that rises whenever an answer may change."""
        self.sees_pending = True
        """Whether the cluster has the workloads that wait. One that it lacks is then new, or may be gone."""
        self._keep_seconds = _KEEP_SECONDS + _STEPS_OF_A_LOOP * policy.min_run_seconds
        self._changes = 0
        self._evictions: dict[tuple[str, str], _Eviction] = {}
        """The latest of each (preemptor, victim), oldest first."""
        self._pairs: dict[str, dict[tuple[str, str], None]] = {}
        """The pairs that each workload is in."""
        self._rights: dict[str, tuple[str, int]] = {}
        """The queue and priority that each workload had then."""
        self._since_change: dict[str, tuple[int, ...]] = {}
        """The last two times at which each workload was evicted since the cluster moved on."""

    def __len__(self) -> int:
        return len(self._evictions)

    def __contains__(self, name: str) -> bool:
        return name in self._pairs

    def record(self, preemptor: Workload, victim: Workload, reason: VictimReason, now: int) -> None:
        """Note that a victim has left for this preemptor. Added pods count as their gang."""
        pair = preemptor.joins or preemptor.name, victim.name
        for name, workload in zip(pair, (preemptor, victim), strict=True):
            if self.has_other_rights(workload):
                self.forget(name)
        self._rights |= {pair[0]: _rights_of(preemptor), pair[1]: _rights_of(victim)}
        self._evictions.pop(pair, None)
        self._evictions[pair] = _Eviction(STRENGTH[reason], now, self._changes)
        for name in pair:
            self._pairs.setdefault(name, {})[pair] = None
        self._since_change[victim.name] = (*self._since_change.get(victim.name, ())[-1:], now)
        while len(self) > MAX_EVICTIONS or not self._is_live(next(iter(self._evictions)), now):
            self._remove(next(iter(self._evictions)))
        self.version += 1

    def move_on(self) -> None:
        """Note a change that no eviction caused: a workload has arrived or ended, or a node has changed."""
        if self._evictions:
            self._changes += 1
            self._since_change.clear()
            self.version += 1

    def forget(self, name: str) -> None:
        """Note that a workload has ended for good, so that no loop can pass through it."""
        self.move_on()
        for pair in list(self._pairs.get(name, ())):
            self._remove(pair)

    def clear(self) -> None:
        self.move_on()
        self._evictions.clear()
        self._pairs.clear()
        self._rights.clear()

    def has_other_rights(self, workload: Workload) -> bool:
        """Return whether its queue or priority has changed since its evictions, which then say nothing."""
        rights = _rights_of(workload)
        return self._rights.get(workload.joins or workload.name, rights) != rights

    def has_evicted(self, preemptor: str, victim: str, now: int) -> bool:
        return (preemptor, victim) in self._evictions and self._is_live((preemptor, victim), now)

    def causes(self, name: str, strength: int, now: int, exists: Callable[[str], bool]) -> dict[str, str]:
        """Return those who evicted the workload, those who evicted them, and so on, by at least this right.

        Each maps to its victim on a shortest way to the workload. An old eviction counts only if its
        preemptor still `exists`, since a victim that was deleted may never come back.
        """
        found, queue = dict[str, str](), deque([name])
        while queue:
            victim = queue.popleft()
            for pair in self._pairs.get(victim, ()):
                is_new = pair[1] == victim and pair[0] != name and pair[0] not in found
                if not is_new or self._evictions[pair].strength < strength:
                    continue
                if self._is_recent(pair, now) or (self._is_live(pair, now) and exists(pair[0])):
                    found[pair[0]] = victim
                    queue.append(pair[0])
        return found

    def evicted_twice(self, now: int) -> list[str]:
        """Return the workloads that were lately evicted twice, with no other change of the cluster since."""
        since = now - self._keep_seconds
        return [name for name, times in self._since_change.items() if len(times) > 1 and times[-1] > since]

    def _is_live(self, pair: tuple[str, str], now: int) -> bool:
        return self._evictions[pair].changes == self._changes or self._is_recent(pair, now)

    def _is_recent(self, pair: tuple[str, str], now: int) -> bool:
        return now < self._evictions[pair].at + self._keep_seconds

    def _remove(self, pair: tuple[str, str]) -> None:
        del self._evictions[pair]
        for name in set(pair):
            del self._pairs[name][pair]
            if not self._pairs[name]:
                del self._pairs[name], self._rights[name]
                self._since_change.pop(name, None)


def _rights_of(workload: Workload) -> tuple[str, int]:
    return workload.queue, workload.priority
