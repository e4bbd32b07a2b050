"""Reads RayCluster and RayJob."""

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
from slicewright.manifests.kinds.job import JobController
from slicewright.manifests.kinds.pod_controller import NewPod, PodController, with_default_port
from slicewright.manifests.kinds.tpu_slices import with_slice_size_check
from slicewright.manifests.objects import Meta
from slicewright.manifests.schema.base import SPEC_SUSPEND, Count, Fields, Manifest, optional_number
from slicewright.manifests.schema.requests import Container, Resources, read_requests
from slicewright.manifests.schema.templates import PodSpec, PodTemplate, read_template
from slicewright.model import InputError

_AUTOSCALER = Resources({"cpu": "500m", "memory": "512Mi"})
_SUBMITTER = Container(resources=Resources({"cpu": "500m", "memory": "200Mi"}))
_METRICS_PORT = ("metrics", 8080)
_JOB_RISK = "an eviction fails its RayJob, or counts against its backoffLimit"


class _Group(Fields, frozen=True):
    group_name: str = ""
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1
    labels: dict[str, str] = {}
    suspend: bool = False
    template: PodTemplate = PodTemplate()

    @property
    def desired_replicas(self) -> int:
        return 0 if self.suspend else min(max(self.replicas, self.min_replicas), self.max_replicas)


class _AutoscalerOptions(Fields, frozen=True):
    resources: Resources = _AUTOSCALER


