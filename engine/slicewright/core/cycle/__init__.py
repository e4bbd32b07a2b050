"""The scheduling cycle: one pass over the pending workloads, with queue order, StrictFIFO and backfill."""

from collections.abc import Iterable, Iterator

from slicewright.core.cycle.kept_room import KeptRoomTracker
from slicewright.core.cycle.order import in_queue_order, in_scheduling_order
from slicewright.core.cycle.planned_gangs import PlannedGangs
from slicewright.core.whatif.changes import Decide, SchedulerProtocol, placement_of
from slicewright.core.whatif.pod_rules import follows_others, selects
from slicewright.model import Cluster, Decision, Proof, Wait, WaitCode, WaitReason, Workload

__all__ = ["decide_in_turn", "in_queue_order", "run"]


def run(
    scheduler: SchedulerProtocol, workloads: Iterable[Workload], now: int, decide: Decide
) -> Iterator[tuple[Workload, Decision]]:
    """Yield each workload with its decision, in scheduling order.

    It changes nothing. The caller may carry out each decision before it asks for the next. A workload
    that waits and has affinity to others comes last, since one of them may start after its turn.
    """
    return _turns(scheduler, workloads, now, decide, None)


def decide_in_turn(
    scheduler: SchedulerProtocol, asked: Workload, others: Iterable[Workload], now: int, decide: Decide
) -> Decision:
    """Return the decision of `asked` in a cycle with the others in which nothing is carried out.

    Another is decided only if that can change the answer, so asking about each in turn takes linear work.
    """
    # Backfill orders several queues by the quota that they use, so a decision has to set the time first.
    alone = decide(asked, now) if scheduler.policy.backfill else None

    def decide_once(workload: Workload, at: int) -> Decision:
        return alone if alone and workload is asked else decide(workload, at)

    turns = _turns(scheduler, [*others, asked], now, decide_once, asked)
    return next(decision for workload, decision in turns if workload is asked)


def _turns(
    scheduler: SchedulerProtocol,
    workloads: Iterable[Workload],
    now: int,
    decide: Decide,
    asked: Workload | None,
) -> Iterator[tuple[Workload, Decision]]:
    """Run the cycle. If one workload is `asked` about, skip the others that cannot block a queue."""
    cluster, backfill = scheduler.cluster, scheduler.policy.backfill
    kept_room = KeptRoomTracker(scheduler, now, decide) if backfill or scheduler.incomplete else None
    planned = PlannedGangs(scheduler, now, decide)
    strict_heads: dict[str, str] = {}
    started, followers = list[Workload](), list[tuple[Workload, Decision, int]]()

    def allowed(workload: Workload, alone: Decision) -> Decision:
        decision = kept_room.enforce(workload, alone) if kept_room else alone
        decision = planned.enforce(workload, decision, kept_room)
        if followers and placement_of(decision):
            started.append(workload)
        return decision

    for workload in in_scheduling_order(scheduler, workloads, now):
        if strict_heads and (behind := _behind_head(cluster, workload, now, strict_heads)):
            yield workload, behind
            continue
        if asked and workload is not asked:
            queue = cluster.queue_of(workload)
            if not (queue and queue.strict_fifo):
                if kept_room and backfill:
                    kept_room.note_waiting(queue.name if queue else "", workload, is_certain=False)
                continue
        alone = decide(workload, now)
        decision = allowed(workload, alone)
        if isinstance(decision.outcome, Wait):
            queue = cluster.queue_of(workload)
            if queue and queue.strict_fifo and _can_block_queue(cluster, workload, decision.outcome):
                strict_heads.setdefault(queue.name, workload.name)
            if kept_room and backfill and decision is alone:
                kept_room.note_waiting(queue.name if queue else "", workload)
            if not asked and follows_others(workload):
                followers.append((workload, decision, len(started)))
                continue
        yield workload, decision
    for workload, wait, seen in followers:
        has_news = any(selects(workload, other) for other in started[seen:])
        yield workload, allowed(workload, decide(workload, now)) if has_news else wait


def _can_block_queue(cluster: Cluster, workload: Workload, wait: Wait) -> bool:
    """Return whether a waiting workload blocks a StrictFIFO queue.

    As in Kueue, it does not if the queue refuses it outright. Nor does one whose pods may not be created.
    """
    refusals = (WaitCode.NAMESPACE_REFUSED, WaitCode.QUEUE_INACTIVE, WaitCode.RESOURCE_QUOTA)
    local = cluster.local_queue_of(workload)
    return not (local and local.stopped) and not any(reason.code in refusals for reason in wait.reasons)


def _behind_head(cluster: Cluster, workload: Workload, now: int, heads: dict[str, str]) -> Decision | None:
    """Return a decision to wait if the head of the workload's StrictFIFO queue waits, or else None."""
    queue, hold = cluster.queue_of(workload), cluster.holds.get(workload.name)
    if queue is None or queue.name not in heads or workload.error or (hold and hold.expires_at > now):
        return None
    head = heads[queue.name]
    message = f'queue "{queue.name}" is StrictFIFO, and {head} waits at its head'
    wait = Wait(message, (WaitReason(WaitCode.BEHIND_QUEUE_HEAD, head),), (head,))
    decision = Decision(workload.name, wait, Proof(optimal=True), workload.warnings)
    return decision.leaving_out(workload.unevaluated)
