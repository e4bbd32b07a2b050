"""Pods that use every field of the model, for the tests of what is sent and stored."""

from msgspec.structs import replace

from slicewright.model import HostPort, PodAffinityTerm, PodInfo, QuotaCharge, Requirement, SpreadConstraint
from slicewright.model.matching import NODE_NAME_FIELD

_SELECTOR = (Requirement("role", "NotIn", ("a", "b")), Requirement("app", "Exists"))

POD = PodInfo(
    labels=(("app", "train"), ("empty", "")),
    affinity=(PodAffinityTerm("rack", _SELECTOR, ("x", "y")), PodAffinityTerm("zone", (), (), ())),
    anti_affinity=(PodAffinityTerm("", _SELECTOR, (), _SELECTOR), PodAffinityTerm(NODE_NAME_FIELD)),
    spread=(SpreadConstraint("zone"), SpreadConstraint("rack", 2, _SELECTOR, 3, False, True)),
    host_ports=(HostPort(80), HostPort(53, "UDP", "10.0.0.1")),
    node_selectors=((), ((),), ((Requirement("gen", "Gt", ("3",)),), (Requirement("zone", "In", ("a",)),))),
    terminating=True,
)
RANKS = (POD, PodInfo(labels=(("app", "train"),)), replace(POD, labels=(("app", "train"), ("rank", "2"))))
CHARGE = QuotaCharge("main", (("limits.cpu", 500), ("pods", 1)), 1, (("PriorityClass", "high"),), ("memory",))
