"""Nodes, and the things other than workloads that take them up: unmanaged pods and TPU Slices."""

from msgspec import Struct

from slicewright.model.matching import Taint
from slicewright.model.pods import PodInfo
from slicewright.model.resources import Amounts
from slicewright.model.shape import Shape


class Node(Struct, frozen=True, gc=False):
    """A Kubernetes node.

    Never change its dictionaries after it is built, as several nodes may share them.
    """

    name: str
    labels: dict[str, str] = {}
    allocatable: dict[str, int] = {}
    """The amount of each resource. If `pods` is not listed, the node takes any number of pods."""
    taints: tuple[Taint, ...] = ()
    ready: bool = True
    cordoned: bool = False


class Occupant(Struct, frozen=True, gc=False):
    """A bound pod that takes up room but is never a victim.

    Examples are a DaemonSet's pod, a static pod, and a pod of another scheduler.
    """

    name: str
    """The pod's namespace/name."""
    node: str
    requests: Amounts = ()
    pod: PodInfo = PodInfo()


class Slice(Struct, frozen=True):
    """A GKE Slice object: TPU partitions that are wired into one interconnect."""

    name: str
    shape: Shape
    partition_ids: tuple[str, ...]
    ours: bool = True
    """Whether it is labelled as managed by Slicewright. No other Slice is ever deleted."""
    ready: bool = True
    """Whether it has formed and is not being deleted."""
    owner: str = ""
    """The workload that its used-by labels or owner annotations name, if any."""
