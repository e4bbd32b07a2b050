"""The room that is kept for the missing pods of running gangs."""

from collections.abc import Iterable
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from slicewright.core.cycle.trials import Trials
from slicewright.core.repair import plan_repair, replacement_pods
from slicewright.core.whatif.changes import (
    Decide,
    SchedulerProtocol,
    placement_of,
    removal_changes,
    temporarily_applied,
    variant,
    victim_names,
)
from slicewright.core.whatif.node_usage import load_of, placeholders
from slicewright.core.whatif.pod_rules import infos_of, reach_other_nodes
from slicewright.model import Decision, Occupant, Phase, WaitCode, WaitReason, Workload


class MissingPods(Struct, frozen=True, cache_hash=True):
    """The room that a running gang needs for its missing pods. It implements `KeptRoom`."""

    owner: Workload
    pods: tuple[Occupant, ...]

    def after(self, trials: Trials, workload: Workload, decision: Decision, is_detour: bool) -> Self | None:
        scheduler, placement, victims = trials.scheduler, placement_of(decision), victim_names(decision)
        if not self.pods or placement is None or self.owner.name in victims:
            return self
        nodes = {pod.node for pod in self.pods}
        if not is_detour and not all(nodes.isdisjoint(each.nodes) for each in placement.pod_sets):
            return None
        if not reach_other_nodes(infos_of([*self.owner.pod_sets, *workload.pod_sets])):
            return self
        with (
            temporarily_applied(scheduler, scheduler.enact(workload, decision, trials.now)),
            temporarily_applied(scheduler, removal_changes(scheduler.cluster, victims)),
        ):
            pods = _replacements(scheduler, self.owner, trials.now, trials.decide, f"beside {workload.name}")
        return None if len(pods) < len(self.pods) else replace(self, pods=pods)

    def detour(self, trials: Trials) -> list[Occupant]:
        return self.placeholder_pods()

    def placeholder_pods(self) -> list[Occupant]:
        return placeholders(load_of(self.pods), f"{self.owner.name} misses pods", self.pods)

    def refusal(self, workload: Workload, now: int) -> tuple[str, WaitReason]:
        nodes = list(dict.fromkeys(pod.node for pod in self.pods))
        where = nodes[0] if len(nodes) == 1 else f"{nodes[0]} and {len(nodes) - 1} more"
        reason = WaitReason(WaitCode.RESERVED_FOR_EARLIER, self.owner.name, count=len(nodes))
        return (
            f"the room on {where} is kept for the missing pods of {self.owner.name}, which is running",
            reason,
        )


def missing_pods(
    scheduler: SchedulerProtocol, now: int, decide: Decide, priority: int, known: Iterable[MissingPods] = ()
) -> list[MissingPods]:
    """Return the room kept for the missing pods of running gangs with at least this priority.

    Gangs get their room in order of priority and age, each avoiding the room of those before it. A gang whose
    room is `known` keeps it.
    """
    gangs = [scheduler.cluster.workloads[name] for name in scheduler.incomplete]
    rooms, kept = {room.owner.name: room for room in known}, list[MissingPods]()
    for gang in sorted(gangs, key=lambda each: (-each.priority, each.queued_at, each.name)):
        if gang.priority < priority or not gang.admission or gang.admission.phase is not Phase.RUNNING:
            continue
        if gang.name not in rooms:
            with temporarily_applied(scheduler, [pod for room in kept for pod in room.placeholder_pods()]):
                rooms[gang.name] = MissingPods(gang, _replacements(scheduler, gang, now, decide, ""))
        kept.append(rooms[gang.name])
    return kept


def _replacements(
    scheduler: SchedulerProtocol, gang: Workload, now: int, decide: Decide, purpose: str
) -> tuple[Occupant, ...]:
    repair = plan_repair(scheduler, gang, now, lambda stand_in, at: decide(variant(stand_in, purpose), at))
    return tuple(replacement_pods(gang, repair.replacements))
