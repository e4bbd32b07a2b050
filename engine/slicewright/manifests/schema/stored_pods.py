"""The schema in which the state annotation keeps the labels, constraints and quota charges of pods.

A pod template cannot hold them: it has no ranks, and names a volume but not the nodes that it allows.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar

import msgspec
from msgspec.structs import replace

from slicewright.manifests.schema.base import Count, Fields
from slicewright.manifests.schema.versioned import decode_versioned, encode_versioned
from slicewright.model import Layer, PodInfo, PodSet, QuotaCharge, amounts
from slicewright.model.matching import Operator
from slicewright.model.resources import MAX_QUANTITY

_Positive: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
_Converted = TypeVar("_Converted")


class _Requirement(Fields, frozen=True, omit_defaults=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()


_Term: TypeAlias = tuple[_Requirement, ...]


class _AffinityTerm(Fields, frozen=True, omit_defaults=True):
    topology_key: str
    selector: _Term | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: _Term | None = None


class _Spread(Fields, frozen=True, omit_defaults=True):
    topology_key: str
    max_skew: _Positive = 1
    selector: _Term | None = None
    min_domains: _Positive = 1
    honors_node_affinity: bool = True
    honors_taints: bool = False


class _HostPort(Fields, frozen=True, omit_defaults=True):
    port: Annotated[int, msgspec.Meta(ge=1, le=2**16 - 1)]
    protocol: Literal["TCP", "UDP", "SCTP"]
    host_ip: str = ""


class _Constraints(Fields, frozen=True, omit_defaults=True):
    """All of a PodInfo but its labels."""

    affinity: tuple[_AffinityTerm, ...] = ()
    anti_affinity: tuple[_AffinityTerm, ...] = ()
    spread: tuple[_Spread, ...] = ()
    host_ports: tuple[_HostPort, ...] = ()
    node_selectors: tuple[tuple[_Term, ...], ...] = ()
    terminating: bool = False


class _Pod(Fields, frozen=True, omit_defaults=True):
    labels: dict[str, str] = {}
    constraints: Count = 0
    """An index into its pod set's constraints."""


class _Layer(Fields, frozen=True):
    level: str
    size: _Positive


class StoredPods(Fields, frozen=True, omit_defaults=True):
    """A pod set's `pods`, `exclusive` and `claimed`. What its ranks have in common is stored once."""

    labels: dict[str, str] = {}
    constraints: tuple[_Constraints, ...] = ()
    pods: tuple[_Pod, ...] = ()
    exclusive: _Layer | None = None
    claimed: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if any(pod.constraints >= len(self.constraints) for pod in self.pods):
            raise ValueError("a pod names constraints that are not listed")

    @classmethod
    def of(
        cls, pods: Sequence[PodInfo], exclusive: Layer | None = None, claimed: tuple[str, ...] = ()
    ) -> Self:
        common = set(pods[0].labels).intersection(*(pod.labels for pod in pods)) if pods else set()
        indexes: dict[PodInfo, int] = {}
        ranks = tuple(
            _Pod(
                {key: value for key, value in pod.labels if (key, value) not in common},
                indexes.setdefault(replace(pod, labels=()), len(indexes)),
            )
            for pod in pods
        )
        constraints = tuple(_convert(each, _Constraints) for each in indexes)
        return cls(
            dict(sorted(common)),
            constraints,
            ranks,
            _convert(exclusive, _Layer) if exclusive else None,
            claimed,
        )

    def infos(self) -> tuple[PodInfo, ...]:
        unlabelled = [_convert(each, PodInfo) for each in self.constraints]
        return tuple(
            replace(unlabelled[pod.constraints], labels=tuple(sorted((self.labels | pod.labels).items())))
            for pod in self.pods
        )

    def restore(self, pod_set: PodSet) -> PodSet:
        exclusive = _convert(self.exclusive, Layer) if self.exclusive else None
        return replace(pod_set, pods=self.infos(), exclusive=exclusive, claimed=self.claimed)


class StoredCharge(Fields, frozen=True, omit_defaults=True):
    """One entry of a workload's `quota_charges`."""

    pod_set: str
    usage: dict[str, Annotated[int, msgspec.Meta(ge=0, le=MAX_QUANTITY)]] = {}
    created: Count = 0
    scopes: dict[str, str] = {}
    unset: tuple[str, ...] = ()

    @classmethod
    def of(cls, charge: QuotaCharge) -> Self:
        return cls(charge.pod_set, dict(charge.usage), charge.created, dict(charge.scopes), charge.unset)

    def charge(self) -> QuotaCharge:
        scopes = tuple(sorted(self.scopes.items()))
        return QuotaCharge(self.pod_set, amounts(self.usage), self.created, scopes, self.unset)


def encode_occupant(pod: PodInfo) -> str:
    """Return the value of the state annotation for a pod that only takes up room."""
    return encode_versioned(StoredPods.of((pod,)))


def decode_occupant(text: str) -> PodInfo:
    return next(iter(decode_versioned(text, StoredPods).infos()), PodInfo())


def _convert(value: Any, kind: type[_Converted]) -> _Converted:
    """Copy between a struct of the model and its schema, by the names of their fields."""
    return msgspec.convert(value, kind, from_attributes=True)
