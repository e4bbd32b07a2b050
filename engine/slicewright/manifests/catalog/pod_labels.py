"""Finds the labels of a pod set's pods, including those of the pods that do not exist yet."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice

from slicewright.manifests.catalog.colocation import NO_INFO
from slicewright.manifests.catalog.lookup import ObjectLookup
from slicewright.manifests.catalog.sources import GangSources
from slicewright.manifests.kinds.base import PodSetSpec
from slicewright.manifests.kinds.pod_controller import NewPod
from slicewright.manifests.objects import Object
from slicewright.manifests.schema.pod_rules import (
    GROUP_KEY_LABEL,
    GROUP_KEY_LABELS,
    JOB_KEY_LABEL,
    PRIORITY_LABEL,
    PodRules,
)
from slicewright.model import InputError, PodInfo
from slicewright.model.names import SLICE_NAME_LABEL

_READ_BY_EXCLUSIVE_TOPOLOGY = (JOB_KEY_LABEL, PRIORITY_LABEL, GROUP_KEY_LABEL)


class PodLabels:
    """The labels of one pod set.

    Pods that wait are placed fastest if they are alike. So a label that differs between them, such as an
    index, keeps its value only if some rule reads it. Otherwise it is left empty.
    """

    def __init__(
        self, pod_set: PodSetSpec, pods: Mapping[int, Object], gang: GangSources, lookup: ObjectLookup
    ) -> None:
        self.pod_set, self.pods = pod_set, pods
        self.real_values: dict[tuple[str, str], str] = {}
        """What the gang's pods have in place of the labels that we expected, such as a uid."""
        self.exclusive_keys = [each.key for each in pod_set.controller.exclusive]
        """The node labels whose exclusive terms are left out, as the gang or its slice stands for them."""
        if pod_set.template.slice:
            self.exclusive_keys.append(SLICE_NAME_LABEL)
        self._gang, self._lookup = gang, lookup
        self._finished_replicas = sorted(pod_set.finished_replicas or ())
        # The missing pods will be like these. A terminating pod may be of an older template.
        self._models = {rank: pod for rank, pod in pods.items() if not pod.meta.terminating}
        self._first = self.expected(0)
        self.implied = self._implied() if pods else NO_INFO

    def new_pod(self, rank: int) -> NewPod:
        size = self.pod_set.pods_per_replica
        replica, index = divmod(rank, size) if size else (0, rank)
        for finished in self._finished_replicas:
            replica += finished <= replica
        gang = self._gang
        owner = self.pod_set.controller.owner or (gang.owner or gang.parent or gang.subject).meta
        return NewPod(
            owner, gang.name, replica, index, lambda: self._priority, self.pod_set.template.metadata.labels
        )

    def expected(self, rank: int) -> dict[str, str]:
        """Return the labels that the controller gives to the pod of this rank."""
        return self.pod_set.controller.labels(self.new_pod(rank))

    def unexpected_values(self) -> dict[tuple[str, str], str]:
        """Return the pod set's part of `real_values`, from one pod of each replica."""
        size = self.pod_set.pods_per_replica
        ranks = {rank // size if size and self.selected else 0: rank for rank in self._models}
        return {
            (key, value): real
            for rank in ranks.values()
            for key, value in self.expected(rank).items()
            if (real := self.pods[rank].meta.labels.get(key, value)) != value
        }

    def of(self, rank: int) -> dict[str, str]:
        """Return the labels of a pod that waits or is missing."""
        if not self.selected:
            return self.shared
        pod = self.pods.get(rank)
        own = pod.meta.labels if pod else self._real(self.expected(rank))
        kept = {key: value for key, value in self.shared.items() if key not in self.selected}
        return kept | {key: own[key] for key in self.selected if key in own}

    @property
    def has_node_selector(self) -> bool:
        """Whether the controller gives each pod a node selector."""
        controller = self.pod_set.controller
        return bool(controller.selector_keys and controller.node_selector(self.new_pod(0)))

    @cached_property
    def rules_of_missing_pods(self) -> PodRules:
        """Return a pod's rules, which show what webhooks add, unless they may be meant for that pod alone."""
        declared = self.pod_set.template.rules
        if declared.label_keys or not self._models:
            return declared
        pod = self._models[max(self._models)]
        rules: PodRules = pod.body.template.rules
        added = pod.meta.labels.keys() - self.pod_set.template.metadata.labels.keys()
        return declared if rules.label_keys or rules.selected_keys & added else rules

    def _implied(self) -> PodInfo:
        """Return the labels that exclusive topology reads, if some pod was written down without them."""
        keys = [key for key in _READ_BY_EXCLUSIVE_TOPOLOGY if key in self._first]
        lacking = [key for key in keys if any(key not in pod.meta.labels for pod in self.pods.values())]
        return PodInfo(tuple((key, self._first[key]) for key in lacking)) if lacking else NO_INFO

    @cached_property
    def shared(self) -> dict[str, str]:
        """The labels that every pod has. Those whose values differ are empty."""
        if not self._models:
            labels = self.pod_set.template.metadata.labels | self._real(self._first)
            return labels | dict.fromkeys(self._differing, "")
        every = [pod.meta.labels for pod in self._models.values()]
        common = set(every[0]).intersection(*every[1:])
        return {key: "" if key in self._differing else every[0][key] for key in common}

    @cached_property
    def selected(self) -> frozenset[str]:
        """The keys of the labels that differ between the pods, and that some rule reads."""
        if not self._differing:
            return frozenset()
        declared = self.pod_set.template.rules.selected_keys
        keys = {key for pod in self.pods.values() for key in pod.body.template.rules.selected_keys}
        # Only the terms that are left out read a group's key, unless the template has its own.
        keys = (keys - GROUP_KEY_LABELS if self.exclusive_keys else keys) | declared
        return frozenset(key for key in self._differing if self._lookup.is_label_selected(key) or key in keys)

    @cached_property
    def _differing(self) -> set[str]:
        """The keys of the labels that do not have one value on all the pods."""
        if (count := self.pod_set.count) < 2 and len(self._models) < 2:
            return set()
        found = _differing_keys([self._first, *map(self.expected, {1, count - 1} if count > 1 else ())])
        if len(self._models) > 1:
            found |= _differing_keys([pod.meta.labels for pod in self._models.values()])
        return found

    @cached_property
    def _priority(self) -> int:
        templates = (*(pod.body.template for pod in islice(self.pods.values(), 1)), self.pod_set.template)
        if (
            given := next((each.priority for each in templates if each.priority is not None), None)
        ) is not None:
            return int(given)
        try:
            return self._lookup.pod_priority(templates[0].priority_class) or 0
        except InputError:
            return 0  # The workload's own priority reports it.

    def _real(self, labels: dict[str, str]) -> dict[str, str]:
        real = self.real_values
        return {key: real.get((key, value), value) for key, value in labels.items()} if real else labels


def _differing_keys(every: Sequence[Mapping[str, str]]) -> set[str]:
    common = every[0]
    for labels in every[1:]:
        if not common.items() <= labels.items():
            common = {key: value for key, value in common.items() if labels.get(key) == value}
    keys: set[str] = set()
    return keys.union(*every).difference(common)
