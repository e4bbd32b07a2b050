"""RayCluster and RayJob."""

from msgspec.structs import replace

from slicewright.manifests.kinds.base import Blueprint, Role, Seat, WorkloadKind, index_at, marker, present
from slicewright.manifests.kinds.tpu_slices import filling_one_slice
from slicewright.manifests.objects import Meta
from slicewright.manifests.schema.base import Count, Fields, Manifest
from slicewright.manifests.schema.requests import Container, Resources, read_requests
from slicewright.manifests.schema.templates import PodSpec, PodTemplate, read_template
from slicewright.model import InputError

_AUTOSCALER = Resources({"cpu": "500m", "memory": "512Mi"})
_SUBMITTER = Container(resources=Resources({"cpu": "500m", "memory": "200Mi"}))


class _Group(Fields, frozen=True):
    group_name: str = ""
    replicas: Count = 1
    num_of_hosts: Count = 1
    suspend: bool = False
    template: PodTemplate = PodTemplate()


class _AutoscalerOptions(Fields, frozen=True):
    resources: Resources = _AUTOSCALER


class _ClusterSpec(Fields, frozen=True):
    head_group_spec: _Group = _Group()
    worker_group_specs: tuple[_Group, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _AutoscalerOptions = _AutoscalerOptions()
    suspend: bool = False


class _JobSpec(Fields, frozen=True):
    ray_cluster_spec: _ClusterSpec | None = None
    cluster_selector: dict[str, str] = {}
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: PodTemplate = PodTemplate(spec=PodSpec((_SUBMITTER,)))
    active_deadline_seconds: int | None = None
    suspend: bool = False


class _Status(Fields, frozen=True):
    state: str = ""
    job_deployment_status: str = ""


class _RayCluster(Manifest, frozen=True):
    spec: _ClusterSpec = _ClusterSpec()
    status: _Status = _Status()


class _RayJob(Manifest, frozen=True):
    spec: _JobSpec = _JobSpec()
    status: _Status = _Status()


def _cluster(spec: _ClusterSpec, field: str, sidecars: tuple[Container, ...] = ()) -> Blueprint:
    if spec.enable_in_tree_autoscaling:
        read_requests(spec.autoscaler_options.resources, f"{field}.autoscalerOptions.resources")
        sidecars += (Container(resources=spec.autoscaler_options.resources),)
    head = spec.head_group_spec.template
    if head.spec.containers:
        head = replace(head, spec=replace(head.spec, containers=head.spec.containers + sidecars))
    roles = [Role("head", 1, read_template(head, f"{field}.headGroupSpec.template"))]
    for index, group in enumerate(spec.worker_group_specs):
        where, hosts = f"{field}.workerGroupSpecs[{index}]", max(1, group.num_of_hosts)
        if not group.group_name:
            raise InputError(f"{where}.groupName: is missing; name the group")
        template = read_template(group.template, f"{where}.template")
        if hosts > 1:
            template = filling_one_slice(template, hosts, f"{where}.numOfHosts")
        count = 0 if group.suspend else group.replicas * hosts
        roles.append(Role(group.group_name.lower(), count, template, pods_per_replica=hosts))
    growth = present({"workers that Ray's autoscaler adds later": spec.enable_in_tree_autoscaling})
    return Blueprint(roles=tuple(roles), suspended=spec.suspend, unevaluated=growth)


def _ray_cluster(manifest: _RayCluster, _: Meta) -> Blueprint:
    return replace(_cluster(manifest.spec, "spec"), running=manifest.status.state == "ready")


def _ray_job(manifest: _RayJob, _: Meta) -> Blueprint:
    spec, state = manifest.spec, manifest.status.job_deployment_status
    if spec.cluster_selector:
        return Blueprint()
    if spec.ray_cluster_spec is None:
        raise InputError("spec.rayClusterSpec: is missing; give it, or spec.clusterSelector")
    sidecars = (_SUBMITTER,) if spec.submission_mode == "SidecarMode" else ()
    cluster = _cluster(spec.ray_cluster_spec, "spec.rayClusterSpec", sidecars)
    roles = cluster.roles
    if spec.submission_mode == "K8sJobMode":
        roles += (
            Role("submitter", 1, read_template(spec.submitter_pod_template, "spec.submitterPodTemplate")),
        )
    return Blueprint(
        roles=roles,
        suspended=spec.suspend,
        finished=state in ("Complete", "Failed", "ValidationFailed"),
        running=state == "Running",
        max_run_seconds=spec.active_deadline_seconds,
        unevaluated=cluster.unevaluated,
    )


def _seat(pod: Meta) -> Seat:
    match marker(pod, "ray.io/node-type"):
        case "head":
            return Seat("head")
        case "worker":
            indexes = (
                index_at(pod, f"ray.io/{name}-index") for name in ("replica-host", "worker-group-replica")
            )
            return Seat(marker(pod, "ray.io/group").lower(), *indexes)
    return Seat("submitter")


KINDS = (
    WorkloadKind(group="ray.io", name="RayCluster", schema=_RayCluster, read=_ray_cluster, seat=_seat),
    WorkloadKind(group="ray.io", name="RayJob", schema=_RayJob, read=_ray_job, seat=_seat),
)
