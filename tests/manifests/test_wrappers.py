"""A TrainJob, a RayService and an AppWrapper make the same gang before and after their children exist."""

import json
import random

import pytest

from slicewright import manifests
from slicewright.model import Cluster
from tests.builders import GPU
from tests.controller.test_redaction import with_one_part_replaced
from tests.manifests.documents import (
    QUEUE,
    ago,
    catalog_of,
    cluster_of,
    conditions,
    container,
    counts,
    gang_of,
    indexed,
    job,
    kueue_workload,
    nodes,
    obj,
    objects,
    pod,
    redacted,
    requests_of,
    sole,
    template,
    warnings_of,
)
from tests.manifests.owners import owner_of, replicated

TRAINER = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
IN_SET = {"jobset.sigs.k8s.io/jobset-name": "train", "jobset.sigs.k8s.io/replicatedjob-name": "node"}
EIGHT_GPUS = {"limits": {GPU: 8}}


def step(name, labels=None, **fields):
    pods = {"spec": {"containers": [container({"cpu": 1}, name="node")]}}
    return {
        "name": name,
        "template": {"metadata": {"labels": labels or {}}, "spec": {"template": pods}},
        **fields,
    }


def runtime(*jobs, kind="ClusterTrainingRuntime", **policy):
    jobs = jobs or [step("node", TRAINER)]
    return obj(kind, "torch", {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": list(jobs)}}})


def train_job(spec=None, **options):
    return obj("TrainJob", "train", {"runtimeRef": {"name": "torch"}} | (spec or {}), **options)


def app_wrapper(*components, spec=None, **options):
    listed = [each if "podSets" in each else {"template": each} for each in components]
    return obj("AppWrapper", "app", {"components": listed} | (spec or {}), **options)


def made_by(wrapper, child, **metadata):
    owners = obj("Pod", "", owner=wrapper)["metadata"]["ownerReferences"]
    return child | {"metadata": child["metadata"] | {"ownerReferences": owners, **metadata}}


def switches(gang):
    return [(each.key.kind, each.key.name) for each in gang.suspensions]


def test_a_train_job_sizes_the_trainer_of_its_runtime():
    wanted = train_job({"trainer": {"numNodes": 4, "resourcesPerNode": EIGHT_GPUS}}, labels={QUEUE: "lq"})
    workload = sole(wanted, runtime(step("model"), step("node", TRAINER, replicas=3), numNodes=2))
    assert (workload.name, workload.queue) == ("default/train", "lq")
    assert counts(workload) == {"model": 1, "node": 4}
    assert (GPU in requests_of(workload, 0), requests_of(workload, 1)) == (False, {GPU: 8})
    assert counts(sole(train_job(), runtime(numNodes=2))) == {"node": 2}


@pytest.mark.parametrize(("launcher_trains", "workers"), [(False, 4), (True, 3)])
def test_an_mpi_launcher_may_be_one_of_the_nodes(launcher_trains, workers):
    mpi = runtime(step("launcher", TRAINER), step("node"), mpi={"runLauncherAsNode": launcher_trains})
    workload = sole(train_job({"trainer": {"numNodes": 4, "resourcesPerNode": EIGHT_GPUS}}), mpi)
    assert counts(workload) == {"launcher": 1, "node": workers}
    assert (GPU in requests_of(workload, 1)) == launcher_trains


PATCH = {"nodeSelector": {"pool": "b"}, "containers": [{"name": "node", "env": []}]}
TARGET = {"targetJobs": [{"name": "node"}]}
JOB_PATCH = {"name": "node", "template": {"spec": {"template": {"spec": PATCH}}}}


@pytest.mark.parametrize(
    "spec",
    [
        {"podSpecOverrides": [TARGET | PATCH]},
        {"podTemplateOverrides": [TARGET | {"spec": PATCH}]},
        {
            "runtimePatches": [
                {"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [JOB_PATCH]}}}}
            ]
        },
    ],
    ids=lambda spec: next(iter(spec)),
)
def test_a_train_job_patches_its_runtime(spec):
    model, node = sole(train_job(spec), runtime(step("model"), step("node", TRAINER))).pod_sets
    assert (model.node_filter.selector, node.node_filter.selector) == ((), (("pool", "b"),))
    assert node.requests == model.requests != ()


def test_a_runtime_that_is_missing_or_faulty_is_named():
    assert "TrainJob default/train: spec.runtimeRef: ClusterTrainingRuntime torch: is not in" in (
        sole(train_job(), runtime(kind="TrainingRuntime")).error
    )
    assert (
        "ClusterTrainingRuntime torch: spec.mlPolicy.numNodes"
        in sole(train_job(), runtime(numNodes="x")).error
    )
    local = train_job({"runtimeRef": {"name": "torch", "kind": "TrainingRuntime"}})
    assert counts(sole(local, runtime(kind="TrainingRuntime"))) == {"node": 1}


def test_a_trainer_that_no_job_takes_is_named():
    workload = sole(train_job({"trainer": {"numNodes": 4}}), runtime(step("node")))
    assert counts(workload) == {"node": 1}
    assert "trainjob-ancestor-step" in workload.warnings[0]


@pytest.mark.parametrize("is_live", [False, True])
def test_the_job_set_of_a_train_job_counts_once_it_exists(is_live):
    top = train_job(labels={QUEUE: "lq"})
    job_set = obj("JobSet", "train", {"replicatedJobs": [replicated("node", {"parallelism": 2})]}, owner=top)
    pods = [indexed(job(), index, "ab"[index], labels=IN_SET) for index in range(2)]
    catalog = catalog_of(top, runtime(numNodes=8), job_set, *pods, is_live=is_live)
    gang = catalog.gang("default/train")
    assert (counts(gang.workload), nodes(gang.workload)) == ({"node": 2}, ["a", "b"])
    assert (gang.workload.queue, switches(gang)) == ("lq", [("TrainJob", "train")])
    assert nodes(sole(top, runtime(numNodes=2), *pods)) == ["a", "b"]


def test_a_train_job_that_has_ended_or_runs_elsewhere_is_not_pending():
    assert not cluster_of(train_job(status=conditions("Complete")), runtime()).workloads
    running = train_job(status={"jobsStatus": [{"ready": 1}]})
    assert "TrainJob default/train: it runs, but its pods" in warnings_of(running, runtime())


def test_a_train_job_with_a_pod_group_or_a_kueue_workload_is_one_gang():
    top = train_job()
    job_set = owner_of("JobSet", owner=top)
    member = pod("p", "a", owner=job_set, labels={"scheduling.x-k8s.io/pod-group": "train"})
    for others in (
        (member, obj("PodGroup", "train", {"minMember": 1}, owner=top)),
        (member, obj("PodGroup", "train", {"minMember": 1})),
        (pod("p", "a", owner=job_set), kueue_workload("trainjob-train", is_admitted=True, owner=top)),
    ):
        workload = sole(top, job_set, *others)
        assert (workload.name, nodes(workload), workload.unevaluated) == ("default/train", ["a"], ())


RAY = owner_of(
    "RayCluster", {"workerGroupSpecs": [{"groupName": "w", "replicas": 2, "template": template()}]}
)
SERVICE = obj("RayService", "serve", {"rayClusterConfig": RAY["spec"]}, labels={QUEUE: "lq"})


def test_a_ray_service_is_its_cluster():
    workload = sole(SERVICE)
    assert (workload.name, workload.queue, counts(workload)) == ("default/serve", "lq", {"head": 1, "w": 2})
    assert "RayService default/serve: spec.rayClusterConfig" in sole(obj("RayService", "serve")).error


def test_each_cluster_of_a_ray_service_is_a_gang():
    old, new = (made_by(SERVICE, RAY, name=name) for name in ("serve-old", "serve-new"))
    head = pod("head", "a", owner=old, labels={"ray.io/node-type": "head"})
    assert nodes(sole(SERVICE, old, head)) == ["a", "", ""]
    found = cluster_of(SERVICE, old, new, head).workloads
    assert {name: each.admission is None for name, each in found.items()} == {
        "default/serve-old": False,
        "default/serve-new": True,
    }
    gang = gang_of(SERVICE, old, head, name="serve-old", is_live=True)
    assert (gang.suspensions, gang.workload.retry_risk) == ((), "")


CUSTOM = obj("Sweep", "sweep", {"roles": [{"pods": template()}]}, api_version="example.com/v1")
DECLARED = {"template": CUSTOM, "podSets": [{"path": "template.spec.roles[0].pods", "replicas": 3}]}
WEB = obj("Deployment", "web", {"replicas": 2, "template": template()})


@pytest.mark.parametrize(
    ("components", "pods"),
    [
        ([job(pods=2), obj("Service", "s")], {"main": 2}),
        ([owner_of("PyTorchJob")], {"worker": 1}),
        ([job("a", 2), job("b", 3), pod("c")], {"a": 2, "b": 3, "main": 1}),
        ([WEB], {"web": 2}),
        ([DECLARED], {"sweep": 3}),
        ([train_job({"trainer": {"numNodes": 2}})], {"node": 2}),
        ([SERVICE], {"head": 1, "w": 2}),
    ],
)
def test_an_app_wrapper_has_the_pods_of_what_it_wraps(components, pods):
    wrapper = app_wrapper(*components, labels={QUEUE: "q"}, uid="u")
    workload = sole(wrapper, runtime())
    assert (workload.name, workload.queue, workload.uid, counts(workload)) == ("default/app", "q", "u", pods)
    assert workload.unevaluated == ()
    suspended = gang_of(app_wrapper(*components, spec={"suspend": True}), runtime(), name="app", is_live=True)
    assert (counts(suspended.workload), suspended.suspended) == (pods, True)
    assert switches(suspended) == [("AppWrapper", "app")]


@pytest.mark.parametrize(
    ("component", "error"),
    [
        (job(pods="two"), "spec.components[0].template: spec.parallelism: must be a whole number"),
        (DECLARED | {"podSets": [{"path": "template.spec.x"}]}, "spec.components[0].podSets[0].path"),
        (CUSTOM, "give `podSets`"),
        (obj("Service", "s"), "none is known to have pods"),
    ],
)
def test_a_faulty_app_wrapper_is_invalid(component, error):
    workload = sole(app_wrapper(component))
    assert workload.name == "default/app"
    assert error in workload.error


def test_the_replicas_of_a_wrapped_leader_worker_set_need_not_share_a_domain():
    workers = template(annotations={"kueue.x-k8s.io/podset-required-topology": "rack"})
    spec = {"replicas": 3, "leaderWorkerTemplate": {"size": 2, "workerTemplate": workers}}
    workload = sole(app_wrapper(obj("LeaderWorkerSet", "serve", spec)))
    assert (counts(workload), workload.pod_sets[0].topology.required) == ({"serve": 6}, "")
    assert workload.unevaluated == ("the topology of each replica of LeaderWorkerSet serve",)


@pytest.mark.parametrize("odd", [None, 3, "text", [], [[1]], {}, {"name": []}], ids=repr)
def test_no_fault_in_a_wrapper_stops_another_workload(odd):
    patches = {
        "podSpecOverrides": [TARGET | PATCH],
        "podTemplateOverrides": [TARGET | {"spec": PATCH}],
        "runtimePatches": [{"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [JOB_PATCH]}}}}],
        "trainer": {"numNodes": 2, "resourcesPerNode": EIGHT_GPUS},
    }
    group = obj("PodGroup", "g", {"minMember": 1})
    whole = [train_job(patches), runtime(), SERVICE, app_wrapper(DECLARED, pod("c"), train_job(), WEB, group)]
    for at, document in enumerate(whole):
        for spec in with_one_part_replaced(document["spec"], odd):
            documents = [*whole[:at], document | {"spec": spec}, *whole[at + 1 :], job("other")]
            changes = manifests.Catalog().update(objects(*documents)).changes
            assert counts(Cluster(changes).workloads["default/other"]) == {"main": 1}


def test_wrapped_pods_that_cannot_be_counted_are_named():
    assert "the pods of Sweep sweep" in sole(app_wrapper(job(), CUSTOM)).unevaluated[0]


APP = app_wrapper(job("a", 2), DECLARED, pod("c"), uid="u")
JOB_A = made_by(APP, job("a", 2))
APP_PODS = [
    indexed(JOB_A, 1, "n1"),
    indexed(JOB_A, 0, "n0"),
    *(pod(f"sweep-{at}", f"s{at}", owner=CUSTOM) for at in range(3)),
    pod("c", "c", owner=APP),
]


@pytest.mark.parametrize("children", [[], [JOB_A], [made_by(APP, job("a", 2), deletionTimestamp=ago(1))]])
def test_the_children_and_pods_of_an_app_wrapper_are_its_one_gang(children):
    workload = sole(APP, *children, *APP_PODS)
    assert (workload.uid, nodes(workload)) == ("u", ["n0", "n1", "s0", "s1", "s2", "c"])
    gang = gang_of(APP, *children, *APP_PODS, name="app", is_live=True)
    assert (switches(gang), gang.workload.retry_risk) == ([("AppWrapper", "app")], "")
    assert all(each.is_suspendable for each in gang.members)


def test_a_wrapped_object_may_have_a_generated_name():
    wrapper = app_wrapper(job() | {"metadata": {"generateName": "run-"}})
    child = made_by(wrapper, job("run-x7"))
    assert nodes(sole(wrapper, child, indexed(child, 0, "a"))) == ["a"]


def test_an_app_wrapper_under_kueue_stops_through_its_workload():
    queued = kueue_workload("appwrapper-app", 6, is_admitted=True, owner=APP)
    gang = gang_of(APP, JOB_A, *APP_PODS, queued, name="app")
    assert (len(gang.members), switches(gang)) == (6, [("Workload", "appwrapper-app")])


def test_no_secret_of_a_wrapper_is_kept():
    secret = "hunter2"
    leaky = template(initContainers=[container(env=[{"name": "KEY", "value": secret}])])
    custom = obj("Sweep", "s", {"token": secret, "pods": leaky}, api_version="example.com/v1")
    serving = obj("RayService", "s", {"serveConfigV2": secret, "rayClusterConfig": {"headGroupSpec": leaky}})
    override = TARGET | {"spec": {"containers": leaky["spec"]["initContainers"]}}
    training = train_job(
        {
            "trainer": {"image": secret, "env": [secret], "numNodes": 2},
            "initializer": {"model": {"storageUri": secret}},
            "podTemplateOverrides": [override],
            "podSpecOverrides": [TARGET | leaky["spec"]],
        }
    )
    stored = obj("Secret", "s", api_version="v1") | {"stringData": {"key": secret}}
    wrapper = app_wrapper(stored, custom, job(pod_template=leaky), serving, training)
    for each in (wrapper, serving, training, runtime(replicated(job_spec={"template": leaky}))):
        assert secret not in json.dumps(redacted(each))


@pytest.mark.parametrize("seed", range(20))
def test_any_history_gives_the_same_workloads(seed):
    top, nested = train_job(), app_wrapper(train_job(), WEB)
    everything = objects(
        *(APP, nested, JOB_A, *APP_PODS, top, made_by(nested, top), runtime(), runtime(numNodes=2)),
        *(owner_of("JobSet", owner=top), pod("t", "t", labels=IN_SET), SERVICE, made_by(SERVICE, RAY)),
        pod("web-5f-x", "w", owner=obj("ReplicaSet", "web-5f"), labels={"pod-template-hash": "5f"}),
        kueue_workload("w", is_admitted=True, owner=APP),
    )
    rng, catalog, cluster, present = random.Random(seed), manifests.Catalog(), Cluster(), {}
    for _ in range(60):
        added, deleted = rng.sample(everything, 2), [rng.choice(everything).key]
        present = {key: each for key, each in present.items() if key not in deleted}
        present |= {each.key: each for each in added}
        for change in catalog.update(added, deleted).changes:
            cluster.apply(change)
        afresh = Cluster(manifests.Catalog().update(present.values()).changes)
        assert (cluster.workloads, cluster.occupants) == (afresh.workloads, afresh.occupants)
