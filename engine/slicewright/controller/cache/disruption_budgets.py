"""PodDisruptionBudgets, applied to whole gangs.

The API server checks one pod at a time, so it could allow only part of a gang to be evicted.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from slicewright.controller.cache.gangs import LiveGang
from slicewright.kube.objects import Json, condition_of, is_terminating, key_of, labels_of, phase_of, uid_of
from slicewright.model.matching import Requirement, term_accepts


class DisruptionBudget:
    """One PodDisruptionBudget: the pods that it covers, and how many of them may be evicted."""

    def __init__(self, obj: Json) -> None:
        self.name = key_of(obj)
        self.namespace: str = obj["metadata"]["namespace"]
        spec, status = obj.get("spec") or {}, obj.get("status") or {}
        selector = spec.get("selector")
        self._term = None if selector is None else _term(selector)
        is_current = status.get("observedGeneration", 0) >= obj["metadata"].get("generation", 0)
        self.allowed: int = status.get("disruptionsAllowed", 0) if is_current else 0
        self.desired: int = status.get("desiredHealthy", 0)
        self.spares_unhealthy = spec.get("unhealthyPodEvictionPolicy") != "AlwaysAllow" and (
            not is_current or status.get("currentHealthy", 0) < self.desired
        )

    def covers(self, pod: Json) -> bool:
        return (
            self._term is not None
            and pod["metadata"]["namespace"] == self.namespace
            and term_accepts(self._term, labels_of(pod))
        )


def is_blocked(gang: LiveGang, budgets: Sequence[DisruptionBudget]) -> bool:
    """Whether the budgets forbid this gang's eviction, even if it were the only one."""
    cost = _cost(gang, budgets)
    return cost is None or any(pods > budget.allowed for budget, pods in cost.items())


def over_budget(
    victims: Iterable[LiveGang],
    budgets: Sequence[DisruptionBudget],
    pods: Collection[Json],
    evicted: Collection[str],
) -> list[str]:
    """Return the names of the victims that the budgets cannot afford after the victims before them.

    A budget's status lags, so its healthy pods are counted afresh. The UIDs in `evicted` are not counted.
    """
    left: dict[DisruptionBudget, int] = {}
    refused = []
    for gang in victims:
        cost = _cost(gang, budgets)
        for budget in (cost or {}).keys() - left.keys():
            healthy = sum(
                budget.covers(pod) and _is_healthy(pod) and uid_of(pod) not in evicted for pod in pods
            )
            left[budget] = min(budget.allowed, healthy - budget.desired)
        if cost is None or any(count > left[budget] for budget, count in cost.items()):
            refused.append(gang.name)
            continue
        for budget, count in cost.items():
            left[budget] -= count
    return refused


def _cost(gang: LiveGang, budgets: Sequence[DisruptionBudget]) -> Counter[DisruptionBudget] | None:
    """Return the disruptions that the gang takes from each budget, or None if a pod cannot be evicted."""
    cost = Counter[DisruptionBudget]()
    for pod in gang.running if budgets else ():
        if phase_of(pod.obj) == "Pending":
            continue
        covering = [budget for budget in budgets if budget.covers(pod.obj)]
        if len(covering) > 1:
            return None
        if _is_healthy(pod.obj):
            cost.update(covering)
        elif any(budget.spares_unhealthy for budget in covering):
            return None
    return cost


def _is_healthy(pod: Json) -> bool:
    return condition_of(pod, "Ready").get("status") == "True" and not is_terminating(pod)


def _term(selector: Json) -> tuple[Requirement, ...]:
    labels = [Requirement(key, "In", (value,)) for key, value in (selector.get("matchLabels") or {}).items()]
    expressions = [
        Requirement(each["key"], each["operator"], tuple(each.get("values") or ()))
        for each in selector.get("matchExpressions") or ()
    ]
    return (*labels, *expressions)
