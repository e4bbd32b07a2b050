"""Reads a LeaderWorkerSet. Each group is one workload."""

from slicewright.manifests.kinds.base import (
    MAIN,
    PodPosition,
    PodSetSpec,
    Stopping,
    WorkloadKind,
    WorkloadSpec,
    first_index,
)
from slicewright.manifests.kinds.tpu_slices import exclusive_topology, in_one_slice, with_slice_size_check
from slicewright.manifests.objects import Meta
from slicewright.manifests.schema.base import Count, Fields, Manifest
from slicewright.manifests.schema.constraints import (
    Constraint,
)
from slicewright.manifests.schema.templates import PodTemplate, Template, read_template
from slicewright.manifests.schema.volumes import ClaimTemplate, ordinal_claims
from slicewright.model import InputError

_PREFIX = "leaderworkerset.sigs.k8s.io"
_EXCLUSIVE = f"{_PREFIX}/exclusive-topology"
_SUB_GROUP_EXCLUSIVE = f"{_PREFIX}/subgroup-exclusive-topology"
_SLICE_GROUP = "lws-super-slice-group"
_LIMITS_RESTARTS = Stopping(retry_risk="its LeaderWorkerSet counts an eviction against maxGroupRestarts")


class _Group(Fields, frozen=True):
    size: Count = 1
    leader_template: PodTemplate | None = None
    worker_template: PodTemplate = PodTemplate()
    sub_group_policy: Fields | None = None
    volume_claim_templates: tuple[ClaimTemplate, ...] = ()
    max_group_restarts: Count | None = None


class _Spec(Fields, frozen=True):
    replicas: Count = 1
    startup_policy: str = ""
    leader_worker_template: _Group = _Group()


class _Status(Fields, frozen=True):
    ready_replicas: Count = 0


class _LeaderWorkerSet(Manifest, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _read(manifest: _LeaderWorkerSet, meta: Meta) -> WorkloadSpec:
    group, field = manifest.spec.leader_worker_template, "spec.leaderWorkerTemplate"
    if group.size < 1:
        raise InputError(f"{field}.size: must be at least 1, as it includes the leader")
    worker = _template(group, group.worker_template, "workerTemplate", int(group.leader_template is not None))
    pod_sets: tuple[PodSetSpec, ...] = (
        PodSetSpec(MAIN, group.size, with_slice_size_check(worker, group.size, f"{field}.size")),
    )
    if group.leader_template is not None:
        leader = _template(group, group.leader_template, "leaderTemplate", 0)
        pod_sets = (PodSetSpec("leader", 1, leader), PodSetSpec("worker", group.size - 1, worker))
        if leader.slice and worker.slice:
            pod_sets = in_one_slice(_SLICE_GROUP, *pod_sets)
    unevaluated = exclusive_topology(_EXCLUSIVE, meta.annotations.get(_EXCLUSIVE), worker)
    if group.sub_group_policy:
        unevaluated += (Constraint("subGroupPolicy", is_hard=_SUB_GROUP_EXCLUSIVE in meta.annotations),)
    return WorkloadSpec(
        pod_sets=pod_sets,
        replicas=manifest.spec.replicas,
        running=manifest.status.ready_replicas > 0,
        stopping=None if group.max_group_restarts is None else _LIMITS_RESTARTS,
        starts_in_stages=_EXCLUSIVE in meta.annotations or manifest.spec.startup_policy == "LeaderReady",
        unevaluated=unevaluated,
    )


def _template(group: _Group, template: PodTemplate, name: str, first_ordinal: int) -> Template:
    field = "spec.leaderWorkerTemplate"
    claims = ordinal_claims(group.volume_claim_templates, f"{field}.volumeClaimTemplates", first_ordinal)
    return read_template(template.without_volumes(claims), f"{field}.{name}").with_volumes(claims)


def _position(pod: Meta) -> PodPosition:
    index = first_index(pod, f"{_PREFIX}/worker-index")
    return PodPosition("leader" if index == 0 else "worker", index)


def _group_of(pod: Meta) -> str:
    name, index = pod.labels.get(f"{_PREFIX}/name"), first_index(pod, f"{_PREFIX}/group-index")
    return f"{name}-{index}" if name and index is not None else pod.name


KINDS = (
    WorkloadKind(
        group="leaderworkerset.x-k8s.io",
        name="LeaderWorkerSet",
        stopping=Stopping(),
        schema=_LeaderWorkerSet,
        read=_read,
        position_of=_position,
        name_label=f"{_PREFIX}/name",
        replica_of=_group_of,
    ),
)
