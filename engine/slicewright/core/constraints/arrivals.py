"""Lets pods arrive one at a time, as a scheduler sees them, and finds an order in which all are accepted."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from slicewright.core.constraints.classes import PodClass
from slicewright.core.constraints.rules import Near, Placed, Rule, Spread, rows_of
from slicewright.core.index.node_labels import Mask, Numbers

_MAX_DEAD_ENDS = 2000


class Arrivals:
    """The pods that each rule of affinity or spread counts in each domain, as the workload's pods arrive."""

    def __init__(self, running: Mapping[Near | Spread, NDArray[np.int32]]) -> None:
        self._counts = {rule: [each.tally(rows) for each in rule.domains] for rule, rows in running.items()}
        self._totals = {rule: len(rows) for rule, rows in running.items()}
        self.may_go_first = set(running)
        """The rules under which a pod may go first, if no pod counts yet."""

    def judge(self, pod_class: PodClass, rows: Numbers) -> tuple[Mask, Numbers]:
        """Return whether the next pod may take each row, and a score: the lower, the sooner it should."""
        allowed, score = np.ones(len(rows), dtype=np.bool_), np.zeros(len(rows), dtype=np.intp)
        for rule, counts in self._counts.items():
            if pod_class not in rule.subjects:
                continue
            itself = pod_class in rule.counted
            is_first = itself and not self._totals[rule] and rule in self.may_go_first
            for domains, by_domain in zip(rule.domains, counts, strict=True):
                here = domains.of_row[rows]
                allowed &= here >= 0
                if isinstance(rule, Spread):
                    above = by_domain[here] - by_domain[rule.compared].min()
                    allowed &= above + itself <= rule.max_skew
                    score += above
                elif is_first:
                    score -= 1  # Any other pod that counts would take this chance away.
                else:
                    allowed &= by_domain[here] > 0
        return allowed, score

    def add(self, pod_class: PodClass, row: int, pods: int) -> None:
        for rule, counts in self._counts.items():
            if pod_class in rule.counted:
                here = [each.of_row[row] for each in rule.domains]
                self._totals[rule] += pods * (max(here) >= 0)
                for domain, by_domain in zip(here, counts, strict=True):
                    by_domain[domain] += pods * (domain >= 0)


def arrival_order(
    running: Mapping[Near | Spread, NDArray[np.int32]], placed: Placed, is_out_of_time: Callable[[], bool]
) -> list[tuple[PodClass, int]] | None:
    """Return each pod as (class, position in `placed`), in an order that the rules accept.

    The search is depth first, and seldom has to go back. It returns None if there is no order, or if it meets
    too many dead ends, or one after the time has run out.
    """
    arrivals = Arrivals(running)
    arrivals.may_go_first = {rule for rule in running if _are_together(rule, placed)}
    if any(_is_hopeless(rule, rows, placed, rule in arrivals.may_go_first) for rule, rows in running.items()):
        return None
    groups = _Groups(list(running), placed)
    path, untried, dead_ends = list[int](), list[list[int]](), set[bytes]()
    while groups.left.any():
        is_known = bool(dead_ends) and groups.left.tobytes() in dead_ends
        untried.append([] if is_known else groups.accepted(arrivals))
        while not untried[-1]:
            dead_ends.add(groups.left.tobytes())
            if not path or len(dead_ends) > _MAX_DEAD_ENDS or is_out_of_time():
                return None
            untried.pop()
            groups.move(arrivals, path.pop(), -1)
        path.append(untried[-1].pop())
        groups.move(arrivals, path[-1], 1)
    return [pod for group in path for pod in groups.take(group)]


def _is_hopeless(rule: Near | Spread, running: NDArray[np.int32], placed: Placed, may_go_first: bool) -> bool:
    """Return whether the final counts rule out every order. The search would try many before it gave up."""
    if isinstance(rule, Spread):
        domains, own = rule.domains[0], rows_of(placed, rule.subjects & rule.counted)
        least = domains.tally(running, rows_of(placed, rule.counted))[rule.compared].min()
        return bool((domains.tally(running, own)[domains.of_row[own]] - least > rule.max_skew).any())
    if may_go_first:
        return False
    own, followed = rows_of(placed, rule.subjects), rows_of(placed, rule.counted - rule.subjects)
    return not all(each.tally(running, followed)[each.of_row[own]].all() for each in rule.domains)


def _are_together(rule: Rule, placed: Placed) -> bool:
    rows = rows_of(placed, rule.subjects)
    return all((each.of_row[rows] == each.of_row[rows[0]]).all() for each in rule.domains)


class _Groups:
    """The pods, grouped by class and by their domain under every rule, since those arrive alike."""

    def __init__(self, rules: Sequence[Near | Spread], placed: Placed) -> None:
        self._pods: list[list[int]] = []
        self._facts: list[tuple[PodClass, int, int]] = []
        """For each group: its class, one of its rows, and how many of its pods arrive in one step."""
        self._by_class: dict[PodClass, tuple[Numbers, Numbers]] = {}
        for pod_class, rows in placed.items():
            own = [rule for rule in rules if pod_class in rule.subjects or pod_class in rule.counted]
            paths = [each.of_row[rows].tolist() for rule in own for each in rule.domains]
            alike = defaultdict(list)
            for position, *path in zip(range(len(rows)), *paths, strict=True):
                alike[tuple(path)].append(position)
            numbers = np.arange(len(self._pods), len(self._pods) + len(alike))
            self._by_class[pod_class] = numbers, rows[[each[0] for each in alike.values()]]
            # Under affinity alone, one pod's arrival decides for all that are like it.
            is_spread = any(isinstance(rule, Spread) for rule in own)
            for each in alike.values():
                self._pods.append(each[::-1])
                self._facts.append((pod_class, rows[each[0]], 1 if is_spread else len(each)))
        self.left = np.array([len(each) for each in self._pods])

    def accepted(self, arrivals: Arrivals) -> list[int]:
        """Return the groups whose next pod would be accepted, the most promising last."""
        groups, scores = [], []
        for pod_class, (numbers, rows) in self._by_class.items():
            if (waiting := self.left[numbers] > 0).any():
                allowed, score = arrivals.judge(pod_class, rows[waiting])
                groups.append(numbers[waiting][allowed])
                scores.append(score[allowed])
        found: list[int] = np.concatenate(groups)[np.argsort(np.concatenate(scores), kind="stable")].tolist()
        return found[::-1]

    def move(self, arrivals: Arrivals, group: int, sign: int) -> None:
        pod_class, row, step = self._facts[group]
        arrivals.add(pod_class, row, sign * step)
        self.left[group] -= sign * step

    def take(self, group: int) -> list[tuple[PodClass, int]]:
        pod_class, _, step = self._facts[group]
        return [(pod_class, self._pods[group].pop()) for _ in range(step)]
