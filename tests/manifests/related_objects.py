"""Objects that are related in every way that the catalog knows. Several come in more than one version."""

from tests.manifests.documents import (
    QUEUE,
    SHAPE,
    ago,
    conditions,
    indexed,
    job,
    kueue_workload,
    obj,
    pod,
    priority_class,
    queues,
    template,
)

_TRAIN = job(pods=2, labels={QUEUE: "lq"})
_SET = obj("JobSet", "set", {"replicatedJobs": [{"name": "main", "template": _TRAIN}]})
_FOREIGN = obj("MXJob", "mx")
_GROUP = {"scheduling.x-k8s.io/pod-group": "train"}
_RAY = {
    "headGroupSpec": {"template": template()},
    "workerGroupSpecs": [{"groupName": "w", "template": template()}],
}
_RAY_JOB = obj("RayJob", "ray", {"rayClusterSpec": _RAY})
_RAY_CLUSTER = obj("RayCluster", "ray-x", _RAY, owner=_RAY_JOB)
_SERVE = obj(
    "LeaderWorkerSet", "serve", {"replicas": 2, "leaderWorkerTemplate": {"workerTemplate": template()}}
)
_SERVING = {"leaderworkerset.sigs.k8s.io/name": "serve", "leaderworkerset.sigs.k8s.io/group-index": "0"}
_REPLICA = pod("web-5f-x", "a", owner=obj("ReplicaSet", "web-5f"), labels={"pod-template-hash": "5f"})
_SLICE = {"topology": "2x2x1", "partitionIds": ["p"]}
_HOLD = '{"version":1,"expiresAt":5,"podSets":[{"name":"main","nodes":["a"]}]}'

DOCUMENTS = [
    _TRAIN,
    job(pods=2, owner=_SET),
    job(pods=2, owner=_TRAIN),
    job(pods=2, status=conditions("Complete")),
    job(pods="broken"),
    job(annotations={"slicewright.dev/hold": _HOLD}),
    job(
        "tpu",
        2,
        template({"google.com/tpu": 4}, {SHAPE: "2x2x2"}, priorityClassName="high", runtimeClassName="kata"),
    ),
    _SET,
    *(indexed(_TRAIN, index, node) for index in (0, 1) for node in ("", "a")),
    indexed(_TRAIN, 0, "a", deletionTimestamp=ago(1)),
    indexed(_TRAIN, 1, "a", phase="Succeeded"),
    pod("train-0", "a", owner=obj("DaemonSet", "logs")),
    pod("train", "a", creationTimestamp=ago(9)),
    pod("g0", labels=_GROUP),
    pod("g1", "a", labels=_GROUP, requests={"cpu": 1}),
    obj("PodGroup", "train", {"minMember": 2}),
    kueue_workload("w", 2, owner=_TRAIN),
    kueue_workload("w", 2, hosts=["a", "host"], owner=_TRAIN),
    kueue_workload("w", is_admitted=True, owner=_FOREIGN),
    kueue_workload("w", hosts=["a"], owner=_REPLICA),
    kueue_workload("w2", is_admitted=True, owner=_TRAIN),
    kueue_workload("leaderworkerset-serve-0-ab", hosts=["a"], owner=_SERVE),
    pod("mx-0", "a", owner=_FOREIGN),
    _RAY_JOB,
    _RAY_CLUSTER,
    pod("head", "a", owner=_RAY_CLUSTER, labels={"ray.io/node-type": "head"}),
    _SERVE,
    pod("serve-0", "a", labels=_SERVING),
    obj("Deployment", "web", {"replicas": 2, "template": template()}),
    _REPLICA,
    obj("SparkApplication", "spark", {"executor": {"instances": 2, "memory": "2g"}, "sparkConf": {"a": "b"}}),
    obj("MPIJob", "mpi", {"mpiReplicaSpecs": {"Worker": {"template": template()}}}),
    obj(
        "Job",
        "v",
        {"tasks": [{"replicas": 2, "template": template()}]},
        api_version="batch.volcano.sh/v1alpha1",
    ),
    obj("Slice", "s", _SLICE, annotations={"accelerator.gke.io/owner-workload-name": "w"}),
    obj("Slice", "s", _SLICE | {"type": "v6e"}),
    obj("Node", "a", labels={"pool": "spot"}, status={"allocatable": {"cpu": "4"}}),
    obj("Node", "a", labels={"kubernetes.io/hostname": "host"}),
    priority_class("high", 9),
    priority_class("usual", 3, globalDefault=True),
    obj("LimitRange", "defaults", {"limits": [{"type": "Container", "default": {"cpu": 1}}]}),
    obj("RuntimeClass", "kata") | {"overhead": {"podFixed": {"cpu": 1}}},
    obj("LocalQueue", "default", {"clusterQueue": "cq"}),
    *queues("reserved", "spot"),
]
