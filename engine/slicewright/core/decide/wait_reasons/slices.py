"""The explanation of why TPU slices do not fit."""

from array import array
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from slicewright.core.decide.wait_reasons.builder import (
    NO_HELP,
    REFUSAL_CODES,
    WaitExplanation,
    by_number,
    count_of,
    join_names,
    number_or_none,
)
from slicewright.core.index.cube import CONTRADICTORY, UNAVAILABLE
from slicewright.core.index.eligibility import Refusal, untolerated
from slicewright.core.index.fleet import Fleet
from slicewright.core.placement.context import DecisionContext
from slicewright.core.placement.slice_gang import SliceGang
from slicewright.model import WaitCode, WaitReason
from slicewright.model.names import CUBE_LEVEL, DEGRADED, PARTITION_ID_LABELS, PARTITION_SHAPES, PODS, TPU

_BLOCKS_SEARCHED_FOR_BLOCKERS = 4
_Cause = tuple[WaitCode, str]


class _Block(NamedTuple):
    """A block's cubes, or those of one of its reservations, and the partitions that the gang could use."""

    usable: int
    free: int
    cubes: list[int]
    usable_slices: int
    """How many whole slices the usable partitions make."""
    free_slices: int


_PHRASES = {
    WaitCode.PARTITION_UNHEALTHY: ("is {}", "are {}"),
    WaitCode.NODE_UNAVAILABLE: (
        "has a node that is cordoned or not Ready",
        "have a node that is cordoned or not Ready",
    ),
    WaitCode.SELECTOR_MISMATCH: ("does not match its selector", "do not match its selector"),
    WaitCode.TAINT_NOT_TOLERATED: ("has the untolerated taint {}", "have the untolerated taint {}"),
    WaitCode.RESOURCE_SHORT: ("is short of {}", "are short of {}"),
    WaitCode.RESERVED_FOR_EARLIER: ("is held for another workload", "are held for other workloads"),
    WaitCode.SLICE_IN_THE_WAY: (
        "is under a Slice that is not ours, not Ready or reserved",
        "are under Slices that are not ours, not Ready or reserved",
    ),
}


def explain_slice_shortage(context: DecisionContext, gang: SliceGang, explanation: WaitExplanation) -> None:
    """Explain how many partitions the gang needs, how many are free, and why the others are not."""
    if _explain_request(context, gang, explanation):
        return
    fleet, usable, needed = context.index.fleet, gang.usable(context), gang.slices * gang.size
    explanation.start_sentence(_describe_request(context, gang))
    free = Counter(cube for cube, _ in context.index.slice_placer.free_slots(gang.demand, usable))
    whole = needed if _is_in_one_block(gang) else gang.size
    is_split = _reservations_matter(fleet, gang)
    groups = fleet.cubes.slice_domains if is_split and gang.slices == 1 else fleet.cubes.blocks
    blocks = [_block(fleet, gang, cubes, usable, free) for cubes in groups.values()]
    blocks.sort(key=lambda block: (block.usable_slices * gang.size < whole, -block.free, -block.usable))
    considered = blocks[:1] if _is_in_one_block(gang) else blocks
    available = sum(block.free for block in considered)
    explanation.reasons.append(WaitReason(WaitCode.NO_ROOM, gang.workers[0].spec.name, needed, available))
    if not blocks:
        explanation.start_sentence("no node has TPU7x partition labels")
        explanation.mark_unresolvable()
        return
    explanation.start_sentence(_describe_free(gang, considered, is_split))
    causes = Counter(_causes(context, gang, [cube for block in considered for cube in block.cubes], usable))
    ranked = sorted(causes.items(), key=lambda item: (-item[1], item[0][0].value, item[0][1]))
    for (code, subject), count in ranked:
        clause = f"{count}{' more' if available else ''} {by_number(count, *_PHRASES[code]).format(subject)}"
        explanation.add_cause(clause, WaitReason(code, subject, count=count))
    most = sum(block.usable_slices * gang.size for block in considered)
    if most < needed:
        if _is_in_one_block(gang):
            in_slices = is_split and gang.slices > 1
            most = max(each.usable_slices * gang.size if in_slices else each.usable for each in blocks)
        explanation.mark_unresolvable(
            f"even with nothing running only {most} would be usable" if most > available else NO_HELP
        )
        return
    for cubes in (block.cubes for block in blocks[:_BLOCKS_SEARCHED_FOR_BLOCKERS] if block.usable >= whole):
        explanation.add_holders_on(
            context, [row for cube in cubes if usable[cube] for row in fleet.cubes.at[cube].rows]
        )


