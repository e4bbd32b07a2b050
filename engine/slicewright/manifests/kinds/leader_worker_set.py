"""LeaderWorkerSet: one workload for each group."""

from slicewright.manifests.kinds.base import MAIN, Blueprint, Role, Seat, WorkloadKind, index_at, present
from slicewright.manifests.kinds.tpu_slices import filling_one_slice, in_one_slice
from slicewright.manifests.objects import Meta
from slicewright.manifests.schema.base import Count, Fields, Manifest
from slicewright.manifests.schema.templates import PodTemplate, read_template
from slicewright.model import InputError

_PREFIX = "leaderworkerset.sigs.k8s.io"
_EXCLUSIVE = f"{_PREFIX}/exclusive-topology"
_SLICE_GROUP = "lws-super-slice-group"


class _Group(Fields, frozen=True):
    size: Count = 1
    leader_template: PodTemplate | None = None
    worker_template: PodTemplate = PodTemplate()
    sub_group_policy: Fields | None = None


class _Spec(Fields, frozen=True):
    replicas: Count = 1
    leader_worker_template: _Group = _Group()


class _Status(Fields, frozen=True):
    ready_replicas: Count = 0


class _LeaderWorkerSet(Manifest, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _read(manifest: _LeaderWorkerSet, meta: Meta) -> Blueprint:
    group, field = manifest.spec.leader_worker_template, "spec.leaderWorkerTemplate"
    if group.size < 1:
        raise InputError(f"{field}.size: must be at least 1, as it includes the leader")
    worker = read_template(group.worker_template, f"{field}.workerTemplate")
    roles: tuple[Role, ...] = (
        Role(MAIN, group.size, filling_one_slice(worker, group.size, f"{field}.size")),
    )
    if group.leader_template is not None:
        leader = read_template(group.leader_template, f"{field}.leaderTemplate")
        roles = (Role("leader", 1, leader), Role("worker", group.size - 1, worker))
        if leader.slice and worker.slice:
            roles = in_one_slice(_SLICE_GROUP, *roles)
    is_exclusive = _EXCLUSIVE in meta.annotations and not worker.slice
    return Blueprint(
        roles=roles,
        replicas=manifest.spec.replicas,
        running=manifest.status.ready_replicas > 0,
        unevaluated=present({_EXCLUSIVE: is_exclusive, "subGroupPolicy": group.sub_group_policy}),
    )


def _seat(pod: Meta) -> Seat:
    index = index_at(pod, f"{_PREFIX}/worker-index")
    return Seat("leader" if index == 0 else "worker", index)


def _group_of(pod: Meta) -> str:
    name, index = pod.labels.get(f"{_PREFIX}/name"), index_at(pod, f"{_PREFIX}/group-index")
    return f"{name}-{index}" if name and index is not None else pod.name


KINDS = (
    WorkloadKind(
        group="leaderworkerset.x-k8s.io",
        name="LeaderWorkerSet",
        schema=_LeaderWorkerSet,
        read=_read,
        seat=_seat,
        name_label=f"{_PREFIX}/name",
        replica_of=_group_of,
    ),
)
