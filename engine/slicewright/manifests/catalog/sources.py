"""The `GangSources` type: the Kubernetes objects that one gang is built from."""

from dataclasses import dataclass, field

from slicewright.manifests.catalog.merged_owners import MergedOwners
from slicewright.manifests.catalog.owner_trees import unknown_owner_of
from slicewright.manifests.kinds.base import WorkloadKind
from slicewright.manifests.objects import Key, Object


@dataclass(slots=True)
class GangSources:
    """The Kubernetes objects that one gang is built from."""

    root: Key
    name: str
    kind: WorkloadKind | None = None
    owner: Object | None = None
    """The object that defines the gang's pod sets."""
    parent: Object | None = None
    """The Deployment or LeaderWorkerSet that the gang is a replica of. It gives the gang labels."""
    kueue: Object | None = None
    """The gang's Kueue Workload."""
    group: Object | None = None
    """The gang's PodGroup."""
    pods: list[Object] = field(default_factory=list)
    merged: MergedOwners | None = None
    """The merged owners of a pod group. It is set instead of `owner`."""
    trees: list["GangSources"] = field(default_factory=list)
    """The owner trees that were merged."""

    @property
    def owners(self) -> list[Object]:
        return list(self.merged.owners if self.merged else filter(None, [self.owner or self.parent]))

    @property
    def objects(self) -> list[Object]:
        """The objects whose labels and annotations apply to the gang, highest precedence first."""
        return list(filter(None, (self.kueue, *self.owners, self.group, *self.pods[:1])))

    @property
    def unknown_owner(self) -> Key | None:
        """The owner of a kind that we do not read, if it is all that makes these pods a gang."""
        is_unknown = self.kueue is None and any(unknown_owner_of(pod) == self.root for pod in self.pods[:1])
        return self.root if is_unknown else None
