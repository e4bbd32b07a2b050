"""Reads the rules between pods: required affinity and anti-affinity, topology spread and host ports."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from slicewright.manifests.schema.base import Fields, Int32, one_of, within
from slicewright.manifests.schema.constraints import Constraint, soft
from slicewright.manifests.schema.matching import Affinity, LabelSelector, PodAffinity, read_label_selector
from slicewright.manifests.schema.requests import Container
from slicewright.model import HostPort, InputError, PodAffinityTerm, PodInfo, Requirement, SpreadConstraint
from slicewright.model.matching import Term

JOB_KEY_LABEL = "jobset.sigs.k8s.io/job-key"
PRIORITY_LABEL = "jobset.sigs.k8s.io/priority"
GROUP_KEY_LABEL = "leaderworkerset.sigs.k8s.io/group-key"
SUB_GROUP_KEY_LABEL = "leaderworkerset.sigs.k8s.io/subgroup-key"
GROUP_KEY_LABELS = frozenset((JOB_KEY_LABEL, GROUP_KEY_LABEL, SUB_GROUP_KEY_LABEL))
"""The labels by which webhooks keep the pods of a Job or a group together, and those of others away."""

_Rule = TypeVar("_Rule", PodAffinityTerm, SpreadConstraint)
_POLICIES = ("Honor", "Ignore")


class Spread(Fields, frozen=True, omit_defaults=True):
    """One entry of `topologySpreadConstraints`, as it is written."""

    topology_key: str = ""
    max_skew: Int32 = 0
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: Int32 = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class _LabelKeys(NamedTuple):
    """A rule's `matchLabelKeys` and `mismatchLabelKeys`."""

    match: tuple[str, ...] = ()
    mismatch: tuple[str, ...] = ()


class PodRules(Struct, frozen=True, cache_hash=True):
    """A pod's rules, before its own labels are folded into their selectors."""

    unfolded: PodInfo = PodInfo()
    label_keys: tuple[_LabelKeys, ...] = ()
    """An entry for each affinity term, anti-affinity term and spread constraint. Empty if none has a key."""
    selected_keys: frozenset[str] = frozenset()
    """The keys of the pod labels that the rules read."""
    error: str = ""
    """Why the rules are malformed, or empty."""

    def of(self, labels: Mapping[str, str], terminating: bool = False) -> PodInfo:
        """Return the PodInfo of a pod with these labels."""
        info = self.unfolded
        rules = info.affinity, info.anti_affinity, info.spread
        if self.label_keys:
            keys = iter(self.label_keys)
            rules = (
                tuple(_folded(each, next(keys), labels) for each in info.affinity),
                tuple(_folded(each, next(keys), labels) for each in info.anti_affinity),
                tuple(_folded(each, next(keys), labels) for each in info.spread),
            )
        return PodInfo(tuple(sorted(labels.items())), *rules, info.host_ports, (), terminating)


def read_rules(
    affinity: Affinity, spread: Sequence[Spread], host_ports: tuple[HostPort, ...], field: str
) -> PodRules:
    """Read the rules in the pod spec at `field`."""
    near = list(_terms(affinity.pod_affinity, f"{field}.affinity.podAffinity"))
    apart = list(_terms(affinity.pod_anti_affinity, f"{field}.affinity.podAntiAffinity"))
    even = list(_spread(spread, f"{field}.topologySpreadConstraints"))
    every: tuple[tuple[PodAffinityTerm | SpreadConstraint, _LabelKeys], ...] = (*near, *apart, *even)
    folded = {key for _, keys in every for key in keys.match + keys.mismatch}
    return PodRules(
        PodInfo(
            affinity=tuple(term for term, _ in near),
            anti_affinity=tuple(term for term, _ in apart),
            spread=tuple(constraint for constraint, _ in even),
            host_ports=host_ports,
        ),
        tuple(keys for _, keys in every) if folded else (),
        frozenset(folded.union(each.key for rule, _ in every for each in rule.selector or ())),
    )


def read_host_ports(
    containers: Sequence[Container], init_containers: Sequence[Container], host_network: bool, field: str
) -> tuple[HostPort, ...]:
    found = []
    for name, listed in (("containers", containers), ("initContainers", init_containers)):
        for index, container in enumerate(listed):
            keeps_running = name == "containers" or container.restart_policy == "Always"
            for at, port in enumerate(container.ports if keeps_running else ()):
                if number := port.host_port or (host_network and port.container_port):
                    where = f"{field}.{name}[{index}].ports[{at}]"
                    protocol = one_of(port.protocol or "TCP", ("TCP", "UDP", "SCTP"), f"{where}.protocol")
                    with within(where):
                        found.append(HostPort(number, protocol, port.host_ip))
    return tuple(dict.fromkeys(found))


