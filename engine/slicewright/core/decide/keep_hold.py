"""The check that a workload's hold is still valid. A valid hold is kept without searching again."""

from collections.abc import Iterable

from msgspec.structs import replace

from slicewright.core.index.slice_table import IndexedSlice
from slicewright.core.placement.context import DecisionContext
from slicewright.core.placement.flavor_options import FlavorAssignment, FlavorOptionsCache
from slicewright.core.placement.flavors import with_flavors
from slicewright.core.placement.slice_plans import slices_named
from slicewright.core.placement.solver_problem import read_answers
from slicewright.core.quota import Queue
from slicewright.model import (
    Decision,
    Fit,
    Hold,
    Method,
    Placement,
    PodSet,
    PodSetPlacement,
    Preempt,
    Proof,
    Slice,
    Wait,
    Workload,
)
from slicewright.model.workload import gangs_of


def keep_hold(context: DecisionContext, options_cache: FlavorOptionsCache, hold: Hold) -> Decision | None:
    """Return the held decision, brought up to date, or None if the hold is no longer valid.

    A hold is invalid once its pods have changed or can no longer have their nodes. The caller must suspend
    the hold first, so that its room counts as free.
    """
    workload, index, placed = context.workload, context.index, hold.outcome.placement
    flavor_options = options_cache.of(workload)
    is_recreated = workload.uid and hold.workload.uid and workload.uid != hold.workload.uid
    if isinstance(flavor_options, Wait) or is_recreated or not _matches_hold(workload, hold):
        return None
    queue, running = flavor_options.assignments[0].queue, index.holder_index.holder_of
    if placed.cluster_queue != (queue.name if queue else ""):
        return None
    preempt = hold.outcome if isinstance(hold.outcome, Preempt) else Preempt(placed, ())
    leaving = {*(victim.workload for victim in preempt.victims), *preempt.awaits}
    slices = _HoldSlices(context, placed, leaving)
    assumed_gone = [*(running[name] for name in leaving if name in running), *index.holder_index.draining()]
    with index.fleet.holders.assumed_gone([*assumed_gone, *slices.ignorable_blockers()]):
        if not slices.are_names_free() or not _nodes_are_available(context, queue, placed):
            return None
    placed = slices.updated_placement()
    victims = tuple([victim for victim in preempt.victims if victim.workload in running])
    lingering = slices.foreign_owners().intersection(leaving).difference(running)
    awaits = tuple(sorted(lingering.union(name for name in preempt.awaits if name in running)))
    outcome = Preempt(placed, victims, awaits) if victims or awaits else Fit(placed)
    return Decision(
        workload.name, outcome, Proof(hold.optimal, Method.HOLD), workload.warnings + flavor_options.warnings
    )


def _matches_hold(workload: Workload, hold: Hold) -> bool:
    """Return whether the workload's pod sets are still the ones that the hold was made for."""
    placed = hold.outcome.placement.pod_sets
    if [each.name for each in placed] != [each.name for each in workload.pod_sets]:
        return False
    requests = {each.name: each.requests for each in hold.workload.pod_sets}
    return all(
        spec.requests == requests.get(spec.name) and _matches_pod_set(spec, each)
        for spec, each in zip(workload.pod_sets, placed, strict=True)
    )


def _matches_pod_set(spec: PodSet, placed: PodSetPlacement) -> bool:
    pods, request = len(placed.nodes), spec.slice
    return (
        (spec.count if spec.min_count is None else spec.min_count) <= pods <= spec.count
        and not any(pods % layer.size for layer in spec.topology.layers)
        and all(
            request and plan.shape == request.shape and request.name in ("", plan.name)
            for plan in placed.slices
        )
    )


def _nodes_are_available(context: DecisionContext, queue: Queue | None, placed: Placement) -> bool:
    """Return whether the pods may still take the held nodes, in the held rank order."""
    index, by_name = context.index, {each.name: each for each in placed.pod_sets}
    sized = [
        replace(each, count=pods, min_count=None)
        for each in context.workload.pod_sets
        if (pods := len(by_name[each.name].nodes))
    ]
    choices = [
        tuple([with_flavors(index.cluster, spec, by_name[spec.name].flavors) for spec in gang])
        for gang in gangs_of(tuple(sized))
    ]
    if any(each.mismatch for choice in choices for each in choice):
        return False
    assignment = FlavorAssignment(index, queue, choices)
    node_choices = read_answers(context, assignment, [gang.answer_from(by_name) for gang in assignment.gangs])
    return node_choices is not None and all(
        gang.matches_rank_order(by_name, node_choice)
        for gang, node_choice in zip(assignment.gangs, node_choices, strict=True)
    )


class _HoldSlices:
    """The existing Slices that affect a hold: those on its nodes, and those with a name that it plans."""

    def __init__(self, context: DecisionContext, placed: Placement, leaving: set[str]) -> None:
        self._fleet, self._workload = context.index.fleet, context.workload
        self._placed, self._owners = placed, {*leaving, context.workload.name}
        self._plans = {plan.name: plan for each in placed.pod_sets for plan in each.slices}
        named = self._fleet.slice_table.named
        self._with_planned_names = {named[name] for name in self._plans if name in named}
        self._affected = self._with_planned_names | self._under(
            each for each in placed.pod_sets if each.slices
        )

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
                or self._is_leaving(indexed.slice)
            )
        ]

    def are_names_free(self) -> bool:
        """Return whether nobody else uses a planned Slice name.

        The leaving workloads and the ignorable blockers must be assumed gone.
        """
        blockers = [indexed.blocker for indexed in self._with_planned_names if indexed.blocker is not None]
        users = [user for indexed in self._with_planned_names for user in indexed.users]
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

    def _is_leaving(self, existing: Slice) -> bool:
        return existing.owner in self._owners or (
            existing.ours and existing.name in self._placed.delete_slices
        )

    def _under(self, pod_sets: Iterable[PodSetPlacement]) -> set[IndexedSlice]:
        rows = self._fleet.nodes.rows
        return self._fleet.slice_table.under(
            [rows[name] for each in pod_sets for name in each.nodes if name in rows]
        )
