"""What a pod holds while it is resized in place."""

import pytest

from tests.manifests.documents import container, gang_of, pod, redacted

INFEASIBLE = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}


def resized(allocated, applied, *conditions, statuses="containerStatuses", **options):
    found = pod("train", "a", **({"requests": {"cpu": "2"}} | options))
    status = {"name": "main", "image": "secret", "allocatedResources": {"cpu": allocated}}
    status["resources"] = {"requests": {"cpu": applied}}
    found["status"] |= {statuses: [status], "conditions": list(conditions)}
    return found


def cores(document):
    return dict(gang_of(document).workload.pod_sets[0].requests)["cpu"] / 1000


@pytest.mark.parametrize(
    ("allocated", "applied", "conditions", "held"),
    [
        ("2", "2000m", [], 2),
        ("10", "2", [], 10),
        ("2", "10", [], 10),
        ("500m", "500m", [INFEASIBLE | {"reason": "Deferred"}], 2),
        ("500m", "500m", [INFEASIBLE], 0.5),
    ],
)
def test_a_pod_that_is_being_resized_holds_what_the_scheduler_counts(allocated, applied, conditions, held):
    assert cores(resized(allocated, applied, *conditions)) == held


def test_a_sidecar_is_resized_too():
    sidecars = {"initContainers": [container({"cpu": "1"}, restartPolicy="Always")]}
    assert cores(resized("3", "3", statuses="initContainerStatuses", spec=sidecars)) == 5


def test_redaction_keeps_only_the_amounts_of_a_container_that_is_being_resized():
    assert "secret" not in str(redacted(resized("3", "3")))
    steady = resized("2", "2")
    steady["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "2"}
    assert "containerStatuses" not in redacted(steady)["status"]
