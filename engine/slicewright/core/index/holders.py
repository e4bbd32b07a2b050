"""Enters running workloads and holds in the kernels' tables as holders of room and quota."""

from collections import Counter
from collections.abc import Iterable
from zlib import crc32

from slicewright.core.index.fleet import Fleet
from slicewright.core.quota import QuotaTree
from slicewright.kernels import NONE, QuotaCharge, ResourceVector
from slicewright.model import Admission, FlavorResource, Hold, Phase, Placement, PodSet, Workload

_LARGEST = 2**61
_NOTHING = QuotaCharge(())


def clamped(number: float) -> int:
    """Clamp a time or a size for the kernels, so that the difference of two fits in 64 bits."""
    return int(max(-_LARGEST, min(number, _LARGEST)))


class HolderIndex:
    """The holder of each running workload and hold, with its allocations and its quota charge."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._holders = fleet, fleet.holders
        self.holder_of: dict[str, int] = {}
        self.workload_of: dict[int, Workload] = {}
        self.incomplete: set[str] = set()
        """The names of the running workloads that lack a pod."""
        self._draining: set[str] = set()
        self._claims = Counter[str]()
        self._held: dict[int, Admission | Placement] = {}
        self._uncharged: set[int] = set()

    def draining(self) -> list[int]:
        """Return the draining holders that no hold has claimed. Any workload may wait for their room."""
        return [self.holder_of[name] for name in self._draining if name not in self._claims]

    def set_workload(self, name: str, workload: Workload | None) -> None:
        if (holder := self.holder_of.pop(name, None)) is not None:
            if workload and workload.admission and _takes_the_same(self.workload_of[holder], workload):
                self._set_victim_facts(holder, workload, workload.admission)
                return
            self.remove(holder)
            del self.workload_of[holder]
            self._draining.discard(name)
            self.incomplete.discard(name)
        if workload and workload.admission:
            self._add_running(workload, workload.admission)

    def add_hold(self, hold: Hold) -> int:
        placement = hold.outcome.placement
        pods = [(each.name, each.nodes) for each in placement.pod_sets]
        holder, chip_rows = self._add(hold.workload.pod_sets, pods, placement)
        plans = [plan.name for each in placement.pod_sets for plan in each.slices]
        self._fleet.slice_table.add_holder(holder, chip_rows, plans=plans)
        return holder

    def remove(self, holder: int) -> None:
        self._fleet.slice_table.remove_holder(holder)
        self._holders.remove(holder)
        self._uncharged.discard(holder)
        del self._held[holder]

    def claim(self, names: Iterable[str], holds: int) -> None:
        """Add `holds`, which may be negative, to the number of holds that name these workloads as victims."""
        for name in names:
            self._claims[name] += holds
            if name in self.holder_of:
                self._holders.set_claims(self.holder_of[name], self._claims[name])
            if not self._claims[name]:
                del self._claims[name]

    def keys_in_use(self) -> set[FlavorResource]:
        return {key for held in self._held.values() for key, _ in held.usage}

    def charge_all(self, tree: QuotaTree) -> None:
        self._holders.replace_ledger(tree.ledger)
        self._uncharged = set(self._held)
        self.charge_new_holders(tree)

    def charge_new_holders(self, tree: QuotaTree) -> bool:
        """Charge the holders that are not charged yet.

        Return False if one of them uses a flavor-resource that the tree has no column for.
        """
        for holder in self._uncharged:
            held = self._held[holder]
            if not tree.has_queues:
                self._holders.set_charge(holder, tree.queues[""].number, _NOTHING)
            elif (queue := tree.queues.get(held.cluster_queue)) is None:
                self._holders.set_charge(holder, NONE, _NOTHING)
            elif all(key in tree.columns for key, _ in held.usage):
                self._holders.set_charge(holder, queue.number, tree.charge(held.usage))
            else:
                return False
        self._uncharged = set()
        return True

    def _add_running(self, workload: Workload, admission: Admission) -> None:
        name = workload.name
        pods = [(each.pod_set, each.nodes) for each in admission.assignments]
        holder, chip_rows = self._add(workload.pod_sets, pods, admission)
        self._fleet.slice_table.add_holder(holder, chip_rows, name, workload.deletes_slices)
        self._holders.set_claims(holder, self._claims.get(name, 0))
        if any("" in nodes for _, nodes in pods):
            self.incomplete.add(name)
        self._set_victim_facts(holder, workload, admission)

    def _set_victim_facts(self, holder: int, workload: Workload, admission: Admission) -> None:
        """Record whether the workload may be preempted, and what evicting it would cost."""
        name, is_draining = workload.name, admission.phase is Phase.DRAINING
        self.holder_of[name], self.workload_of[holder] = holder, workload
        (self._draining.add if is_draining else self._draining.discard)(name)
        if is_draining or workload.protected:
            self._holders.protect(holder)
        else:
            self._holders.make_preemptible(
                holder,
                evicting=admission.phase is Phase.EVICTING,
                priority=workload.priority,
                queued_at=clamped(workload.queued_at),
                started_at=clamped(admission.reserved_at),
                saved_at=clamped(saved_at(admission)),
                size=clamped(workload.size),
                # Holder numbers depend on the order of events, so they must not decide a tie.
                tie_break=crc32(name.encode(errors="replace")),
            )

    def _add(
        self,
        pod_sets: tuple[PodSet, ...],
        pods: list[tuple[str, tuple[str, ...]]],
        held: Admission | Placement,
    ) -> tuple[int, list[int]]:
        """Add a holder, and return it with the rows on which it takes chips."""
        nodes, holder, chip_rows = self._fleet.nodes, self._holders.add(), list[int]()
        specs = {pod_set.name: pod_set for pod_set in pod_sets}
        for name, node_names in pods:
            spec, rows = specs.get(name), nodes.rows_of(node_names)
            nodes.hosts.occupy(
                holder, rows, ResourceVector(nodes.entries_taken(spec.requests if spec else ()))
            )
            if spec and spec.chips_per_pod:
                chip_rows += rows
        self._held[holder] = held
        self._uncharged.add(holder)
        return holder, chip_rows


def _takes_the_same(before: Workload, after: Workload) -> bool:
    """Return whether room and quota are unchanged, as after a checkpoint or when an eviction begins."""
    old, new = before.admission, after.admission
    assert old and new
    return (old.assignments, old.usage, old.cluster_queue, before.pod_sets, before.deletes_slices) == (
        new.assignments,
        new.usage,
        new.cluster_queue,
        after.pod_sets,
        after.deletes_slices,
    )


def saved_at(admission: Admission) -> int:
    """Return the time from which a workload's work is lost if it is evicted."""
    checkpoint = admission.checkpoint_at
    if checkpoint is not None:
        return max(admission.reserved_at, checkpoint)
    # With no date at all, no work is known to be unsaved.
    return admission.reserved_at if admission.has_start_time else _LARGEST
