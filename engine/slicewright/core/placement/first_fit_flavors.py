"""Flavors chosen gang by gang, as Kueue does, for a workload with too many combinations to list."""

from slicewright.core.placement.context import Question
from slicewright.core.placement.flavor_options import Menu, Option
from slicewright.core.placement.flavors import Choice
from slicewright.core.placement.search import sketch
from slicewright.kernels import Charge


def first_fitting(question: Question, menu: Menu) -> Option | None:
    """Each gang takes the first flavors in which it has quota and room beside the gangs before it."""
    index, queue = question.index, menu.options[0].queue
    assert queue
    chosen, charges, trial = list[Choice](), list[Charge](), index.trial_flavors
    try:
        for choices in menu.choices:
            for choice in choices:
                if question.is_overdrawn:
                    return None
                alone = Option(index, queue, [choice])
                if alone.has_quota() and (seating := sketch(question, alone).seating) is not None:
                    for gang, seats in zip(alone.gangs, seating, strict=True):
                        gang.occupy(trial, seats)
                    index.quota.ledger.book(queue.number, alone.charge, 1)
                    chosen.append(choice)
                    charges.append(alone.charge)
                    break
            else:
                return None
    finally:
        index.fleet.hosts.vacate(trial)
        for charge in charges:
            index.quota.ledger.book(queue.number, charge, -1)
    return Option(index, queue, chosen)
