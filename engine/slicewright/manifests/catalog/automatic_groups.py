"""The PodGroup that Volcano makes for each owner whose pods name none."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from slicewright.manifests.catalog.sources import GangSources
from slicewright.manifests.objects import Object
from slicewright.manifests.schema.base import optional_number
from slicewright.manifests.schema.group_labels import MIN_MEMBER_ANNOTATION, is_automatic
from slicewright.manifests.schema.pods import PodGroup

_ANNOTATED_KINDS = {("apps", "Deployment"), ("apps", "StatefulSet"), ("batch", "Job")}


def announced_group(owner: Object | None) -> Object | None:
    """Return the PodGroup that an owner's annotation asks for, under that owner's name."""
    if owner is None or owner.key[:2] not in _ANNOTATED_KINDS:
        return None
    size = optional_number(owner.meta.annotations.get(MIN_MEMBER_ANNOTATION))
    return replace(owner, body=PodGroup(size, {}, "", ())) if size else None


def replica_set_gangs(deployment: GangSources, objects: Sequence[Object]) -> Iterator[GangSources]:
    """Yield a gang for each of a Deployment's ReplicaSets whose PodGroup needs several pods."""
    for group in sorted(objects, key=lambda each: each.key):
        if isinstance(group.body, PodGroup) and is_automatic(group.key.name) and group.body.min_members > 1:
            owner = group.meta.owner
            if owner and (pods := [pod for pod in deployment.pods if pod.meta.owner == owner]):
                yield GangSources(
                    deployment.root, owner.name, parent=deployment.owner, group=group, pods=pods
                )
