"""Plans a repair: finds the failed pods, searches for replacements, and assembles the result."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set

from slicewright.core.repair.damage import BrokenSlice, GangPod, ReplacementSpec, ReplacementUnit, gang_states
from slicewright.core.repair.node_gangs import node_specs
from slicewright.core.repair.results import Repair, Replacement, Unreplaceable
from slicewright.core.repair.search import Demand, DemandResult, RepairSearch, competing_demands
from slicewright.core.repair.slice_gangs import ReturningPod, SliceDamage, fills_slices
from slicewright.core.whatif.changes import Decide, SchedulerProtocol, temporarily_applied
from slicewright.core.whatif.node_usage import all_pods, load_of, placeholders
from slicewright.core.whatif.pod_sets import may_start_on
from slicewright.model import Cluster, Occupant, SlicePlan, Workload
from slicewright.model.names import PARTITION_ID_LABELS, PODS


def plan_repair(
    scheduler: SchedulerProtocol, workload: Workload, now: int, decide: Decide, failed: Set[str] = frozenset()
) -> Repair:
    """Return a repair that replaces as many of the workload's failed and missing pods as possible.

    `failed` names nodes to leave, besides those that the cluster shows as failed.
    """
    cluster, builder = scheduler.cluster, _RepairBuilder(scheduler.cluster, workload)
    specs: dict[ReplacementSpec, list[ReplacementUnit]] = defaultdict(list)
    returning_pods: list[ReturningPod] = []
    for gang in gang_states(cluster, scheduler.policy, workload, failed):
        if fills_slices(gang):
            damage = SliceDamage(cluster, workload.name, gang, failed)
            returning_pods += damage.returning_pods()
            wanted = damage.specs()
        elif gang[-1].pod_set.slice:
            lost = [pod for member in gang for pod in member.pods if pod not in member.healthy]
            builder.add_unreplaceable(lost, "its pods do not fill whole slices")
            continue
        else:
            wanted = node_specs(gang)
        for spec, unit in wanted:
            specs[spec].append(unit)

    builder.place_returning(returning_pods, now)
    demands = [Demand(number, spec, units) for number, (spec, units) in enumerate(specs.items())]
    returned = load_of(replacement_pods(workload, builder.replacements()))
    with temporarily_applied(scheduler, placeholders(returned, f"{workload.name} returns")):
        for competing in competing_demands(demands):
            search = RepairSearch(workload, competing, now, decide)
            results, in_the_way = search.run()
            builder.proved &= search.proved
            builder.deleted += in_the_way
            for result in results:
                builder.add_result(result)
    return builder.repair()


def replacement_pods(workload: Workload, replacements: Iterable[Replacement]) -> Iterator[Occupant]:
    """Return the replacements as pods on their new nodes."""
    requests = {pod_set.name: pod_set.requests for pod_set in workload.pod_sets}
    return (Occupant(workload.name, each.new_node, requests[each.pod_set]) for each in replacements)


class _RepairBuilder:
    """Collects new nodes, unreplaceable pods and changes to Slices into a Repair."""

    def __init__(self, cluster: Cluster, workload: Workload) -> None:
        self._cluster, self._workload = cluster, workload
        self._new_nodes: dict[GangPod, str] = {}
        self._unreplaceable: list[Unreplaceable] = []
        self._slices: list[SlicePlan] = []
        self._foreign: list[str] = []
        self.deleted: list[str] = []
        self.proved = True

    def add_unreplaceable(self, pods: Sequence[GangPod], why: str) -> None:
        for pod_set in dict.fromkeys(pod.pod_set for pod in pods):
            theirs = [pod for pod in pods if pod.pod_set == pod_set]
            nodes = tuple(dict.fromkeys(pod.node for pod in theirs if pod.node))
            self._unreplaceable.append(Unreplaceable(pod_set, tuple(pod.rank for pod in theirs), nodes, why))

    def place_returning(self, returning_pods: Sequence[ReturningPod], now: int) -> None:
        """Put pods back on hosts of their own slice.

        The Scheduler never offers the chips of a Slice that is in use, so the fit is checked here.
        """
        hosts = {host.name for returning in returning_pods for host in returning.hosts}
        load = load_of(all_pods(self._cluster, now) if hosts else (), hosts)
        for member, pod, choices in returning_pods:
            asked = {**dict(member.pod_set.requests), PODS: 1}
            for host in choices:
                room = {PODS: load[host.name][PODS] + 1, **host.allocatable}
                fits = all(load[host.name][each] + asked[each] <= room.get(each, 0) for each in asked)
                if fits and may_start_on(member.pod_set, host):
                    load[host.name].update(asked)
                    self._new_nodes[pod] = host.name
                    break
            else:
                where = f"its host {choices[0].name}" if len(choices) == 1 else "its slice"
                self.add_unreplaceable(
                    [pod], f"{where} cannot take the pod; name a host as failed to leave its partition"
                )

    def add_result(self, result: DemandResult) -> None:
        """Record the new nodes of the units that were placed, and the other units as unreplaceable."""
        units, spec = result.demand.units, result.demand.spec
        nodes = {
            original.name: iter(each.nodes)
            for original, each in zip(spec.pod_sets, result.placed, strict=False)
        }
        plans = (plan for each in result.placed for plan in each.slices)
        for unit in units[: result.units]:
            self._new_nodes |= {pod: next(nodes[pod.pod_set]) for pod in unit.pods}
            for broken in unit.slices:
                self._replace_slice(broken, next(plans))
        if left := units[result.units :]:
            for pods in [each.pods for each in left] if left[0].slices else [_pods_of(left)]:
                self.add_unreplaceable(pods, _shortage(spec))

    def replacements(self) -> tuple[Replacement, ...]:
        order = {pod_set.name: at for at, pod_set in enumerate(self._workload.pod_sets)}
        pods = sorted(self._new_nodes, key=lambda pod: (order[pod.pod_set], pod.rank))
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
            tuple(sorted(set(self.deleted))),
            is_proved,
        )

    def _replace_slice(self, broken: BrokenSlice, plan: SlicePlan) -> None:
        """Record the deletion of a broken Slice, and the Slice that takes its place."""
        if old := self._cluster.slices.get(broken.name):
            (self.deleted if old.ours else self._foreign).append(old.name)
        is_named = any(each.slice and each.slice.name for each in self._workload.pod_sets)
        if plan.reused and plan.shape == broken.shape and not is_named:
            self._slices.append(plan)
            return
        if plan.reused:
            self.deleted.append(plan.name)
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
    return f"no {wanted}{domain}"
