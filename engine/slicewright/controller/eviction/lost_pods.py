"""Finds the running gangs that have lost a pod for good, and are better off waiting whole."""

import time
from weakref import WeakKeyDictionary

from slicewright.controller.cache.gang_state import GangState
from slicewright.controller.cache.gangs import LiveGang
from slicewright.runtime.pod_nodes import PodSlot

_Lack = tuple[PodSlot | None, str]
"""A slot with the UID of the pod that waits in it. No slot stands for a member of the pod group."""


class LostPods:
    """For how long each slot of a running gang has had no bound pod.

    Slots are timed one by one, since a Job of short pods always lacks one or another.
    """

    def __init__(self, seconds: int) -> None:
        self._seconds = seconds
        self._since: WeakKeyDictionary[GangState, dict[_Lack, float]] = WeakKeyDictionary()

    def is_lacking(self, state: GangState) -> bool:
        """Whether the gang has been below its size for the set time. Call this after each change."""
        gang, pod_nodes, now = state.gang, state.pod_nodes, time.monotonic()
        before = self._since.pop(state, {})
        is_waiting = gang.waiting or state.stuck or (gang.is_short and gang.additions)
        if pod_nodes is None or not is_waiting or not _may_be_suspended(gang):
            return False
        keys: list[_Lack] = [
            (slot, slot.pod.uid if slot.pod else "")
            for name, slots in pod_nodes.by_pod_set.items()
            if name not in gang.least or sum(slot.is_bound for slot in slots) < gang.least[name]
            for slot in slots
            if not slot.is_bound
        ]
        # A group of several owners needs each of them, even one that was deleted and has come back.
        keys += [(None, "")] if gang.is_short and gang.additions else []
        self._since[state] = since = {key: before.get(key, now) for key in keys}
        overdue = [slot for (slot, _), at in since.items() if now >= at + self._seconds]
        if None in overdue:
            return not state.growing
        # An owner that has made no pod for a slot may have no use for it, unless a stuck pod is in its way.
        is_wanted = bool(state.stuck) or any(slot and slot.pod for slot in overdue)
        return is_wanted and pod_nodes.size - len(overdue) < min(gang.due, pod_nodes.with_quota().total())


def _may_be_suspended(gang: LiveGang) -> bool:
    """Whether it needs all its pods, and a suspension stops them all."""
    pod_sets = gang.workload.pod_sets if gang.workload else ()
    is_elastic = any(each.min_count is not None for each in pod_sets)
    return not is_elastic and all(pod.uid in gang.suspendable for pod in gang.running)
