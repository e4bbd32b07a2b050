"""The labels, affinity, spread and host ports that are read from pods and templates."""

import random

import pytest

from slicewright import manifests
from slicewright.manifests.limits import MAX_DISTINCT_PODS
from slicewright.model import Cluster, HostPort, PodAffinityTerm, PodInfo, Requirement, SpreadConstraint
from tests.manifests.documents import (
    ago,
    catalog_of,
    cluster_of,
    container,
    gang_of,
    indexed,
    job,
    kueue_workload,
    obj,
    objects,
    pod,
    sole,
    template,
)
from tests.manifests.owners import owner_of, replicated, task

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
INDEX = "batch.kubernetes.io/job-completion-index"
WEB = {"matchLabels": {"app": "web"}}
IS_WEB = (Requirement("app", "In", ("web",)),)
TERM = {"labelSelector": WEB, "topologyKey": "rack"}
SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": WEB}
INDEXED = {"completionMode": "Indexed"}


def near(**term):
    return {"affinity": {"podAffinity": {REQUIRED: [TERM | term]}}}


def apart(**term):
    return {"affinity": {"podAntiAffinity": {REQUIRED: [TERM | term]}}}


def spread(**fields):
    return {"topologySpreadConstraints": [SPREAD | fields]}


def ports(*listed, **fields):
    return [container({}, ports=list(listed), **fields)]


def selecting(key):
    """Return a running pod with a rule that reads this label."""
    selector = {"matchExpressions": [{"key": key, "operator": "Exists"}]}
    return pod("reader", "a", spec=apart(labelSelector=selector))


def values(pod_set, key):
    return [dict(pod_set.pod(rank).labels).get(key) for rank in range(pod_set.count)]


def train(*documents):
    workloads = cluster_of(*documents).workloads
    return workloads.get("default/train") or workloads["default/train-0"]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (near(), PodInfo(affinity=(PodAffinityTerm("rack", IS_WEB),))),
        (apart(labelSelector=None), PodInfo(anti_affinity=(PodAffinityTerm("rack"),))),
        (
            apart(labelSelector={}, namespaces=["a"], namespaceSelector={}),
            PodInfo(anti_affinity=(PodAffinityTerm("rack", (), ("a",), ()),)),
        ),
        (near(namespaceSelector=WEB), PodInfo(affinity=(PodAffinityTerm("rack", IS_WEB, (), IS_WEB),))),
        (spread(), PodInfo(spread=(SpreadConstraint("zone", 1, IS_WEB),))),
        (
            spread(maxSkew=2, minDomains=3, nodeAffinityPolicy="Ignore", nodeTaintsPolicy="Honor"),
            PodInfo(spread=(SpreadConstraint("zone", 2, IS_WEB, 3, False, True),)),
        ),
        (spread(whenUnsatisfiable="ScheduleAnyway"), PodInfo()),
        (
            {"containers": ports({"hostPort": 80, "protocol": "UDP", "hostIP": "10.0.0.1"})},
            PodInfo(host_ports=(HostPort(80, "UDP", "10.0.0.1"),)),
        ),
        ({"containers": ports({"containerPort": 80})}, PodInfo()),
        (
            {"containers": ports({"containerPort": 80}), "hostNetwork": True},
            PodInfo(host_ports=(HostPort(80),)),
        ),
        (
            {"initContainers": ports({"hostPort": 80}, restartPolicy="Always")},
            PodInfo(host_ports=(HostPort(80),)),
        ),
        ({"initContainers": ports({"hostPort": 80})}, PodInfo()),
    ],
)
def test_a_rule_is_read_wherever_a_pod_is(spec, expected):
    unlabelled = job(pod_template=template(**spec), spec={"manualSelector": True})
    for document in (unlabelled, pod("p", spec=spec), pod("p", "a", spec=spec)):
        workload = sole(document, obj("Namespace", "default", api_version="v1"))
        assert (workload.pod_sets[0].pod(0), workload.unevaluated) == (expected, ())
    daemon = pod("p", "a", spec=spec, owner=obj("DaemonSet", "agent"))
    assert cluster_of(daemon).occupants["default/p"].pod == expected


