"""Which pods one filter result of the scheduler holds for."""

import pytest

from slicewright.controller.actuators.pod_equivalence import are_alike, has_plain_volumes, needs_devices


def member(rank, **spec):
    return {"metadata": {"labels": {"job": "train", "rank": str(rank)}}, "spec": {"priority": 1} | spec}


def anti_affinity(selector):
    terms = [{"labelSelector": selector, "topologyKey": "zone"}]
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}


def test_pods_that_differ_only_in_rank_are_alike():
    pods = [member(0), member(1)]
    assert are_alike(pods, pods)


def test_a_pod_that_asks_for_something_else_is_not_covered():
    assert not are_alike([member(0), member(1, nodeSelector={"zone": "a"})], [])


@pytest.mark.parametrize(
    "spec",
    [
        {"affinity": anti_affinity({"matchLabels": {"job": "train"}})},
        {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{}]}}},
        {"topologySpreadConstraints": [{"maxSkew": 1}]},
        {"volumes": [{"persistentVolumeClaim": {}}]},
        {"resourceClaims": [{"name": "link"}]},
        {"schedulingGroup": {"podGroupName": "train"}},
    ],
)
def test_pods_that_depend_on_each_other_or_on_claims_are_not_covered(spec):
    assert not are_alike([member(0, **spec), member(1, **spec)], [])


@pytest.mark.parametrize(
    ("selector", "alike"),
    [
        ({"matchLabels": {"job": "train"}}, True),
        ({"matchLabels": {"rank": "1"}}, False),
        ({"matchExpressions": [{"key": "rank", "operator": "In", "values": ["1"]}]}, False),
    ],
)
def test_anti_affinity_to_only_some_of_the_pods_tells_them_apart(selector, alike):
    assert are_alike([member(0), member(1)], [member(9, affinity=anti_affinity(selector))]) == alike


@pytest.mark.parametrize(
    ("kind", "plain"),
    [("emptyDir", True), ("persistentVolumeClaim", False), ("ephemeral", False), ("newKind", False)],
)
def test_only_known_volumes_do_without_the_scheduler(kind, plain):
    assert has_plain_volumes(member(0, volumes=[{kind: {}}])) == plain


@pytest.mark.parametrize(
    ("limits", "allocatable", "claims", "needed"),
    [
        ({"nvidia.com/gpu": "8"}, {"nvidia.com/gpu": "8"}, [], False),
        ({"cpu": "1", "nvidia.com/gpu": "0"}, {}, [], False),
        ({"nvidia.com/gpu": "8"}, {}, [], True),
        ({"nvidia.com/gpu": "8"}, {"nvidia.com/gpu": "0"}, [], True),
        ({"deviceclass.resource.kubernetes.io/gpu": "1"}, {"nvidia.com/gpu": "8"}, [], True),
        ({}, {}, [{"name": "gpu", "resourceClaimTemplateName": "gpu"}], True),
    ],
)
def test_the_scheduler_allocates_claims_and_what_no_device_plugin_offers(limits, allocatable, claims, needed):
    pod = {"spec": {"containers": [{"resources": {"limits": limits}}], "resourceClaims": claims}}
    assert needs_devices(pod, {"status": {"allocatable": allocatable}}) == needed
