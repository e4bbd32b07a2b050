"""Plans a repair: finds the failed pods, searches for replacements, and assembles the result."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack

from msgspec.structs import replace

from slicewright.core.repair.constraints import PodConstraints
from slicewright.core.repair.damage import (
    BrokenSlice,
    GangPod,
    PodSetState,
    ReplacementSpec,
    ReplacementUnit,
    gang_states,
    without_pods,
)
from slicewright.core.repair.node_gangs import node_specs
from slicewright.core.repair.results import Repair, Replacement, Unreplaceable
from slicewright.core.repair.returning import place_returning
from slicewright.core.repair.search import Demand, DemandResult, RepairSearch, competing_demands
from slicewright.core.repair.slice_gangs import ReturningPod, SliceDamage, fills_slices
from slicewright.core.whatif.changes import Decide, SchedulerProtocol, temporarily_applied
from slicewright.core.whatif.pod_rules import (
    infos_in,
    infos_of,
    need_other_pods,
    reach_other_nodes,
    selected_keys,
)
from slicewright.model import Cluster, Occupant, Placement, SlicePlan, Workload
from slicewright.model.names import PARTITION_ID_LABELS


def plan_repair(
    scheduler: SchedulerProtocol, workload: Workload, now: int, decide: Decide, failed: Set[str] = frozenset()
) -> Repair:
    """Return a repair that replaces as many of the workload's failed and missing pods as possible.

    `failed` names nodes to leave, besides those that the cluster shows as failed. The rules between pods are
    judged with all the failed pods gone.
    """
    cluster, builder = scheduler.cluster, _RepairBuilder(scheduler.cluster, workload)
    gangs = list(gang_states(cluster, scheduler.policy, workload, failed))
    wanted: list[tuple[ReplacementSpec, ReplacementUnit]] = []
    returning_pods: list[ReturningPod] = []
    for gang in gangs:
        if fills_slices(gang):
            damage = SliceDamage(cluster, workload.name, gang, failed)
            returning_pods += damage.returning_pods()
            wanted += damage.specs()
        elif gang[-1].pod_set.slice:
            unhealthy = [pod for member in gang for pod in member.pods if pod not in member.healthy]
            builder.add_unreplaceable(unhealthy, "its pods do not fill whole slices")
        else:
            wanted += node_specs(gang)
    lost = {*_pods_of(unit for _, unit in wanted), *(each.pod for each in returning_pods)}

    with ExitStack() as stack:
        if any(infos_of(workload.pod_sets)) and any(pod.node for pod in lost):
            stack.enter_context(temporarily_applied(scheduler, [without_pods(workload, lost)]))
        returned = place_returning(scheduler, workload, returning_pods, now, decide, stack)
        builder.add_returning(returning_pods, returned)
        if returning_pods and len(lost) > 1 and reach_other_nodes(infos_of(workload.pod_sets)):
            builder.proved = False  # They were placed one by one, with no regard for those that follow.
        members = [member for gang in gangs for member in gang]
        specs: dict[ReplacementSpec, list[ReplacementUnit]] = defaultdict(list)
        for spec, unit in _constraints(cluster, members, lost, returned, now).applied_to(wanted):
            if spec is None:
                builder.add_unreplaceable(unit.pods, "its exclusive groups cut across its topology")
                builder.proved = False
            else:
                specs[spec].append(unit)
        demands = [Demand(number, spec, units) for number, (spec, units) in enumerate(specs.items())]
        for competing in competing_demands(demands):
            search = RepairSearch(workload, competing, now, decide)
            builder.add_results(*search.run())
            builder.proved &= search.proved
    return builder.repair()


def replacement_pods(workload: Workload, replacements: Iterable[Replacement]) -> Iterator[Occupant]:
    """Yield the replacements as pods on their new nodes."""
    specs = {pod_set.name: pod_set for pod_set in workload.pod_sets}
    for each in replacements:
        spec = specs[each.pod_set]
        yield Occupant(
            workload.name, each.new_node, spec.requests, replace(spec.pod(each.rank), terminating=False)
        )


def _constraints(
    cluster: Cluster,
    members: Sequence[PodSetState],
    lost: Set[GangPod],
    returned: Mapping[GangPod, str],
    now: int,
) -> PodConstraints:
    pod_sets = {member.pod_set.name: member.pod_set for member in members}
    staying = [pair for member in members for pair in member.healthy.items() if pair[0] not in lost]
    staying += [(pod, cluster.nodes[host]) for pod, host in returned.items()]
    has_labels = lost and any(info.labels for info in infos_of(pod_sets.values()))
    return PodConstraints(pod_sets, staying, selected_keys(infos_in(cluster, now) if has_labels else ()))


class _RepairBuilder:
    """Collects new nodes, unreplaceable pods and changes to Slices into a Repair."""

    def __init__(self, cluster: Cluster, workload: Workload) -> None:
        self._cluster, self._workload = cluster, workload
        self._new_nodes: dict[GangPod, str] = {}
        self._turns: dict[GangPod, int] = {}
        """Pods with a lower number have to be bound first."""
        self._unreplaceable: list[Unreplaceable] = []
        self._slices: list[SlicePlan] = []
        self._foreign: list[str] = []
        self._deleted: list[str] = []
        self.proved = True

    def add_unreplaceable(self, pods: Sequence[GangPod], why: str) -> None:
        for pod_set in dict.fromkeys(pod.pod_set for pod in pods):
            theirs = [pod for pod in pods if pod.pod_set == pod_set]
            nodes = tuple(dict.fromkeys(pod.node for pod in theirs if pod.node))
            self._unreplaceable.append(Unreplaceable(pod_set, tuple(pod.rank for pod in theirs), nodes, why))

    def add_returning(self, returning_pods: Sequence[ReturningPod], hosts: Mapping[GangPod, str]) -> None:
        self._new_nodes |= hosts
        self._turns |= {pod: turn for turn, pod in enumerate(hosts, -len(hosts))}
        for _, pod, choices in returning_pods:
            if pod not in hosts:
                where = f"its host {choices[0].name}" if len(choices) == 1 else "its slice"
                self.add_unreplaceable(
                    [pod], f"{where} cannot take the pod; name a host as failed to leave its partition"
                )

    def add_results(self, results: Iterable[DemandResult], placement: Placement) -> None:
        self._deleted += placement.delete_slices
        turns = {pod: turn for turn, pod in enumerate(placement.bind_order)}
        for result in results:
            self._add_result(result, turns)

    def _add_result(self, result: DemandResult, turns: Mapping[tuple[str, int], int]) -> None:
        """Record the new nodes of the units that were placed, and the other units as unreplaceable."""
        units, spec = result.demand.units, result.demand.spec
        nodes = {
            original.name: iter([(node, turns.get((each.name, at), 0)) for at, node in enumerate(each.nodes)])
            for original, each in zip(spec.pod_sets, result.placed, strict=False)
        }
        plans = (plan for each in result.placed for plan in each.slices)
        for unit in units[: result.units]:
            for pod in unit.pods:
                self._new_nodes[pod], self._turns[pod] = next(nodes[pod.pod_set])
            for broken in unit.slices:
                self._replace_slice(broken, next(plans))
        if left := units[result.units :]:
            for pods in [each.pods for each in left] if left[0].slices else [_pods_of(left)]:
                self.add_unreplaceable(pods, _shortage(spec))

    def replacements(self) -> tuple[Replacement, ...]:
        order = {pod_set.name: at for at, pod_set in enumerate(self._workload.pod_sets)}
        pods = sorted(self._new_nodes, key=lambda pod: (order[pod.pod_set], pod.rank))
        if need_other_pods(infos_of(self._workload.pod_sets)):
            pods.sort(key=self._turns.__getitem__)
        return tuple(Replacement(*pod, self._new_nodes[pod]) for pod in pods)

    def repair(self) -> Repair:
        replaced, left = len(self._new_nodes), sum(len(each.ranks) for each in self._unreplaceable)
        message = f"{replaced} of {replaced + left} failed or missing pods can be replaced"
        if self._foreign:
            message += f"; whoever made the Slice {', '.join(self._foreign)} has to delete it"
        is_proved = self.proved or not left
        if self._workload.unevaluated and replaced + left:
            message += f"; not evaluated: {'; '.join(self._workload.unevaluated)}"
            is_proved = False
        return Repair(
            self._workload.name,
            message if replaced + left else "no pod has failed or is missing",
            self.replacements(),
            tuple(self._unreplaceable),
            tuple(self._slices),
            tuple(sorted(set(self._deleted))),
            is_proved,
        )

    def _replace_slice(self, broken: BrokenSlice, plan: SlicePlan) -> None:
        """Record the deletion of a broken Slice, and the Slice that takes its place."""
        if old := self._cluster.slices.get(broken.name):
            (self._deleted if old.ours else self._foreign).append(old.name)
        is_named = any(each.slice and each.slice.name for each in self._workload.pod_sets)
        if plan.reused and plan.shape == broken.shape and not is_named:
            self._slices.append(plan)
            return
        if plan.reused:
            self._deleted.append(plan.name)
        label = PARTITION_ID_LABELS[broken.shape.level]
        hosts = (self._cluster.nodes.get(self._new_nodes.get(pod, pod.node)) for pod in broken.pods)
        ids = tuple(dict.fromkeys(host.labels[label] for host in hosts if host and label in host.labels))
        self._slices.append(SlicePlan(broken.name or plan.name, broken.shape, ids))


def _pods_of(units: Iterable[ReplacementUnit]) -> list[GangPod]:
    return [pod for unit in units for pod in unit.pods]


def _shortage(spec: ReplacementSpec) -> str:
    """Describe the room that was not found for this spec."""
    pod_count, request = sum(each.count for each in spec.pod_sets), spec.pod_sets[-1].slice
    if request:
        cubes = request.shape.partitions
        wanted = f"{cubes} free cubes" if cubes > 1 else f"free {request.shape} partition"
    else:
        wanted = "room for the pod" if pod_count == 1 else f"room for {pod_count} pods together"
    domain = next((f" in {each.key}={each.values[0]}" for each in reversed(spec.within) if each.values), "")
    is_constrained = any(
        each.exclusive or any(info.is_constrained for info in each.pods) for each in spec.pod_sets
    )
    return f"no {wanted}{domain}" + (" within its pod constraints" if is_constrained else "")