def explain_unmet_constraint(context: DecisionContext, gang: SliceGang, explanation: WaitExplanation) -> None:
    """Explain a gang that has enough free partitions, but none that suit its leader or required topology."""
    explanation.start_sentence(_describe_request(context, gang))
    if gang.leader:
        explanation.start_sentence("no free one has a host that takes the leader as well")
        fleet, leader = context.index.fleet, gang.leader.requirements
        host = fleet.nodes.node(fleet.eligibility.mask(gang.requirements).eligible_rows()[0])
        if taint := untolerated(host.taints, leader.filters[0].tolerations):
            clause = f"as it does not tolerate the taint {taint.key}"
            explanation.add_cause(clause, WaitReason(WaitCode.TAINT_NOT_TOLERATED, taint.key))
    else:
        explanation.start_sentence("enough are free, but no such partition holds them all")
    explanation.reasons.append(
        WaitReason(WaitCode.NO_ROOM, gang.workers[0].spec.name, gang.slices * gang.size)
    )
    explanation.add_holders_on(
        context, context.index.fleet.eligibility.mask(gang.requirements).eligible_rows()
    )


def _explain_request(context: DecisionContext, gang: SliceGang, explanation: WaitExplanation) -> bool:
    """Explain a request that fails however much room is free, and return whether this is one."""
    request, pinned_slices = gang.request, context.pinned_slices.get(gang.request)
    if gang.name_is_in_use(context) or pinned_slices == []:
        explanation.start_sentence(f"needs a Slice named {request.name}")
        explanation.start_sentence("that name is in use")
        explanation.reasons.append(WaitReason(WaitCode.SLICE_IN_THE_WAY, request.name))
        explanation.add_in_the_way(context, context.must_leave)
        explanation.in_the_way_phrase = "those who use it"
    elif pinned_slices and (other := pinned_slices[0].slice).shape != request.shape:
        explanation.start_sentence(f"needs a {request.shape} Slice named {other.name}")
        explanation.start_sentence(f"one exists that is {other.shape} and may not be deleted")
        explanation.reasons.append(WaitReason(WaitCode.SLICE_IN_THE_WAY, other.name))
        explanation.mark_unresolvable()
    elif gang.is_too_large:
        explanation.start_sentence(_describe_request(context, gang))
        explanation.start_sentence("no such partition is large enough")
        explanation.reasons.append(
            WaitReason(WaitCode.NO_ROOM, gang.workers[0].spec.name, gang.slices * gang.size)
        )
        explanation.mark_unresolvable()
    else:
        return False
    return True


