"""Reads a LeaderWorkerSet. Each group is one workload."""

from msgspec.structs import replace

from slicewright.manifests.kinds.apps import stateful_set_labels
from slicewright.manifests.kinds.base import (
    MAIN,
    PodPosition,
    PodSetSpec,
    Stopping,
    WorkloadKind,
    WorkloadSpec,
    first_index,
)
from slicewright.manifests.kinds.pod_controller import (
    Exclusive,
    NewPod,
    PodController,
    exclusive_key,
    hashed_name,
)
from slicewright.manifests.kinds.tpu_slices import in_one_slice, with_slice_size_check
from slicewright.manifests.objects import Meta
from slicewright.manifests.schema.base import Count, Fields, Manifest, optional_number
from slicewright.manifests.schema.pod_rules import GROUP_KEY_LABEL, SUB_GROUP_KEY_LABEL
from slicewright.manifests.schema.templates import PodTemplate, Template, read_template
from slicewright.manifests.schema.volumes import ClaimTemplate, ordinal_claims
from slicewright.model import InputError

_PREFIX = "leaderworkerset.sigs.k8s.io"
_EXCLUSIVE = f"{_PREFIX}/exclusive-topology"
_SUB_GROUP_EXCLUSIVE = f"{_PREFIX}/subgroup-exclusive-topology"
_SLICE_GROUP = "lws-super-slice-group"
_LIMITS_RESTARTS = Stopping(retry_risk="its LeaderWorkerSet counts an eviction against maxGroupRestarts")


class _SubGroups(Fields, frozen=True):
    sub_group_policy_type: str = "LeaderWorker"
    sub_group_size: Count = 0


class _Group(Fields, frozen=True):
    size: Count = 1
    leader_template: PodTemplate | None = None
    worker_template: PodTemplate = PodTemplate()
    sub_group_policy: _SubGroups | None = None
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


class _Controller(PodController, frozen=True, kw_only=True):
    first_index: int = 0
    sub_groups: Exclusive | None
    """How the pods divide into subgroups, which need not be exclusive."""

    def labels(self, pod: NewPod) -> dict[str, str]:
        index, group = self.first_index + pod.index, pod.gang.rpartition("-")[2]
        labels = {
            f"{_PREFIX}/name": pod.owner.name,
            f"{_PREFIX}/group-index": group,
            f"{_PREFIX}/worker-index": str(index),
            f"{_PREFIX}/template-revision-hash": pod.placeholder(),
            GROUP_KEY_LABEL: hashed_name(pod.owner.namespace, pod.gang),
        }
        if index:
            labels |= stateful_set_labels(pod.gang, index, pod.placeholder(group))
        else:
            labels |= stateful_set_labels(pod.owner.name, optional_number(group) or 0, pod.placeholder())
        if (parts := self.sub_groups) and (index or not parts.excludes_leader):
            part = str(max(0, index - parts.offset) // parts.size)
            labels |= {f"{_PREFIX}/subgroup-index": part, SUB_GROUP_KEY_LABEL: hashed_name(pod.gang, part)}
        return labels


def _controller(group: _Group, meta: Meta, field: str) -> _Controller:
    key = exclusive_key(meta.annotations, _EXCLUSIVE, "metadata")
    whole, parts = Exclusive(_EXCLUSIVE, key, GROUP_KEY_LABEL, group.size, spans_pod_sets=True), None
    if policy := group.sub_group_policy:
        if policy.sub_group_size < 1:
            raise InputError(f"{field}.subGroupPolicy.subGroupSize: must be at least 1")
        excludes_leader = policy.sub_group_policy_type == "LeaderExcluded"
        parts = Exclusive(
            _SUB_GROUP_EXCLUSIVE,
            exclusive_key(meta.annotations, _SUB_GROUP_EXCLUSIVE, "metadata"),
            SUB_GROUP_KEY_LABEL,
            policy.sub_group_size,
            offset=int(excludes_leader or (group.size - 1) % policy.sub_group_size == 0),
            excludes_leader=excludes_leader,
            spans_pod_sets=True,
        )
    return _Controller(
        exclusive=tuple(each for each in (whole, parts) if each and each.key), sub_groups=parts
    )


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
    controller = _controller(group, meta, field)
    pod_sets = tuple(
        replace(each, controller=replace(controller, first_index=at)) for at, each in enumerate(pod_sets)
    )
    return WorkloadSpec(
        pod_sets=pod_sets,
        replicas=manifest.spec.replicas,
        running=manifest.status.ready_replicas > 0,
        stopping=None if group.max_group_restarts is None else _LIMITS_RESTARTS,
        starts_in_stages=_EXCLUSIVE in meta.annotations or manifest.spec.startup_policy == "LeaderReady",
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
