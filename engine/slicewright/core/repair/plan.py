"""From the damage to the repair."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set

from slicewright.core.repair.damage import Need, Rewiring, Seat, Unit, gangs
from slicewright.core.repair.node_gangs import node_needs
from slicewright.core.repair.results import Repair, Replacement, Unreplaceable
from slicewright.core.repair.search import Filling, Hole, Search, rival_groups
from slicewright.core.repair.slice_gangs import SliceDamage, Vacancy, fills_slices
from slicewright.core.whatif.changes import Core, Decide, supposing
from slicewright.core.whatif.node_usage import every_pod, load_of, placeholders
from slicewright.core.whatif.pod_sets import may_start_on
from slicewright.model import Cluster, Occupant, SlicePlan, Workload
from slicewright.model.names import PARTITION_ID_LABELS, PODS


def mend(
    scheduler: Core, workload: Workload, now: int, decide: Decide, failed: Set[str] = frozenset()
) -> Repair:
    """`failed` are nodes to leave, besides those that the cluster shows as failed."""
    cluster, draft = scheduler.cluster, _Draft(scheduler.cluster, workload)
    needs: dict[Need, list[Unit]] = defaultdict(list)
    vacancies: list[Vacancy] = []
    for gang in gangs(cluster, scheduler.policy, workload, failed):
        if fills_slices(gang):
            damage = SliceDamage(cluster, workload.name, gang, failed)
            vacancies += damage.vacancies()
            wanted = damage.needs()
        elif gang[-1].pod_set.slice:
            lost = [seat for member in gang for seat in member.seats if seat not in member.healthy]
            draft.give_up(lost, "its pods do not fill whole slices")
            continue
        else:
            wanted = node_needs(gang)
        for need, unit in wanted:
            needs[need].append(unit)

    draft.reseat(vacancies, now)
    holes = [Hole(number, need, units) for number, (need, units) in enumerate(needs.items())]
    reseated = load_of(replacement_pods(workload, draft.replacements()))
    with supposing(scheduler, placeholders(reseated, f"{workload.name} returns")):
        for rivals in rival_groups(holes):
            search = Search(workload, rivals, now, decide)
            fillings, in_the_way = search.run()
            draft.proved &= search.proved
            draft.deleted += in_the_way
            for filling in fillings:
                draft.fill(filling)
    return draft.repair()


def replacement_pods(workload: Workload, replacements: Iterable[Replacement]) -> Iterator[Occupant]:
    requests = {pod_set.name: pod_set.requests for pod_set in workload.pod_sets}
    return (Occupant(workload.name, each.new_node, requests[each.pod_set]) for each in replacements)


class _Draft:
    def __init__(self, cluster: Cluster, workload: Workload) -> None:
        self._cluster, self._workload = cluster, workload
        self._new_nodes: dict[Seat, str] = {}
        self._unreplaceable: list[Unreplaceable] = []
        self._slices: list[SlicePlan] = []
        self._foreign: list[str] = []
        self.deleted: list[str] = []
        self.proved = True

    def give_up(self, seats: Sequence[Seat], why: str) -> None:
        for pod_set in dict.fromkeys(seat.pod_set for seat in seats):
            theirs = [seat for seat in seats if seat.pod_set == pod_set]
            nodes = tuple(dict.fromkeys(seat.node for seat in theirs if seat.node))
            self._unreplaceable.append(
                Unreplaceable(pod_set, tuple(seat.rank for seat in theirs), nodes, why)
            )

    def reseat(self, vacancies: Sequence[Vacancy], now: int) -> None:
        """The Scheduler offers nobody the chips of a Slice in use, so these seats are checked here."""
        hosts = {host.name for vacancy in vacancies for host in vacancy.hosts}
        load = load_of(every_pod(self._cluster, now) if hosts else (), hosts)
        for member, seat, choices in vacancies:
            asked = {**dict(member.pod_set.requests), PODS: 1}
            for host in choices:
                room = {PODS: load[host.name][PODS] + 1, **host.allocatable}
                fits = all(load[host.name][each] + asked[each] <= room.get(each, 0) for each in asked)
                if fits and may_start_on(member.pod_set, host):
                    load[host.name].update(asked)
                    self._new_nodes[seat] = host.name
                    break
            else:
                where = f"its host {choices[0].name}" if len(choices) == 1 else "its slice"
                self.give_up(
                    [seat], f"{where} cannot take the pod; name a host as failed to leave its partition"
                )

    def fill(self, filling: Filling) -> None:
        units, need = filling.hole.units, filling.hole.need
        nodes = {
            spec.name: iter(each.nodes) for spec, each in zip(need.pod_sets, filling.placed, strict=False)
        }
        plans = (plan for each in filling.placed for plan in each.slices)
        for unit in units[: filling.units]:
            self._new_nodes |= {seat: next(nodes[seat.pod_set]) for seat in unit.seats}
            for broken in unit.slices:
                self._rewire(broken, next(plans))
        if left := units[filling.units :]:
            for seats in [each.seats for each in left] if left[0].slices else [_seats_of(left)]:
                self.give_up(seats, _shortage(need))

    def replacements(self) -> tuple[Replacement, ...]:
        order = {pod_set.name: at for at, pod_set in enumerate(self._workload.pod_sets)}
        seats = sorted(self._new_nodes, key=lambda seat: (order[seat.pod_set], seat.rank))
        return tuple(Replacement(*seat, self._new_nodes[seat]) for seat in seats)

    def repair(self) -> Repair:
        replaced, left = len(self._new_nodes), sum(len(each.ranks) for each in self._unreplaceable)
        message = f"{replaced} of {replaced + left} failed or missing pods can be replaced"
        if self._foreign:
            message += f"; whoever made the Slice {', '.join(self._foreign)} has to delete it"
        return Repair(
            self._workload.name,
            message if replaced + left else "no pod has failed or is missing",
            self.replacements(),
            tuple(self._unreplaceable),
            tuple(self._slices),
            tuple(sorted(set(self.deleted))),
            self.proved or not left,
        )

    def _rewire(self, broken: Rewiring, plan: SlicePlan) -> None:
        if old := self._cluster.slices.get(broken.name):
            (self.deleted if old.ours else self._foreign).append(old.name)
        is_named = any(each.slice and each.slice.name for each in self._workload.pod_sets)
        if plan.reused and plan.shape == broken.shape and not is_named:
            self._slices.append(plan)
            return
        if plan.reused:
            self.deleted.append(plan.name)
        label = PARTITION_ID_LABELS[broken.shape.level]
        hosts = (self._cluster.nodes.get(self._new_nodes.get(seat, seat.node)) for seat in broken.seats)
        ids = tuple(dict.fromkeys(host.labels[label] for host in hosts if host and label in host.labels))
        self._slices.append(SlicePlan(broken.name or plan.name, broken.shape, ids))


def _seats_of(units: Iterable[Unit]) -> list[Seat]:
    return [seat for unit in units for seat in unit.seats]


def _shortage(need: Need) -> str:
    pods, request = sum(each.count for each in need.pod_sets), need.pod_sets[-1].slice
    if request:
        cubes = request.shape.partitions
        wanted = f"{cubes} free cubes" if cubes > 1 else f"free {request.shape} partition"
    else:
        wanted = "room for the pod" if pods == 1 else f"room for {pods} pods together"
    domain = next((f" in {each.key}={each.values[0]}" for each in reversed(need.within) if each.values), "")
    return f"no {wanted}{domain}"
