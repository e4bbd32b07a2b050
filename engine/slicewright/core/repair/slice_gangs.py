"""What the failed pods of a gang on TPU slices need. One failed host takes its whole partition with it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from slicewright.core.repair.damage import Member, Need, Rewiring, Seat, Unit, resized
from slicewright.core.whatif.pod_sets import same_label, untolerated
from slicewright.model import Cluster, Node, Shape, Slice, SliceRequest, TopologyRequest
from slicewright.model.matching import Term
from slicewright.model.names import (
    BLOCK_LABEL,
    DEGRADED,
    HEALTHY,
    PARTITION_ID_LABELS,
    PARTITION_STATE_LABELS,
)
from slicewright.model.shape import CHIPS_PER_HOST


class Vacancy(NamedTuple):
    """A pod that goes back into its slice, on the first of `hosts` that can take it."""

    member: Member
    seat: Seat
    hosts: Sequence[Node]


class _Replica(NamedTuple):
    """One slice of the gang."""

    seats: list[Seat]
    name: str
    kept: list[Node]
    """The hosts of its sound partitions."""
    returning: dict[Seat, Sequence[Node]]
    homeless: list[Seat]


def fills_slices(gang: Sequence[Member]) -> bool:
    """A running gang may be shaped in ways that a pending one may not. Such a one is mended pod by pod."""
    workers = gang[-1].pod_set
    if workers.slice is None or not workers.chips_per_pod or CHIPS_PER_HOST % workers.chips_per_pod:
        return False
    size, pods = workers.slice.shape.chips // workers.chips_per_pod, len(_chip_seats(gang))
    if len(gang) == 1:
        return pods % size == 0
    leader = gang[0].pod_set.chips_per_pod in (0, workers.chips_per_pod) and len(gang[0].seats) == 1
    return len(gang) == 2 and leader and pods == size


class SliceDamage:
    def __init__(self, cluster: Cluster, owner: str, gang: Sequence[Member], failed: Set[str]) -> None:
        workers = gang[-1].pod_set
        assert workers.slice is not None
        self._cluster, self._gang, self._failed, self._request = cluster, gang, failed, workers.slice
        self._label = PARTITION_ID_LABELS[self._request.shape.level]
        self._per_host = CHIPS_PER_HOST // workers.chips_per_pod
        self._per_partition = self._per_host << self._request.shape.level
        seats, size = _chip_seats(gang), self._request.shape.chips // workers.chips_per_pod
        runs = [seats[start : start + size] for start in range(0, len(seats), size)]
        wiring = self._slices_of(runs, owner)
        ids = {self._partition(seat) for seat in seats}.union(
            *(each.partition_ids for each in wiring if each)
        )
        self._sound = self._sound_partitions(ids - {""})
        self._seated = Counter(seat.node for seat in seats)
        self._replicas = [self._replica(run, wired) for run, wired in zip(runs, wiring, strict=True)]

    def vacancies(self) -> Iterator[Vacancy]:
        members = {member.pod_set.name: member for member in self._gang}
        for replica in self._replicas:
            for seat, hosts in replica.returning.items():
                yield Vacancy(members[seat.pod_set], seat, hosts)

    def needs(self) -> Iterator[tuple[Need, Unit]]:
        required = self._gang[-1].pod_set.topology.required
        required = required if required in (BLOCK_LABEL, *PARTITION_ID_LABELS) else ""
        anchor = next((replica.kept[0] for replica in self._replicas if replica.kept), None)
        broken = [replica for replica in self._replicas if replica.homeless]
        if anchor is None and broken and required:
            yield self._need(broken, self._request.shape, (), required)
            return
        scope = (same_label(anchor, required),) if anchor and required else ()
        for replica in broken:
            if not replica.kept:
                yield self._need([replica], self._request.shape, scope)
                continue
            cubes = self._chip_pods(replica.homeless) // self._per_partition
            block = (same_label(replica.kept[0], BLOCK_LABEL),)
            shape = Shape(4, 4, 4 * cubes) if self._request.shape.partitions > 1 else self._request.shape
            yield self._need([replica], shape, tuple(dict.fromkeys(scope + block)))

    def _need(
        self, replicas: Sequence[_Replica], shape: Shape, within: Term, required: str = ""
    ) -> tuple[Need, Unit]:
        seats = [seat for replica in replicas for seat in replica.homeless]
        counts = Counter(seat.pod_set for seat in seats)
        topology = TopologyRequest(required, group="slice" if len(counts) > 1 else "")
        pod_sets = tuple(
            resized(member, counts[member.pod_set.name], topology=topology, slice=SliceRequest(shape))
            for member in self._gang
            if member.pod_set.name in counts
        )
        slices = tuple(Rewiring(each.name, self._request.shape, tuple(each.seats)) for each in replicas)
        return Need(pod_sets, within), Unit(tuple(seats), slices)

    def _partition(self, seat: Seat) -> str:
        node = self._cluster.nodes.get(seat.node)
        return node.labels.get(self._label, "") if node else ""

    def _chip_pods(self, seats: Sequence[Seat]) -> int:
        chipless = {member.pod_set.name for member in self._gang if not member.pod_set.chips_per_pod}
        return sum(seat.pod_set not in chipless for seat in seats)

    def _slices_of(self, runs: Sequence[Sequence[Seat]], owner: str) -> list[Slice | None]:
        """Each run's Slice: the one under its pods, or else one of the workload's that has no pods."""
        alike = [each for each in self._cluster.slices.values() if each.shape == self._request.shape]
        by_partition = {partition: each for each in alike for partition in each.partition_ids}
        found = [
            next(filter(None, (by_partition.get(self._partition(seat)) for seat in run)), None)
            for run in runs
        ]
        in_use = {each.name for each in found if each}
        ours = (each for each in alike if each.owner == owner or each.name == self._request.name)
        spare = sorted(
            (each for each in ours if each.name not in in_use), key=lambda each: each.name, reverse=True
        )
        return [each or (spare.pop() if spare else None) for each in found]

    def _sound_partitions(self, ids: Set[str]) -> dict[str, list[Node]]:
        hosts = defaultdict(list)
        for node in self._cluster.nodes.values():
            if (partition := node.labels.get(self._label, "")) in ids:
                hosts[partition].append(node)
        return {
            partition: sorted(nodes, key=lambda node: node.name)
            for partition, nodes in hosts.items()
            if len(nodes) == 1 << self._request.shape.level and all(map(self._is_sound, nodes))
        }

    def _is_sound(self, host: Node) -> bool:
        state = host.labels.get(PARTITION_STATE_LABELS[self._request.shape.level], HEALTHY)
        evicts = any(
            taint.effect == "NoExecute" for taint in untolerated(self._gang[-1].pod_set, host.taints)
        )
        return host.ready and state in (HEALTHY, DEGRADED) and host.name not in self._failed and not evicts

    def _replica(self, seats: list[Seat], wired: Slice | None) -> _Replica:
        ids = dict.fromkeys([*map(self._partition, seats), *(wired.partition_ids if wired else ())])
        kept = [host for partition in ids for host in self._sound.get(partition, ())]
        vacant = [host for host in kept for _ in range(self._per_host - self._seated[host.name])]
        displaced = [seat for seat in seats if not self._stays(seat)]
        returning: dict[Seat, Sequence[Node]] = {}
        # Ranks fill a partition in a row, so a missing pod's neighbours tell which seat was its own.
        for start in range(0, len(seats), self._per_partition):
            run = seats[start : start + self._per_partition]
            partitions = set(map(self._partition, run))
            theirs = [host for host in vacant if host.labels[self._label] in partitions]
            for seat, host in zip((seat for seat in run if not seat.node), theirs, strict=False):
                returning[seat] = [host]
                vacant.remove(host)
        rest = sorted((seat for seat in displaced if seat not in returning), key=lambda seat: bool(seat.node))
        returning |= {seat: [host] for seat, host in zip(rest, vacant, strict=False)}
        self._seated.update(hosts[0].name for hosts in returning.values())
        homeless = [seat for seat in displaced if seat not in returning]
        if len(homeless) % self._per_partition:
            # The labels do not describe the slice that these pods are on.
            returning, homeless = returning | dict.fromkeys(homeless, ()), []
        leader = self._gang[0]
        if not leader.pod_set.chips_per_pod and not self._stays(leader.seats[0]):
            if homeless:
                homeless.insert(0, leader.seats[0])
            else:
                returning[leader.seats[0]] = kept
        return _Replica(seats, wired.name if wired else self._request.name, kept, returning, homeless)

    def _stays(self, seat: Seat) -> bool:
        if partition := self._partition(seat):
            return partition in self._sound
        return any(seat in member.healthy for member in self._gang)


def _chip_seats(gang: Sequence[Member]) -> list[Seat]:
    return [seat for member in gang if member.pod_set.chips_per_pod for seat in member.seats]
