"""A copy of the cluster in which workloads are shunted about: it has no queues, and only movers can leave."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.advice.flavor_choices import Form, readmissible, stand_in
from slicewright.audit import audit
from slicewright.core.index.holders import saved_at
from slicewright.core.scheduler import Scheduler
from slicewright.core.solver.deadline import Deadline
from slicewright.core.whatif.changes import departures, placement_of, supposing
from slicewright.core.whatif.node_usage import holds_in_force
from slicewright.core.whatif.pod_sets import levels_of, narrowed
from slicewright.model import (
    Cluster,
    Decision,
    Entity,
    Fit,
    InputError,
    Phase,
    Placement,
    Policy,
    Preempt,
    Proof,
    Requirement,
    Workload,
)
from slicewright.model.matching import NODE_NAME_FIELD

MOVE_COST = 2**40
"""Of one move, to which its size is added. So fewer moves win, and then smaller ones."""


class Clearing(NamedTuple):
    """The cheapest movers whose leaving makes room, whether or not they can go elsewhere."""

    movers: frozenset[str] | None
    proved: bool
    bound: int


class Arrangement(NamedTuple):
    placements: dict[str, Placement] | None
    """Of the newcomer and the movers, in the order in which they were placed."""
    proved: bool = True
    """With no placements, that there are none."""
    left_over: tuple[str, ...] = ()


class Yard:
    def __init__(self, cluster: Cluster, policy: Policy, form: Form, now: int, deadline: Deadline) -> None:
        self.newcomer, self.now, self._deadline = form.stand_in, now, deadline
        self.movers = {each.stand_in.name: each for each in _movers(cluster, policy, now)}
        levels = [each for one in (form, *self.movers.values()) for each in _levels(cluster, policy, one)]
        self.policy = Policy(
            restart_seconds=1,
            victim_charge=MOVE_COST,
            budget_ms=policy.budget_ms,
            accept_degraded=policy.accept_degraded,
            topology_levels=levels[0] if levels else policy.topology_levels,
        )
        for name, mover in list(self.movers.items()):
            if not self.reads_alike(cluster, policy, mover):
                del self.movers[name]
        self.costs = {name: MOVE_COST + cluster.workloads[name].size for name in self.movers}
        self._scheduler = Scheduler(self.policy, self._entities(cluster))
        self.cluster = self._scheduler.cluster

    def reads_alike(self, cluster: Cluster, policy: Policy, form: Form) -> bool:
        """Whether its domains are the same here, where there is one set of levels, as under its flavors."""
        here = _levels(cluster, self.policy, form._replace(flavors={}))
        return list(here) == list(_levels(cluster, policy, form))

    def cost(self, movers: Iterable[str]) -> int:
        return sum(map(self.costs.__getitem__, movers))

    def clear(self, pinned: Iterable[str] = ()) -> Clearing:
        shielded = [replace(self.cluster.workloads[name], protected=True) for name in pinned]
        with supposing(self._scheduler, shielded):
            decision = self._decide(replace(self.newcomer, priority=1), share=4)
        if isinstance(decision.outcome, Fit):
            return Clearing(frozenset(), True, 0)
        if not isinstance(decision.outcome, Preempt):
            return Clearing(None, decision.proof.optimal, 0)
        movers, proof = frozenset(each.workload for each in decision.outcome.victims), decision.proof
        bound = self.cost(movers) if proof.optimal else proof.bound.cost if proof.bound else 0
        return Clearing(movers, proof.optimal, bound)

    def without_spare_room(self) -> Iterator[str]:
        """The movers for which there is no room while everyone stays."""
        fits: dict[object, bool] = {}
        for name, mover in self.movers.items():
            if (kind := mover.stand_in.pod_sets) not in fits:
                fits[kind] = (
                    placement_of(self._decide(replace(mover.stand_in, name=f"{name}:twin"))) is not None
                )
            if not fits[kind]:
                yield name

    def arrange_in_turn(self, movers: Collection[str]) -> Arrangement:
        """The newcomer, then the movers from the largest down. Quick, but a failure proves nothing."""
        placements, left_over = {}, []
        with ExitStack() as stack:
            stack.enter_context(supposing(self._scheduler, departures(self.cluster, movers)))
            for workload in self._in_order(movers):
                if placement := self._start(stack, workload, self._decide(workload)):
                    placements[workload.name] = placement
                else:
                    left_over.append(workload.name)
        return Arrangement(None, False, tuple(left_over)) if left_over else Arrangement(placements)

    def arrange(self, movers: Collection[str]) -> Arrangement:
        """If they cannot be placed in turn, they are placed as one workload."""
        if (in_turn := self.arrange_in_turn(movers)).placements:
            return in_turn
        found = self._arrange_as_one(movers, self.newcomer.name)
        # Under the newcomer's name, movers too may be given the Slices that it owns.
        if not found.proved and any(
            each.owner == self.newcomer.name for each in self.cluster.slices.values()
        ):
            return self._arrange_as_one(movers, f"{self.newcomer.name}:all")._replace(proved=False)
        return found

    def _arrange_as_one(self, movers: Collection[str], name: str) -> Arrangement:
        workloads, placements = self._in_order(movers), {}
        with ExitStack() as stack:
            stack.enter_context(supposing(self._scheduler, departures(self.cluster, movers)))
            together = self._decide(replace(_as_one(workloads), name=name), share=2)
            if (joint := placement_of(together)) is None:
                return Arrangement(None, together.proof.optimal)
            placed = iter(joint.pod_sets)
            shares = [
                tuple(replace(next(placed), name=each.name) for each in one.pod_sets) for one in workloads
            ]
            # Slices come first, since plain pods on an idle Slice would keep it from being deleted.
            for workload, share in sorted(
                zip(workloads, shares, strict=True), key=lambda pair: not any(each.slices for each in pair[1])
            ):
                if (placement := self._start(stack, workload, self._on(workload, Placement(share)))) is None:
                    return Arrangement(None, False)
                placements[workload.name] = placement
        return Arrangement(placements)

    def audit(self, placements: dict[str, Placement]) -> None:
        movers = placements.keys() - {self.newcomer.name}
        with ExitStack() as stack:
            stack.enter_context(supposing(self._scheduler, departures(self.cluster, movers)))
            for name, placement in placements.items():
                workload = self.movers[name].stand_in if name in movers else self.newcomer
                decision = Decision(name, Fit(placement), Proof(optimal=False))
                audit(self.cluster, self.policy, workload, decision, self.now)
                self._start(stack, workload, decision)

    def _on(self, workload: Workload, share: Placement) -> Decision:
        """Its share of a joint placement. Slices are planned again on the same hosts, under its name."""
        pinned = tuple(
            narrowed(spec, (Requirement(NODE_NAME_FIELD, "In", hosts),))
            for spec in workload.pod_sets
            if spec.slice
            for hosts in [_hosts_of_gang(workload, share, spec.name)]
        )
        if pinned:
            decision = self._decide(replace(workload, pod_sets=pinned))
            if (wired := placement_of(decision)) is None:
                return decision
            again = {each.name: each for each in wired.pod_sets}
            share = replace(wired, pod_sets=tuple(again.get(each.name, each) for each in share.pod_sets))
        return Decision(workload.name, Fit(share), Proof(optimal=False))

    def _start(self, stack: ExitStack, workload: Workload, decision: Decision) -> Placement | None:
        if placement := placement_of(decision):
            stack.enter_context(
                supposing(self._scheduler, self._scheduler.enact(workload, decision, self.now))
            )
        return placement

    def _in_order(self, movers: Collection[str]) -> list[Workload]:
        largest_first = sorted(movers, key=lambda name: (-self.costs[name], name))
        return [self.newcomer, *(self.movers[name].stand_in for name in largest_first)]

    def _decide(self, workload: Workload, share: int | None = None) -> Decision:
        """A decision that a proof rests on may take one part in `share` of the time that is left."""
        left_ms = int(self._deadline.seconds_left() * 1000)
        budget_ms = left_ms // share if share else min(left_ms, self.policy.budget_ms)
        return self._scheduler.decide(workload, self.now, budget_ms=budget_ms, explain=False)

    def _entities(self, cluster: Cluster) -> Iterator[Entity]:
        yield from cluster.nodes.values()
        yield from cluster.occupants.values()
        yield from cluster.slices.values()
        yield from (hold for hold in holds_in_force(cluster, self.now) if hold.name != self.newcomer.name)
        for name, workload in cluster.workloads.items():
            if admission := workload.admission:
                fresh = replace(
                    admission,
                    reserved_at=self.now,
                    checkpoint_at=None,
                    phase=Phase.RUNNING,
                    has_start_time=True,
                )
                yield replace(workload, priority=0, admission=fresh, protected=name not in self.movers)


def unsaved_seconds(workload: Workload, now: int) -> int:
    assert workload.admission is not None
    return max(0, now - saved_at(workload.admission))


def _movers(cluster: Cluster, policy: Policy, now: int) -> Iterator[Form]:
    """What shields a workload from eviction shields it from a move, apart from its priority and quota."""
    preempting = (hold.outcome for hold in holds_in_force(cluster, now) if isinstance(hold.outcome, Preempt))
    claimed = {victim.workload for outcome in preempting for victim in outcome.victims}
    for workload in readmissible(cluster, (each for _, each in sorted(cluster.workloads.items())), now):
        name, admission = workload.name, workload.admission
        if admission is None or admission.phase is not Phase.RUNNING:
            continue
        is_new = max(0, now - admission.reserved_at) < policy.min_run_seconds
        limit = policy.max_unsaved_seconds
        is_unsaved = limit is not None and unsaved_seconds(workload, now) > limit
        is_known = all(len(each.nodes) == each.count for each in admission.assignments)
        if workload.protected or workload.error or name in claimed or is_new or is_unsaved or not is_known:
            continue
        counts = {each.pod_set: each.count for each in admission.assignments}
        flavors = {each.pod_set: each.flavors for each in admission.assignments}
        # A running workload may have a shape in which none could start.
        with suppress(InputError):
            pod_sets = tuple(
                replace(each, count=counts.get(each.name, 0), min_count=None) for each in workload.pod_sets
            )
            moving = stand_in(cluster, replace(workload, pod_sets=pod_sets), flavors)
            yield Form(moving, flavors, admission.cluster_queue, admission.usage)


def _levels(cluster: Cluster, policy: Policy, form: Form) -> Iterator[tuple[str, ...]]:
    for pod_set in form.stand_in.pod_sets:
        if pod_set.topology.levels and not pod_set.slice:
            yield levels_of(cluster, policy, pod_set, form.flavors.get(pod_set.name, ()))


def _as_one(workloads: Sequence[Workload]) -> Workload:
    pod_sets = []
    for at, workload in enumerate(workloads):
        for pod_set in workload.pod_sets:
            topology = replace(
                pod_set.topology, group=pod_set.topology.group and f"{at}-{pod_set.topology.group}"
            )
            pod_sets.append(replace(pod_set, name=f"w{at}-{pod_set.name}", topology=topology))
    return replace(workloads[0], pod_sets=tuple(pod_sets))


def _hosts_of_gang(workload: Workload, placement: Placement, name: str) -> tuple[str, ...]:
    groups = {each.name: each.topology.group for each in workload.pod_sets}
    members = (
        each for each in placement.pod_sets if each.name == name or groups[each.name] == groups[name] != ""
    )
    return tuple(sorted({node for each in members for node in each.nodes}))
