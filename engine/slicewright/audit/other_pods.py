"""Finds the pods that a gang meets: those of running workloads, of other holds, and Occupants."""

from collections.abc import Iterable, Iterator, Sequence, Set

from slicewright.audit.context import AuditContext
from slicewright.audit.lookup import Groups, Lookup
from slicewright.audit.node_usage import Holder, pod_sets_of, workload_of
from slicewright.audit.selectors import Label, Pod, labels_of, rarest_labels, repelled_labels
from slicewright.model import Hold, Occupant, PodInfo, PodSet, Workload
from slicewright.model.matching import Term


def _infos(holder: Holder) -> list[PodInfo]:
    if isinstance(holder, Occupant):
        return [holder.pod]
    return [info for spec in workload_of(holder).pod_sets for info in spec.pods]


def _repelled_by(holder: Holder) -> Iterable[Label]:
    # The first audit asks this of every holder, and few have anti-affinity.
    if isinstance(holder, Occupant):
        return repelled_labels([holder.pod]) if holder.pod.anti_affinity else ()
    for spec in workload_of(holder).pod_sets:
        for info in spec.pods:
            if info.anti_affinity:
                return repelled_labels(_infos(holder))
    return ()


_HOLDERS = (Workload, Hold, Occupant)
_BY_LABEL = Lookup[Label, Holder](_HOLDERS, lambda each: labels_of(_infos(each)))
BY_REPELLED_LABEL = Lookup[Label, Holder](_HOLDERS, _repelled_by)


class OtherPods:
    """The pods that count once the workloads in `gone` have left.

    Each method yields a pod once, and may yield more pods than it was asked for.
    """

    def __init__(self, context: AuditContext, gone: Set[str]) -> None:
        self._totals, self._nodes, self._gone = context.totals, context.cluster.nodes, gone

    def on(self, nodes: Set[str]) -> Iterator[Pod]:
        """Yield the pods on these nodes."""
        return self._pods_of([use[0] for node in nodes for use in self._totals.uses.get(node, ())])

    def selected_by(self, selectors: Iterable[Term]) -> Iterator[Pod]:
        """Yield the pods that have the labels for any of these selectors."""
        by_label = self._totals.groups(_BY_LABEL)
        labels = {label for selector in set(selectors) for label in rarest_labels(selector, by_label)}
        return self._pods_under(by_label, labels)

    def repelling(self, infos: Iterable[PodInfo]) -> Iterator[Pod]:
        """Yield the pods whose anti-affinity selects any of these."""
        return self._pods_under(self._totals.groups(BY_REPELLED_LABEL), labels_of(infos))

    def _pods_under(self, groups: Groups[Label, Holder], labels: Set[Label]) -> Iterator[Pod]:
        return self._pods_of([each for label in labels if label in groups for each in groups[label].values()])

    def _pods_of(self, holders: Iterable[Holder]) -> Iterator[Pod]:
        for holder in {id(each): each for each in holders}.values():
            if isinstance(holder, Occupant):
                if node := self._nodes.get(holder.node):
                    yield Pod(holder.name, holder.pod, node)
            elif isinstance(holder, Hold) or holder.name not in self._gone:
                for pod_set, names in pod_sets_of(holder):
                    yield from self._ranks(workload_of(holder), pod_set, names)

    def _ranks(self, workload: Workload, pod_set: str, names: Sequence[str]) -> list[Pod]:
        spec = next((each for each in workload.pod_sets if each.name == pod_set), None) or PodSet(pod_set, 0)
        nodes = self._nodes
        return [
            Pod(workload.name, spec.pod(at), nodes[name]) for at, name in enumerate(names) if name in nodes
        ]
