"""A Job is not suspended, or not stopped at all, if that would end it for good."""

import pytest

from tests.manifests.documents import (
    conditions,
    gang_of,
    job,
    kueue_workload,
    obj,
    pod,
    template,
    warnings_of,
)
from tests.manifests.owners import owner_of, replicated, running
from tests.manifests.test_stopping import AGREES, IGNORE, UNKNOWN_PARENT, failure_policy, on_exit

FAIL_FAST = on_exit("FailJob", "NotIn", 0, 42)
SHIELD = on_exit("Count", "In", 1, 137, 143)


def how_stopped(*documents):
    gang = gang_of(*documents, is_live=True)
    if gang.workload.protected:
        assert gang.workload.retry_risk and not gang.suspensions
        return "never"
    return "suspended" if gang.suspensions else "with consent" if gang.workload.retry_risk else "evicted"


def in_job_set(spec, **options):
    return owner_of("JobSet", {"replicatedJobs": [replicated(job_spec=spec)]}, **options)


@pytest.mark.parametrize(
    ("rules", "how"),
    [
        ([IGNORE, FAIL_FAST], "evicted"),
        ([IGNORE, on_exit("FailJob", "In", 1)], "evicted"),
        ([IGNORE, on_exit("Ignore", "In", 143), FAIL_FAST], "evicted"),
        ([IGNORE | {"action": "Count"}, FAIL_FAST], "with consent"),
        ([FAIL_FAST], "never"),
        ([FAIL_FAST, IGNORE], "never"),
        ([IGNORE | {"action": "FailIndex"}, FAIL_FAST], "never"),
        ([{"action": "FailJob", "onPodConditions": [{"type": "Ready", "status": "False"}]}], "never"),
        ([SHIELD, FAIL_FAST], "suspended"),
        ([on_exit("FailJob", "In", 42)], "suspended"),
        ([on_exit("FailIndex", "NotIn", 0)], "suspended"),
        ([IGNORE | {"action": "FailJob"}], "suspended"),
    ],
)
def test_a_fail_job_rule_decides_how_a_job_and_all_above_it_are_stopped(rules, how):
    policy, top = failure_policy(*rules), obj("TrainJob", "top", uid="1")
    assert how_stopped(*running(job(spec=policy))) == how
    assert how_stopped(*running(in_job_set(policy))) == how
    assert how_stopped(top, *running(in_job_set(policy, owner=top))) == how
    agreed = job(spec=policy, annotations=AGREES)
    assert how_stopped(*running(agreed)) == ("evicted" if how == "with consent" else how)
    queued = kueue_workload("train", is_admitted=True, owner=agreed)
    assert how_stopped(*running(agreed), queued) == ("suspended" if how == "suspended" else "never")


@pytest.mark.parametrize(("names", "how"), [(["a"], "suspended"), (["a", "b"], "never")])
def test_a_rule_for_one_container_does_not_shield_another(names, how):
    pods = template()
    pods["spec"]["containers"] = [pods["spec"]["containers"][0] | {"name": name} for name in names]
    shield = SHIELD | {"onExitCodes": SHIELD["onExitCodes"] | {"containerName": "a"}}
    assert how_stopped(*running(job(pod_template=pods, spec=failure_policy(shield, FAIL_FAST)))) == how


def test_a_job_that_can_only_be_evicted_is_spared_if_that_would_fail_it():
    policy = failure_policy(IGNORE | {"action": "FailJob"})
    assert how_stopped(*running(job(spec=policy, owner=UNKNOWN_PARENT, annotations=AGREES))) == "never"


def test_one_job_of_a_job_set_rules_out_the_suspension_of_all():
    jobs = [replicated(), replicated("other", failure_policy(IGNORE, FAIL_FAST))]
    assert how_stopped(*running(owner_of("JobSet", {"replicatedJobs": jobs}))) == "with consent"


def test_what_is_suspended_keeps_the_switch_that_resumes_it():
    policy = failure_policy(FAIL_FAST)
    assert how_stopped(*running(job(spec=policy | {"suspend": True}))) == "suspended"
    queued = kueue_workload("train", is_admitted=True, owner=job())
    queued["spec"]["active"] = False
    assert how_stopped(*running(job(spec=policy)), queued) == "suspended"


@pytest.mark.parametrize(("spec", "how"), [({}, "never"), ({"completions": 2}, "suspended")])
def test_a_work_queue_with_a_success_is_never_stopped(spec, how):
    fresh = job(pods=2, spec=spec, annotations=AGREES)
    counted = fresh | {"status": {"succeeded": 1}}
    assert how_stopped(*running(fresh)) == "suspended"
    assert how_stopped(*running(counted)) == how
    assert how_stopped(*running(fresh), pod("done", "a", owner=fresh, phase="Succeeded")) == how
    assert how_stopped(*running(counted), kueue_workload("train", is_admitted=True, owner=fresh)) == how
    assert ("never a victim" in warnings_of(*running(counted))) == (how == "never")


@pytest.mark.parametrize(("status", "how"), [({}, "never"), (conditions("Complete"), "suspended")])
def test_a_work_queue_of_a_job_set_counts_until_it_is_complete(status, how):
    top = in_job_set({"parallelism": 2})
    child = job("train-workers-0", 2, owner=top, status={"succeeded": 1} | status)
    assert how_stopped(*running(top), child) == how
