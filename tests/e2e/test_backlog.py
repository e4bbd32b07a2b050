"""A long backlog of mixed priorities starts gang by gang, and costs no write while it only waits."""

import time
from collections import Counter, defaultdict
from itertools import cycle

import pytest

from tests.e2e.cluster import gang_of, name_of, node_of
from tests.e2e.objects import PRIORITIES, gpu_job, rack
from tests.e2e.programs import eventually

pytestmark = pytest.mark.e2e

WAITING = "slicewright.dev/waiting"
RACKS = {"large": 32, "medium": 16, "small": 8}
# Each size meets each priority. Large gangs of high priority wait while small ones of low priority start.
SIZES = {f"job-{number}": (8, 16, 24, 32)[number % 4] for number in range(48)}


def reason_of(pod):
    return pod["metadata"].get("annotations", {}).get(WAITING)


def running_gangs(cluster):
    pods = cluster.kubelets.pods.objects.values()
    counts = Counter(gang_of(pod) for pod in pods if pod["status"]["phase"] == "Running")
    return {gang for gang, count in counts.items() if count == SIZES[gang]}


def writes(cluster):
    return [call for call in cluster.plane.service_writes() if call["objectRef"]["resource"] != "leases"]


def reasons_written(cluster):
    """Return the texts that each pod has shown, in order."""
    texts = defaultdict(list)
    for _, pod in cluster.kubelets.pods.history:
        if (text := reason_of(pod)) and texts[name_of(pod)][-1:] != [text]:
            texts[name_of(pod)].append(text)
    return texts


def test_48_jobs_with_900_pending_pods_of_mixed_priorities_all_run_with_no_bind_timeout(cluster):
    service = cluster.start(*(rack(name, nodes) for name, nodes in RACKS.items()))
    began = time.monotonic()
    for (name, size), priority in zip(SIZES.items(), cycle(PRIORITIES)):
        cluster.kube.create(gpu_job(name, size, one_rack=True, priority=priority))

    def is_full():
        pods = cluster.kubelets.pods.objects.values()
        is_told = all(bool(node_of(pod)) != bool(reason_of(pod)) for pod in pods)
        return len(pods) == sum(SIZES.values()) and is_told and not service.metric("holds")

    eventually(is_full, "every pod is bound, or says why it waits")
    filled = time.monotonic()
    pending = sum(not node_of(pod) for pod in cluster.kubelets.pods.objects.values())
    assert pending >= 900
    cluster.pause()
    before = len(writes(cluster))
    cluster.pause()
    assert [call["requestURI"] for call in writes(cluster)[before:]] == []

    rested, left = time.monotonic(), set(SIZES)
    while left:
        for gang in eventually(lambda: running_gangs(cluster) & left, f"one of {sorted(left)} runs"):
            # A gang that ends before the controller has seen it bound would not count as started.
            cluster.event("Started", gang)
            cluster.finish(gang)
            left.remove(gang)
    rewrites = [len(texts) - 1 for texts in reasons_written(cluster).values()]
    figures = {
        "pending pods": pending,
        "seconds to fill": round(filled - began),
        "seconds to run all": round(time.monotonic() - rested),
        "filter calls": round(service.metric("http_calls_total", route="/extender/filter-gang")),
        "writes": len(writes(cluster)),
        "rewritten reasons": sum(rewrites),
    }
    print(figures)
    assert service.metric("problems_total") == 0
    assert service.metric("plans_total") == service.metric("plans_total", result="started") == len(SIZES)
    # The numbers in a reason change with each of the 48 starts, but its kind seldom does.
    assert max(rewrites) <= 3
