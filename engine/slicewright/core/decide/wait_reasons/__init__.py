"""Why a workload waits, in words and in numbers."""

from collections.abc import Sequence

from slicewright.core.decide.wait_reasons.builder import Story, counted, listed
from slicewright.core.decide.wait_reasons.nodes import node_shortage
from slicewright.core.decide.wait_reasons.slices import misfit, slice_shortage
from slicewright.core.placement.context import DecisionContext
from slicewright.core.placement.flavor_options import FlavorAssignment
from slicewright.core.placement.node_gang import NodeGang
from slicewright.core.placement.search import sketch
from slicewright.core.placement.slice_gang import SliceGang
from slicewright.core.preemption.context import PreemptionContext
from slicewright.core.preemption.rights import objection
from slicewright.model import Wait, WaitCode, WaitReason, Workload
from slicewright.model.names import CPU

_OPTIONS_TOLD = 3
_BLOCKERS_NAMED = 8


def explained(context: DecisionContext, options: Sequence[FlavorAssignment], proved: bool) -> Wait:
    index, sentences = context.index, list[str]()
    reasons, blockers = list[WaitReason](), list[str]()
    with index.fleet.holders.assumed_gone(index.holder_index.draining()):
        for assignment in options[:_OPTIONS_TOLD]:
            story = _story(context, assignment, proved)
            flavors = dict.fromkeys(flavor for (flavor, _), _ in assignment.usage)
            sentences.append(f"in {listed(list(flavors))}: {story}" if len(options) > 1 else str(story))
            reasons += story.reasons
            blockers += story.blockers
    if (untold := len(options) - _OPTIONS_TOLD) > 0:
        sentences.append(f"{counted(untold, 'other choice')} of flavors did no better")
    if fewest := _fewest_pods(context.workload):
        sentences.append(f"its minimum of {counted(fewest, 'pod')} does no better")
    if not proved and index.policy.victim_order == "optimal":
        sentences.append("the search was cut short, so an answer may exist")
        reasons.append(WaitReason(WaitCode.OUT_OF_TIME))
    named = tuple(dict.fromkeys(blockers))[:_BLOCKERS_NAMED]
    return Wait("; ".join(sentences), tuple(dict.fromkeys(reasons)), named)


def _fewest_pods(workload: Workload) -> int:
    """Zero unless it may start with fewer than all."""
    fewest = sum(each.count if each.min_count is None else each.min_count for each in workload.pod_sets)
    return fewest if fewest < sum(each.count for each in workload.pod_sets) else 0


def _story(context: DecisionContext, assignment: FlavorAssignment, proved: bool) -> Story:
    story = Story()
    has_room = sketch(context, assignment).node_choices is not None
    if not has_room:
        _tell_of_room(context, assignment, story, proved)
    is_short = _tell_of_quota(context, assignment, story)
    if not (story.in_the_way or is_short) or story.is_hopeless:
        return story
    cause, rest = objection(context, assignment), story.rest if story.in_the_way else "enough to free it"
    preemption = (
        None
        if cause or assignment.queue is None
        else PreemptionContext(context, assignment, assignment.queue, has_room)
    )
    running = context.index.holder_index.workload_of
    spared = [each for each in story.in_the_way if not (preemption and preemption.candidates.describe(each))]
    story.blockers = [running[holder].name for holder in spared]
    if preemption and not proved and context.index.policy.victim_order == "greedy":
        story.conclude("the greedy order found no victims")
    elif cause or proved:
        who = f"queue {assignment.queue.name}" if assignment.queue and assignment.queue.name else "it"
        queue = assignment.queue.name if assignment.queue else ""
        conclusion = cause or f"{who} may not preempt {rest}"
        story.conclude(conclusion.removeprefix(f"{who} ") if is_short else conclusion)
        story.reasons.append(WaitReason(WaitCode.PREEMPTION_NOT_PERMITTED, queue, count=len(story.blockers)))
    return story


def _tell_of_room(context: DecisionContext, assignment: FlavorAssignment, story: Story, proved: bool) -> None:
    """Of the first gang that does not fit even alone."""
    for gang in assignment.gangs:
        if isinstance(gang, SliceGang) and gang.least(context) is None:
            slice_shortage(context, gang, story)
            return
        if isinstance(gang, SliceGang) and gang.place(context)[0] is None:
            misfit(context, gang, story)
            return
        if isinstance(gang, NodeGang):
            for member in [*gang.members, gang.group.all_pods] if gang.group else gang.members:
                if member.rooms(context).max(initial=0) < member.count:
                    node_shortage(context, member, story)
                    return
    names = [each.spec.name for each in assignment.pod_sets]
    together = "not together" if proved else "no way was found to place them together"
    story.begin(f"pod sets {listed(names)} each find room, but {together}")
    story.reasons.append(
        WaitReason(WaitCode.NO_ROOM, needed=sum(each.spec.count for each in assignment.pod_sets))
    )
    story.note_holders(
        context, context.index.fleet.eligibility.mask(assignment.pod_sets[-1].need).open_rows()
    )


def _tell_of_quota(context: DecisionContext, assignment: FlavorAssignment, story: Story) -> bool:
    quota, queue, is_short = context.index.quota, assignment.queue, False
    for (flavor, resource), amount in assignment.usage:
        assert queue
        column = quota.columns[flavor, resource]
        if amount > (available := quota.ledger.available(queue.number, column)):
            is_short, most = True, queue.potential(column)
            story.is_hopeless |= amount > most
            left = (
                f"can never have more than {_spelt(resource, most)}"
                if amount > most
                else f"has {_spelt(resource, available)} left"
            )
            story.begin(
                f"needs {_spelt(resource, amount)} {resource} in flavor {flavor}; queue {queue.name} {left}"
            )
            story.reasons.append(WaitReason(WaitCode.QUOTA_SHORT, f"{flavor}/{resource}", amount, available))
    return is_short


def _spelt(resource: str, amount: int) -> str:
    """As a manifest would give it."""
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    for suffix, unit in (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20)) if "/" not in resource else ():
        if amount and amount % unit == 0:
            return f"{amount // unit}{suffix}"
    return str(amount)
