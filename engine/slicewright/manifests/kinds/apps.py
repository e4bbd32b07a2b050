"""Reads StatefulSets and Deployments. A StatefulSet is one gang; each pod of a Deployment is a workload."""

from msgspec.structs import replace

from slicewright.manifests.kinds.base import (
    MAIN,
    PodPosition,
    PodSetSpec,
    Stopping,
    WorkloadKind,
    WorkloadSpec,
    first_index,
)
from slicewright.manifests.kinds.pod_controller import NewPod, PodController
from slicewright.manifests.objects import Meta
from slicewright.manifests.schema.base import Count, Fields, Manifest
from slicewright.manifests.schema.templates import PodTemplate, read_template
from slicewright.manifests.schema.volumes import ClaimTemplate, ordinal_claims

_REPLACES_PODS = Stopping()
"""Neither kind can be suspended, and both replace an evicted pod any number of times."""


class _Ordinals(Fields, frozen=True):
    start: Count = 0


class _Spec(Fields, frozen=True):
    replicas: Count = 1
    template: PodTemplate = PodTemplate()
    volume_claim_templates: tuple[ClaimTemplate, ...] = ()
    ordinals: _Ordinals = _Ordinals()
    pod_management_policy: str = ""


class _Status(Fields, frozen=True):
    replicas: Count = 0
    ready_replicas: Count = 0


class _Replicated(Manifest, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


class _StatefulSetController(PodController, frozen=True):
    first_ordinal: int

    def labels(self, pod: NewPod) -> dict[str, str]:
        return stateful_set_labels(pod.owner.name, self.first_ordinal + pod.index, pod.placeholder())


class _DeploymentController(PodController, frozen=True):
    def labels(self, pod: NewPod) -> dict[str, str]:
        return {"pod-template-hash": pod.placeholder()}


def stateful_set_labels(name: str, ordinal: int, revision: str) -> dict[str, str]:
    return {
        "statefulset.kubernetes.io/pod-name": f"{name}-{ordinal}",
        "apps.kubernetes.io/pod-index": str(ordinal),
        "controller-revision-hash": revision,
    }


def _stateful_set(manifest: _Replicated, meta: Meta) -> WorkloadSpec:
    spec = manifest.spec
    claims = ordinal_claims(
        spec.volume_claim_templates, "spec.volumeClaimTemplates", spec.ordinals.start, meta.name
    )
    template = read_template(spec.template.without_volumes(claims), "spec.template")
    pod_set = PodSetSpec(MAIN, spec.replicas, template.with_volumes(claims))
    return WorkloadSpec(
        pod_sets=(replace(pod_set, controller=_StatefulSetController(manifest.spec.ordinals.start)),),
        running=manifest.status.ready_replicas > 0,
        starts_in_stages=manifest.spec.pod_management_policy != "Parallel",
    )


def _deployment(manifest: _Replicated, _: Meta) -> WorkloadSpec:
    pod_set = PodSetSpec(
        MAIN, 1, read_template(manifest.spec.template, "spec.template"), controller=_DeploymentController()
    )
    return WorkloadSpec(
        pod_sets=(pod_set,), replicas=manifest.spec.replicas, running=manifest.status.replicas > 0
    )


def _position(pod: Meta) -> PodPosition:
    return PodPosition(MAIN, first_index(pod, "apps.kubernetes.io/pod-index"))


DEPLOYMENT = WorkloadKind(
    group="apps",
    name="Deployment",
    is_built_in=True,
    is_watched=False,  # In a live cluster each replica is read from its pod.
    stopping=_REPLACES_PODS,
    schema=_Replicated,
    read=_deployment,
    position_of=_position,
    replica_of=lambda pod: pod.name,
)
KINDS = (
    DEPLOYMENT,
    WorkloadKind(
        group="apps",
        name="StatefulSet",
        is_built_in=True,
        stopping=_REPLACES_PODS,
        schema=_Replicated,
        read=_stateful_set,
        position_of=_position,
    ),
)
