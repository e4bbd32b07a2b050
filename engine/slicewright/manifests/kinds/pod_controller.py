"""What an owner's controller and webhooks add to a pod template when they make a pod of it."""

import hashlib
from collections.abc import Callable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from slicewright.manifests.objects import Meta
from slicewright.manifests.schema.requests import Port
from slicewright.manifests.schema.templates import PodTemplate
from slicewright.model import InputError, Toleration


class NewPod(Struct, frozen=True):
    """A pod that is to be made."""

    owner: Meta
    gang: str
    """The name of its gang, without the namespace."""
    replica: int
    index: int
    """Its index within its replica, or within its pod set if that has no replicas."""
    priority: Callable[[], int]
    template_labels: Mapping[str, str]

    @property
    def owner_uid(self) -> str:
        return self.owner.uid or self.placeholder()

    def placeholder(self, *parts: object) -> str:
        """Return a stand-in for a uid or a hash, which only this owner's pods share."""
        return "_".join(map(str, ("new", self.owner.namespace, self.owner.name, *parts)))


class Exclusive(Struct, frozen=True):
    """Exclusive topology: each group of pods has one domain of a node label, and keeps other groups out."""

    annotation: str
    key: str
    label: str
    """The pod label that names the group. Any other pod that has it is kept out."""
    size: int
    """How many pods a group has."""
    offset: int = 0
    """How many pods come before the first full group. They join it, unless `excludes_leader`."""
    excludes_leader: bool = False
    spans_pod_sets: bool = False
    """Whether the groups run on through all the pod sets of the gang."""
    peer_label: str = ""
    """If set, the pods that are kept out are those of any namespace with the same value of this label."""


class PodController(Struct, frozen=True, kw_only=True):
    """What is added to the pods of one pod set. Each kind overrides the methods."""

    owner: Meta | None = None
    """The owner of the pod set, in a gang of several owners."""
    exclusive: tuple[Exclusive, ...] = ()
    tolerations: tuple[Toleration, ...] = ()

    def labels(self, pod: NewPod) -> dict[str, str]:
        """Return the labels. One that differs between pods must do so among the first two and the last."""
        return {}

    def node_selector(self, pod: NewPod) -> dict[str, str]:
        return {}

    @property
    def selector_keys(self) -> set[str]:
        """The node labels that it may add to a pod's node selector."""
        return {each.key for each in self.exclusive} if self.exclusive else set()


def exclusive_key(annotations: Mapping[str, str], annotation: str, field: str) -> str:
    """Return the node label that an annotation of exclusive topology names, or "" if there is none."""
    if (key := annotations.get(annotation)) is not None and key.split() != [key]:
        raise InputError(f"{field}.annotations[{annotation}]: {key[:80]!r} is no label; name a node label")
    return key or ""


def hashed_name(scope: str, name: str) -> str:
    """Return the key that JobSet and LeaderWorkerSet give to a group of pods."""
    return hashlib.sha1(f"{scope}/{name}".encode(), usedforsecurity=False).hexdigest()


def with_default_port(template: PodTemplate, name: str, number: int, container: str = "") -> PodTemplate:
    """Add a port to the container of this name, or else to the first, unless it has one named `name`."""
    containers = list(template.spec.containers)
    if not (template.spec.host_network and containers):
        return template  # The port is then not the node's.
    at = next((at for at, each in enumerate(containers) if each.name == container), 0)
    if all(each.name != name for each in containers[at].ports):
        ports = (*containers[at].ports, Port(name=name, container_port=number))
        containers[at] = replace(containers[at], ports=ports)
    return replace(template, spec=replace(template.spec, containers=tuple(containers)))
