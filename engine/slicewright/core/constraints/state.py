"""A workload's rules, applied to the cluster as a search assumes it to be."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from operator import or_

import numpy as np
from numpy.typing import NDArray

from slicewright.core.constraints.classes import PodClass, classify
from slicewright.core.constraints.rules import Apart, Classes, Placed, Presence, Rule, count_pods
from slicewright.core.constraints.translation import Translation
from slicewright.core.index import Index
from slicewright.core.index.eligibility import NodeRequirements, Refusal
from slicewright.core.index.node_labels import Domains, Mask, Numbers
from slicewright.core.index.node_table import Entries
from slicewright.core.index.pods import Pods
from slicewright.kernels import ResourceVector
from slicewright.model import NodeFilter, PodSet

_MAX_EXCLUSIONS = 3
_MAX_BLOCKED = 100_000
_PLENTY = 2**40


class Constraints:
    """The rules of one workload in one flavor assignment. They are valid until the index changes."""

    def __init__(
        self, index: Index, namespace: str, pod_sets: Sequence[tuple[PodSet, NodeFilter, Sequence[str]]]
    ) -> None:
        """Each pod set comes with the filter for its spread constraints, and with its topology levels."""
        self.fleet = index.fleet
        self.parts = classify(index.pods, [(spec, node_filter) for spec, node_filter, _ in pod_sets])
        self.classes = list(dict.fromkeys([part.pod_class for own in self.parts.values() for part in own]))
        translation = Translation(index, namespace, self.classes)
        self.rules = list(translation.rules())
        self.runs_of_ranks: list[tuple[str, Domains, int]] = []
        """(pod set, domains, size) for the runs of a pod set with exclusive topology."""
        for spec, _, levels in pod_sets:
            self.rules += translation.runs(spec, self.parts[spec.name], levels)
            self.runs_of_ranks += [(spec.name, *each) for each in translation.runs_of_ranks(spec, levels)]
        self.rules_of = defaultdict[PodClass, list[Rule]](list)
        for rule in self.rules:
            for pod_class in rule.subjects | rule.counted:
                self.rules_of[pod_class].append(rule)
        self.exclusions = self._exclusions()
        """Classes of which a node takes one pod at most, each with a resource column that says so."""
        self.undecided: Collection[int] | None = None
        """The holders that may or may not leave, while victims are being chosen."""
        self.bind_orders: dict[Hashable, list[tuple[PodClass, int]]] = {}
        """The orders of arrival found so far, by the rows of the workload's pods and of those that run."""
        self._undo = ExitStack()
        self._unselected: dict[PodClass, Mask] = {}

    @contextmanager
    def choosing_among(self, holders: Collection[int]) -> Iterator[None]:
        """Refuse only the nodes that stay refused whichever of these holders leave."""
        self.undecided = holders
        try:
            with self._undo:
                yield
        finally:
            self.undecided = None

    def presence(self, rule: Rule) -> Presence:
        holders, rows = rule.running
        if not len(rows):
            return Presence(rows, rows)
        present = self.fleet.hosts.are_present(holders)
        if self.undecided is None:
            return Presence(rows[present], rows[present])
        undecided = self.are_undecided(rule.running)
        return Presence(rows[present & ~undecided], rows[present | undecided])

    def are_undecided(self, pods: Pods) -> Mask:
        return np.isin(pods.holders, np.fromiter(self.undecided or (), dtype=np.int32), kind="table")

    def unselected(self, pod_class: PodClass) -> Mask:
        """Return the rows that the volumes or devices of the class cannot reach."""
        if pod_class not in self._unselected:
            selected = [self.fleet.labels.selected_by(each) for each in pod_class.info.node_selectors]
            self._unselected[pod_class] = ~np.logical_and.reduce(selected)
        return self._unselected[pod_class]

    def refused_by_cause(self, pod_class: PodClass) -> Iterator[tuple[Rule | None, Mask]]:
        """Yield each rule with the rows that it refuses to the class. None stands for its node selectors."""
        if pod_class.info.node_selectors:
            yield None, self.unselected(pod_class)
        placed = self._on_trial()
        for rule in self.rules_of[pod_class]:
            if (refused := rule.refused(pod_class, self.presence(rule), placed)) is not None:
                yield rule, refused

    def refusals(self, classes: Classes, requirements: NodeRequirements) -> NDArray[np.uint8]:
        """Return, for each node row, why no pod of these classes may use it, or 0 if one may."""
        refusals, everyone = self.fleet.eligibility.mask(requirements).by_row(), None
        for pod_class in classes:
            if not (causes := [refused for _, refused in self.refused_by_cause(pod_class)]):
                return refusals
            refused = reduce(or_, causes)
            everyone = refused if everyone is None else everyone & refused
        assert everyone is not None
        if not everyone.any():
            return refusals
        narrowed = refusals.copy()
        narrowed[everyone & (refusals == 0)] = Refusal.POD_CONSTRAINT
        return narrowed

    def entries(self, classes: Classes) -> Entries:
        """Return the requests that keep the pods of these classes off each other's nodes."""
        return tuple([(column, 1) for excluded, column in self.exclusions.items() if classes <= excluded])

    def block(self, classes: Classes, refusals: NDArray[np.uint8]) -> Entries:
        """Let each undecided holder that repels these classes use up a resource on the nodes that it closes.

        Return the request for that resource. The kernels' victim search then sees who has to go. The effect
        lasts until `choosing_among` ends. It is left out for a rule that closes too many nodes.
        """
        asked: Entries = ()
        for rule in self.rules_of[min(classes, key=lambda each: each.number)]:
            if isinstance(rule, Apart) and classes <= rule.subjects and len(rule.running.rows):
                pairs = self._closed_by(rule, refusals)
                if pairs and (column := self.fleet.nodes.scratch_column("repelled", _PLENTY)) is not None:
                    everything, asked = ResourceVector([(column, _PLENTY)]), ((column, 1),)
                    self.fleet.hosts.occupy_pairs(*pairs, everything, 1)
                    self._undo.callback(self.fleet.hosts.occupy_pairs, *pairs, everything, -1)
        return asked

    def depends_on(self, holders: Iterable[int], rows: Sequence[int]) -> set[int]:
        """Return those of the holders whose presence could change the verdict on pods in these rows."""
        counted, used = set[int](), np.array(rows, dtype=np.intp)
        for rule in self.rules:
            counted.update(
                self.counted_near(rule, used) if isinstance(rule, Apart) else rule.running.holders.tolist()
            )
        return counted.intersection(holders)

    @staticmethod
    def counted_near(rule: Rule, rows: Numbers) -> list[int]:
        """Return the holders that the rule counts in the domains of these rows."""
        domains, running = rule.domains[0], rule.running
        found: list[int] = running.holders[domains.tally(rows)[domains.of_row[running.rows]] > 0].tolist()
        return found

    def _on_trial(self) -> Placed:
        if not self.fleet.trial_pods:
            return {}
        rows = defaultdict[Hashable, list[int]](list)
        for of_holder in self.fleet.trial_pods.values():
            for pod_class, own in of_holder.items():
                rows[pod_class] += own
        return {each: np.array(rows[each], dtype=np.intp) for each in self.classes if each in rows}

    def _exclusions(self) -> dict[Classes, int]:
        apart = (rule for rule in self.rules if isinstance(rule, Apart) and rule.counted)
        groups = dict.fromkeys([each.subjects & each.counted for each in apart if self._is_by_node(each)])
        columns: dict[Classes, int] = {}
        for group in sorted(groups, key=count_pods, reverse=True):
            if count_pods(group) < 2 or len(columns) == _MAX_EXCLUSIONS:
                break
            if any(map(group.issubset, columns)):
                continue
            if (column := self.fleet.nodes.scratch_column(f"exclusion {len(columns)}", 1)) is not None:
                columns[group] = column
        return columns

    def _is_by_node(self, rule: Rule) -> bool:
        domains = rule.domains[0]
        return domains.are_nodes and domains.nodes == self.fleet.labels.domains("").nodes

    def _closed_by(self, rule: Apart, refusals: NDArray[np.uint8]) -> Pods | None:
        """Return (holder, row) for each undecided holder and each open row of a domain that it is in."""
        domains, (holders, rows) = rule.domains[0], rule.running
        keep = self.are_undecided(rule.running) & self.fleet.hosts.are_present(holders)
        holders, closed = np.divmod(
            np.unique(holders[keep].astype(np.int64) * domains.count + domains.of_row[rows[keep]]),
            domains.count,
        )
        open_rows = np.flatnonzero((refusals == 0) & domains.has_domain)
        by_domain, sizes = open_rows[np.argsort(domains.of_row[open_rows])], domains.tally(open_rows)
        lengths = sizes[closed]
        if not 0 < (total := int(lengths.sum())) <= _MAX_BLOCKED:
            return None
        starts = (sizes.cumsum() - sizes)[closed] - (lengths.cumsum() - lengths)
        positions = np.arange(total) + np.repeat(starts, lengths)
        return Pods(np.repeat(holders, lengths).astype(np.int32), by_domain[positions].astype(np.int32))
