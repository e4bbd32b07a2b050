"""Reads a JobSet. Each entry of `replicatedJobs`, with all its replicas, is one pod set."""

from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from slicewright.manifests.kinds.base import (
    PodPosition,
    PodSetSpec,
    Stopping,
    WorkloadKind,
    WorkloadSpec,
    first_index,
    label_or_annotation,
)
from slicewright.manifests.kinds.job import COMPLETION_INDEX, JobController, JobSpec, job_pod_set
from slicewright.manifests.kinds.pod_controller import Exclusive, NewPod, exclusive_key, hashed_name
from slicewright.manifests.objects import Meta
from slicewright.manifests.schema.base import SPEC_SUSPEND, Conditions, Count, Fields, Manifest
from slicewright.manifests.schema.pod_rules import JOB_KEY_LABEL, PRIORITY_LABEL
from slicewright.manifests.schema.templates import TemplateMetadata
from slicewright.model import InputError, Toleration

_PREFIX = "jobset.sigs.k8s.io"
_EXCLUSIVE = f"alpha.{_PREFIX}/exclusive-topology"
_BY_NODE_SELECTOR = f"alpha.{_PREFIX}/node-selector"
_JOB_OF_NODE = f"alpha.{_PREFIX}/namespaced-job"
_RESERVED_NODES = Toleration(f"alpha.{_PREFIX}/no-schedule", "Exists", effect="NoSchedule")
_ENDS = ("Completed", "Failed")
_COUNTS_EVICTIONS = Stopping(True, "the Jobs of its JobSet count an evicted pod as a failure")


class _JobTemplate(Fields, frozen=True):
    metadata: TemplateMetadata = TemplateMetadata()
    spec: JobSpec = JobSpec()


class _ReplicatedJob(Fields, frozen=True):
    name: str = ""
    group_name: str = "default"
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
    restarts: Count = 0


class JobSetManifest(Manifest, frozen=True):
    """A JobSet, as it is written."""

    spec: _Spec = _Spec()
    status: _Status = _Status()


class _Controller(JobController, frozen=True, kw_only=True):
    name: str
    shared_labels: dict[str, str]
    jobs_before: int
    jobs_before_in_group: int
    selects_nodes: bool

    def labels(self, pod: NewPod) -> dict[str, str]:
        job = self._job(pod)
        labels = self.labels_in(job, pod.placeholder(self.name, pod.replica), pod.index) | self.shared_labels
        labels |= {
            f"{_PREFIX}/jobset-name": pod.owner.name,
            f"{_PREFIX}/jobset-uid": pod.owner_uid,
            f"{_PREFIX}/job-index": str(pod.replica),
            f"{_PREFIX}/job-global-index": str(self.jobs_before + pod.replica),
            f"{_PREFIX}/job-group-index": str(self.jobs_before_in_group + pod.replica),
            JOB_KEY_LABEL: hashed_name(pod.owner.namespace, job),
        }
        return labels if self.selects_nodes else labels | {PRIORITY_LABEL: str(pod.priority())}

    def node_selector(self, pod: NewPod) -> dict[str, str]:
        return {_JOB_OF_NODE: f"{pod.owner.namespace}_{self._job(pod)}"} if self.selects_nodes else {}

    @property
    def selector_keys(self) -> set[str]:
        return {_JOB_OF_NODE} if self.selects_nodes else super().selector_keys

    def _job(self, pod: NewPod) -> str:
        return f"{pod.owner.name}-{self.name}-{pod.replica}"


def _pod_sets(manifest: JobSetManifest, meta: Meta) -> Iterator[PodSetSpec]:
    jobs, in_group, before = manifest.spec.replicated_jobs, Counter[str](), Counter[str]()
    for job in jobs:
        in_group[job.group_name] += job.replicas
    for at, job in enumerate(jobs):
        field, spec = f"spec.replicatedJobs[{at}].template", job.template.spec
        pod_set = job_pod_set(job.name.lower(), spec, f"{field}.spec", job.replicas)
        key, selects_nodes = _exclusive_topology(
            (job.template.metadata.annotations, f"{field}.metadata"),
            (meta.annotations, "metadata"),
            # The webhook reads the pod's annotation, which JobSet overwrites only if it has one of its own.
            (pod_set.template.metadata.annotations, f"{field}.spec.template.metadata"),
        )
        size = pod_set.pods_per_replica
        exclusive = Exclusive(_EXCLUSIVE, key, JOB_KEY_LABEL, size, peer_label=PRIORITY_LABEL)
        controller = _Controller(
            is_indexed=spec.completion_mode != "NonIndexed",
            name=job.name,
            shared_labels={
                f"{_PREFIX}/replicatedjob-name": job.name,
                f"{_PREFIX}/replicatedjob-replicas": str(job.replicas),
                f"{_PREFIX}/global-replicas": str(in_group.total()),
                f"{_PREFIX}/group-name": job.group_name,
                f"{_PREFIX}/group-replicas": str(in_group[job.group_name]),
                f"{_PREFIX}/restart-attempt": str(manifest.status.restarts),
            },
            jobs_before=before.total(),
            jobs_before_in_group=before[job.group_name],
            selects_nodes=selects_nodes,
            exclusive=(exclusive,) if key and size and not selects_nodes else (),
            tolerations=(_RESERVED_NODES,) if selects_nodes else (),
        )
        before[job.group_name] += job.replicas
        yield replace(pod_set, controller=controller)


def _exclusive_topology(*places: tuple[Mapping[str, str], str]) -> tuple[str, bool]:
    """Return a Job's exclusive node label, if any, and whether its nodes were labelled for it beforehand."""
    key = next(filter(None, (exclusive_key(each, _EXCLUSIVE, field) for each, field in places)), "")
    return key, any(_EXCLUSIVE in each and _BY_NODE_SELECTOR in each for each, _ in places)


def _read(manifest: JobSetManifest, meta: Meta) -> WorkloadSpec:
    jobs, status = manifest.spec.replicated_jobs, manifest.status
    if not jobs or not all(job.name for job in jobs):
        raise InputError("spec.replicatedJobs: list at least one job, each with a name")
    pod_sets = tuple(_pod_sets(manifest, meta))
    has_leaders = any(each.controller.exclusive for each in pod_sets)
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
        starts_in_stages=has_leaders or is_ordered or any(job.depends_on for job in jobs),
        job_metadata=tuple(job.template.metadata for job in jobs),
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
