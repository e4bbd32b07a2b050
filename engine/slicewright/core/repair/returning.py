"""Puts the missing pods of a gang on TPU slices back on hosts of their own slice."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack

from msgspec.structs import replace

from slicewright.core.repair.damage import GangPod, stand_in
from slicewright.core.repair.slice_gangs import ReturningPod
from slicewright.core.whatif.changes import Decide, SchedulerProtocol, temporarily_applied
from slicewright.core.whatif.node_usage import all_pods, load_of
from slicewright.core.whatif.pod_rules import infos_in
from slicewright.core.whatif.pod_sets import may_start_on, on_nodes
from slicewright.model import Fit, Node, Occupant, PodInfo, PodSet, Workload
from slicewright.model.names import PODS


def place_returning(
    scheduler: SchedulerProtocol,
    workload: Workload,
    returning_pods: Sequence[ReturningPod],
    now: int,
    decide: Decide,
    stack: ExitStack,
) -> dict[GangPod, str]:
    """Return the host of each pod that has one, in order of arrival. The pods stay until `stack` closes."""
    hosts = {host.name for returning in returning_pods for host in returning.hosts}
    load = load_of(all_pods(scheduler.cluster, now) if hosts else (), hosts)
    is_any_repelled = bool(hosts) and any(info.anti_affinity for info in infos_in(scheduler.cluster, now))
    placed: dict[GangPod, str] = {}
    arrived: list[Occupant] = []

    def apply_arrived() -> None:
        stack.enter_context(temporarily_applied(scheduler, arrived))
        arrived.clear()

    def passes_pod_rules(pod: GangPod, pod_set: PodSet, info: PodInfo, host: Node) -> bool:
        """The Scheduler never offers the chips of a Slice that is in use, so it gets no requests to judge."""
        if not (info.is_constrained or is_any_repelled):
            return True
        apply_arrived()
        alone = PodSet(pod_set.name, 1, (), pod_set.node_filter, fixed_tolerations=True, pods=(info,))
        trial = stand_in(workload, (on_nodes(alone, [host.name]),), f"{pod} {host.name} {len(placed)}")
        return isinstance(decide(trial, now).outcome, Fit)

    before = -1
    # A pod that its affinity or spread refuses now may pass once others have arrived.
    while before < len(placed) < len(returning_pods):
        before = len(placed)
        for member, pod, choices in (each for each in returning_pods if each.pod not in placed):
            pod_set, info = member.pod_set, replace(member.pod_set.pod(pod.rank), terminating=False)
            roomy = (each for each in choices if _has_room(pod_set, each, load[each.name]))
            for host in (each for each in roomy if may_start_on(pod_set, each)):
                if passes_pod_rules(pod, pod_set, info, host):
                    load[host.name].update({**dict(pod_set.requests), PODS: 1})
                    placed[pod] = host.name
                    name = f"{workload.name} returns {len(placed)}"
                    arrived.append(Occupant(name, host.name, pod_set.requests, info))
                    break
    apply_arrived()
    return placed


def _has_room(pod_set: PodSet, host: Node, taken: Counter[str]) -> bool:
    room = {PODS: taken[PODS] + 1, **host.allocatable}
    return all(taken[each] + amount <= room.get(each, 0) for each, amount in (*pod_set.requests, (PODS, 1)))
