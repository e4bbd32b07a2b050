"""Tracks what each running workload takes from the disruption budgets, and what is left of them."""

from slicewright.core.index.holders import HolderIndex
from slicewright.kernels import HolderTable, QuotaCharge
from slicewright.model import DisruptionBudget

NEVER = 2**31
"""More pods than any budget allows. It is the price of a workload that Kubernetes would not evict."""


class DisruptionBudgets:
    """The budgets by number, and the pods that evicting each workload takes from them."""

    def __init__(self, holders: HolderTable, holder_index: HolderIndex) -> None:
        self._holders, self._holder_index = holders, holder_index
        self._at: list[DisruptionBudget | None] = []
        self._numbers: dict[str, int] = {}
        self._pods: dict[str, dict[int, int]] = {}
        """By workload name and then by budget number."""

    def set_budget(self, name: str, budget: DisruptionBudget | None) -> None:
        if (number := self._numbers.pop(name, None)) is None:
            if None not in self._at:
                self._at.append(None)
            number = self._at.index(None)
        before, after = _pods_of(self._at[number]), _pods_of(budget)
        self._at[number] = budget
        if budget is not None:
            self._numbers[name] = number
        for workload in {workload for workload, _ in before.items() ^ after.items()}:
            pods = self._pods.pop(workload, {}) | {number: after.get(workload, 0)}
            if pods := {each: count for each, count in pods.items() if count}:
                self._pods[workload] = pods
            self._update_holder(workload)

    def workload_changed(self, name: str) -> None:
        if name in self._pods:
            self._update_holder(name)

    def name_of(self, number: int) -> str:
        budget = self._at[number]
        assert budget
        return budget.name

    def pods(self, holder: int) -> dict[int, int]:
        """Return, by budget number, what evicting the holder would take. One that is leaving has paid."""
        pods = self._pods.get(self._holder_index.workload_of[holder].name)
        return pods if pods and not self._holder_index.is_leaving(holder) else {}

    def left(self) -> list[int]:
        """Return what each budget allows once the workloads that are leaving have gone."""
        left = [budget.allowed if budget else 0 for budget in self._at]
        for holder in self._holder_index.leaving() if self._pods else ():
            for number, count in self._pods.get(self._holder_index.workload_of[holder].name, {}).items():
                left[number] = max(0, left[number] - count % NEVER)
        return left

    def exceeded_by(self, victims: list[int]) -> dict[int, int]:
        """Return the budgets that do not allow these victims together, each with the pods that they take."""
        taken: dict[int, int] = {}
        for holder in victims if self._pods else ():
            for number, count in self.pods(holder).items():
                taken[number] = taken.get(number, 0) + count
        left = self.left() if taken else []
        return {number: count for number, count in taken.items() if count > left[number]}

    def _update_holder(self, name: str) -> None:
        if (holder := self._holder_index.holder_of.get(name)) is not None:
            self._holders.set_disruptions(holder, QuotaCharge(list(self._pods.get(name, {}).items())))


def _pods_of(budget: DisruptionBudget | None) -> dict[str, int]:
    pods = dict(budget.pods) if budget else {}
    return pods | {name: pods.get(name, 0) + NEVER for name in (budget.overlaps if budget else ())}
