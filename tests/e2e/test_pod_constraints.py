"""Gangs with rules between their pods start, preempt and grow under the real scheduler."""

from collections import Counter

import pytest

from tests.e2e.cluster import node_of
from tests.e2e.kube import JOBS
from tests.e2e.objects import (
    GPU,
    KUEUE,
    RACK,
    RANK,
    apart_from,
    gpu_job,
    job_set,
    labelled,
    leader_and_workers,
    pod_of,
    rack,
    spread,
    template,
)
from tests.e2e.programs import eventually

pytestmark = pytest.mark.e2e

_JOB_SET = "jobset.sigs.k8s.io"
_EXCLUSIVE = {f"alpha.{_JOB_SET}/exclusive-topology": RACK}


def racks_of(nodes):
    return Counter(node.partition("-")[0] for node in nodes)


def test_gangs_whose_pods_need_an_order_start_on_their_first_plan(cluster):
    service = cluster.start(*(rack(name, 4) for name in "abc"))
    ranked = labelled(gpu_job("ranked", 9, **spread("ranked", RACK)), "ranked")
    ranked["spec"]["template"]["metadata"]["annotations"] = {f"{KUEUE}/podset-preferred-topology": RACK}
    for owner in (labelled(gpu_job("alike", 9, **spread("alike", RACK)), "alike"), ranked):
        assert racks_of(cluster.run(owner)) == {"a": 3, "b": 3, "c": 3}
        cluster.finish(owner["metadata"]["name"])

    # The scheduler finds no node for the workers, and sets them aside before their leader exists.
    leader, *workers = leader_and_workers("led", 3)
    cluster.kube.create_all(workers)
    eventually(
        lambda: sum("conditions" in pod["status"] for pod in cluster.pods("led")) == 3, "they are tried"
    )
    cluster.kube.create(leader)
    assert len(racks_of(cluster.running("led", 4))) == 1
    assert (service.metric("problems_total"), service.metric("plans_total", result="abandoned")) == (0, 0)


def test_a_gang_preempts_for_its_anti_affinity_and_then_grows_within_its_rack(cluster):
    cluster.start(rack("a", 3), rack("b", 1), preemptWithoutQueues=True)
    cluster.run(labelled(gpu_job("noisy", 1, nodeSelector={RACK: "a"}), "noisy"))
    before = cluster.run(gpu_job("train", 2, one_rack=True, priority="high", **apart_from("noisy", RACK)))
    assert cluster.suspended() == {"noisy"}

    cluster.kube.patch(f"{JOBS}/train", {"spec": {"parallelism": 4, "completions": 4}})
    cluster.event("Grew", "train")
    eventually(lambda: len(cluster.pods("train")) == 4, "both added pods exist")
    cluster.pause()
    assert [node_of(pod) for pod in cluster.pods("train")][:2] == before
    assert (racks_of(cluster.ever_bound("train")), cluster.failures("train")) == ({"a": 3}, 0)


def test_the_leaders_of_exclusive_jobs_are_bound_alone_where_their_followers_have_room(cluster):
    """The test makes the pods as JobSet and its webhook would."""
    service = cluster.start(rack("a", 1), rack("b", 2), rack("c", 1), rack("d", 3))
    owner = job_set("train", "2x2x1", 2)
    owner["metadata"]["annotations"] = _EXCLUSIVE
    owner["spec"]["replicatedJobs"][0]["template"]["spec"] = gpu_job("train", 2)["spec"]
    owner = cluster.kube.create(owner)

    def member(job, rank, **spec):
        fields = {"jobset-name": "train", "replicatedjob-name": "workers", "job-index": job, "job-key": job}
        labels = {f"{_JOB_SET}/{key}": value for key, value in fields.items()} | {
            RANK: rank,
            "app": f"job-{job}",
        }
        return pod_of(owner, f"train-{job}-{rank}", template(GPU, 8, annotations=_EXCLUSIVE, **spec), labels)

    def terms(*operators):
        selector = {"matchExpressions": [{"key": f"{_JOB_SET}/job-key"} | each for each in operators]}
        term = {"topologyKey": RACK, "labelSelector": selector, "namespaceSelector": {}}
        return {"requiredDuringSchedulingIgnoredDuringExecution": [term]}

    for job in "01":
        affinity = {
            "podAffinity": terms({"operator": "In", "values": [job]}),
            "podAntiAffinity": terms({"operator": "Exists"}, {"operator": "NotIn", "values": [job]}),
        }
        cluster.kube.create(member(job, "0", affinity=affinity))
    racks = {job: cluster.running(f"job-{job}", 1)[0][0] for job in "01"}
    assert sorted(racks.values()) == ["b", "d"]
    cluster.kube.create_all(member(job, "1", nodeSelector={RACK: name}) for job, name in racks.items())
    for job, name in racks.items():
        assert racks_of(cluster.running(f"job-{job}", 2)) == {name: 2}
    assert service.metric("problems_total") == 0
