"""The Kubernetes kinds that are read as workloads. To add one, write a module and list its KINDS here."""

from slicewright.manifests.kinds import apps, job, jobset, kubeflow, leader_worker_set, ray, spark, volcano
from slicewright.manifests.kinds.app_wrapper import app_wrapper_kind
from slicewright.manifests.kinds.base import WorkloadKind
from slicewright.manifests.kinds.ray_service import RAY_SERVICE
from slicewright.manifests.kinds.train_job import TRAIN_JOB
from slicewright.manifests.kinds.wrappers import WrapperKind
from slicewright.manifests.schema import pods

WORKLOAD_KINDS: dict[tuple[str, str], WorkloadKind] = {
    (kind.group, kind.name): kind
    for module in (apps, job, jobset, kubeflow, leader_worker_set, ray, spark, volcano)
    for kind in module.KINDS
}
_WRAPPABLE = (*WORKLOAD_KINDS.values(), *pods.KINDS, TRAIN_JOB, RAY_SERVICE)
APP_WRAPPER = app_wrapper_kind({(kind.group, kind.name): kind for kind in _WRAPPABLE})
WRAPPER_KINDS: dict[tuple[str, str], WrapperKind] = {
    (kind.group, kind.name): kind for kind in (TRAIN_JOB, RAY_SERVICE, APP_WRAPPER)
}
"""The kinds that are read as a `Wrapper` of the above."""
