"""The inputs that every check of the audit shares."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property

from slicewright.audit.lookup import Lookup
from slicewright.audit.partitions import Partitions
from slicewright.audit.selectors import Label, repelled_labels
from slicewright.model import (
    Admission,
    Amounts,
    Cluster,
    ClusterQueue,
    Hold,
    Occupant,
    Phase,
    PodInfo,
    Policy,
    Preempt,
    Victim,
    Workload,
)
from slicewright.model.names import PODS

HolderKey = str | Label | None
"""A node that a holder has a pod on, a label that its anti-affinity repels, or REPELS."""

REPELS = None
"""The key of every holder that has anti-affinity."""


def _keys(nodes: Iterable[str], infos: Iterable[PodInfo]) -> set[HolderKey]:
    repelled = repelled_labels(infos)
    return {*nodes, *repelled, REPELS} if repelled else {*nodes}


def _keys_of_workload(workload: Workload) -> set[HolderKey]:
    if workload.admission is None:
        return set()
    nodes = [node for assignment in workload.admission.assignments for node in assignment.nodes]
    return _keys(nodes, [info for spec in workload.pod_sets for info in spec.pods])


# Every audit needs both kinds of key, and a second lookup would compare the whole cluster a second time.
_WORKLOADS = Lookup(lambda cluster: cluster.workloads, _keys_of_workload)
_OCCUPANTS = Lookup[HolderKey, Occupant](
    lambda cluster: cluster.occupants,
    lambda each: _keys([each.node], [each.pod]) if each.pod.anti_affinity else [each.node],
)


class AuditContext:
    """The cluster, the policy, the pending workload and the time that one decision was made for."""

    def __init__(self, cluster: Cluster, policy: Policy, workload: Workload, now: int) -> None:
        self.cluster = cluster
        self.policy = policy
        self.workload = workload
        self.now = now

    @cached_property
    def admissions(self) -> dict[str, Admission]:
        return {name: each.admission for name, each in self.cluster.workloads.items() if each.admission}

    @cached_property
    def holds(self) -> list[Hold]:
        """Other workloads' holds that are in force."""
        return [
            hold
            for name, hold in self.cluster.holds.items()
            if hold.expires_at > self.now and name != self.workload.name and name not in self.admissions
        ]

    @cached_property
    def claimed(self) -> set[str]:
        """The names of the workloads that other workloads' holds have as victims."""
        preempting = [hold.outcome for hold in self.holds if isinstance(hold.outcome, Preempt)]
        victims = (victim for outcome in preempting for victim in outcome.victims)
        return {victim.workload for victim in victims if not self.is_replaced(victim)}

    def is_replaced(self, victim: Victim) -> bool:
        """Return whether the victim's name now belongs to another workload."""
        named = self.cluster.workloads.get(victim.workload)
        return named is not None and victim.uid != "" and victim.uid != named.uid

    def protection_of(self, name: str) -> str:
        """Return why no queue's rules can make this running workload the pending one's victim, or ""."""
        running = self.cluster.workloads[name]
        if self.workload.unevaluated:
            return f"{self.workload.name} has constraints that are not evaluated"
        if self.workload.cannot_preempt:
            return f"{self.workload.name} cannot preempt"
        if running.protected:
            return "it is protected"
        if (
            running.retry_risk
            and not self.policy.spend_retries
            and self.admissions[name].phase is Phase.RUNNING
        ):
            return "stopping it would spend a retry"
        return ""

    @cached_property
    def draining(self) -> set[str]:
        """The names of the draining workloads that no hold has claimed. Anyone may wait for their room."""
        return {name for name, each in self.admissions.items() if each.phase is Phase.DRAINING} - self.claimed

    @cached_property
    def queue(self) -> ClusterQueue | None:
        local = self.cluster.local_queues.get(f"{self.workload.namespace}/{self.workload.queue}")
        return self.cluster.cluster_queues.get(local.cluster_queue) if local else None

    @cached_property
    def partitions(self) -> Partitions:
        return Partitions(self.cluster)

    def taken_on(self, nodes: Set[str], gone: Set[str], *, by_holds: bool = True) -> dict[str, Counter[str]]:
        """Return what is taken on each of these nodes once the workloads in `gone` have left."""
        taken = {name: Counter[str]() for name in nodes}
        for requests, pod_nodes in self._pods_touching(nodes, gone, self.holds if by_holds else ()):
            for name, pods in Counter(filter(nodes.__contains__, pod_nodes)).items():
                taken[name].update(demand(requests, pods))
        return taken

    @cached_property
    def holders(
        self,
    ) -> tuple[Mapping[HolderKey, Sequence[Workload]], Mapping[HolderKey, Sequence[Occupant]]]:
        return _WORKLOADS(self.cluster), _OCCUPANTS(self.cluster)

    def _pods_touching(
        self, nodes: Set[str], gone: Set[str], holds: Sequence[Hold]
    ) -> Iterator[tuple[Amounts, tuple[str, ...]]]:
        workloads, occupants = self.holders
        for name in {each.name for node in nodes for each in workloads.get(node, ())}.difference(gone):
            for assignment in self.admissions[name].assignments:
                yield _requests(self.cluster.workloads[name], assignment.pod_set), assignment.nodes
        for hold in holds:
            for placed in hold.outcome.placement.pod_sets:
                if not nodes.isdisjoint(placed.nodes):
                    yield _requests(hold.workload, placed.name), placed.nodes
        for node in nodes:
            for occupant in occupants.get(node, ()):
                yield occupant.requests, (node,)


def demand(requests: Amounts, pods: int) -> dict[str, int]:
    """Return the resources that this many pods take, including the `pods` resource."""
    return {resource: pods * amount for resource, amount in requests if amount} | {PODS: pods}


def _requests(workload: Workload, pod_set: str) -> Amounts:
    return next((each.requests for each in workload.pod_sets if each.name == pod_set), ())
