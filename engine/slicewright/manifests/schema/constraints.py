"""The constraints that the engine does not evaluate, and those of them that several kinds can have."""

from collections.abc import Mapping
from typing import NamedTuple

from slicewright.manifests.schema.base import Fields
from slicewright.manifests.schema.group_labels import KOORDINATOR, VOLCANO

_KOORDINATOR_GROUPS = f"{KOORDINATOR}/groups"
_KOORDINATOR_TOPOLOGY = f"{KOORDINATOR}/network-topology-spec"
_KOORDINATOR_QUOTA = "quota.scheduling.koordinator.sh/name"
_VOLCANO_QUEUE = f"{VOLCANO}/queue-name"
_VOLCANO_TIER = "volcano.sh/network-topology-highest-tier"
_VOLCANO_MODE = "volcano.sh/network-topology-mode"
_ANNOTATIONS = frozenset((_KOORDINATOR_GROUPS, _KOORDINATOR_TOPOLOGY, _VOLCANO_TIER, _VOLCANO_QUEUE))


class Constraint(NamedTuple):
    """A constraint that the engine does not evaluate."""

    name: str
    is_hard: bool = True
    """Whether a scheduler may refuse to start the gang because of it."""


def hard(name: str, is_present: object = True) -> tuple[Constraint, ...]:
    return (Constraint(name),) if is_present else ()


def soft(name: str, is_present: object = True) -> tuple[Constraint, ...]:
    return (Constraint(name, is_hard=False),) if is_present else ()


class NetworkTopology(Fields, frozen=True):
    """Volcano's `networkTopology`."""

    mode: str = "hard"


class SubGroups(Fields, frozen=True):
    """A Volcano task's `partitionPolicy`, or an entry of a PodGroup's `subGroupPolicy`."""

    network_topology: NetworkTopology = NetworkTopology()


def volcano_topology(field: str, *topologies: NetworkTopology | None) -> tuple[Constraint, ...]:
    modes = {each.mode for each in topologies if each}
    return (Constraint(f"Volcano's {field}", is_hard=modes != {"soft"}),) if modes else ()


def volcano_queue(name: str) -> tuple[Constraint, ...]:
    return hard(f"Volcano's queue {name}", name not in ("", "default"))


def in_metadata(labels: Mapping[str, str], annotations: Mapping[str, str]) -> tuple[Constraint, ...]:
    """Return the rules of Volcano and Koordinator that an object's labels and annotations ask for."""
    if _KOORDINATOR_QUOTA not in labels and _ANNOTATIONS.isdisjoint(annotations):
        return ()
    found = hard(_KOORDINATOR_GROUPS, _KOORDINATOR_GROUPS in annotations)
    if (topology := annotations.get(_KOORDINATOR_TOPOLOGY)) is not None:
        is_hard = "MustGather" in topology or "podCountMultiple" in topology
        found += (Constraint(_KOORDINATOR_TOPOLOGY, is_hard),)
    if (quota := labels.get(_KOORDINATOR_QUOTA)) and quota != "koordinator-default-quota":
        found += hard(f"Koordinator's quota {quota}")
    if _VOLCANO_TIER in annotations:
        mode = annotations.get(_VOLCANO_MODE, "hard").lower()
        found += volcano_topology("networkTopology", NetworkTopology(mode=mode))
    if queue := annotations.get(_VOLCANO_QUEUE):
        found += volcano_queue(queue)
    return found
