"""The Kubernetes kinds that the controller watches."""

from slicewright.kube.kinds import NODE, POD, Kind
from slicewright.kube.objects import Json


def _custom(name: str, plural: str, group: str, *versions: str) -> Kind:
    return Kind(name, plural, group, versions, optional=True)


def _kueue(name: str, plural: str) -> Kind:
    return _custom(name, plural, "kueue.x-k8s.io", "v1beta2", "v1beta1", "v1alpha1")


DISRUPTION_BUDGET = Kind("PodDisruptionBudget", "poddisruptionbudgets", "policy")
PRIORITY_CLASS = Kind("PriorityClass", "priorityclasses", "scheduling.k8s.io")
SLICE = _custom("Slice", "slices", "accelerator.gke.io", "v1beta1", "v1alpha1")
JOB = Kind("Job", "jobs", "batch")
JOB_SET = _custom("JobSet", "jobsets", "jobset.x-k8s.io", "v1alpha2")
RAY_JOB = _custom("RayJob", "rayjobs", "ray.io", "v1")
SPARK = _custom("SparkApplication", "sparkapplications", "sparkoperator.k8s.io", "v1beta2")

SUSPENDABLE = (JOB, JOB_SET, RAY_JOB, SPARK)
"""The owners that are stopped by setting `spec.suspend`."""

WATCHED = (
    NODE,
    POD,
    DISRUPTION_BUDGET,
    SLICE,
    *SUSPENDABLE,
    Kind("Namespace", "namespaces"),
    Kind("LimitRange", "limitranges"),
    PRIORITY_CLASS,
    Kind("RuntimeClass", "runtimeclasses", "node.k8s.io"),
    Kind("StatefulSet", "statefulsets", "apps"),
    _custom("LeaderWorkerSet", "leaderworkersets", "leaderworkerset.x-k8s.io", "v1"),
    _custom("RayCluster", "rayclusters", "ray.io", "v1"),
    _custom("PyTorchJob", "pytorchjobs", "kubeflow.org", "v1"),
    _custom("MPIJob", "mpijobs", "kubeflow.org", "v2beta1", "v1"),
    _custom("Job", "jobs", "batch.volcano.sh", "v1alpha1"),
    _custom("PodGroup", "podgroups", "scheduling.volcano.sh", "v1beta1"),
    _custom("PodGroup", "podgroups", "scheduling.x-k8s.io", "v1alpha1"),
    _custom("PodGroup", "podgroups", "scheduling.sigs.k8s.io", "v1alpha1"),
    _kueue("Workload", "workloads"),
    _kueue("ClusterQueue", "clusterqueues"),
    _kueue("LocalQueue", "localqueues"),
    _kueue("Cohort", "cohorts"),
    _kueue("ResourceFlavor", "resourceflavors"),
    _kueue("Topology", "topologies"),
    _kueue("AdmissionCheck", "admissionchecks"),
    _kueue("WorkloadPriorityClass", "workloadpriorityclasses"),
)

_BY_GROUP_AND_NAME = {(kind.group, kind.name): kind for kind in WATCHED}


def find_kind(group: str, name: str) -> Kind | None:
    return _BY_GROUP_AND_NAME.get((group, name))


def kind_of(obj: Json) -> Kind:
    return _BY_GROUP_AND_NAME[obj["apiVersion"].rpartition("/")[0], obj["kind"]]


def path_of(obj: Json) -> str:
    """Return the object's REST path."""
    metadata = obj["metadata"]
    version = obj["apiVersion"].rpartition("/")[2]
    return kind_of(obj).path(version, metadata.get("namespace", ""), metadata["name"])
