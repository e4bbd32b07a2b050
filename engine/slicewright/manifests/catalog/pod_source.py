"""The `PodSource` type, and the interface of what adds constraints to a pod."""

from collections.abc import Callable
from typing import NamedTuple

from slicewright.manifests.catalog.lookup import ObjectLookup
from slicewright.manifests.catalog.sources import GangSources
from slicewright.manifests.kinds.base import PodSetSpec
from slicewright.manifests.objects import Object
from slicewright.manifests.schema.templates import Template
from slicewright.model import PodInfo


class PodSource(NamedTuple):
    """What is known of one pod, which may not exist yet."""

    template: Template
    """The Pod's own, or else its pod set's."""
    pod: Object | None
    gang: GangSources | None = None
    """None for a pod that only takes up room. It then has no pod set and no rank either."""
    pod_set: PodSetSpec | None = None
    rank: int = 0
    is_running: bool = True
    """Whether its gang has started."""


class Addition(NamedTuple):
    """A source of labels and constraints other than the pod's own fields."""

    applies: Callable[[Template], object]
    """A quick test. `read` is called for each pod whose template passes it."""
    read: Callable[[PodSource, ObjectLookup], PodInfo]
    """Returns what to add. An InputError makes a pending gang invalid, and adds nothing to a started one."""
    differs: Callable[[Template], object] = bool
    """Whether the pods that a template has yet to make may each get something else. If not, one is read."""
