"""The decision for pods that are added to a running gang. The gang's topology becomes their node filter."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from slicewright.core.index import Index
from slicewright.core.placement.growth import placed_before
from slicewright.core.whatif.pod_sets import (
    can_keep_pods,
    levels_of,
    nearby_domains,
    outside,
    same_domain,
    same_label,
    with_flavors,
    with_requirements,
)
from slicewright.model import Cluster, Decision, Fit, PodSet, Proof, Wait, Workload
from slicewright.model.matching import Term
from slicewright.model.names import BLOCK_LABEL, PARTITION_ID_LABELS


def decide_added(
    index: Index, added: Workload, budget_ms: int, decide: Callable[[Workload, int], Decision]
) -> Decision:
    """Decide a workload that `joins` another. `decide` takes a workload and a budget."""
    if why := _why_not_now(index, added):
        decision = Decision(added.name, Wait(why), Proof(optimal=True), added.warnings)
        return decision.leaving_out(added.unevaluated)
    places = [_GangPlace(index, added, each) for each in added.pod_sets]
    within = replace(
        added, pod_sets=tuple(with_requirements(each.pod_set, each.required()) for each in places)
    )
    gang = index.cluster.workloads[added.joins]
    if gang.name in index.holder_index.incomplete and _needs_all_pods(gang):
        # Such a gang is stopped unless the pod is replaced, and the victims would have gone for nothing.
        within = replace(within, cannot_preempt=within.cannot_preempt or f"{gang.name} lacks a pod")
    undo = [] if gang.protected else index.apply([replace(gang, protected=True)])
    try:
        for near in () if added.name in index.holds.in_force else _near_the_gang(within, places):
            # A preference is worth no victim, and none of the solver's time.
            if isinstance((decision := decide(near, 0)).outcome, Fit) and decision.proof.is_finished:
                return decision
        return decide(within, budget_ms)
    finally:
        if undo:
            index.apply(undo)


def _why_not_now(index: Index, added: Workload) -> str:
    holder = index.holder_index.holder_of.get(added.joins)
    if holder is None or index.holder_index.is_leaving(holder):
        return (
            f"its pods are added to {added.joins}, which {'does not run' if holder is None else 'is leaving'}"
        )
    gang = index.holder_index.workload_of[holder]
    admission, queue = gang.admission, index.cluster.queue_of(added)
    if admission and queue and admission.cluster_queue not in ("", queue.name):
        return f"{added.joins} runs in queue {admission.cluster_queue}, and its new pods are in {queue.name}"
    # Such a pod still counts as bound, so no room is kept for it yet. Without room, its gang is stopped.
    if _needs_all_pods(gang) and (node := next(_failed_nodes(index.cluster, gang), "")):
        return f"{added.joins} must first replace its pod on {node}, which has failed"
    return ""


def _needs_all_pods(gang: Workload) -> bool:
    return all(each.min_count is None for each in gang.pod_sets)


def _failed_nodes(cluster: Cluster, gang: Workload) -> Iterator[str]:
    specs = {each.name: each for each in gang.pod_sets}
    for each in gang.admission.assignments if gang.admission else ():
        if each.pod_set in specs:
            pod_set = with_flavors(cluster, specs[each.pod_set], each.flavors)
            for name in filter(None, each.nodes):
                if not can_keep_pods(cluster.nodes.get(name), pod_set):
                    yield name


class _GangPlace:
    """Where the gang is, as one pod set of the added pods sees it."""

    def __init__(self, index: Index, added: Workload, pod_set: PodSet) -> None:
        is_tied = pod_set.topology.required or pod_set.topology.preferred or pod_set.exclusive
        cluster, before = index.cluster, placed_before(index, added, pod_set) if is_tied else []
        self.pod_set = pod_set
        self._nodes = [cluster.nodes[name] for each in before for name in each.nodes if name in cluster.nodes]
        own = (name for each in before if each.pod_set == pod_set.name for name in each.nodes)
        self._own = [cluster.nodes[name] for name in own if name in cluster.nodes]
        flavors = [pair for each in before for pair in each.flavors]
        self._levels = levels_of(cluster, index.policy, pod_set, flavors)

    def required(self) -> Term:
        """Return requirements for the gang's required domain, and against those of its exclusive runs."""
        level, exclusive = self.pod_set.topology.required, self.pod_set.exclusive
        term: Term = ()
        if level and self._nodes and not self.pod_set.slice:
            term = same_domain(self._nodes[0], self._levels, level)
        elif self._nodes and level in (BLOCK_LABEL, *PARTITION_ID_LABELS):
            term = (same_label(self._nodes[0], level),)
        return (*term, outside(self._own, exclusive.level)) if exclusive and self._own else term

    def preferred(self) -> tuple[Term, ...]:
        level = "" if self.pod_set.slice else self.pod_set.topology.preferred
        return nearby_domains(self._nodes, self._levels, level)


def _near_the_gang(added: Workload, places: Sequence[_GangPlace]) -> Iterator[Workload]:
    """Yield the whole workload within the domains that the gang spans already, the closest first."""
    terms = [each.preferred() for each in places]
    for step in range(max(map(len, terms), default=0)):
        pod_sets = (
            with_requirements(replace(pod_set, min_count=None), own[step] if step < len(own) else ())
            for pod_set, own in zip(added.pod_sets, terms, strict=True)
        )
        yield replace(added, pod_sets=tuple(pod_sets), cannot_preempt="it only prefers these nodes")
