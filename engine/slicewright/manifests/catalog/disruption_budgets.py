"""Derives each DisruptionBudget from its PodDisruptionBudget and the pods that it selects.

It follows the API server's rules for one eviction, and adds them up for each gang.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from slicewright.manifests.catalog.gang import GangObjects
from slicewright.manifests.catalog.gang_names import GangNames
from slicewright.manifests.catalog.owner_trees import OwnerTrees
from slicewright.manifests.containers import MultiMap
from slicewright.manifests.kinds.base import WorkloadSpec
from slicewright.manifests.objects import Key, Object
from slicewright.manifests.schema.disruption_budgets import DISRUPTION_BUDGET, BudgetSpec
from slicewright.model import DisruptionBudget
from slicewright.model.matching import term_accepts

_POD, _BUDGET = ("", "Pod"), (DISRUPTION_BUDGET.group, DISRUPTION_BUDGET.name)


class _SelectedPod(NamedTuple):
    """A pod that a budget selects."""

    workload: str
    """The workload that would lose it in an eviction. It is empty if the API server would ask no budget."""
    is_healthy: bool
    is_under_several: bool
    root: Key | None = None


class BudgetIndex:
    """The pods that each budget selects. An update looks only at the budgets that it affects."""

    def __init__(self, objects: Mapping[Key, Object], trees: OwnerTrees, gang_names: GangNames) -> None:
        self._objects, self._trees, self._gang_names = objects, trees, gang_names
        self._by_namespace = MultiMap[str, Key]()
        self._pods = MultiMap[Key, Key]()
        self._budgets_of = MultiMap[Key, Key]()
        self._podless = MultiMap[str, str]()
        """By namespace, the running gangs whose pods are not in the input."""
        self._stale: dict[Key, None] = {}

    def record_changes(self, before: Mapping[Key, Object | None]) -> None:
        """Take note of an update that has been stored. `before` has the objects that it replaced."""
        reselect = set[str]()
        for key in [key for key in before if key[:2] == _BUDGET]:
            old, new = before[key], self._objects.get(key)
            self._stale[key] = None
            (self._by_namespace.add if new else self._by_namespace.discard)(key.namespace, key)
            if not (old and new and old.body.selector == new.body.selector):
                reselect.add(key.namespace)
        if not (reselect or self._by_namespace):
            return
        for key in [key for key in before if key[:2] == _POD]:
            self._select(key)
        for key in self._objects if reselect else ():
            if key.namespace in reselect and key[:2] == _POD and key not in before:
                self._select(key)
        for namespace in sorted(reselect):
            self._stale.update(dict.fromkeys(self._by_namespace[namespace]))

    def derive(
        self, released: Iterable[GangObjects], assigned: Iterable[GangObjects], *, is_live: bool
    ) -> Iterator[tuple[str, DisruptionBudget | None]]:
        """Yield each budget that the update or these rebuilt gangs affect, or None for one that is gone."""
        for gangs, record in ((released, self._podless.discard), (assigned, self._podless.add)):
            for gang in gangs:
                namespace = gang.name.partition("/")[0]
                budgets = self._by_namespace[namespace]
                if not (is_live or gang.members) and gang.workload and gang.workload.admission:
                    record(namespace, gang.name)
                    self._stale.update(dict.fromkeys(budgets))
                for member in gang.members if budgets else ():
                    self._stale.update(dict.fromkeys(self._budgets_of[member.pod.key]))
        stale, self._stale = self._stale, {}
        for key in stale:
            yield key.path, self._budget(key, is_live) if key in self._objects else None

    def _select(self, pod: Key) -> None:
        for budget in list(self._budgets_of[pod]):
            self._budgets_of.discard(pod, budget)
            self._pods.discard(budget, pod)
            self._stale[budget] = None
        found = self._objects.get(pod)
        for budget in self._selecting(pod.namespace, found.meta.labels) if found else ():
            self._budgets_of.add(pod, budget)
            self._pods.add(budget, pod)
            self._stale[budget] = None

    def _selecting(self, namespace: str, labels: Mapping[str, str]) -> list[Key]:
        return [
            key
            for key in self._by_namespace[namespace]
            if (selector := self._objects[key].body.selector) is not None and term_accepts(selector, labels)
        ]

    def _budget(self, key: Key, is_live: bool) -> DisruptionBudget:
        spec: BudgetSpec = self._objects[key].body
        status, pods = spec.status, [*self._listed_pods(key, is_live), *self._implied_pods(key)]
        healthy = sum(pod.is_healthy for pod in pods)
        desired = status.desired_healthy if status else None
        allowed = status.disruptions_allowed or 0 if status else healthy
        if desired is None:
            desired = self._desired(spec, pods)
            allowed = allowed if status else healthy - desired
        # A status lags behind the pods, so they are counted afresh, unless a file leaves some out.
        elif status and (is_live or len(pods) >= (status.current_healthy or 0)):
            allowed = min(allowed, healthy - desired)
        if status and status.current_healthy is not None:
            healthy = status.current_healthy
        if spec.is_outdated or (not status and spec.min_available is spec.max_unavailable is None):
            allowed = 0
        spares_unhealthy = not spec.always_allows_unhealthy and (
            spec.is_outdated or not 0 < desired <= healthy
        )
        counts = Counter(
            pod.workload for pod in pods if pod.workload and (pod.is_healthy or spares_unhealthy)
        )
        overlaps = {pod.workload for pod in pods if pod.workload and pod.is_under_several}
        if spec.covers and not is_live:
            counts, overlaps = Counter(spec.covers.pods), set(spec.covers.overlaps)
        return DisruptionBudget(
            key.path, max(0, allowed), tuple(sorted(counts.items())), tuple(sorted(overlaps))
        )

    def _desired(self, spec: BudgetSpec, pods: list[_SelectedPod]) -> int:
        """Return how many pods must stay healthy. An owner in the input says how many pods to expect."""
        by_root = Counter(pod.root for pod in pods)
        expected = sum(max(count, self._replicas(root)) for root, count in by_root.items())
        if spec.max_unavailable is not None:
            return max(0, expected - spec.max_unavailable.of(expected))
        return spec.min_available.of(expected) if spec.min_available else 0

    def _replicas(self, root: Key | None) -> int:
        owner = self._objects.get(root) if root and root.group == "apps" else None
        if owner is None or not isinstance(owner.body, WorkloadSpec):
            return 0
        return (owner.body.replicas or 1) * sum(each.count for each in owner.body.pod_sets)

    def _listed_pods(self, budget: Key, is_live: bool) -> Iterator[_SelectedPod]:
        status = self._objects[budget].body.status
        for key in self._pods[budget]:
            pod = self._objects[key]
            if pod.body.has_ended:
                continue
            is_going = pod.meta.terminating or (status is not None and key.name in status.disrupted_pods)
            is_running = pod.body.node and not is_going and pod.body.phase != "Pending"
            # People leave the conditions out of the pods that they write.
            is_ready = not is_live if pod.body.ready is None else pod.body.ready
            yield _SelectedPod(
                self._gang_names.by_object.get(key, "") if is_running else "",
                bool(is_running and is_ready),
                len(self._budgets_of[key]) > 1,
                self._trees.roots.get(key),
            )

    def _implied_pods(self, budget: Key) -> Iterator[_SelectedPod]:
        """Yield the pods of the gangs that only a Kueue Workload shows. They count as healthy."""
        for name in self._podless[budget.namespace]:
            workload = self._gang_names.gangs[name].workload
            assert workload and workload.admission
            counts = {each.pod_set: each.count for each in workload.admission.assignments}
            for pod_set in workload.pod_sets:
                ranks = range(counts.get(pod_set.name, 0))
                for labels, count in Counter(pod_set.pod(rank).labels for rank in ranks).items():
                    if budget in (budgets := self._selecting(budget.namespace, dict(labels))):
                        yield from [_SelectedPod(name, True, len(budgets) > 1)] * count
