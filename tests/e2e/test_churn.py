"""Seeded random churn. The order of events still varies with the machine, so only invariants are asserted."""

import os
import time
from collections import Counter
from contextlib import suppress
from random import Random

import pytest

from slicewright.model import Wait
from tests.e2e.cluster import gang_of, name_of, node_of
from tests.e2e.kube import JOBS, PODS, SLICES, RefusedError
from tests.e2e.objects import GKE, PRIORITIES, block, gpu_job, rack, tpu_job
from tests.e2e.programs import eventually

pytestmark = pytest.mark.e2e

STEPS = int(os.environ.get("CHURN_STEPS", 60))
SEED = int(os.environ.get("CHURN_SEED", 0))


class Churn:
    """A source of random actions on the cluster, which also kills the service now and then."""

    def __init__(self, cluster, service):
        self.cluster, self.service, self.random = cluster, service, Random(SEED)
        self.nodes = sorted(cluster.label("kubernetes.io/hostname"))
        self.sizes, self.cordoned = {}, ""

    def step(self, number):
        weights = {
            self.submit: 10,
            self.delete_job: 4,
            self.delete_pod: 2,
            self.cordon: 2,
            self.fail_slice: 1,
        }
        [action] = self.random.choices(list(weights), list(weights.values()))
        with suppress(IndexError, RefusedError):  # There was nothing to pick, or it has just gone.
            action(f"job-{number}")
        if number % 40 == 39:
            self.service.kill()
            self.service.start()
            self.service.wait_until(
                lambda: self.service.is_ready() and self.service.leads(), "it leads again"
            )
        time.sleep(self.random.expovariate(4))

    def submit(self, name):
        priority = self.random.choice(list(PRIORITIES))
        shape = self.random.choice(["2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4", "", ""])
        pods = self.random.randint(1, 4)
        job = (
            tpu_job(name, shape, priority=priority)
            if shape
            else gpu_job(name, pods, priority=priority, one_rack=True)
        )
        job["spec"]["backoffLimit"] = 1000
        self.sizes[name] = self.cluster.kube.create(job)["spec"]["parallelism"]

    def delete_job(self, _):
        name = self.random.choice(list(self.sizes))
        del self.sizes[name]
        self.cluster.kube.delete(f"{JOBS}/{name}")

    def delete_pod(self, _):
        self.cluster.kube.delete(f"{PODS}/{self.random.choice(sorted(self.cluster.kubelets.pods.objects))}")

    def cordon(self, _):
        self.uncordon()
        self.cordoned = self.random.choice(self.nodes)
        self.cluster.cordon(self.cordoned)

    def uncordon(self):
        if self.cordoned:
            self.cluster.cordon(self.cordoned, False)

    def fail_slice(self, _):
        self.cluster.gke.set_state(self.random.choice(sorted(self.cluster.slices())), "FAILED")


def unsettled(cluster, service, sizes):
    """Return the gangs that are bound in part or across slices, and whatever the service should still do."""
    pods = [pod for pod in cluster.kube.items(PODS) if node_of(pod) and pod["status"]["phase"] != "Failed"]
    bound, slices = Counter(map(gang_of, pods)), cluster.label(f"{GKE}gke-tpu-slice")
    spread = Counter(gang for gang, _ in {(gang_of(pod), slices[node_of(pod)]) for pod in pods})
    return [
        *(f"{gang} has {count} pods" for gang, count in bound.items() if count != sizes.get(gang)),
        *(f"{gang} is on {count} slices" for gang, count in spread.items() if count > 1),
        *(
            f"{name_of(each)} has failed"
            for each in cluster.kube.items(SLICES)
            if "FAILED" in str(each.get("status"))
        ),
        *(
            f"{each.workload} could start"
            for each in cluster.fresh_decisions()
            if not isinstance(each.outcome, Wait)
        ),
        *["a plan is under way"] * int(service.metric("holds")),
    ]


def test_after_churn_every_gang_is_whole_and_none_that_could_start_waits(cluster):
    policy = {"preemptWithoutQueues": True, "evictionsPerMinute": 1000, "leaseSeconds": 8, "bindSeconds": 30}
    service = cluster.start(block("a", 2), rack("r", 4), rack("s", 3), **policy)
    churn = Churn(cluster, service)
    for number in range(STEPS):
        churn.step(number)
    churn.uncordon()
    left = []

    def has_settled():
        time.sleep(1)
        left[:] = unsettled(cluster, service, churn.sizes)
        return not left

    try:
        eventually(has_settled, "the cluster has settled")
    finally:
        print(left)
    assert any(map(node_of, cluster.kube.items(PODS)))
