"""What the rules between pods need to know of a pod: its labels, affinity, spread and host ports."""

from typing import Literal, TypeAlias

from msgspec import Struct

from slicewright.model.errors import InputError
from slicewright.model.matching import Term

Labels: TypeAlias = tuple[tuple[str, str], ...]
"""Hashable (key, value) pairs, sorted by key."""


class PodAffinityTerm(Struct, frozen=True, cache_hash=True):
    """A required term of pod affinity or anti-affinity: some pods, and the domains that they run in."""

    topology_key: str
    """The node label whose values are the domains.

    `metadata.name` makes each node a domain, and an empty key makes the whole cluster one. A node without
    `kubernetes.io/hostname` is taken to have its name there.
    """
    selector: Term | None = None
    """The labels of the pods, with any `matchLabelKeys` folded in. None selects no pod, and () every pod."""
    namespaces: tuple[str, ...] = ()
    namespace_selector: Term | None = None
    """Selects further namespaces. With neither this nor `namespaces`, the term covers its own pod's."""

    def __post_init__(self) -> None:
        _check_label_selector((*(self.selector or ()), *(self.namespace_selector or ())))


class SpreadConstraint(Struct, frozen=True, cache_hash=True):
    """A topology spread constraint with `whenUnsatisfiable: DoNotSchedule`."""

    topology_key: str
    max_skew: int = 1
    selector: Term | None = None
    """The labels of the pods that count, with any `matchLabelKeys` folded in.

    With None or (), no running pod counts.
    """
    min_domains: int = 1
    honors_node_affinity: bool = True
    honors_taints: bool = False

    def __post_init__(self) -> None:
        if not (0 < self.max_skew < 2**31 and 0 < self.min_domains < 2**31):
            raise InputError(f"spread over {self.topology_key}: maxSkew and minDomains must be 1 to 2^31 - 1")
        _check_label_selector(self.selector or ())


class HostPort(Struct, frozen=True):
    """A port that a pod takes on its node."""

    port: int
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"
    host_ip: str = ""
    """The address that it listens on. Empty and 0.0.0.0 mean every address."""

    def __post_init__(self) -> None:
        if not 0 < self.port < 2**16:
            raise InputError(f"host port {self.port} is not between 1 and 65535")


class PodInfo(Struct, frozen=True, cache_hash=True):
    """One pod's labels and its hard constraints, other than its requests and its NodeFilter."""

    labels: Labels = ()
    affinity: tuple[PodAffinityTerm, ...] = ()
    """A pod counts for these only if it matches all of them."""
    anti_affinity: tuple[PodAffinityTerm, ...] = ()
    """These also keep the pods that they select away from this one once it runs."""
    spread: tuple[SpreadConstraint, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    node_selectors: tuple[tuple[Term, ...], ...] = ()
    """The node selectors of its volumes and devices. A node must match one term of each.

    As in a NodeFilter, an empty term or an empty selector matches no node.
    """
    terminating: bool = False
    """Whether it is being deleted. It then still counts for affinity and ports, but not for spread."""

    @property
    def is_constrained(self) -> bool:
        """Whether it has a constraint of its own."""
        return bool(
            self.affinity or self.anti_affinity or self.spread or self.host_ports or self.node_selectors
        )


def _check_label_selector(selector: Term) -> None:
    for each in selector:
        if each.operator in ("Gt", "Lt"):
            raise InputError(f"{each.key}: only a node selector may use {each.operator}; use In or NotIn")
