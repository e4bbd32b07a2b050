"""Reads Kubernetes' own Job."""

from msgspec.structs import replace

from slicewright.manifests.kinds.base import (
    MAIN,
    PodPosition,
    PodSetSpec,
    WorkloadKind,
    WorkloadSpec,
    first_index,
)
from slicewright.manifests.kinds.tpu_slices import with_slice_size_check
from slicewright.manifests.names import KUEUE
from slicewright.manifests.objects import Meta
from slicewright.manifests.schema.base import Conditions, Count, Fields, Manifest, whole_number
from slicewright.manifests.schema.templates import PodTemplate, read_template
from slicewright.model import InputError

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_MIN_PARALLELISM = f"{KUEUE}/job-min-parallelism"


class JobSpec(Fields, frozen=True):
    """The `spec` of a Job, or of a JobSet's job template."""

    parallelism: Count = 1
    completions: Count | None = None
    suspend: bool = False
    active_deadline_seconds: int | None = None
    template: PodTemplate = PodTemplate()


class _Status(Conditions, frozen=True):
    succeeded: Count = 0
    ready: Count = 0


class _Job(Manifest, frozen=True):
    spec: JobSpec = JobSpec()
    status: _Status = _Status()


def job_pod_set(name: str, spec: JobSpec, field: str, replicas: int = 1) -> PodSetSpec:
    """Return the pod set of `replicas` identical Jobs. On TPU slices, each must fill exactly one slice."""
    template = read_template(spec.template, f"{field}.template")
    completions = spec.parallelism if spec.completions is None else spec.completions
    pods = min(spec.parallelism, completions)
    limiting_field = "parallelism" if pods == spec.parallelism else "completions"
    template = with_slice_size_check(template, pods, f"{field}.{limiting_field}")
    return PodSetSpec(
        name, replicas * pods, template, pods_per_replica=pods, completions=replicas * completions
    )


def _read(manifest: _Job, meta: Meta) -> WorkloadSpec:
    spec, status = manifest.spec, manifest.status
    pod_set = replace(job_pod_set(MAIN, spec, "spec"), succeeded=status.succeeded)
    if _MIN_PARALLELISM in meta.annotations:
        field = f"metadata.annotations[{_MIN_PARALLELISM}]"
        least = whole_number(meta.annotations[_MIN_PARALLELISM], field, least=1)
        if least > spec.parallelism:
            raise InputError(f"{field}: {least} must be at most spec.parallelism, {spec.parallelism}")
        pod_set = replace(pod_set, min_count=least)
    return WorkloadSpec(
        pod_sets=(pod_set,),
        suspended=spec.suspend,
        finished=status.find("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget") is not None,
        running=status.ready > 0,
        max_run_seconds=spec.active_deadline_seconds,
    )


def _position(pod: Meta) -> PodPosition:
    return PodPosition(MAIN, first_index(pod, COMPLETION_INDEX))


KINDS = (WorkloadKind(group="batch", name="Job", schema=_Job, read=_read, position_of=_position),)
