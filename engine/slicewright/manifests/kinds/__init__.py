"""The Kubernetes kinds that are read as workloads. To add one, write a module and list its KINDS here."""

from slicewright.manifests.kinds import apps, job, jobset, kubeflow, leader_worker_set, ray, spark, volcano
from slicewright.manifests.kinds.base import WorkloadKind

WORKLOAD_KINDS: dict[tuple[str, str], WorkloadKind] = {
    (kind.group, kind.name): kind
    for module in (apps, job, jobset, kubeflow, leader_worker_set, ray, spark, volcano)
    for kind in module.KINDS
}