BAD_OPERATOR = {"matchExpressions": [{"key": "app", "operator": "Equals", "values": ["web"]}]}


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        (
            near(labelSelector=BAD_OPERATOR),
            f"podAffinity.{REQUIRED}[0].labelSelector.matchExpressions[0].operator",
        ),
        (apart(namespaceSelector=BAD_OPERATOR), f"podAntiAffinity.{REQUIRED}[0].namespaceSelector"),
        (apart(labelSelector={"matchLabels": {"rank": 0}}), "labelSelector.matchLabels"),
        (apart(topologyKey=""), "[0].topologyKey"),
        (apart(labelSelector=None, matchLabelKeys=["app"]), "[0].labelSelector"),
        (spread(labelSelector=BAD_OPERATOR), "topologySpreadConstraints[0].labelSelector"),
        (spread(maxSkew=0), "topologySpreadConstraints[0].maxSkew"),
        (spread(whenUnsatisfiable="Never"), "topologySpreadConstraints[0].whenUnsatisfiable"),
        (spread(nodeTaintsPolicy="honor"), "topologySpreadConstraints[0].nodeTaintsPolicy"),
        (
            {"initContainers": ports({"hostPort": 70000}, restartPolicy="Always")},
            "initContainers[0].ports[0]",
        ),
    ],
)
def test_a_malformed_rule_spoils_only_its_own_workload(spec, field):
    bound = pod("bound", "a", spec=spec, labels={"app": "web"})
    found = cluster_of(job(pod_template=template(**spec)), pod("p", spec=spec), bound, job("other")).workloads
    assert "spec.template.spec." in found["default/train"].error
    assert [field in found[f"default/{name}"].error for name in ("train", "p")] == [True, True]
    assert not found["default/other"].error
    (kept,) = found["default/bound"].pod_sets
    assert found["default/bound"].admission.assignments[0].nodes == ("a",)
    assert (kept.requests, kept.pod(0).labels) == (sole(pod("p")).pod_sets[0].requests, (("app", "web"),))


def test_a_malformed_rule_on_one_pod_of_a_gang():
    owner = job(pods=2)
    assert "maxSkew" in sole(owner, indexed(owner, 1, spec=spread(maxSkew=0))).error


JOB_SET = owner_of(
    "JobSet", {"replicatedJobs": [replicated("a"), replicated("b", {"parallelism": 2}, replicas=2)]}
)
LWS = owner_of(
    "LeaderWorkerSet",
    {
        "leaderWorkerTemplate": {
            "size": 5,
            "leaderTemplate": template(),
            "workerTemplate": template(),
            "subGroupPolicy": {"subGroupSize": 2},
        }
    },
)
TWO = {"replicas": 2, "template": template()}
RAY = owner_of("RayCluster", {"workerGroupSpecs": [TWO | {"groupName": "Tpu", "numOfHosts": 2}]})
PYTORCH = owner_of("PyTorchJob", {"pytorchReplicaSpecs": {"Worker": TWO}})
SPARK = owner_of(
    "SparkApplication",
    {"executor": {"instances": 2}, "sparkConf": {"spark.kubernetes.executor.label.a": "b"}},
)


@pytest.mark.parametrize(
    ("owner", "key", "expected"),
    [
        (job(pods=2), "job-name", "train train"),
        (job(uid="u"), "batch.kubernetes.io/controller-uid", "u"),
        (job(pods=3, spec=INDEXED), INDEX, "0 1 2"),
        (JOB_SET, "batch.kubernetes.io/job-name", "train-b-0 train-b-0 train-b-1 train-b-1"),
        (JOB_SET, "jobset.sigs.k8s.io/job-global-index", "1 1 2 2"),
        (JOB_SET, INDEX, "0 1 0 1"),
        (LWS, "leaderworkerset.sigs.k8s.io/worker-index", "1 2 3 4"),
        (LWS, "leaderworkerset.sigs.k8s.io/subgroup-index", "0 0 1 1"),
        (LWS, "leaderworkerset.sigs.k8s.io/group-index", "0 0 0 0"),
        (
            owner_of("StatefulSet", TWO | {"ordinals": {"start": 3}}),
            "statefulset.kubernetes.io/pod-name",
            "train-3 train-4",
        ),
        (PYTORCH, "training.kubeflow.org/replica-index", "0 1"),
        (PYTORCH, "training.kubeflow.org/replica-type", "worker worker"),
        (owner_of("MPIJob"), "training.kubeflow.org/job-role", "worker"),
        (RAY, "ray.io/group", "Tpu Tpu Tpu Tpu"),
        (RAY, "ray.io/worker-group-replica-index", "0 0 1 1"),
        (SPARK, "spark-exec-id", "1 2"),
        (SPARK, "a", "b b"),
        (owner_of("VolcanoJob", {"tasks": [task(replicas=2)]}), "volcano.sh/task-index", "0 1"),
    ],
)
def test_a_template_has_the_labels_that_its_controller_will_add(owner, key, expected):
    assert values(train(owner, selecting(key)).pod_sets[-1], key) == expected.split()


