"""Reads a RayService. Each of its RayClusters is a gang, and it has two during an upgrade."""

from msgspec.structs import replace

from slicewright.manifests.kinds.ray import ClusterSpec, read_cluster
from slicewright.manifests.kinds.wrappers import Wrapper, WrapperKind, child_of
from slicewright.manifests.objects import Key, Meta
from slicewright.manifests.schema.base import Fields, Manifest, Metadata
from slicewright.model import InputError


class _Spec(Fields, frozen=True):
    ray_cluster_config: ClusterSpec | None = None
    suspend: bool = False


class _ClusterStatus(Fields, frozen=True):
    ray_cluster_name: str = ""


class _Status(Fields, frozen=True):
    active_service_status: _ClusterStatus = _ClusterStatus()
    pending_service_status: _ClusterStatus = _ClusterStatus()


class _RayService(Manifest, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _read(manifest: _RayService, meta: Meta) -> Wrapper:
    if (config := manifest.spec.ray_cluster_config) is None:
        raise InputError("spec.rayClusterConfig: is missing; describe the cluster")
    spec, status = read_cluster(config, "spec.rayClusterConfig"), manifest.status
    active, pending = status.active_service_status, status.pending_service_status
    names = dict.fromkeys(filter(None, (active.ray_cluster_name, pending.ray_cluster_name))) or [meta.name]
    key = Key(RAY_SERVICE.group, RAY_SERVICE.name, meta.namespace, meta.name)
    clusters = (child_of(key, meta, key.group, "RayCluster", Metadata(name=name)) for name in names)
    return Wrapper(
        children=tuple(replace(each, body=spec) for each in clusters),
        suspended=manifest.spec.suspend,
        running=bool(active.ray_cluster_name),
    )


# It has no switch, as most releases of KubeRay drop `spec.suspend`. Evicting its pods spends no retry.
RAY_SERVICE = WrapperKind(group="ray.io", name="RayService", schema=_RayService, read=_read)