def preferences(affinity: Affinity, spread: Sequence[Spread]) -> Iterator[Constraint]:
    """Yield the rules that only score nodes, which the engine does not evaluate."""
    for name, rules in (
        ("pod affinity", affinity.pod_affinity),
        ("pod anti-affinity", affinity.pod_anti_affinity),
        ("node affinity", affinity.node_affinity),
    ):
        yield from soft(f"preferred {name}", rules.preferred_during_scheduling_ignored_during_execution)
    is_soft = any(each.when_unsatisfiable == "ScheduleAnyway" for each in spread)
    yield from soft("topology spread with ScheduleAnyway", is_soft)


def without_exclusive_terms(info: PodInfo, topology_key: str) -> PodInfo:
    """Remove the terms that a webhook adds for exclusive topology by this node label."""
    affinity = tuple(each for each in info.affinity if not _is_exclusive_term(each, topology_key, "In"))
    apart = tuple(each for each in info.anti_affinity if not _is_exclusive_term(each, topology_key, "NotIn"))
    return replace(info, affinity=affinity, anti_affinity=apart)


def _is_exclusive_term(term: PodAffinityTerm, topology_key: str, operator: str) -> bool:
    return term.topology_key == topology_key and any(
        each.key in GROUP_KEY_LABELS and each.operator == operator for each in term.selector or ()
    )


def _terms(rules: PodAffinity, field: str) -> Iterator[tuple[PodAffinityTerm, _LabelKeys]]:
    for index, term in enumerate(rules.required_during_scheduling_ignored_during_execution):
        where = f"{field}.requiredDuringSchedulingIgnoredDuringExecution[{index}]"
        keys = _LabelKeys(term.match_label_keys, term.mismatch_label_keys)
        found = PodAffinityTerm(
            _topology_key(term.topology_key, where),
            _pod_selector(term.label_selector, keys, where),
            term.namespaces,
            _selector(term.namespace_selector, f"{where}.namespaceSelector"),
        )
        yield found, keys


def _spread(constraints: Sequence[Spread], field: str) -> Iterator[tuple[SpreadConstraint, _LabelKeys]]:
    for index, each in enumerate(constraints):
        where = f"{field}[{index}]"
        when = one_of(
            each.when_unsatisfiable, ("DoNotSchedule", "ScheduleAnyway"), f"{where}.whenUnsatisfiable"
        )
        if when == "ScheduleAnyway":
            continue
        for name, number in (("maxSkew", each.max_skew), ("minDomains", each.min_domains)):
            if number < 1:
                raise InputError(f"{where}.{name}: must be at least 1")
        keys = _LabelKeys(each.match_label_keys)
        found = SpreadConstraint(
            _topology_key(each.topology_key, where),
            each.max_skew,
            _pod_selector(each.label_selector, keys, where),
            each.min_domains,
            one_of(each.node_affinity_policy, _POLICIES, f"{where}.nodeAffinityPolicy") == "Honor",
            one_of(each.node_taints_policy, _POLICIES, f"{where}.nodeTaintsPolicy") == "Honor",
        )
        yield found, keys


def _topology_key(key: str, field: str) -> str:
    if not key:
        raise InputError(f"{field}.topologyKey: is missing; name a node label")
    return key


def _pod_selector(selector: LabelSelector | None, keys: _LabelKeys, field: str) -> Term | None:
    if selector is None and any(keys):
        raise InputError(f"{field}.labelSelector: is missing, and label keys need one; try {{}}")
    return _selector(selector, f"{field}.labelSelector")


def _selector(selector: LabelSelector | None, field: str) -> Term | None:
    return None if selector is None else read_label_selector(selector, field)


def _folded(rule: _Rule, keys: _LabelKeys, labels: Mapping[str, str]) -> _Rule:
    """Add the pod's own labels to the selector, unless the API server has done so already."""
    given = rule.selector or ()
    wanted = (
        *(Requirement(key, "In", (labels[key],)) for key in keys.match if key in labels),
        *(Requirement(key, "NotIn", (labels[key],)) for key in keys.mismatch if key in labels),
    )
    added = tuple(each for each in wanted if each not in given)
    return replace(rule, selector=given + added) if added else rule
