"""Reads Kubeflow's PyTorchJob and MPIJob."""

from collections.abc import Mapping

from slicewright.manifests.kinds.base import (
    PodPosition,
    PodSetSpec,
    Stopping,
    WorkloadKind,
    WorkloadSpec,
    first_index,
    label_or_annotation,
)
from slicewright.manifests.kinds.tpu_slices import in_one_slice, pods_per_slice
from slicewright.manifests.objects import Meta
from slicewright.manifests.schema.base import Conditions, Count, Fields, Manifest, Switch, one_of
from slicewright.manifests.schema.constraints import (
    volcano_queue,
)
from slicewright.manifests.schema.templates import PodTemplate, read_template
from slicewright.model import InputError

_PREFIX = "training.kubeflow.org"
_SLICE_GROUP = "slice"
_SWITCH = Switch(("spec", "runPolicy", "suspend"))


class _Replicas(Fields, frozen=True):
    replicas: Count = 1
    template: PodTemplate = PodTemplate()


class _SchedulingPolicy(Fields, frozen=True):
    priority_class: str = ""
    queue: str = ""


class _RunPolicy(Fields, frozen=True):
    suspend: bool = False
    active_deadline_seconds: int | None = None
    scheduling_policy: _SchedulingPolicy = _SchedulingPolicy()


class _Spec(Fields, frozen=True):
    pytorch_replica_specs: dict[str, _Replicas] = {}
    mpi_replica_specs: dict[str, _Replicas] = {}
    run_policy: _RunPolicy = _RunPolicy()
    launcher_creation_policy: str = ""


class _TrainingJob(Manifest, frozen=True):
    spec: _Spec = _Spec()
    status: Conditions = Conditions()


def _pytorch(manifest: _TrainingJob, _: Meta) -> WorkloadSpec:
    return _read(
        manifest, manifest.spec.pytorch_replica_specs, ("Master", "Worker"), "spec.pytorchReplicaSpecs"
    )


def _mpi(manifest: _TrainingJob, _: Meta) -> WorkloadSpec:
    return _read(manifest, manifest.spec.mpi_replica_specs, ("Launcher", "Worker"), "spec.mpiReplicaSpecs")


def _read(
    manifest: _TrainingJob, specs: Mapping[str, _Replicas], names: tuple[str, ...], field: str
) -> WorkloadSpec:
    if not specs:
        raise InputError(f"{field}: is missing or empty; give {' or '.join(names)}")
    for name in specs:
        one_of(name, names, field)
    policy = manifest.spec.run_policy
    pod_sets = tuple(
        PodSetSpec(name.lower(), spec.replicas, read_template(spec.template, f"{field}.{name}.template"))
        for name in names
        if (spec := specs.get(name))
    )
    if len(pod_sets) == 2 and _joins_its_workers(*pod_sets):
        pod_sets = in_one_slice(_SLICE_GROUP, *pod_sets)
    return WorkloadSpec(
        pod_sets=pod_sets,
        suspended=policy.suspend,
        finished=manifest.status.find("Succeeded", "Failed") is not None,
        finished_at=manifest.status.since("Succeeded", "Failed"),
        running=manifest.status.find("Running") is not None,
        starts_in_stages=manifest.spec.launcher_creation_policy == "WaitForWorkersReady",
        priority_class=policy.scheduling_policy.priority_class,
        max_run_seconds=policy.active_deadline_seconds,
        unevaluated=volcano_queue(policy.scheduling_policy.queue),
    )


def _joins_its_workers(first: PodSetSpec, workers: PodSetSpec) -> bool:
    """Whether the master is rank 0 of its workers' slice: it asks for that slice, and cannot fill one."""
    asked = first.template.slice
    is_alike = asked is not None and asked == workers.template.slice
    return is_alike and first.count == 1 and pods_per_slice(first.template) != 1


def _position(pod: Meta) -> PodPosition:
    pod_set = label_or_annotation(pod, f"{_PREFIX}/replica-type") or label_or_annotation(
        pod, f"{_PREFIX}/job-role"
    )
    return PodPosition(pod_set.lower(), first_index(pod, f"{_PREFIX}/replica-index"))


KINDS = (
    WorkloadKind(
        group="kubeflow.org",
        name="PyTorchJob",
        switch=_SWITCH,
        stopping=Stopping(True, "its PyTorchJob counts an evicted pod as a failure"),
        schema=_TrainingJob,
        read=_pytorch,
        position_of=_position,
    ),
    WorkloadKind(
        group="kubeflow.org",
        name="MPIJob",
        versions=("v2beta1", "v1"),
        switch=_SWITCH,
        stopping=Stopping(True, "an eviction fails the launcher of its MPIJob"),
        schema=_TrainingJob,
        read=_mpi,
        position_of=_position,
    ),
)
