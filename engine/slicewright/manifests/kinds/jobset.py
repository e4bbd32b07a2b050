"""Reads a JobSet. Each entry of `replicatedJobs`, with all its replicas, is one pod set."""

from slicewright.manifests.kinds.base import (
    PodPosition,
    Stopping,
    WorkloadKind,
    WorkloadSpec,
    first_index,
    label_or_annotation,
)
from slicewright.manifests.kinds.job import COMPLETION_INDEX, JobSpec, job_pod_set
from slicewright.manifests.kinds.tpu_slices import exclusive_topology
from slicewright.manifests.objects import Meta
from slicewright.manifests.schema.base import SPEC_SUSPEND, Conditions, Count, Fields, Manifest
from slicewright.manifests.schema.templates import TemplateMetadata
from slicewright.model import InputError

_PREFIX = "jobset.sigs.k8s.io"
_EXCLUSIVE = f"alpha.{_PREFIX}/exclusive-topology"
_ENDS = ("Completed", "Failed")
_COUNTS_EVICTIONS = Stopping(True, "the Jobs of its JobSet count an evicted pod as a failure")


class _JobTemplate(Fields, frozen=True):
    metadata: TemplateMetadata = TemplateMetadata()
    spec: JobSpec = JobSpec()


class _ReplicatedJob(Fields, frozen=True):
    name: str = ""
    replicas: Count = 1
    template: _JobTemplate = _JobTemplate()
    depends_on: tuple[Fields, ...] = ()


class _StartupPolicy(Fields, frozen=True):
    startup_policy_order: str = ""


class _Spec(Fields, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()
    suspend: bool = False
    startup_policy: _StartupPolicy = _StartupPolicy()


class _JobStatus(Fields, frozen=True):
    ready: Count = 0


class _Status(Conditions, frozen=True):
    replicated_jobs_status: tuple[_JobStatus, ...] = ()


class JobSetManifest(Manifest, frozen=True):
    """A JobSet, as it is written."""

    spec: _Spec = _Spec()
    status: _Status = _Status()


def _read(manifest: JobSetManifest, meta: Meta) -> WorkloadSpec:
    jobs, status = manifest.spec.replicated_jobs, manifest.status
    if not jobs or not all(job.name for job in jobs):
        raise InputError("spec.replicatedJobs: list at least one job, each with a name")
    pod_sets = tuple(
        job_pod_set(
            job.name.lower(), job.template.spec, f"spec.replicatedJobs[{at}].template.spec", job.replicas
        )
        for at, job in enumerate(jobs)
    )
    keys = [(meta.annotations | job.template.metadata.annotations).get(_EXCLUSIVE) for job in jobs]
    exclusive = (
        exclusive_topology(_EXCLUSIVE, key, each.template) for key, each in zip(keys, pod_sets, strict=True)
    )
    is_ordered = manifest.spec.startup_policy.startup_policy_order == "InOrder"
    of_jobs = [job.template.spec.stopping for job in jobs]
    stopping = _COUNTS_EVICTIONS if any(each.retry_risk for each in of_jobs) else Stopping(may_suspend=True)
    return WorkloadSpec(
        pod_sets=pod_sets,
        suspended=manifest.spec.suspend,
        finished=status.find(*_ENDS) is not None,
        finished_at=status.since(*_ENDS),
        running=any(each.ready for each in status.replicated_jobs_status),
        stopping=stopping.with_parts(of_jobs),
        # An exclusive Job's other pods are refused until its first is bound.
        starts_in_stages=any(keys) or is_ordered or any(job.depends_on for job in jobs),
        unevaluated=next(filter(None, exclusive), ()),
    )


def _position(pod: Meta) -> PodPosition:
    pod_set = label_or_annotation(pod, f"{_PREFIX}/replicatedjob-name").lower()
    return PodPosition(pod_set, first_index(pod, COMPLETION_INDEX), first_index(pod, f"{_PREFIX}/job-index"))


JOB_SET = WorkloadKind(
    group="jobset.x-k8s.io",
    name="JobSet",
    versions=("v1alpha2",),
    switch=SPEC_SUSPEND,
    stopping=_COUNTS_EVICTIONS,
    schema=JobSetManifest,
    read=_read,
    position_of=_position,
    name_label=f"{_PREFIX}/jobset-name",
)
KINDS = (JOB_SET,)