@pytest.mark.parametrize(
    ("owner", "expected"),
    [
        (
            owner_of(
                "PyTorchJob", {"pytorchReplicaSpecs": {"Worker": {"template": template(hostNetwork=True)}}}
            ),
            [23456],
        ),
        (PYTORCH, []),
        (
            owner_of(
                "PyTorchJob",
                {
                    "pytorchReplicaSpecs": {
                        "Worker": {
                            "template": template(
                                hostNetwork=True,
                                containers=ports({"name": "pytorchjob-port", "containerPort": 7}),
                            )
                        }
                    }
                },
            ),
            [7],
        ),
        (owner_of("RayCluster", {"headGroupSpec": {"template": template(hostNetwork=True)}}), [8080]),
        (
            owner_of(
                "SparkApplication",
                {
                    "driver": {"hostNetwork": True},
                    "executor": {"instances": 0},
                    "sparkConf": {"spark.ui.port": "0"},
                },
            ),
            [7078, 7079],
        ),
    ],
)
def test_the_ports_that_an_operator_adds(owner, expected):
    assert [each.port for each in sole(owner).pod_sets[0].pod(0).host_ports] == expected


def test_label_keys_are_folded_in_once():
    spec = apart(matchLabelKeys=["job-name", "absent"], mismatchLabelKeys=[INDEX])
    folded = (*IS_WEB, Requirement("job-name", "In", ("train",)), Requirement(INDEX, "NotIn", ("1",)))
    owner = job(pods=2, pod_template=template(**spec), spec=INDEXED)
    assert sole(owner).pod_sets[0].pod(1).anti_affinity[0].selector == folded
    expressions = [{"key": each.key, "operator": each.operator, "values": each.values} for each in folded]
    created = spec | apart(labelSelector={"matchExpressions": expressions}, matchLabelKeys=["job-name"])
    first, second = map(
        sole(owner, indexed(owner, 1, labels={"job-name": "train"}, spec=created)).pod_sets[0].pod, (0, 1)
    )
    assert second.anti_affinity[0].selector == folded
    assert first.anti_affinity[0].selector == (*folded[:2], Requirement(INDEX, "NotIn", ("0",)))


def test_the_replicas_of_a_deployment_share_a_hash_of_their_own():
    spec = {"replicas": 2, "template": template(**spread(matchLabelKeys=["pod-template-hash"]))}
    workloads = cluster_of(obj("Deployment", "a", spec), obj("Deployment", "b", spec)).workloads
    selectors = [
        workloads[f"default/{name}"].pod_sets[0].pod(0).spread[0].selector for name in ("a-0", "a-1", "b-0")
    ]
    assert selectors[0] == selectors[1] != selectors[2]


def test_waiting_pods_are_alike_unless_a_rule_tells_them_apart():
    owner = job(pods=3, spec=INDEXED)
    pods = [indexed(owner, index, labels={"app": "web"}) for index in (0, 1)]
    assert sole(owner, *pods).pod_sets[0].pods == (PodInfo((("app", "web"), (INDEX, ""))),)
    assert values(train(owner, *pods, selecting(INDEX)).pod_sets[0], INDEX) == ["0", "1", "2"]
    assert len(sole(job(pods=1_000_000, spec=INDEXED)).pod_sets[0].pods) == 1


