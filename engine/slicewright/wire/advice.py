"""Converts the results of `explain`, `defragment` and `repair` to and from protobuf messages."""

from slicewright.advice.results import (
    Adjustment,
    Defragmentation,
    Explanation,
    Lever,
    Move,
    Remedy,
    Repair,
    Replacement,
    Unreplaceable,
)
from slicewright.v1 import advice_pb2 as pb
from slicewright.wire.decisions import (
    decision_message,
    int64,
    read_decision,
    read_placement,
    read_slice,
    write_placement,
    write_slice,
)


def explanation_message(explanation: Explanation) -> pb.Explanation:
    remedies = (
        pb.Remedy(
            adjustments=map(_adjustment_message, remedy.adjustments),
            decision=decision_message(remedy.decision),
            minimal=remedy.minimal,
        )
        for remedy in explanation.remedies
    )
    return pb.Explanation(
        decision=decision_message(explanation.decision), remedies=remedies, message=explanation.message
    )


def read_explanation(message: pb.Explanation) -> Explanation:
    remedies = tuple(
        Remedy(tuple(map(_read_adjustment, each.adjustments)), read_decision(each.decision), each.minimal)
        for each in message.remedies
    )
    return Explanation(read_decision(message.decision), remedies, message.message)


def defragmentation_message(advice: Defragmentation) -> pb.Defragmentation:
    message = pb.Defragmentation(
        workload=advice.workload,
        message=advice.message,
        optimal=advice.optimal,
        fewest_moves=advice.fewest_moves,
    )
    if advice.placement is not None:
        write_placement(advice.placement, message.placement)
    for move in advice.moves:
        moved = message.moves.add(
            workload=move.workload,
            nodes=move.nodes,
            size=int64(move.size),
            lost_accelerator_seconds=int64(move.lost_accelerator_seconds),
        )
        write_placement(move.placement, moved.placement)
    return message


def read_defragmentation(message: pb.Defragmentation) -> Defragmentation:
    return Defragmentation(
        message.workload,
        message.message,
        read_placement(message.placement) if message.HasField("placement") else None,
        tuple(map(_read_move, message.moves)),
        message.optimal,
        message.fewest_moves,
    )


def repair_message(repair: Repair) -> pb.Repair:
    message = pb.Repair(
        workload=repair.workload,
        message=repair.message,
        delete_slices=repair.delete_slices,
        optimal=repair.optimal,
    )
    for pod in repair.replacements:
        message.replacements.add(
            pod_set=pod.pod_set, rank=pod.rank, old_node=pod.old_node, new_node=pod.new_node
        )
    for lost in repair.unreplaceable:
        message.unreplaceable.add(
            pod_set=lost.pod_set, ranks=lost.ranks, nodes=lost.nodes, message=lost.message
        )
    for plan in repair.slices:
        write_slice(plan, message.slices.add())
    return message


def read_repair(message: pb.Repair) -> Repair:
    return Repair(
        message.workload,
        message.message,
        tuple(Replacement(pod.pod_set, pod.rank, pod.old_node, pod.new_node) for pod in message.replacements),
        tuple(
            Unreplaceable(lost.pod_set, tuple(lost.ranks), tuple(lost.nodes), lost.message)
            for lost in message.unreplaceable
        ),
        tuple(map(read_slice, message.slices)),
        tuple(message.delete_slices),
        message.optimal,
    )


def _adjustment_message(adjustment: Adjustment) -> pb.Adjustment:
    return pb.Adjustment(
        lever=adjustment.lever.name,
        message=adjustment.message,
        subject=adjustment.subject,
        flavor=adjustment.flavor,
        resource=adjustment.resource,
        current=int64(adjustment.current),
        needed=int64(adjustment.needed),
        nodes=adjustment.nodes,
    )


def _read_adjustment(message: pb.Adjustment) -> Adjustment:
    return Adjustment(
        Lever[pb.Adjustment.Lever.Name(message.lever)],
        message.message,
        message.subject,
        message.flavor,
        message.resource,
        message.current,
        message.needed,
        tuple(message.nodes),
    )


def _read_move(message: pb.Move) -> Move:
    placement = read_placement(message.placement)
    return Move(
        message.workload, tuple(message.nodes), placement, message.size, message.lost_accelerator_seconds
    )
