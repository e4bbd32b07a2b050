"""Kubernetes' own Job."""

from msgspec.structs import replace

from slicewright.manifests.kinds.base import MAIN, Blueprint, Role, Seat, WorkloadKind, index_at
from slicewright.manifests.kinds.tpu_slices import filling_one_slice
from slicewright.manifests.names import KUEUE
from slicewright.manifests.objects import Meta
from slicewright.manifests.schema.base import Conditions, Count, Fields, Manifest, whole_number
from slicewright.manifests.schema.templates import PodTemplate, read_template
from slicewright.model import InputError

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_MIN_PARALLELISM = f"{KUEUE}/job-min-parallelism"


class JobSpec(Fields, frozen=True):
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


def job_role(name: str, spec: JobSpec, field: str, replicas: int = 1) -> Role:
    """The pods of `replicas` Jobs. On TPU slices, each Job fills exactly one."""
    template = read_template(spec.template, f"{field}.template")
    completions = spec.parallelism if spec.completions is None else spec.completions
    pods = min(spec.parallelism, completions)
    culprit = "parallelism" if pods == spec.parallelism else "completions"
    template = filling_one_slice(template, pods, f"{field}.{culprit}")
    return Role(name, replicas * pods, template, pods_per_replica=pods, completions=replicas * completions)


def _read(manifest: _Job, meta: Meta) -> Blueprint:
    spec, status = manifest.spec, manifest.status
    role = replace(job_role(MAIN, spec, "spec"), succeeded=status.succeeded)
    if _MIN_PARALLELISM in meta.annotations:
        field = f"metadata.annotations[{_MIN_PARALLELISM}]"
        least = whole_number(meta.annotations[_MIN_PARALLELISM], field, least=1)
        if least > spec.parallelism:
            raise InputError(f"{field}: {least} must be at most spec.parallelism, {spec.parallelism}")
        role = replace(role, min_count=least)
    return Blueprint(
        roles=(role,),
        suspended=spec.suspend,
        finished=status.find("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget") is not None,
        running=status.ready > 0,
        max_run_seconds=spec.active_deadline_seconds,
    )


def _seat(pod: Meta) -> Seat:
    return Seat(MAIN, index_at(pod, COMPLETION_INDEX))


KINDS = (WorkloadKind(group="batch", name="Job", schema=_Job, read=_read, seat=_seat),)
