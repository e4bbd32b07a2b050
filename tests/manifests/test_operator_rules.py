"""Each kind has the pods that its own controller would give it."""

import pytest

from tests.manifests.documents import counts, gang_of, obj, pod, sole, template
from tests.manifests.owners import owner_of, task


@pytest.mark.parametrize(
    ("fields", "pods"),
    [
        ({}, 0),
        ({"minReplicas": 2}, 2),
        ({"replicas": 1, "minReplicas": 2, "numOfHosts": 4}, 8),
        ({"replicas": 5, "maxReplicas": 2}, 2),
        ({"replicas": 3, "minReplicas": 1, "maxReplicas": 4}, 3),
        ({"minReplicas": 2, "suspend": True}, 0),
    ],
)
def test_kuberay_clamps_the_replicas_of_a_group(fields, pods):
    group = {"groupName": "w", "template": template(), **fields}
    assert counts(sole(owner_of("RayCluster", {"workerGroupSpecs": [group]}))).get("w", 0) == pods


@pytest.mark.parametrize(
    ("kind", "field", "roles"),
    [
        ("JAXJob", "jaxReplicaSpecs", {"Worker": 4}),
        ("TFJob", "tfReplicaSpecs", {"Chief": 1, "ps": 2, "Worker": 3, "Evaluator": 1}),
        ("XGBoostJob", "xgbReplicaSpecs", {"Master": 1, "Worker": 2}),
        ("PaddleJob", "paddleReplicaSpecs", {"Worker": 2}),
    ],
)
def test_a_kubeflow_job_is_one_gang_whose_labels_give_the_ranks(kind, field, roles):
    specs = {role: {"replicas": count, "template": template()} for role, count in roles.items()}
    owner = obj(kind, "train", {field: specs})
    assert counts(sole(owner)) == {role.lower(): count for role, count in roles.items()}
    labels = {"training.kubeflow.org/replica-type": "worker", "training.kubeflow.org/replica-index": "1"}
    gang = gang_of(owner, pod("p", "a", owner=owner, labels=labels), is_live=True)
    assert [(each.pod_set, each.rank) for each in gang.members] == [("worker", 1)]
    assert [each.field for each in gang.suspensions] == [("spec", "runPolicy", "suspend")]


@pytest.mark.parametrize(("fields", "least"), [({}, 4), ({"minAvailable": 6}, 6)])
def test_a_partitioned_volcano_task_needs_its_least_partitions(fields, least):
    policy = {"totalPartitions": 4, "partitionSize": 2, "minPartitions": 2}
    workload = sole(owner_of("VolcanoJob", {"tasks": [task(replicas=8, partitionPolicy=policy, **fields)]}))
    assert [(each.count, each.min_count) for each in workload.pod_sets] == [(8, least)]


@pytest.mark.parametrize(
    ("spec", "is_ours"),
    [
        ({}, False),
        ({"schedulerName": "default-scheduler"}, True),
        (
            {"schedulerName": "default-scheduler", "tasks": [task(template=template(schedulerName="x"))]},
            False,
        ),
    ],
)
def test_a_volcano_job_names_the_scheduler_of_its_tasks(spec, is_ours):
    assert (gang_of(owner_of("VolcanoJob", spec), is_live=True) is not None) == is_ours


def test_an_aborted_volcano_job_is_suspended_and_not_finished():
    gang = gang_of(owner_of("VolcanoJob", status={"state": {"phase": "Aborted"}}))
    assert (gang.suspended, counts(gang.workload)) == (True, {"worker": 1})
