"""Finds the pods that a gang meets: those of running workloads, of other holds, and Occupants."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from itertools import chain

from slicewright.audit.context import REPELS, AuditContext
from slicewright.audit.lookup import Lookup
from slicewright.audit.selectors import Label, Pod, labels_of, rarest_labels
from slicewright.model import Occupant, PodInfo, PodSet, Workload
from slicewright.model.matching import Term

Holder = Workload | Occupant

_WORKLOADS_BY_LABEL = Lookup[Label, Workload](
    lambda cluster: cluster.workloads,
    lambda each: labels_of(info for spec in each.pod_sets for info in spec.pods) if each.admission else (),
)
_OCCUPANTS_BY_LABEL = Lookup[Label, Occupant](
    lambda cluster: cluster.occupants, lambda each: labels_of([each.pod])
)


class OtherPods:
    """The pods that count once the workloads in `gone` have left.

    Each method yields a pod once, and may yield more pods than it was asked for.
    """

    def __init__(self, context: AuditContext, gone: Set[str]) -> None:
        self._context, self._gone = context, gone

    def on(self, nodes: Set[str]) -> Iterator[Pod]:
        """Yield the pods on these nodes."""
        found = (each for lookup in self._context.holders for node in nodes for each in lookup.get(node, ()))
        return chain(self._pods_of(found), self._held)

    def selected_by(self, selectors: Iterable[Term]) -> Iterator[Pod]:
        """Yield the pods that have the labels for any of these selectors."""
        distinct = set(selectors)
        found = (
            each
            for lookup in self._by_label
            for label in {label for selector in distinct for label in rarest_labels(selector, lookup)}
            for each in lookup.get(label, ())
        )
        return chain(self._pods_of(found), self._held)

    def repelling(self, infos: Iterable[PodInfo]) -> Iterator[Pod]:
        """Yield the pods whose anti-affinity selects any of these."""
        lookups = [lookup for lookup in self._context.holders if REPELS in lookup]
        labels = labels_of(infos) if lookups else ()
        yield from self._pods_of(each for lookup in lookups for at in labels for each in lookup.get(at, ()))
        specs = (spec for hold in self._context.holds for spec in hold.workload.pod_sets)
        if any(info.anti_affinity for spec in specs for info in spec.pods):
            yield from self._held

    @cached_property
    def _by_label(self) -> tuple[Mapping[Label, Sequence[Holder]], ...]:
        return _WORKLOADS_BY_LABEL(self._context.cluster), _OCCUPANTS_BY_LABEL(self._context.cluster)

    @cached_property
    def _held(self) -> list[Pod]:
        return [
            pod
            for hold in self._context.holds
            for placed in hold.outcome.placement.pod_sets
            for pod in self._ranks(hold.workload, placed.name, placed.nodes)
        ]

    def _pods_of(self, holders: Iterable[Holder]) -> Iterator[Pod]:
        for holder in {id(each): each for each in holders}.values():
            if isinstance(holder, Occupant):
                if node := self._context.cluster.nodes.get(holder.node):
                    yield Pod(holder.name, holder.pod, node)
            elif holder.admission and holder.name not in self._gone:
                for assignment in holder.admission.assignments:
                    yield from self._ranks(holder, assignment.pod_set, assignment.nodes)

    def _ranks(self, workload: Workload, pod_set: str, names: Sequence[str]) -> list[Pod]:
        spec = next((each for each in workload.pod_sets if each.name == pod_set), None) or PodSet(pod_set, 0)
        nodes = self._context.cluster.nodes
        return [
            Pod(workload.name, spec.pod(at), nodes[name]) for at, name in enumerate(names) if name in nodes
        ]
