"""Flavors chosen gang by gang, as Kueue does, for a workload with too many combinations to list."""

from slicewright.core.placement.context import DecisionContext
from slicewright.core.placement.flavor_options import FlavorAssignment, FlavorOptions
from slicewright.core.placement.flavors import FlavorChoice
from slicewright.core.placement.search import place_by_kernels
from slicewright.kernels import QuotaCharge

# Up to Kueue's limit on pod sets this is Kueue's own answer, which no budget cuts.
_MOST_POD_SETS_IN_KUEUE = 18


def first_fit_assignment(context: DecisionContext, flavor_options: FlavorOptions) -> FlavorAssignment | None:
    """Give each gang the first flavors in which it has quota and room after the gangs before it."""
    first = flavor_options.assignments[0]
    index, queue = context.index, first.queue
    assert queue
    chosen, charges, trial = list[FlavorChoice](), list[QuotaCharge](), index.trial_flavors
    try:
        for choices in flavor_options.choices:
            for choice in choices:
                if len(flavor_options.choices) > _MOST_POD_SETS_IN_KUEUE and context.is_far_over_budget:
                    return None
                alone = first.with_choices([choice])
                if (
                    alone.has_quota()
                    and (node_choices := place_by_kernels(context, alone).node_choices) is not None
                ):
                    for gang, node_choice in zip(alone.gangs, node_choices, strict=True):
                        gang.occupy(trial, node_choice)
                    index.quota.ledger.book(queue.number, alone.charge, 1)
                    chosen.append(choice)
                    charges.append(alone.charge)
                    break
            else:
                return None
    finally:
        index.fleet.vacate(trial)
        for charge in charges:
            index.quota.ledger.book(queue.number, charge, -1)
    return first.with_choices(chosen)
