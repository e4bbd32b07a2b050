"""The best answer of a search for victims so far, and what is proved about it."""

from slicewright.core.placement.search import PlacementResult, place, place_by_kernels
from slicewright.core.preemption.context import PreemptionContext, TierCosts
from slicewright.core.preemption.greedy import without_unneeded
from slicewright.model import Bound, Method, Protection, Tier


class BestVictims:
    """The cheapest set of victims found so far, and a lower bound on the cost of every other set."""

    def __init__(self, context: PreemptionContext) -> None:
        self._context = context
        self.victims: list[int] | None = None
        self.placement = PlacementResult(None, False)
        """A placement in the room that the victims leave."""
        self.method = Method.KERNEL
        self._may_have_unneeded = False
        self.costs: TierCosts | None = None
        self.lower_bound: TierCosts | None = (0,) * len(context.tiers)
        """No permitted set costs less than this. It is None once it is proved that there is no such set."""

    @property
    def is_proved(self) -> bool:
        if self._may_have_unneeded:
            return False
        return self.lower_bound is None or (self.costs is not None and self.costs <= self.lower_bound)

    def offer(self, victims: list[int], method: Method, found: PlacementResult | None = None) -> None:
        """Keep a permitted set if it is the cheapest so far and leaves room. Kueue's yields on a tie."""
        context, costs = self._context, self._context.costs(victims)
        if self.costs is not None and (costs, self.method is not Method.GREEDY) > (self.costs, False):
            return
        if found is None and self.placement.proved and set(victims) == set(self.victims or ()):
            found = self.placement
        if found is None:
            with context.index.fleet.holders.assumed_gone(victims):
                found = place_by_kernels(context.decision, context.assignment)
        if found.node_choices is not None:
            self.victims, self.placement, self.method, self.costs = victims, found, method, costs

    def raise_bound(self, lower_bound: TierCosts | None) -> None:
        self.lower_bound = (
            None if lower_bound is None or self.lower_bound is None else max(self.lower_bound, lower_bound)
        )

    def trim(self) -> None:
        """Drop the victims that are not needed."""
        if self.is_proved and all(map(self._context.cost, self.victims or ())):
            return
        # Kueue's answer has been through this already.
        if self.victims and self.method is not Method.GREEDY:
            fewer, found = without_unneeded(self._context, self.victims)
            if found.node_choices is not None and len(fewer) < len(self.victims):
                self.costs = None
                self.offer(fewer, self.method, found)
        for holder in [each for each in self.victims or () if not self._context.cost(each)]:
            if self._context.decision.is_far_over_budget:
                self._may_have_unneeded = True
                return
            self._try_without(holder)

    def _try_without(self, holder: int) -> None:
        """Drop a victim that costs nothing, if the workload fits without it.

        A proof about cost says nothing about such a victim, and it may take the solver to find a placement
        without it.
        """
        context, rest = self._context, [each for each in self.victims or () if each != holder]
        if context.allows(rest):
            names = [context.index.holder_index.workload_of[each].name for each in rest]
            with context.index.fleet.holders.assumed_gone(rest):
                found = place(context.decision, context.assignment, ("after", *sorted(names)))
            if found.node_choices is not None:
                self.victims, self.placement = rest, found
            elif not found.proved:
                self._may_have_unneeded = True

    def bound(self) -> Bound:
        """Return the lower bound to report, for the most protected tier that has a victim."""
        top = next((tier for tier, cost in enumerate(self.costs or ()) if cost), None)
        if top is None or self.lower_bound is None:
            return Bound(Tier(Protection.FREE, 0), 0)
        return Bound(self._context.tier(top), self.lower_bound[top])
