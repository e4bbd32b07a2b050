"""Why pods on ordinary nodes find no room."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from slicewright.core.decide.wait_reasons.builder import (
    CODES,
    NO_HELP,
    Story,
    agreeing,
    amount,
    counted,
    listed,
    short_label,
)
from slicewright.core.index.eligibility import Refusal, untolerated
from slicewright.core.placement.context import DecisionContext
from slicewright.core.placement.identical_pods import IdenticalPods
from slicewright.model import WaitCode, WaitReason
from slicewright.model.names import PODS

_DOMAINS_SEARCHED_FOR_BLOCKERS = 8

_PHRASES = {
    Refusal.UNAVAILABLE: ("is cordoned or not Ready", "are cordoned or not Ready"),
    Refusal.MISSING_LEVEL: ("lacks the label {}", "lack the label {}"),
    Refusal.SELECTOR: ("does not match its selector", "do not match its selector"),
}


def node_shortage(context: DecisionContext, member: IdenticalPods, story: Story) -> None:
    tree, level, rooms = member.tree, member.levels.required, member.rooms(context)
    open_rows = tree.rows[member.refusals[tree.rows] == 0]
    when_empty = _rooms_when_empty(context, member, open_rows, len(rooms))
    best_first = np.lexsort((-rooms, when_empty == 0, when_empty < member.count))
    room = int(rooms[best_first[0]]) if len(rooms) else 0
    names = ",".join(each.spec.name for each in member.pod_sets)
    story.begin(_need(context, member))
    story.reasons.append(WaitReason(WaitCode.NO_ROOM, names, member.count, room))
    if not len(tree.rows):
        story.begin("the cluster has no nodes")
        story.despair()
        return
    story.begin(f"the best has room for {amount(room)}" if level else f"there is room for {amount(room)}")
    story.close()
    rows = tree.rows_in(best_first[:1], level) if len(open_rows) else tree.rows
    _tell_of_refusals(context, member, rows, story)
    unheld = _tell_of_holds(context, member, rows[member.refusals[rows] == 0], story)
    _tell_of_resources(context, member, unheld, story)
    hopeful = [
        domain for domain in best_first[:_DOMAINS_SEARCHED_FOR_BLOCKERS] if when_empty[domain] >= member.count
    ]
    for domain in hopeful:
        story.note_holders(context, open_rows[tree.domains_of(open_rows, level) == domain].tolist())
    if not hopeful:
        most = int(when_empty.max(initial=0))
        story.despair(f"even with nothing running only {most} would fit" if most > room else NO_HELP)


def _need(context: DecisionContext, member: IdenticalPods) -> str:
    need, levels = f"needs {counted(member.count, 'pod')}", member.levels
    if len(context.workload.pod_sets) > 1:
        need += f" of {listed([each.spec.name for each in member.pod_sets])}"
    if levels.required:
        need += f" in one {short_label(levels.names[levels.required - 1])}"
    for layer in member.pod_sets[0].spec.topology.layers if member.steps[0] > 1 else ():
        need += f", in runs of {layer.size} to a {short_label(layer.level)}"
    return need


def _rooms_when_empty(
    context: DecisionContext, member: IdenticalPods, rows: NDArray[np.intp], domains: int
) -> NDArray[np.int64]:
    """By domain of the required level, counting only whole runs at each level below it."""
    capacities, tree = context.index.fleet.hosts.capacities(), member.tree
    rooms = np.minimum.reduce(
        [np.minimum(capacities[rows, column] // asked, member.count) for column, asked in member.entries]
    )
    for level in range(tree.depth, member.levels.required, -1):
        if member.steps[level] > 1:
            _, firsts, inside = np.unique(
                tree.domains_of(rows, level), return_index=True, return_inverse=True
            )
            rows, rooms = (
                rows[firsts],
                np.bincount(inside, rooms) // member.steps[level] * member.steps[level],
            )
    step = member.steps[member.levels.required]
    totals = np.bincount(tree.domains_of(rows, member.levels.required), rooms, domains)
    return totals.astype(np.int64) // step * step


def _tell_of_refusals(
    context: DecisionContext, member: IdenticalPods, rows: NDArray[np.intp], story: Story
) -> None:
    refusals, nodes = member.refusals[rows], context.index.fleet.nodes
    tolerations = member.need.filters[0].tolerations
    tainted = Counter(nodes.node(row).taints for row in rows[refusals == Refusal.TAINT].tolist())
    keys = Counter[str]()
    for taints, count in tainted.items():
        if taint := untolerated(taints, tolerations):
            keys[taint.key] += count
    for key, count in sorted(keys.items()):
        clause = f"{counted(count, 'node')} {agreeing(count, 'has', 'have')} the untolerated taint {key}"
        story.add(clause, WaitReason(WaitCode.TAINT_NOT_TOLERATED, key, count=count))
    for refusal, phrases in _PHRASES.items():
        if count := int(np.count_nonzero(refusals == refusal)):
            cause = agreeing(count, *phrases).format(" or ".join(member.need.labels))
            story.add(f"{counted(count, 'node')} {cause}", WaitReason(CODES[refusal], count=count))


def _tell_of_holds(
    context: DecisionContext, member: IdenticalPods, rows: NDArray[np.intp], story: Story
) -> NDArray[np.intp]:
    """Returns the rows that it has not accounted for."""
    holders, hosts = context.index.holds.names(), context.index.fleet.hosts
    full = rows[~member.with_room(rows)].tolist() if holders else []
    held = [row for row in full if not holders.keys().isdisjoint(hosts.holders_on((row,)))]
    if not held:
        return rows
    count, names = len(held), sorted(holders[each] for each in hosts.holders_on(held) & holders.keys())
    clause = f"{counted(count, 'node')} {agreeing(count, 'is', 'are')} held for {listed(names)}"
    story.add(clause, WaitReason(WaitCode.RESERVED_FOR_EARLIER, names[0], count=count))
    return np.setdiff1d(rows, held)


def _tell_of_resources(
    context: DecisionContext, member: IdenticalPods, rows: NDArray[np.intp], story: Story
) -> None:
    nodes, free = context.index.fleet.nodes, context.index.fleet.hosts.free_amounts()
    asked = {**dict(member.pod_sets[0].spec.requests), PODS: 1}
    least = dict(member.entries)
    for resource in sorted(asked):
        column = nodes.column_asked(resource)
        needed = min(asked[resource], least.get(column, 0)) if len(member.pod_sets) > 1 else asked[resource]
        if needed and (count := int(np.count_nonzero(free[rows, column] < needed))):
            clause = f"{counted(count, 'node')} {agreeing(count, 'is', 'are')} short of {resource}"
            story.add(clause, WaitReason(WaitCode.RESOURCE_SHORT, resource, needed, count=count))
