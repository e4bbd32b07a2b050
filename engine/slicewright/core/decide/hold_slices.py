"""The existing Slices that affect a hold."""

from collections.abc import Iterable

from msgspec.structs import replace

from slicewright.core.index.slice_table import IndexedSlice
from slicewright.core.placement.context import DecisionContext
from slicewright.core.placement.slice_plans import slices_named
from slicewright.model import Placement, PodSetPlacement, Slice


class HoldSlices:
    """The existing Slices that affect a hold: those on its nodes, and those with a name that it plans."""

    def __init__(self, context: DecisionContext, placed: Placement, leaving: set[str]) -> None:
        self._fleet, self._workload = context.index.fleet, context.workload
        self._placed, self._owners = placed, {*leaving, context.workload.name}
        self._plans = {plan.name: plan for each in placed.pod_sets for plan in each.slices}
        named = self._fleet.slice_table.named
        self._with_planned_names = {named[name] for name in self._plans if name in named}
        self._holds = context.index.holds.hold_of
        with_chips = {each.name for each in context.workload.pod_sets if each.chips_per_pod}
        touched = self._with_planned_names | self._under(
            each for each in placed.pod_sets if each.name in with_chips
        )
        self._doomed = {indexed for indexed in touched if self._is_doomed(indexed)}
        self._affected = (
            self._with_planned_names
            | self._doomed
            | self._under(each for each in placed.pod_sets if each.slices)
        )

    def shared_with_holds(self) -> list[tuple[IndexedSlice, int]]:
        """Return (Slice, holder) for the other holds on each Slice that is to be deleted.

        Each of them keeps the whole Slice from newcomers, but needs only its own part.
        """
        return [(indexed, user) for indexed in self._doomed for user in indexed.users if user in self._holds]

    def users(self) -> set[int]:
        """Return the holders that use a Slice with a planned name."""
        return {user for indexed in self._with_planned_names for user in indexed.users}

    def ignorable_blockers(self) -> list[int]:
        """Return the holder ids of blocking Slices that do not invalidate the hold.

        A Slice may be in any state if it is the workload's own or is about to be deleted.
        """
        selected = slices_named(self._workload).difference(self._plans)
        return [
            indexed.blocker
            for indexed in self._with_planned_names | self._under(self._placed.pod_sets)
            if indexed.blocker is not None
            and not indexed.has_occupant
            and (
                indexed.slice.name in selected
                or self._is_planned(indexed.slice)
                or indexed.slice.owner in self._owners
                or indexed in self._doomed
            )
        ]

    def are_names_free(self) -> bool:
        """Return whether nobody else uses a planned Slice name.

        The leaving workloads and the ignorable blockers must be assumed gone.
        """
        blockers = [indexed.blocker for indexed in self._with_planned_names if indexed.blocker is not None]
        shared = self.shared_with_holds()
        users = [
            user
            for indexed in self._with_planned_names
            for user in indexed.users
            if (indexed, user) not in shared
        ]
        return self._fleet.hosts.all_assumed_gone([*blockers, *users])

    def foreign_owners(self) -> set[str]:
        """Return the owners of Slices that are in the way and that we may not delete."""
        return {each.owner for each in self._in_the_way() if not each.ours}

    def updated_placement(self) -> Placement:
        """Return the held placement, adjusted to the Slices that exist now.

        It deletes the Slices that are now in its way, and creates any that it meant to reuse but that is
        gone.
        """
        intact = {
            indexed.slice.name for indexed in self._with_planned_names if self._is_planned(indexed.slice)
        }
        pod_sets = [
            replace(
                each,
                slices=tuple([replace(one, reused=one.reused and one.name in intact) for one in each.slices]),
            )
            for each in self._placed.pod_sets
        ]
        deleted = sorted(each.name for each in self._in_the_way() if each.ours)
        return replace(self._placed, pod_sets=tuple(pod_sets), delete_slices=tuple(deleted))

    def _in_the_way(self) -> list[Slice]:
        return [indexed.slice for indexed in self._affected if not self._is_planned(indexed.slice)]

    def _is_planned(self, existing: Slice) -> bool:
        """Return whether an existing Slice is one that the hold plans to run on."""
        plan = self._plans.get(existing.name)
        if not plan or (plan.shape, set(plan.partition_ids)) != (existing.shape, set(existing.partition_ids)):
            return False
        was_formed_for_it = existing.ours and existing.name not in self._placed.delete_slices
        return plan.reused or was_formed_for_it or existing.owner in ("", self._workload.name)

    def _is_doomed(self, indexed: IndexedSlice) -> bool:
        """Return whether this hold or another on the Slice is to delete it."""
        others = (self._holds[user].outcome.placement for user in indexed.users if user in self._holds)
        return indexed.slice.ours and any(
            indexed.slice.name in each.delete_slices for each in (self._placed, *others)
        )

    def _under(self, pod_sets: Iterable[PodSetPlacement]) -> set[IndexedSlice]:
        rows = self._fleet.nodes.rows
        return self._fleet.slice_table.under(
            [rows[name] for each in pod_sets for name in each.nodes if name in rows]
        )
