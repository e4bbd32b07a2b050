"""The four rules that all constraints between pods come down to.

Each bounds the number of pods that it counts in a domain. A rule binds the pods of its `subjects`, and counts
its `running` pods and the workload's own pods of the `counted` classes.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Set
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slicewright.core.constraints.classes import PodClass
from slicewright.core.index.node_labels import Domains, Mask, Numbers
from slicewright.core.index.pods import NO_PODS, Pods

Classes: TypeAlias = frozenset[PodClass]
Placed: TypeAlias = Mapping[PodClass, Numbers]
"""The node row of each pod that has one, by class."""

_NO_ROWS = np.zeros(0, dtype=np.intp)


class Presence(NamedTuple):
    """The rows of a rule's running pods. The two differ while the victims have yet to be chosen."""

    certain: NDArray[np.int32]
    possible: NDArray[np.int32]


class Rule(ABC):
    """A constraint on where the pods of some classes go."""

    def __init__(
        self,
        name: str,
        keys: tuple[str, ...],
        domains: tuple[Domains, ...],
        subjects: Classes,
        counted: Classes = frozenset(),
        running: Pods = NO_PODS,
    ) -> None:
        self.name = name
        """What a user calls it, such as "pod affinity"."""
        self.keys, self.domains, self.subjects, self.counted = keys, domains, subjects, counted
        if len(running.rows):
            counts = np.logical_or.reduce([each.has_domain[running.rows] for each in domains])
            running = running if counts.all() else Pods(running.holders[counts], running.rows[counts])
        self.running = running

    @abstractmethod
    def refused(self, pod_class: PodClass, running: Presence, placed: Placed) -> Mask | None:
        """Return rows that a pod of the class can never take beside the pods placed so far, or None."""

    def _lacks_key(self) -> Mask:
        lacks: Mask = np.logical_or.reduce([each.lacks_domain for each in self.domains])
        return lacks


class Apart(Rule):
    """No subject shares a domain with another pod that counts: anti-affinity, or a host port."""

    def refused(self, pod_class: PodClass, running: Presence, placed: Placed) -> Mask | None:
        others: list[NDArray[np.integer]] = []
        if pod_class in self.subjects:
            others += running.certain, rows_of(placed, self.counted)
        if pod_class in self.counted:
            others.append(rows_of(placed, self.subjects))
        if not any(map(len, others)):
            return None
        domains = self.domains[0]
        return (domains.tally(*others) > 0)[domains.of_row]

    def holds(self, running: NDArray[np.int32], placed: Placed) -> bool:
        domains = self.domains[0]
        counts = domains.tally(running, rows_of(placed, self.counted))
        return all(
            counts[domains.of_row[placed[each]]].max() <= (each in self.counted) for each in self.subjects
        )


class Runs(Rule):
    """Each domain has `size` of the subjects' pods, or none."""

    def __init__(self, name: str, key: str, domains: Domains, subjects: Classes, size: int) -> None:
        super().__init__(name, (key,), (domains,), subjects, subjects)
        self.size, self.is_one_run = size, size == count_pods(subjects)

    def refused(self, pod_class: PodClass, running: Presence, placed: Placed) -> Mask | None:
        domains, rows = self.domains[0], rows_of(placed, self.subjects)
        if not len(rows):
            return domains.lacks_domain
        counts = domains.tally(rows)[domains.of_row]
        return counts == 0 if self.is_one_run else (counts >= self.size) | domains.lacks_domain

    def holds(self, running: NDArray[np.int32], placed: Placed) -> bool:
        domains, rows = self.domains[0], rows_of(placed, self.subjects)
        return bool((domains.tally(rows)[domains.of_row[rows]] == self.size).all())


class Near(Rule):
    """Each subject arrives in a domain of every key that already has a pod that counts: pod affinity.

    If no pod counts yet, a subject that counts itself may go first. Then all the subjects stay with it.
    """

    def refused(self, pod_class: PodClass, running: Presence, placed: Placed) -> Mask | None:
        if pod_class not in self.subjects:
            return None
        others = self.counted - self.subjects
        rows, refused = rows_of(placed, others), self._lacks_key()
        may_go_first = not len(running.certain) and not self.subjects.isdisjoint(self.counted)
        if not may_go_first and len(rows) == count_pods(others):
            for domains in self.domains:
                refused |= (domains.tally(running.possible, rows) == 0)[domains.of_row]
        return refused


class Spread(Rule):
    """Each subject arrives in a domain that then has at most `max_skew` more pods than the emptiest."""

    def __init__(
        self,
        key: str,
        domains: Domains,
        subjects: Classes,
        counted: Classes,
        running: Pods,
        max_skew: int,
        min_domains: int,
    ) -> None:
        super().__init__("topology spread", (key,), (domains,), subjects, counted, running)
        self.max_skew = max_skew
        existing = np.flatnonzero(domains.tally(domains.has_domain))
        self.compared = existing if len(existing) >= min_domains else np.array([-1])
        """The domains whose least count is the minimum. With too few, it is domain -1, which stays empty."""

    def refused(self, pod_class: PodClass, running: Presence, placed: Placed) -> Mask | None:
        if pod_class not in self.subjects:
            return None
        domains, itself = self.domains[0], pod_class in self.counted
        counts, earlier = domains.tally(running.possible)[self.compared], count_pods(self.counted) - itself
        least = min(counts.min() + earlier, (counts.sum() + earlier) // len(counts)) if self._is_open else 0
        is_full = domains.tally(running.certain) + itself - least > self.max_skew
        refused: Mask = is_full[domains.of_row] | domains.lacks_domain
        return refused

    def most_in_a_domain(self) -> int:
        """Return a limit on the pods in one domain that are both subjects and counted, whoever leaves."""
        if not self._is_open:
            return self.max_skew
        # Every other domain ends with at least this many less the skew, and the total is known.
        total, domains = count_pods(self.counted) + len(self.running.rows), len(self.compared)
        return max(self.max_skew, (total + (domains - 1) * self.max_skew) // domains)

    @property
    def _is_open(self) -> bool:
        """Whether the minimum can rise above 0."""
        return bool(self.compared[0] >= 0)


def count_pods(classes: Set[PodClass]) -> int:
    return sum([each.count for each in classes])


def rows_of(placed: Placed, classes: Set[PodClass]) -> Numbers:
    found = [placed[each] for each in classes if each in placed] if placed else ()
    return np.concatenate(found) if found else _NO_ROWS
