"""Checks that existing Slices are reused, deleted or left alone as the rules allow."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set

from slicewright.audit.context import AuditContext
from slicewright.audit.lookup import Lookup
from slicewright.audit.partitions import partitions_holding, partitions_of
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.model import Node, Slice, SlicePlan
from slicewright.model.names import SLICE_NAME_LABEL, TPU

_SLICES_BY_PARTITION_ID = Lookup[str, Slice](
    lambda cluster: cluster.slices, lambda each: set(each.partition_ids)
)


class ExistingSlices:
    """The existing Slices that a placement touches, once the workloads in `gone` have left."""

    def __init__(
        self, context: AuditContext, pod_sets: Sequence[PlacedPodSet], delete: Sequence[str], gone: Set[str]
    ) -> None:
        self._context, self._pod_sets, self._gone = context, pod_sets, gone
        self._existing = context.cluster.slices
        self._delete = delete
        self._plans = [(plan, placed) for placed in pod_sets for plan in placed.slices]
        self._held = {
            plan.name
            for hold in context.holds
            for placed in hold.outcome.placement.pod_sets
            for plan in placed.slices
        }
        self._under = {placed.name: self._slices_under(placed) for placed in pod_sets}
        names = {*delete, *(plan.name for plan, _ in self._plans)}.union(*self._under.values())
        touched = [self._existing[name] for name in names if name in self._existing]
        nodes = {host.name for each in touched for host in self._hosts_of(each)}
        self._taken = context.taken_on(nodes, gone) if nodes else {}

    def faults(self) -> Iterator[str]:
        planned = Counter(plan.name for plan, _ in self._plans)
        for name, count in (planned + Counter(set(self._delete) & self._reused)).items():
            if count > 1:
                yield f"slice {name} is used twice"
        for plan, placed in self._plans:
            if reason := self._why_not_reuse(plan, placed) if plan.reused else self._why_not_create(plan):
                yield f"slice {plan.name} cannot be {'reused' if plan.reused else 'created'}: {reason}"
        in_the_way = set(planned).union(*self._under.values())
        for name in self._delete:
            if reason := self._why_not_delete(name, in_the_way):
                yield f"slice {name} cannot be deleted: {reason}"
        for placed in self._pod_sets:
            for name in sorted(self._under[placed.name] - self._reused - set(self._delete)):
                if not self._is_deleted_with_owner(self._existing[name]) and not self._is_open_to(
                    self._existing[name], placed
                ):
                    yield f"pod set {placed.name} overlaps slice {name}"

    @property
    def _reused(self) -> set[str]:
        return {plan.name for plan, _ in self._plans if plan.reused}

    def _slices_under(self, placed: PlacedPodSet) -> set[str]:
        if not placed.spec.chips_per_pod:
            return set()
        partitions = {partition for node in placed.nodes for partition in partitions_holding(node)}
        by_partition = _SLICES_BY_PARTITION_ID(self._context.cluster)
        return {
            old.name
            for level, name in partitions
            for old in by_partition.get(name, ())
            if old.shape.level == level
        }

    def _why_not_reuse(self, plan: SlicePlan, placed: PlacedPodSet) -> str | None:
        old = self._existing.get(plan.name)
        if old is None:
            return "it does not exist"
        if (old.shape, set(old.partition_ids)) != (plan.shape, set(plan.partition_ids)):
            return "it has another shape or other partitions"
        if self._is_deleted_with_owner(old):
            return "it is deleted with its owner"
        named = placed.spec.slice is not None and placed.spec.slice.name == old.name
        if not (old.ours or named or old.owner == self._context.workload.name):
            return "it is not ours, and the pods do not name it"
        return self._why_not_idle(old)

    def _why_not_create(self, plan: SlicePlan) -> str | None:
        old = self._existing.get(plan.name)
        in_use = old is not None and plan.name not in self._delete and not self._is_deleted_with_owner(old)
        return "its name is taken" if in_use or plan.name in self._held else None

    def _why_not_delete(self, name: str, in_the_way: set[str]) -> str | None:
        old = self._existing.get(name)
        if old is None:
            return "it does not exist"
        if not old.ours:
            return "it is not ours"
        return self._why_not_idle(old) if name in in_the_way else "it is not in the way"

    def _why_not_idle(self, old: Slice) -> str | None:
        """Return why the Slice is not idle, or None if it is."""
        released = old.owner in self._gone or old.owner == self._context.workload.name
        if old.name in self._held:
            return "a hold has it"
        if old.owner and not released:
            return f"it belongs to {old.owner}"
        if not old.ready and not released:
            return "it is not ready"
        if any(self._taken[host.name][TPU] for host in self._hosts_of(old)):
            return "pods run on it"
        return None

    def _is_deleted_with_owner(self, old: Slice) -> bool:
        """Return whether its owner is leaving and something other than this decision deletes it."""
        return old.owner in self._gone and (
            not old.ours or self._context.cluster.workloads[old.owner].deletes_slices
        )

    def _is_open_to(self, old: Slice, placed: PlacedPodSet) -> bool:
        """Return whether pods that form no slice of their own may take chips under this Slice."""
        named = (SLICE_NAME_LABEL, old.name) in placed.spec.node_filter.selector
        return placed.spec.slice is None and (named or (old.ours and not self._why_not_idle(old)))

    def _hosts_of(self, old: Slice) -> list[Node]:
        return [
            host for partition in partitions_of(old) for host in self._context.partitions.hosts(partition)
        ]
