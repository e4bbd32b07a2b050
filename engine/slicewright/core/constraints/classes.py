"""Sorts a workload's pods into equivalence classes, whose pods no rule can tell apart."""

from collections.abc import Container, Hashable, Iterator, Sequence
from math import gcd
from typing import NamedTuple

from slicewright.core.index.pods import PodIndex, named_by
from slicewright.model import LimitError, NodeFilter, PodInfo, PodSet, Workload
from slicewright.model.matching import Term
from slicewright.model.pods import Labels

MAX_CLASSES = 4096
_OTHER_VALUE = "\0"
"""Stands for each label value that no selector names."""


class PodClass:
    """Pods with the same constraints, that the same selectors match."""

    __slots__ = ("count", "info", "labels", "node_filter", "number")

    def __init__(self, number: int, labels: Labels, info: PodInfo, node_filter: NodeFilter) -> None:
        self.number, self.labels, self.info, self.count = number, dict(labels), info, 0
        self.node_filter = node_filter
        """The filter that decides which nodes count for its spread constraints."""


class Part(NamedTuple):
    """The pods of one pod set that are in one class."""

    pod_class: PodClass
    ranks: Sequence[int]


def classify(pods: PodIndex, pod_sets: Sequence[tuple[PodSet, NodeFilter]]) -> dict[str, list[Part]]:
    """Return the parts of each pod set. Each comes with the filter that applies to its spread constraints."""
    infos = {info for spec, _ in pod_sets for info in spec.pods[: spec.count]}
    named = {name for selector in _selectors(infos) for name in named_by(selector)}
    classes, parts = dict[Hashable, PodClass](), dict[str, list[Part]]()
    for spec, node_filter in pod_sets:
        by_key = _ranks_by_key(spec, named, pods.named)
        parts[spec.name] = []
        for (labels, *constraints), run, ranks in _cut_at_runs(spec, by_key):
            info = spec.pod(ranks[0])
            is_apart = spec.exclusive or run is not None
            key = (labels, *constraints, info.spread and node_filter, is_apart and (spec.name, run))
            if (found := classes.get(key)) is None:
                found = classes[key] = PodClass(len(classes), labels, info, node_filter)
            found.count += len(ranks)
            parts[spec.name].append(Part(found, ranks))
    if len(classes) > MAX_CLASSES:
        raise LimitError(
            f"its pods have {len(classes)} different sets of constraints; the limit is {MAX_CLASSES}"
        )
    return parts


def is_constrained(pods: PodIndex, workload: Workload) -> bool:
    """Return whether the workload has pod constraints, or a running pod's anti-affinity selects its pods."""
    for spec in workload.pod_sets:
        if spec.exclusive or any(info.is_constrained for info in spec.pods):
            return True
        if pods.terms:
            for labels in {_visible(info.labels, (), pods.named) for info in spec.pods} or [()]:
                if pods.repelling(workload.namespace, dict(labels)):
                    return True
    return False


def keeps_layers(spec: PodSet, parts: Sequence[Part]) -> bool:
    """Return whether each part consists of whole runs of the pod set's topology layers."""
    return _are_whole_runs([part.ranks for part in parts], _run_sizes(spec, with_exclusive=False))


def _selectors(infos: set[PodInfo]) -> set[Term]:
    terms = {term.selector for info in infos for term in (*info.affinity, *info.anti_affinity)}
    return set(filter(None, terms | {each.selector for info in infos for each in info.spread}))


_Key = tuple[Labels, Hashable, Hashable, Hashable, Hashable, Hashable]


def _ranks_by_key(spec: PodSet, *named: Container[object]) -> dict[_Key, Sequence[int]]:
    def key_of(info: PodInfo) -> _Key:
        labels = _visible(info.labels, *named)
        return labels, info.affinity, info.anti_affinity, info.spread, info.host_ports, info.node_selectors

    keys = {info: key_of(info) for info in spec.pods[: spec.count] or (spec.pod(0),)}
    if len(distinct := set(keys.values())) == 1:
        return {distinct.pop(): range(spec.count)}
    by_key: dict[_Key, list[int]] = {}
    for rank in range(spec.count):
        by_key.setdefault(keys[spec.pod(rank)], []).append(rank)
    return dict(by_key)


def _visible(labels: Labels, by_own: Container[object], by_running: Container[object]) -> Labels:
    """Return the labels as the selectors see them, so that a pod's index or name does not set it apart."""
    return tuple(
        [
            label if label in by_own or label in by_running else (label[0], _OTHER_VALUE)
            for label in labels
            if label[0] in by_own or label[0] in by_running
        ]
    )


def _cut_at_runs(
    spec: PodSet, by_key: dict[_Key, Sequence[int]]
) -> Iterator[tuple[_Key, int | None, Sequence[int]]]:
    """Yield (key, run, ranks). A run that mixes keys gets classes of its own, for rules to keep together."""
    sizes = _run_sizes(spec, with_exclusive=True)
    if (
        len(by_key) == 1
        or not sizes
        or (not spec.exclusive and _are_whole_runs(list(by_key.values()), sizes))
    ):
        yield from ((key, None, ranks) for key, ranks in by_key.items())
        return
    smallest = gcd(*sizes)
    for key, ranks in by_key.items():
        by_run: dict[int, list[int]] = {}
        for rank in ranks:
            by_run.setdefault(rank // smallest, []).append(rank)
        yield from ((key, run, own) for run, own in by_run.items())


def _run_sizes(spec: PodSet, *, with_exclusive: bool) -> list[int]:
    layers = () if spec.slice else spec.topology.layers
    return [layer.size for layer in (*layers, spec.exclusive if with_exclusive else None) if layer]


def _are_whole_runs(groups: Sequence[Sequence[int]], sizes: Sequence[int]) -> bool:
    size = max(sizes, default=1)
    return len(groups) == 1 or all(
        len({rank // size for rank in each}) * size == len(each) for each in groups
    )
