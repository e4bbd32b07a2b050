"""The annotation that each pod gets with its Binding: its place, and the quota that its gang holds."""

import time

from slicewright.controller.cache.gang_state import GangState
from slicewright.controller.own_annotations import PLANNED, Signer
from slicewright.manifests import AdmittedPodSet, Planned, encode_planned
from slicewright.runtime.pod_nodes import PodSlot


def planned_patch(state: GangState, signer: Signer, slot: PodSlot) -> dict[str, str | None]:
    """Return the signed annotation for the slot's pod."""
    assert slot.pod is not None
    queue, pod_sets, workload = "", {}, state.gang.workload
    if state.plan is not None:
        placed = state.plan.placement
        queue = placed.cluster_queue
        pod_sets = {
            each.name: AdmittedPodSet(len(each.nodes), dict(each.flavors)) for each in placed.pod_sets
        }
    elif state.pod_nodes and workload and (held := workload.admission):
        queue, counts = held.cluster_queue, state.pod_nodes.with_quota()
        pod_sets = {
            each.pod_set: AdmittedPodSet(counts[each.pod_set], dict(each.flavors))
            for each in held.assignments
        }
    pods = sum(each.count for each in pod_sets.values())
    planned = Planned(slot.node, slot.rank, pods, round(time.time(), 3), queue, pod_sets)
    return signer.signed(slot.pod.obj, PLANNED, encode_planned(planned))
