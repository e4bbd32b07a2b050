"""The Kubernetes kinds that are read as workloads. To add one, write a module and list its KINDS here."""

from slicewright.manifests.kinds import apps, job, jobset, kubeflow, leader_worker_set, ray, spark, volcano
from slicewright.manifests.kinds.base import WorkloadKind
from slicewright.manifests.kinds.train_job import TRAIN_JOB
from slicewright.manifests.schema.base import Kind

WORKLOAD_KINDS: dict[tuple[str, str], WorkloadKind] = {
    (kind.group, kind.name): kind
    for module in (apps, job, jobset, kubeflow, leader_worker_set, ray, spark, volcano)
    for kind in module.KINDS
}
WRAPPER_KINDS: dict[tuple[str, str], Kind] = {(TRAIN_JOB.group, TRAIN_JOB.name): TRAIN_JOB}
"""The kinds that are read as a `Wrapper` of one of the above."""
