"""One pass over the pending workloads: whose turn it is, and who may not pass whom."""

from collections.abc import Iterable, Iterator

from slicewright.core.cycle.kept_room import Claims
from slicewright.core.cycle.order import in_queue_order, queue_of, turns
from slicewright.core.whatif.changes import Core, Decide
from slicewright.model import Cluster, Decision, Proof, Wait, WaitCode, WaitReason, Workload

__all__ = ["in_queue_order", "run"]


def run(
    scheduler: Core, workloads: Iterable[Workload], now: int, decide: Decide
) -> Iterator[tuple[Workload, Decision]]:
    """Changes nothing. The caller may carry out each decision before it asks for the next."""
    cluster, backfill = scheduler.cluster, scheduler.policy.backfill
    claims = Claims(scheduler, now, decide) if backfill or scheduler.incomplete else None
    strict_heads: dict[str, str] = {}
    for workload in turns(scheduler, workloads, now):
        if strict_heads and (behind := _behind_head(cluster, workload, now, strict_heads)):
            yield workload, behind
            continue
        alone = decide(workload, now)
        decision = claims.respect(workload, alone) if claims else alone
        if isinstance(decision.outcome, Wait):
            queue = queue_of(cluster, workload)
            if queue and queue.strict_fifo and _is_in_line(cluster, workload, decision.outcome):
                strict_heads.setdefault(queue.name, workload.name)
            if claims and backfill and decision is alone:
                claims.note_waiting(queue.name if queue else "", workload)
        yield workload, decision


def _is_in_line(cluster: Cluster, workload: Workload, wait: Wait) -> bool:
    """As in Kueue, a workload that its queue does not take at all holds nobody up."""
    refusals = (WaitCode.NAMESPACE_REFUSED, WaitCode.QUEUE_INACTIVE)
    local = cluster.local_queues[f"{workload.namespace}/{workload.queue}"]
    return not local.stopped and not any(reason.code in refusals for reason in wait.reasons)


def _behind_head(cluster: Cluster, workload: Workload, now: int, heads: dict[str, str]) -> Decision | None:
    queue, hold = queue_of(cluster, workload), cluster.holds.get(workload.name)
    if queue is None or queue.name not in heads or workload.error or (hold and hold.expires_at > now):
        return None
    head = heads[queue.name]
    message = f'queue "{queue.name}" is StrictFIFO, and {head} waits at its head'
    wait = Wait(message, (WaitReason(WaitCode.BEHIND_QUEUE_HEAD, head),), (head,))
    return Decision(workload.name, wait, Proof(optimal=True), workload.warnings)
