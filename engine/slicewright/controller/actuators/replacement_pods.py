"""Finds nodes for the replaced pods of a running gang: their old ones, or failing that, others that suit."""

import time
from collections import Counter

from slicewright.advice import repair
from slicewright.controller.actuators.bind_barrier import wake
from slicewright.controller.actuators.launch import Crew
from slicewright.controller.cache.gang_state import Track
from slicewright.controller.cache.pod_nodes import Seat, Seating
from slicewright.core.quota import QuotaTree
from slicewright.model import Cluster


async def mend(crew: Crew, track: Track) -> None:
    """Never evicts, and never moves a pod that runs."""
    roster, seating, now = crew.roster, track.seating, time.monotonic()
    if seating is None:
        return
    for _, seat in seating.waiting:
        if seating.is_clearing(seat):
            seat.since = now
        elif seat.node and not track.uses_slices and not roster.can_take_pods(seat.node):
            seat.node = ""
        elif seat.node and not track.uses_slices and now >= seat.since + roster.rules.bind_seconds:
            track.avoid([seat.node], now)
            seat.node = ""
    is_full = len(seating.waiting) < len(track.gang.waiting)
    track.reason = "it is running, and cannot take more pods than it started with" if is_full else ""
    if any(not seat.node for _, seat in seating.waiting):
        roster.show([track.name])
        await _find_nodes(crew, track, seating)
    for pod, seat in seating.waiting:
        if seat.node and not roster.can_take_pods(seat.node):
            track.reason = f"{seat.node}, a host of its slice, cannot take a pod"
        elif seat.node:
            wake(crew.writer, pod, seat)


async def _find_nodes(crew: Crew, track: Track, seating: Seating) -> None:
    engine = crew.roster.engine
    may_have_grown = any(seat in track.unplanned and _needs_node(seat) for seat in seating)
    if may_have_grown and (queue := _overdrawn_queue(engine.cluster, track.name)):
        track.reason = f"it is running, and its new pods would take queue {queue} past its quota"
        return
    failed = sorted(track.avoided & engine.cluster.nodes.keys()) if track.avoids_until else []
    found = await engine.think(
        lambda solve: repair(engine.scheduler, track.name, engine.now(), failed=failed, solve=solve)
    )
    if track.seating is not seating:
        return
    for each in () if found.slices else found.replacements:
        row = seating.rows.get(each.pod_set, [])
        if each.rank < len(row) and _needs_node(seat := row[each.rank]):
            seat.node, seat.since = each.new_node, time.monotonic()
    if any(map(_needs_node, seating)):
        track.reason = f"a pod has lost its node: {found.message}"
    crew.roster.show([track.name])


def _overdrawn_queue(cluster: Cluster, name: str) -> str:
    """The workload's queue, if that is charged more than it could ever borrow. Waiting pods are charged."""
    own = cluster.workloads[name].admission
    if own is None or own.cluster_queue not in cluster.cluster_queues:
        return ""
    used = Counter[tuple[str, str]]()
    for each in cluster.workloads.values():
        if each.admission and each.admission.cluster_queue == own.cluster_queue:
            used.update(dict(each.admission.usage))
    tree = QuotaTree(cluster, used)
    queue = tree.queues[own.cluster_queue]
    return queue.name if any(used[key] > queue.potential(tree.columns[key]) for key, _ in own.usage) else ""


def _needs_node(seat: Seat) -> bool:
    return seat.pod is not None and not seat.node