class ClusterSpec(Fields, frozen=True):
    """The `spec` of a RayCluster, or the part of a RayJob or a RayService that describes one."""

    head_group_spec: _Group = _Group()
    worker_group_specs: tuple[_Group, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _AutoscalerOptions = _AutoscalerOptions()
    suspend: bool = False


class _JobSpec(Fields, frozen=True):
    ray_cluster_spec: ClusterSpec | None = None
    cluster_selector: dict[str, str] = {}
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: PodTemplate = PodTemplate(spec=PodSpec((_SUBMITTER,)))
    active_deadline_seconds: int | None = None
    shutdown_after_job_finishes: bool = False
    suspend: bool = False


class _Status(Fields, frozen=True):
    state: str = ""
    job_deployment_status: str = ""


class _RayCluster(Manifest, frozen=True):
    spec: ClusterSpec = ClusterSpec()
    status: _Status = _Status()


class _RayJob(Manifest, frozen=True):
    spec: _JobSpec = _JobSpec()
    status: _Status = _Status()


class _Controller(PodController, frozen=True):
    node_type: str
    group: str
    group_labels: dict[str, str]
    has_several_hosts: bool = False

    def labels(self, pod: NewPod) -> dict[str, str]:
        cluster = pod.owner.name
        defaults = {
            "ray.io/is-ray-node": "yes",
            "ray.io/identifier": f"{cluster}-{self.node_type}",
            "app.kubernetes.io/name": "kuberay",
            "app.kubernetes.io/created-by": "kuberay-operator",
        }
        labels = {key: pod.template_labels.get(key, value) for key, value in defaults.items()}
        labels |= self.group_labels
        labels |= {"ray.io/cluster": cluster, "ray.io/node-type": self.node_type, "ray.io/group": self.group}
        if self.node_type == "worker":
            labels["ray.io/worker-group-replica-index"] = str(pod.replica)
        if self.has_several_hosts:
            labels["ray.io/worker-group-replica-name"] = pod.placeholder(self.group, pod.replica)
            labels["ray.io/replica-host-index"] = str(pod.index)
        return labels


def read_cluster(spec: ClusterSpec, field: str, sidecars: tuple[Container, ...] = ()) -> WorkloadSpec:
    if spec.enable_in_tree_autoscaling:
        read_requests(spec.autoscaler_options.resources, f"{field}.autoscalerOptions.resources")
        sidecars += (Container(resources=spec.autoscaler_options.resources),)
    head = with_default_port(spec.head_group_spec.template, *_METRICS_PORT)
    if head.spec.containers:
        head = replace(head, spec=replace(head.spec, containers=head.spec.containers + sidecars))
    pod_sets = [
        PodSetSpec(
            "head",
            1,
            read_template(head, f"{field}.headGroupSpec.template"),
            controller=_Controller("head", "headgroup", spec.head_group_spec.labels),
        )
    ]
    for index, group in enumerate(spec.worker_group_specs):
        where, hosts = f"{field}.workerGroupSpecs[{index}]", max(1, group.num_of_hosts)
        if not group.group_name:
            raise InputError(f"{where}.groupName: is missing; name the group")
        template = read_template(with_default_port(group.template, *_METRICS_PORT), f"{where}.template")
        if hosts > 1:
            template = with_slice_size_check(template, hosts, f"{where}.numOfHosts")
        count = group.desired_replicas * hosts
        least = min(count, group.min_replicas * hosts) if spec.enable_in_tree_autoscaling else None
        pod_sets.append(
            PodSetSpec(
                group.group_name.lower(),
                count,
                template,
                pods_per_replica=hosts,
                controller=_Controller("worker", group.group_name, group.labels, hosts > 1),
                autoscales_from=least,
            )
        )
    return WorkloadSpec(pod_sets=tuple(pod_sets), suspended=spec.suspend)


def _ray_cluster(manifest: _RayCluster, _: Meta) -> WorkloadSpec:
    return replace(read_cluster(manifest.spec, "spec"), running=manifest.status.state == "ready")


def _ray_job(manifest: _RayJob, _: Meta) -> WorkloadSpec:
    spec, state = manifest.spec, manifest.status.job_deployment_status
    if spec.cluster_selector:
        return WorkloadSpec()
    if spec.ray_cluster_spec is None:
        raise InputError("spec.rayClusterSpec: is missing; give it, or spec.clusterSelector")
    sidecars = (_SUBMITTER,) if spec.submission_mode == "SidecarMode" else ()
    cluster = read_cluster(spec.ray_cluster_spec, "spec.rayClusterSpec", sidecars)
    pod_sets = cluster.pod_sets
    if spec.submission_mode == "K8sJobMode":
        pod_sets += (
            PodSetSpec(
                "submitter",
                1,
                read_template(spec.submitter_pod_template, "spec.submitterPodTemplate"),
                controller=JobController(),
            ),
        )
    return WorkloadSpec(
        pod_sets=pod_sets,
        suspended=spec.suspend,
        finished=state in ("Complete", "Failed", "ValidationFailed"),
        running=state == "Running",
        stopping=Stopping(_may_suspend(spec, state), _JOB_RISK),
        starts_in_stages=True,
        max_run_seconds=spec.active_deadline_seconds,
        unevaluated=cluster.unevaluated,
    )


def _may_suspend(spec: _JobSpec, state: str) -> bool:
    """Whether KubeRay would suspend the RayJob.

    Without `shutdownAfterJobFinishes` it fails the job's validation and leaves the pods. It also ignores the
    switch while an interactive job waits to be submitted.
    """
    return spec.shutdown_after_job_finishes and (spec.suspend or state != "Waiting")


def _position(pod: Meta) -> PodPosition:
    match label_or_annotation(pod, "ray.io/node-type"):
        case "head":
            return PodPosition("head")
        case "worker":
            host, replica = (
                first_index(pod, f"ray.io/{name}-index") for name in ("replica-host", "worker-group-replica")
            )
            if replica is None:
                # GKE's TPU webhook writes the group's name and the replica's index here.
                replica = optional_number(pod.labels.get("replicaIndex", "").rpartition("-")[2])
            return PodPosition(label_or_annotation(pod, "ray.io/group").lower(), host, replica)
    return PodPosition("submitter")


KINDS = (
    WorkloadKind(
        group="ray.io",
        name="RayCluster",
        switch=SPEC_SUSPEND,
        stopping=Stopping(may_suspend=True),
        schema=_RayCluster,
        read=_ray_cluster,
        position_of=_position,
    ),
    WorkloadKind(
        group="ray.io",
        name="RayJob",
        switch=SPEC_SUSPEND,
        stopping=Stopping(retry_risk=_JOB_RISK),
        schema=_RayJob,
        read=_ray_job,
        position_of=_position,
    ),
)