def _block(
    fleet: Fleet, gang: SliceGang, cubes: list[int], usable: "array[int]", free: Counter[int]
) -> _Block:
    runs = [list(run) for _, run in groupby(cubes, lambda cube: fleet.cubes.at[cube].reservation)]
    usable_in = [sum([usable[cube].bit_count() for cube in run]) for run in runs]
    free_in = [sum([free[cube] for cube in run if cube in free]) for run in runs]
    usable_slices, free_slices = (sum(count // gang.size for count in each) for each in (usable_in, free_in))
    return _Block(sum(usable_in), sum(free_in), cubes, usable_slices, free_slices)


def _reservations_matter(fleet: Fleet, gang: SliceGang) -> bool:
    return gang.size > 1 and len(fleet.cubes.slice_domains) > len(fleet.cubes.blocks)


def _is_in_one_block(gang: SliceGang) -> bool:
    return bool(gang.scope) or (gang.slices == 1 and gang.size > 1)


def _describe_request(context: DecisionContext, gang: SliceGang) -> str:
    needed, shape = gang.slices * gang.size, PARTITION_SHAPES[gang.level]
    need = count_of(needed, "cube")
    if gang.level != CUBE_LEVEL:
        need = f"a {shape} partition" if needed == 1 else f"{needed} partitions of {shape}"
    if gang.request in context.pinned_slices:
        names = [indexed.slice.name for indexed in context.pinned_slices[gang.request]]
        return f"needs {need} in the existing {by_number(len(names), 'Slice', 'Slices')} {join_names(names)}"
    if gang.scope in PARTITION_ID_LABELS:
        return f"needs {need} in one {PARTITION_SHAPES[PARTITION_ID_LABELS.index(gang.scope)]} partition"
    if _reservations_matter(context.index.fleet, gang):
        if gang.slices == 1:
            return f"needs {need} in one block and one reservation"
        if gang.scope:
            return f"needs {need} in one block, {gang.size} in one reservation for each slice"
        return f"needs {need}, {gang.size} in one block and one reservation for each slice"
    if _is_in_one_block(gang):
        return f"needs {need} in one block"
    return f"needs {need}, {gang.size} in one block for each slice" if gang.size > 1 else f"needs {need}"


def _describe_free(gang: SliceGang, blocks: list[_Block], is_split: bool) -> str:
    free, slices = sum(block.free for block in blocks), sum(block.free_slices for block in blocks)
    supply = f"{number_or_none(free)} {'are' if free > 1 else 'is'} free"
    if _is_in_one_block(gang):
        best = "reservation" if is_split and gang.slices == 1 else "block"
        supply = f"the best {best} has {number_or_none(free)} free"
        if not is_split or gang.slices == 1:
            return supply
    return supply if slices * gang.size == free else f"{supply} (enough for {count_of(slices, 'slice')})"


def _causes(
    context: DecisionContext, gang: SliceGang, cubes: list[int], usable: "array[int]"
) -> Iterator[_Cause]:
    """Yield a cause for each partition that is unavailable for a reason other than a running workload."""
    fleet, level, width = context.index.fleet, gang.level, 1 << gang.level
    vacant, blocked = fleet.hosts.vacant_masks().tolist(), fleet.slice_table.blocked_rows()
    occupied, held = fleet.nodes.chips_occupied, _held_rows(context)
    taken = blocked | occupied | held
    pinned_slices = context.pinned_slices.get(gang.request)
    pinned = pinned_slices and {row for indexed in pinned_slices for row in indexed.rows}
    for number in cubes:
        cube = fleet.cubes.at[number]
        for (flawed_level, start), flaw in cube.defects.items():
            if flawed_level == level and (not pinned or cube.rows[start] in pinned):
                yield _flaw_cause(flaw)
        if cube.schedulable[level] == usable[number] and not vacant[number] and taken.isdisjoint(cube.rows):
            continue
        for start in (start for start in range(len(cube.rows)) if cube.schedulable[level] >> start & 1):
            rows = cube.rows[start : start + width]
            if pinned and rows[0] not in pinned:
                continue
            if not usable[number] >> start & 1:
                yield from _refusal_causes(fleet, gang, rows, bool(cube.degraded[level] >> start & 1))
            elif vacant[number] >> start & (1 << width) - 1 == (1 << width) - 1:
                yield from _resource_causes(fleet, gang, rows)
            elif not held.isdisjoint(rows):
                yield WaitCode.RESERVED_FOR_EARLIER, ""
            elif not occupied.isdisjoint(rows):
                yield WaitCode.RESOURCE_SHORT, TPU
            elif not blocked.isdisjoint(rows):
                yield WaitCode.SLICE_IN_THE_WAY, ""


def _held_rows(context: DecisionContext) -> set[int]:
    rows = context.index.fleet.nodes.rows
    placements = (hold.outcome.placement for hold in context.index.holds.in_force.values())
    return {rows[node] for each in placements for pod_set in each.pod_sets for node in pod_set.nodes if node}


def _flaw_cause(flaw: str) -> _Cause:
    if flaw == UNAVAILABLE:
        return WaitCode.NODE_UNAVAILABLE, ""
    return WaitCode.PARTITION_UNHEALTHY, "labelled in contradictory ways" if flaw == CONTRADICTORY else flaw


def _refusal_causes(
    fleet: Fleet, gang: SliceGang, rows: tuple[int, ...], is_degraded: bool
) -> Iterator[_Cause]:
    refusals = fleet.eligibility.mask(gang.requirements).refusals.data
    row = max(rows, key=refusals.__getitem__)
    if refusals[row] == Refusal.TAINT:
        taint = untolerated(fleet.nodes.node(row).taints, gang.requirements.filters[0].tolerations)
        yield WaitCode.TAINT_NOT_TOLERATED, taint.key if taint else ""
    elif is_degraded and (refusals[row] or not gang.accepts_degraded):
        yield WaitCode.PARTITION_UNHEALTHY, DEGRADED
    elif refusals[row]:
        yield REFUSAL_CODES[Refusal(refusals[row])], ""


def _resource_causes(fleet: Fleet, gang: SliceGang, rows: tuple[int, ...]) -> Iterator[_Cause]:
    free = fleet.hosts.free_amounts()[list(rows)].min(axis=0)
    asked = (*(resource for resource, _ in gang.workers[0].spec.requests), PODS)
    names = {fleet.nodes.column_asked(resource): resource for resource in asked}
    for column, needed in gang.entries:
        if free[column] < needed:
            yield WaitCode.RESOURCE_SHORT, names.get(column, TPU)
            return
