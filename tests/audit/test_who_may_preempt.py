"""The audit refuses victims that the workloads themselves rule out, whatever the queues allow."""

import pytest
from msgspec.structs import replace

from slicewright.audit import violations
from slicewright.model import Cluster, Decision, Policy, Proof, Wait
from tests.audit.decisions import faults, victim
from tests.builders import NOW, job, rack, running

OLD, NEW = running(job("old", uid="u1"), ["a1"]), job("new", priority=1)


def preempting(new=NEW, old=OLD, uid="u1", **options):
    return faults([rack("a", 1), old], new, ["a1"], victims=[replace(victim("old"), uid=uid)], **options)


def test_a_victim_has_its_own_uid_or_none():
    assert preempting() == preempting(uid="") == ""
    assert "misreported" in preempting(uid="u2")


def test_a_barred_workload_has_no_victims():
    assert "cannot preempt" in preempting(replace(NEW, cannot_preempt="it is odd"))
    assert "are not evaluated" in preempting(replace(NEW, unevaluated=("a volume",)))


def test_a_retry_is_spent_only_if_the_policy_agrees():
    risky = replace(OLD, retry_risk="no retry is left")
    assert "would spend a retry" in preempting(old=risky)
    assert preempting(old=risky, policy=Policy(spend_retries=True)) == ""


@pytest.mark.parametrize(
    ("listed", "optimal", "fault"), [((), False, "does not list"), (("a volume",), True, "called optimal")]
)
def test_a_decision_owns_up_to_unevaluated_constraints(listed, optimal, fault):
    decision = Decision(NEW.name, Wait("no room", ()), Proof(optimal), unevaluated=listed)
    (found,) = violations(Cluster(), Policy(), replace(NEW, unevaluated=("a volume",)), decision, NOW)
    assert fault in found
