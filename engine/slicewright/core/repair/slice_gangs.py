"""Works out where the failed pods of a gang on TPU slices may go.

If one host fails, its whole partition must be replaced.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from slicewright.core.repair.damage import (
    BrokenSlice,
    GangPod,
    PodSetState,
    ReplacementSpec,
    ReplacementUnit,
    resized,
)
from slicewright.core.whatif.pod_sets import same_label, untolerated
from slicewright.model import Cluster, Node, Shape, Slice, SliceRequest, TopologyRequest
from slicewright.model.matching import Term
from slicewright.model.names import (
    BLOCK_LABEL,
    DEGRADED,
    HEALTHY,
    PARTITION_ID_LABELS,
    PARTITION_STATE_LABELS,
    RESERVATION_LABEL,
)
from slicewright.model.shape import CHIPS_PER_HOST


class ReturningPod(NamedTuple):
    """A pod that goes back into its own slice, on the first of `hosts` that can take it."""

    member: PodSetState
    pod: GangPod
    hosts: Sequence[Node]


class _Replica(NamedTuple):
    """One slice of the gang."""

    pods: list[GangPod]
    name: str
    kept: list[Node]
    """The hosts of its healthy partitions."""
    returning: dict[GangPod, Sequence[Node]]
    """The pods that go back to a kept host, each with the hosts that it may use."""
    to_replace: list[GangPod]
    """The pods that need a new partition."""


def fills_slices(gang: Sequence[PodSetState]) -> bool:
    """Return whether the gang's pods fill whole slices, which a repair by partition needs.

    A running gang may have a shape that is invalid for a pending one.
    """
    workers = gang[-1].pod_set
    if workers.slice is None or not workers.chips_per_pod or CHIPS_PER_HOST % workers.chips_per_pod:
        return False
    size, pod_count = workers.slice.shape.chips // workers.chips_per_pod, len(_pods_with_chips(gang))
    if len(gang) == 1:
        return pod_count % size == 0
    leader = gang[0].pod_set.chips_per_pod in (0, workers.chips_per_pod) and len(gang[0].pods) == 1
    return len(gang) == 2 and leader and pod_count == size


class SliceDamage:
    """The damage to a gang on TPU slices: which pods return to their slice, and which need new partitions."""

    def __init__(self, cluster: Cluster, owner: str, gang: Sequence[PodSetState], failed: Set[str]) -> None:
        workers = gang[-1].pod_set
        assert workers.slice is not None
        self._cluster, self._gang, self._failed, self._request = cluster, gang, failed, workers.slice
        self._label = PARTITION_ID_LABELS[self._request.shape.level]
        self._per_host = CHIPS_PER_HOST // workers.chips_per_pod
        self._per_partition = self._per_host << self._request.shape.level
        pods, size = _pods_with_chips(gang), self._request.shape.chips // workers.chips_per_pod
        runs = [pods[start : start + size] for start in range(0, len(pods), size)]
        slices = self._slices_of(runs, owner)
        ids = {self._partition(pod) for pod in pods}.union(*(each.partition_ids for each in slices if each))
        self._healthy = self._healthy_partitions(ids - {""})
        self._pods_by_node = Counter(pod.node for pod in pods)
        self._replicas = [
            self._replica(run, current_slice) for run, current_slice in zip(runs, slices, strict=True)
        ]

    def returning_pods(self) -> Iterator[ReturningPod]:
        members = {member.pod_set.name: member for member in self._gang}
        for replica in self._replicas:
            for pod, hosts in replica.returning.items():
                yield ReturningPod(members[pod.pod_set], pod, hosts)

    def specs(self) -> Iterator[tuple[ReplacementSpec, ReplacementUnit]]:
        """Yield each unit of pods that needs new partitions, with the spec that those must meet."""
        required = self._gang[-1].pod_set.topology.required
        required = required if required in (BLOCK_LABEL, *PARTITION_ID_LABELS) else ""
        anchor = next((replica.kept[0] for replica in self._replicas if replica.kept), None)
        broken = [replica for replica in self._replicas if replica.to_replace]
        if anchor is None and broken and required:
            yield self._spec(broken, self._request.shape, (), required)
            return
        scope = (same_label(anchor, required),) if anchor and required else ()
        for replica in broken:
            if not replica.kept:
                yield self._spec([replica], self._request.shape, scope)
                continue
            cubes = self._count_with_chips(replica.to_replace) // self._per_partition
            beside = tuple(same_label(replica.kept[0], label) for label in (RESERVATION_LABEL, BLOCK_LABEL))
            shape = Shape(4, 4, 4 * cubes) if self._request.shape.partitions > 1 else self._request.shape
            yield self._spec([replica], shape, tuple(dict.fromkeys(scope + beside)))

    def _spec(
        self, replicas: Sequence[_Replica], shape: Shape, within: Term, required: str = ""
    ) -> tuple[ReplacementSpec, ReplacementUnit]:
        pods = [pod for replica in replicas for pod in replica.to_replace]
        counts = Counter(pod.pod_set for pod in pods)
        topology = TopologyRequest(required, group="slice" if len(counts) > 1 else "")
        pod_sets = tuple(
            resized(member, counts[member.pod_set.name], topology=topology, slice=SliceRequest(shape))
            for member in self._gang
            if member.pod_set.name in counts
        )
        slices = tuple(BrokenSlice(each.name, self._request.shape, tuple(each.pods)) for each in replicas)
        return ReplacementSpec(pod_sets, within), ReplacementUnit(tuple(pods), slices)

    def _partition(self, pod: GangPod) -> str:
        node = self._cluster.nodes.get(pod.node)
        return node.labels.get(self._label, "") if node else ""

    def _count_with_chips(self, pods: Sequence[GangPod]) -> int:
        chipless = {member.pod_set.name for member in self._gang if not member.pod_set.chips_per_pod}
        return sum(pod.pod_set not in chipless for pod in pods)

    def _slices_of(self, runs: Sequence[Sequence[GangPod]], owner: str) -> list[Slice | None]:
        """Return each run's Slice: the one under its pods, or else an unused one of the workload's."""
        alike = [each for each in self._cluster.slices.values() if each.shape == self._request.shape]
        by_partition = {partition: each for each in alike for partition in each.partition_ids}
        found = [
            next(filter(None, (by_partition.get(self._partition(pod)) for pod in run)), None) for run in runs
        ]
        in_use = {each.name for each in found if each}
        ours = (each for each in alike if each.owner == owner or each.name == self._request.name)
        spare = sorted(
            (each for each in ours if each.name not in in_use), key=lambda each: each.name, reverse=True
        )
        return [each or (spare.pop() if spare else None) for each in found]

    def _healthy_partitions(self, ids: Set[str]) -> dict[str, list[Node]]:
        hosts = defaultdict(list)
        for node in self._cluster.nodes.values():
            if (partition := node.labels.get(self._label, "")) in ids:
                hosts[partition].append(node)
        return {
            partition: sorted(nodes, key=lambda node: node.name)
            for partition, nodes in hosts.items()
            if len(nodes) == 1 << self._request.shape.level and all(map(self._is_healthy, nodes))
        }

    def _is_healthy(self, host: Node) -> bool:
        state = host.labels.get(PARTITION_STATE_LABELS[self._request.shape.level], HEALTHY)
        evicts = any(
            taint.effect == "NoExecute" for taint in untolerated(self._gang[-1].pod_set, host.taints)
        )
        return host.ready and state in (HEALTHY, DEGRADED) and host.name not in self._failed and not evicts

    def _replica(self, pods: list[GangPod], current_slice: Slice | None) -> _Replica:
        """Work out which of one slice's pods stay, return to a kept host, or need a new partition."""
        ids = dict.fromkeys(
            [*map(self._partition, pods), *(current_slice.partition_ids if current_slice else ())]
        )
        kept = [host for partition in ids for host in self._healthy.get(partition, ())]
        vacant = [host for host in kept for _ in range(self._per_host - self._pods_by_node[host.name])]
        displaced = [pod for pod in pods if not self._stays(pod)]
        returning: dict[GangPod, Sequence[Node]] = {}
        # Ranks fill a partition in a row, so a missing pod's neighbours tell which host was its own.
        for start in range(0, len(pods), self._per_partition):
            run = pods[start : start + self._per_partition]
            partitions = set(map(self._partition, run))
            theirs = [host for host in vacant if host.labels[self._label] in partitions]
            for pod, host in zip((pod for pod in run if not pod.node), theirs, strict=False):
                returning[pod] = [host]
                vacant.remove(host)
        rest = sorted((pod for pod in displaced if pod not in returning), key=lambda pod: bool(pod.node))
        returning |= {pod: [host] for pod, host in zip(rest, vacant, strict=False)}
        self._pods_by_node.update(hosts[0].name for hosts in returning.values())
        to_replace = [pod for pod in displaced if pod not in returning]
        if len(to_replace) % self._per_partition:
            # The labels do not describe the slice that these pods are on.
            returning, to_replace = returning | dict.fromkeys(to_replace, ()), []
        leader = self._gang[0]
        if not leader.pod_set.chips_per_pod and not self._stays(leader.pods[0]):
            if to_replace:
                to_replace.insert(0, leader.pods[0])
            else:
                returning[leader.pods[0]] = kept
        return _Replica(
            pods, current_slice.name if current_slice else self._request.name, kept, returning, to_replace
        )

    def _stays(self, pod: GangPod) -> bool:
        if partition := self._partition(pod):
            return partition in self._healthy
        return any(pod in member.healthy for member in self._gang)


def _pods_with_chips(gang: Sequence[PodSetState]) -> list[GangPod]:
    return [pod for member in gang if member.pod_set.chips_per_pod for pod in member.pods]
