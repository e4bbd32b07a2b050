"""The best seats for all of an option's gangs: the kernels first, then the solver for what is unproved."""

from collections.abc import Hashable, Sequence
from itertools import zip_longest

from msgspec import Struct

from slicewright.core.placement.context import Question
from slicewright.core.placement.flavor_options import Option
from slicewright.core.placement.gang import Cost, Draft, total
from slicewright.core.placement.solver_problem import Seating, key_of, pose, read
from slicewright.core.solver import Problem
from slicewright.model import Method, Placement, PodSetPlacement

_STEPS_PER_PASS = 4000
_STEPS_PER_NODE = 2


class Found(Struct, frozen=True):
    seating: Seating | None
    proved: bool
    """Nothing is better; with no seating, none exists."""
    method: Method = Method.KERNEL


def place(question: Question, option: Option, purpose: Hashable, known: Seating | None = None) -> Found:
    """`purpose` tells this problem from the decision's others. `known` are seats that are free now."""
    found = sketch(question, option) if question.kernels else Found(None, False)
    if found.proved:
        return found
    best = min(
        filter(None, (found.seating, known)), key=lambda each: _cost(question, option, each), default=None
    )
    to_beat = best and _cost(question, option, best)
    key = key_of(question, option, purpose)
    solution = question.solve(
        lambda ms: Problem(key, ms, *pose(question, option, {}), to_beat=to_beat or None)
    )
    seating = read(question, option, solution.gangs)
    if seating is not None and (not to_beat or _cost(question, option, seating) <= to_beat):
        return Found(seating, solution.proved, Method.SOLVER)
    if solution.proved and solution.gangs is None:
        return Found(best, True, Method.SOLVER)
    return Found(best, False, Method.GREEDY)


def sketch(question: Question, option: Option) -> Found:
    """By the kernels alone. Several gangs go in turn: proof enough if each does as well as alone."""
    _charge(question, option)
    if len(option.gangs) == 1:
        seats, proved = option.gangs[0].place(question)
        return Found(None if seats is None else [seats], proved)
    bounds = []
    for gang in option.gangs:
        if (bound := gang.least(question)) is None:
            return Found(None, True)
        bounds.append(bound)
    least, found = _least_together(bounds), []
    for direction in (1, -1):
        if (seating := _in_turn(question, option, direction)) is not None:
            if _cost(question, option, seating) <= least:
                return Found(seating, True)
            found.append(seating)
    return Found(min(found, key=lambda each: _cost(question, option, each), default=None), False)


def any_seating(question: Question, option: Option) -> Seating | None:
    """As `sketch` finds room, without asking how good it is."""
    if len(option.gangs) == 1:
        return sketch(question, option).seating
    _charge(question, option)
    forwards = _in_turn(question, option, 1)
    return _in_turn(question, option, -1) if forwards is None else forwards


def _charge(question: Question, option: Option) -> None:
    one_pass = _STEPS_PER_PASS + _STEPS_PER_NODE * len(question.index.cluster.nodes)
    question.spend(option.passes * one_pass)


def placement(question: Question, option: Option, seating: Seating) -> Placement:
    draft = Draft()
    for position, gang in enumerate(option.gangs):
        gang.write(question, seating[position], draft)
    pod_sets = []
    for each in question.workload.pod_sets:
        pod_sets.append(draft.pod_sets[each.name] if each.count else PodSetPlacement(each.name, ()))
    return Placement(
        tuple(pod_sets), tuple(sorted(draft.deleted)), option.queue.name if option.queue else "", option.usage
    )


def _in_turn(question: Question, option: Option, direction: int) -> Seating | None:
    trial, seating = question.index.trial_gangs, []
    try:
        for gang in option.gangs[::direction]:
            seats, _ = gang.place(question)
            if seats is None:
                return None
            gang.occupy(trial, seats)
            seating.append(seats)
    finally:
        question.index.fleet.hosts.vacate(trial)
    return seating[::direction]


def _cost(question: Question, option: Option, seating: Seating) -> tuple[int, ...]:
    return total([gang.cost(question, seats) for gang, seats in zip(option.gangs, seating, strict=True)])


def _least_together(bounds: Sequence[Cost]) -> tuple[int, ...]:
    """Gangs can share a teardown, a broken cube or a block. Past the first of those, bounds say nothing."""
    on_slices = [bound for bound in bounds if bound.blocks]
    torn = max((len(bound.torn) for bound in on_slices), default=0)
    broken = max((len(bound.broken) for bound in on_slices), default=0)
    blocks = max((len(bound.blocks) for bound in on_slices), default=0)
    if len(on_slices) > 1 and (torn or broken):
        broken, blocks = 0 if torn else broken, 1
    spans = map(sum, zip_longest(*(bound.spans for bound in bounds), fillvalue=0))
    return (*total(on_slices)[:2], torn, broken, blocks, *spans)
