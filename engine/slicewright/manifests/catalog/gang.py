"""The `GangObjects` type: a workload together with the Kubernetes objects that it is made of."""

from typing import NamedTuple

from msgspec import Struct

from slicewright.manifests.objects import Object
from slicewright.model import Workload


class SchedulerFilter(Struct, frozen=True):
    """The filter that says, by `schedulerName`, which pods are ours to schedule."""

    scheduler_names: frozenset[str] | None = None
    """Our scheduler names in a live cluster, where other pods only take up room. None accepts every pod."""

    def is_ours(self, scheduler: str) -> bool:
        return self.scheduler_names is None or scheduler in self.scheduler_names


class Member(NamedTuple):
    """One pod of a gang, with its pod set, its rank and its node."""

    pod: Object
    pod_set: str
    rank: int
    """The pod's index in its pod set. It is negative if the gang has no place for the pod."""
    node: str
    """The node that the pod is bound to, or empty."""


class GangObjects(Struct, frozen=True):
    """A workload together with its owner, its Kueue Workload and its pods."""

    name: str
    workload: Workload | None = None
    """The workload, or None while a pod group is incomplete or the Kueue Workload is inactive."""
    members: tuple[Member, ...] = ()
    """The gang's pods that have not ended."""
    owner: Object | None = None
    kueue: Object | None = None
    """The gang's Kueue Workload, if it has one."""
    suspended: bool = False
    kueue_admitted: bool = False

    @property
    def objects(self) -> list[Object]:
        return [*filter(None, (self.kueue, self.owner)), *(member.pod for member in self.members)]