def test_too_many_pods_that_differ():
    error = train(job(pods=MAX_DISTINCT_PODS + 1, spec=INDEXED), selecting(INDEX)).error
    assert f"exceed the limit of {MAX_DISTINCT_PODS}" in error


def test_a_running_pod_has_its_own_labels_and_a_missing_one_is_like_the_others():
    labelled = template() | {"metadata": {"labels": {"app": "web"}}}
    owner, options = (
        job(pods=3, pod_template=labelled, spec=INDEXED),
        {"labels": {"app": "web"}, "spec": apart()},
    )
    pods = indexed(owner, 0, "a", **options), indexed(owner, 2, "b", deletionTimestamp=ago(1))
    (found,) = sole(owner, *pods).pod_sets
    assert values(found, INDEX) == ["0", "", "2"]
    assert values(found, "app") == ["web", "web", None]
    assert [(each.terminating, len(each.anti_affinity)) for each in found.pods] == [
        (False, 1),
        (False, 1),
        (True, 0),
    ]


def test_workers_that_do_not_exist_yet_have_their_leaders_revision():
    key, prefix = "leaderworkerset.sigs.k8s.io/template-revision-hash", "leaderworkerset.sigs.k8s.io"
    labels = {
        key: "abc",
        f"{prefix}/name": "train",
        f"{prefix}/group-index": "0",
        f"{prefix}/worker-index": "0",
    }
    assert values(sole(LWS, pod("train-0", labels=labels, owner=LWS)).pod_sets[1], key) == ["abc"] * 4


def test_a_pods_labels_are_on_its_own_node_whatever_order_kueue_lists():
    owner = job(pods=2)
    pods = indexed(owner, 0, "a"), indexed(owner, 1, "b")
    workload = sole(owner, kueue_workload("w", 2, hosts=["b", "a"], owner=owner), *pods)
    assert workload.admission.assignments[0].nodes == ("b", "a")
    assert values(workload.pod_sets[0], INDEX) == ["1", "0"]


@pytest.mark.parametrize("seed", range(10))
def test_any_history_gives_the_same_labels(seed):
    owner = job(pods=3, spec=INDEXED)
    rival = job("rival", pod_template=template(**apart(matchLabelKeys=[INDEX])))
    everything = objects(
        owner,
        indexed(owner, 0),
        indexed(owner, 1, "a"),
        selecting(INDEX),
        rival,
        JOB_SET | {"metadata": {"name": "set"}},
    )
    rng, catalog, cluster, present = random.Random(seed), manifests.Catalog(), Cluster(), {}
    for _ in range(60):
        added, deleted = rng.sample(everything, 1), [rng.choice(everything).key]
        present = {key: each for key, each in present.items() if key not in deleted}
        present |= {each.key: each for each in added}
        for change in catalog.update(added, deleted).changes:
            cluster.apply(change)
        assert vars(cluster) == vars(Cluster(manifests.Catalog().update(present.values()).changes))


TEAM = {"namespaceSelector": {"matchLabels": {"team": "x"}}}


@pytest.mark.parametrize("rule", [near, apart])
def test_labels_of_namespaces_are_not_evaluated_without_any_namespace(rule):
    owner = job(pod_template=template(**rule(**TEAM)))
    assert "namespaceSelector" in sole(owner).unevaluated[0]
    assert sole(owner, obj("Namespace", "other", api_version="v1")).unevaluated == ()
    assert gang_of(owner, is_live=True).workload.unevaluated == ()
    for selector in ({}, {"matchLabels": {"kubernetes.io/metadata.name": "other"}}):
        assert sole(job(pod_template=template(**rule(namespaceSelector=selector)))).unevaluated == ()


def test_another_pods_namespace_selector_counts_for_the_pods_that_it_repels():
    catalog = catalog_of(pod("web", labels={"app": "web"}), pod("db", labels={"app": "db"}))
    (guard,) = objects(pod("guard", "a", spec=apart(labelSelector={"matchLabels": {"app": "web"}}, **TEAM)))
    for added, deleted, expected in (([guard], [], [1, 0]), ([], [guard.key], [0, 0])):
        catalog.update(added, deleted)
        assert [
            len(catalog.gang(f"default/{each}").workload.unevaluated) for each in ("web", "db")
        ] == expected
