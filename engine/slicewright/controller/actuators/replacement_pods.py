"""Nodes for the replacement pods of a running gang: the old nodes if possible, or else others that suit."""

import time
from collections import Counter

from slicewright.advice import repair
from slicewright.controller.actuators.bind_barrier import requeue
from slicewright.controller.actuators.binding import REFUSAL_SECONDS
from slicewright.controller.actuators.context import LeaderContext
from slicewright.controller.cache.gang_cache import GangCache
from slicewright.controller.cache.gang_state import GangState
from slicewright.core.quota import QuotaTree
from slicewright.model import Cluster, PodSet
from slicewright.runtime.pod_nodes import PodNodes, PodSlot


async def place_replacements(context: LeaderContext, state: GangState) -> None:
    """Give each waiting pod of a running gang a node. This never evicts, and never moves a running pod."""
    cache, pod_nodes, now = context.cache, state.pod_nodes, time.monotonic()
    if pod_nodes is None or state.paused:
        return
    for _, slot in pod_nodes.waiting:
        patience = REFUSAL_SECONDS if slot.offered else cache.rules.bind_seconds
        if pod_nodes.has_terminating_pod(slot):
            slot.since = now
        elif slot.node and not state.uses_slices and not cache.can_take_pods(slot.node):
            slot.node = ""
        elif (
            slot.node
            and not state.uses_slices
            and now >= slot.since + min(patience, cache.rules.bind_seconds)
        ):
            state.avoid([slot.node, *_unoffered(cache, state, slot)], now)
            slot.node, slot.offered = "", frozenset()
    is_full = len(pod_nodes.waiting) < len(state.gang.waiting)
    state.reason = "it is running, and cannot take more pods than it started with" if is_full else ""
    if any(not slot.node for _, slot in pod_nodes.waiting):
        cache.mark_dirty(state)
        cache.refresh()
        await _find_nodes(context, state, pod_nodes)
    for pod, slot in pod_nodes.waiting:
        if slot.node and not cache.can_take_pods(slot.node):
            state.reason = f"{slot.node}, the node of a pod that it lost, cannot take a pod"
        elif slot.node:
            requeue(context.writer, pod, slot, state.size)


def _unoffered(cache: GangCache, state: GangState, slot: PodSlot) -> set[str]:
    """Return the nodes that have room for the slot's pod, and that the scheduler did not offer it."""
    pod_sets = state.gang.workload.pod_sets if state.gang.workload and slot.offered else ()
    own = (each for each in pod_sets if slot.pod and each.name == slot.pod.pod_set)
    with_room = {node for each in own for node in cache.engine.scheduler.nodes_with_room(each)}
    return with_room - slot.offered - state.nodes


async def _find_nodes(context: LeaderContext, state: GangState, pod_nodes: PodNodes) -> None:
    engine = context.cache.engine
    may_have_grown = any(slot in state.without_quota and _needs_node(slot) for slot in pod_nodes)
    if may_have_grown and (queue := _queue_over_quota(engine.cluster, state.name)):
        state.reason = f"it is running, and its new pods would take queue {queue} past its quota"
        return
    failed = sorted(state.avoided & engine.cluster.nodes.keys()) if state.avoids_until else []
    found = await engine.run_with_solver(
        lambda solve: repair(engine.scheduler, state.name, engine.now(), failed=failed, solve=solve)
    )
    if state.pod_nodes is not pod_nodes:
        return
    for pod_set in state.gang.workload.pod_sets if state.gang.workload and not found.slices else ():
        nodes = {each.rank: each.new_node for each in found.replacements if each.pod_set == pod_set.name}
        _give_nodes(pod_nodes.by_pod_set.get(pod_set.name, []), nodes, pod_set)
    if any(map(_needs_node, pod_nodes)):
        state.reason = f"a pod has lost its node: {found.message}"
    context.cache.mark_dirty(state)
    context.cache.refresh()


def _give_nodes(slots: list[PodSlot], nodes: dict[int, str], pod_set: PodSet) -> None:
    """Give each pod the node that was found for its rank, or else one for a rank that has no use for it."""
    is_ranked = pod_set.slice or pod_set.topology.layers
    unused = (nodes[each.rank] for each in slots if each.rank in nodes and not (each.pod or each.node))
    for slot in filter(_needs_node, slots):
        if node := nodes.get(slot.rank) or ("" if is_ranked else next(unused, "")):
            slot.node, slot.since = node, time.monotonic()


def _queue_over_quota(cluster: Cluster, name: str) -> str:
    """Return the workload's ClusterQueue if it uses more than it could ever borrow, or else "".

    Pods that wait to join a running gang count as usage.
    """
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


def _needs_node(slot: PodSlot) -> bool:
    return slot.pod is not None and not slot.node
