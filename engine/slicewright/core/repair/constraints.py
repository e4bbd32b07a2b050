"""Gives each replacement the constraints of the pod that it replaces, and keeps exclusive runs apart."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set

from msgspec.structs import replace

from slicewright.core.repair.damage import GangPod, ReplacementSpec, ReplacementUnit
from slicewright.core.whatif.pod_sets import outside, same_label, with_requirements
from slicewright.model import Node, PodAffinityTerm, PodInfo, PodSet, Requirement

_DEMAND_LABEL = "slicewright.dev/repair"


class PodConstraints:
    """The constraints of a gang's pods, as they bind the replacements of some of them."""

    def __init__(
        self, pod_sets: Mapping[str, PodSet], staying: Iterable[tuple[GangPod, Node]], keys: Set[str]
    ) -> None:
        """Only the labels in `keys` are kept, so that pods which differ in others are interchangeable."""
        self._pod_sets, self._keys = pod_sets, keys
        self._anchors = defaultdict[str, dict[int, Node]](dict)
        """By pod set, the node of one staying pod of each exclusive run that has any."""
        for pod, node in staying:
            if exclusive := pod_sets[pod.pod_set].exclusive:
                self._anchors[pod.pod_set].setdefault(pod.rank // exclusive.size, node)

    def applied_to(
        self, wanted: Iterable[tuple[ReplacementSpec, ReplacementUnit]]
    ) -> Iterator[tuple[ReplacementSpec | None, ReplacementUnit]]:
        """Yield the units with their full specs. An exclusive run that has lost all its pods is one unit.

        A unit that cuts across exclusive runs gets no spec.
        """
        groups = defaultdict[Hashable, list[tuple[ReplacementSpec, ReplacementUnit]]](list)
        for spec, unit in wanted:
            groups[self._lost_run(unit) or unit].append((spec, unit))
        for group in groups.values():
            specs, units = zip(*group, strict=True)
            pods = tuple(pod for each in units for pod in each.pods)
            unit = ReplacementUnit(pods, tuple(broken for each in units for broken in each.slices))
            yield self._full_spec(specs[0], unit) if len(set(specs)) == 1 else None, unit

    def _lost_run(self, unit: ReplacementUnit) -> tuple[str, int] | None:
        """Return the pod set and the exclusive run that hold the whole unit, if none of that run stays."""
        name = unit.pods[0].pod_set
        if not (exclusive := self._pod_sets[name].exclusive):
            return None
        runs = {(pod.pod_set, pod.rank // exclusive.size) for pod in unit.pods}
        return min(runs) if len(runs) == 1 and min(runs)[1] not in self._anchors[name] else None

    def _full_spec(self, spec: ReplacementSpec, unit: ReplacementUnit) -> ReplacementSpec | None:
        pod_sets, within = [], spec.within
        for pod_set in spec.pod_sets:
            original, anchors = self._pod_sets[pod_set.name], self._anchors[pod_set.name]
            ranks = [pod.rank for pod in unit.pods if pod.pod_set == pod_set.name]
            infos = tuple(self._as_new(original.pod(rank)) for rank in ranks) if original.pods else ()
            full = replace(pod_set, count=len(ranks), pods=infos)
            if exclusive := original.exclusive:
                runs = Counter(rank // exclusive.size for rank in ranks)
                if set(runs.values()) == {exclusive.size}:
                    elsewhere = (outside(list(anchors.values()), exclusive.level),) if anchors else ()
                    full = with_requirements(replace(full, exclusive=exclusive), elsewhere)
                elif len(runs) == 1 and min(runs) in anchors:
                    within = (*within, same_label(anchors[min(runs)], exclusive.level))
                else:
                    return None
            pod_sets.append(full)
        return spec._replace(pod_sets=tuple(pod_sets), within=tuple(dict.fromkeys(within)))

    def _as_new(self, info: PodInfo) -> PodInfo:
        labels = tuple(pair for pair in info.labels if pair[0] in self._keys)
        return replace(info, labels=labels, terminating=False)


def repeated(pod_set: PodSet, times: int) -> PodSet:
    """Return the pod set of this many units. Its `pods` must list every rank, or none."""
    infos = pod_set.pods[:1] if len(set(pod_set.pods)) == 1 else pod_set.pods * times
    return replace(pod_set, count=pod_set.count * times, pods=infos)


def kept_apart(parts: Sequence[PodSet]) -> Iterator[PodSet]:
    """Yield the pod sets. Those that are exclusive parts of the same one get anti-affinity to each other."""
    exclusive = Counter(each.name for each in parts if each.exclusive)
    for number, part in enumerate(parts):
        if not part.exclusive or exclusive[part.name] == 1:
            yield part
            continue
        key, value = f"{_DEMAND_LABEL}-{part.name}", str(number)
        others = (Requirement(key, "Exists"), Requirement(key, "NotIn", (value,)))
        term = PodAffinityTerm(part.exclusive.level, others)
        infos = (
            replace(
                info,
                labels=tuple(sorted((*info.labels, (key, value)))),
                anti_affinity=(*info.anti_affinity, term),
            )
            for info in part.pods or (PodInfo(),)
        )
        yield replace(part, pods=tuple(infos))
