"""An option as a problem for the solver, and the solver's answer as seats."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from slicewright.core.placement.context import OutOfTime, Question
from slicewright.core.placement.flavor_options import Option
from slicewright.core.placement.gang import Answer
from slicewright.core.solver.problem import Host, NodeGang, SliceGang

Seating: TypeAlias = list[Any]
"""The seats of each of an option's gangs."""

_STEPS_PER_HOST = 200
_STEPS_PER_LIST = 2000


def pose(
    question: Question, option: Option, candidates: Mapping[int, int]
) -> tuple[tuple[Host, ...], tuple[NodeGang | SliceGang, ...]]:
    """`candidates` numbers the tenants that may leave. Hosts that could not help even then are left out."""
    fleet, numbers = question.index.fleet, dict[int, int]()
    columns = sorted({column for gang in option.gangs for entries in gang.asked for column, _ in entries})

    def number(rows: Iterable[int]) -> tuple[int, ...]:
        hosts = tuple([numbers.setdefault(row, len(numbers)) for row in rows])
        question.spend(_STEPS_PER_LIST + _STEPS_PER_HOST * len(hosts))
        if question.is_spent:
            raise OutOfTime
        return hosts

    def freed_by(row: int) -> tuple[tuple[int, tuple[int, ...]], ...]:
        stays = fleet.hosts.stays_on(row, columns) if candidates else ()
        return tuple(sorted([(candidates[tenant], taken) for tenant, taken in stays if tenant in candidates]))

    grain = min([gang.grain for gang in option.gangs], default=0)
    with fleet.tenants.lifted(candidates):
        gangs = tuple([gang.pose(question, number, columns, grain) for gang in option.gangs])
    free = fleet.hosts.free_amounts()[list(numbers)][:, columns].tolist()
    hosts = [Host(fleet.nodes.names[row], tuple(free[host]), freed_by(row)) for row, host in numbers.items()]
    return tuple(hosts), gangs


def read(question: Question, option: Option, answers: Sequence[Answer] | None) -> Seating | None:
    """None unless all of it can be taken now: an answer may come from an older state of the cluster."""
    if answers is None or len(answers) != len(option.gangs):
        return None
    trial, seating = question.index.trial_gangs, []
    try:
        for gang, answer in zip(option.gangs, answers, strict=True):
            if (seats := gang.read(question, answer)) is None:
                return None
            gang.occupy(trial, seats)
            seating.append(seats)
    finally:
        question.index.fleet.hosts.vacate(trial)
    return seating


def key_of(question: Question, option: Option, purpose: object) -> tuple[object, ...]:
    return question.workload.name, question.workload.uid, option.key, purpose
