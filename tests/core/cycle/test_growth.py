"""A workload that joins a running gang keeps to that gang, and the audit holds it to that."""

import pytest
from msgspec.structs import replace

from slicewright.model import Flavor, Layer, Phase, Quota, Taint, WaitCode
from tests.audit.decisions import faults, victim
from tests.builders import GPU, NOW, RACK, job, nodes_of, pods, queue, rack, running, victims_of
from tests.scheduling import decide, reasons, scheduler_of, waits

GANG = "default/gang"


def added(*pod_sets, name="more", **fields):
    return job(name, *pod_sets, joins=GANG, **fields)


def test_added_pods_stay_in_the_required_domain_of_the_same_spine():
    elsewhere = [replace(each, name=f"x{each.name}") for each in rack("a", 1, spine="s1")]
    state = [rack("a", 3), rack("b", 1), elsewhere, running(job("gang", pods(required=RACK)), ["a1"])]
    assert sorted(nodes_of(decide(state, added(pods(2, required=RACK))))) == ["a2", "a3"]
    assert waits(decide(state, added(pods(3, required=RACK))))
    assert "not in the domain" in faults(state, added(pods(required=RACK)), ["b1"])


def test_a_new_pod_set_goes_to_the_domain_of_its_topology_group():
    together = {"required": RACK, "group": "all"}
    state = [rack("a", 3), rack("b", 1), running(job("gang", pods(name="head", **together)), ["a1"])]
    assert nodes_of(decide(state, added(pods(name="workers", **together))))[0].startswith("a")


def test_the_additions_of_one_cycle_agree_on_the_domain_of_a_new_pod_set():
    scheduler = scheduler_of(rack("a", 1), rack("b", 1), rack("c", 1), running(job("gang"), ["c1"]))
    first, second = scheduler.plan([added(pods(name="new", required=RACK), name=each) for each in "xy"], NOW)
    assert (waits(first), waits(second)) == (False, True)


def test_an_exclusive_run_keeps_out_of_the_domains_of_the_others():
    run = replace(pods(), exclusive=Layer(RACK, 1))
    state = [rack("a", 2), rack("b", 3), running(job("gang", run), ["a1"])]
    assert nodes_of(decide(state, added(run)))[0].startswith("b")
    assert "shares a domain" in faults(state, added(run), ["a2"])


def test_added_pods_take_no_other_flavor():
    team = queue("team", [Quota(name, GPU, 8) for name in ("any", "spot")])
    gang = running(job("gang", queue="team"), ["a1"], flavor="spot")
    state = [rack("a", 2), team, Flavor("any"), Flavor("spot"), gang]
    assert reasons(decide(state, added(queue="team")), WaitCode.QUOTA_SHORT)
    assert not waits(decide(state, job("other", queue="team")))


def test_added_pods_preempt_others_but_never_their_own_gang():
    gang, other = running(job("gang"), ["a1"], age=1), running(job("other"), ["a2"])
    assert victims_of(decide([rack("a", 2), gang, other], added(priority=9))) == {"other"}
    assert waits(decide([rack("a", 1), gang], added(priority=9)))
    assert "not going to run" in faults(
        [rack("a", 1), gang], added(priority=9), ["a1"], victims=[victim("gang")]
    )


@pytest.mark.parametrize("gang", [[], [job("gang")], [running(job("gang"), ["a1"], phase=Phase.EVICTING)]])
def test_nothing_is_added_to_a_gang_that_does_not_run(gang):
    assert GANG in decide([rack("a", 2), gang], added()).outcome.message
    assert "not going to run" in faults([rack("a", 2), gang], added(), ["a2"])


def test_a_gang_that_an_earlier_decision_preempts_does_not_grow():
    scheduler = scheduler_of(rack("a", 2), rack("b", 1), running(job("gang"), ["a1"]))
    first, second = scheduler.plan([job("urgent", pods(2, required=RACK), priority=9), added()], NOW)
    assert (victims_of(first), waits(second)) == ({"gang"}, True)


def test_a_gang_that_has_just_grown_is_no_victim_of_a_later_decision():
    scheduler = scheduler_of(rack("a", 2), running(job("gang"), ["a1"]))
    first, second = scheduler.plan([added(priority=9), job("urgent", priority=5)], NOW)
    assert (waits(first), waits(second)) == (False, True)


def test_nobody_is_evicted_to_grow_a_gang_that_lacks_a_pod():
    state = [rack("a", 2), running(job("gang", pods(2)), ["a1", ""]), running(job("other"), ["a2"])]
    assert f"{GANG} lacks a pod" in decide(state, added(priority=9)).outcome.message


@pytest.mark.parametrize("fault", [{"ready": False}, {"taints": (Taint("broken", "", "NoExecute"),)}, None])
def test_added_pods_wait_while_their_gang_has_a_pod_on_a_failed_node(fault):
    failed, *others = rack("a", 3)
    nodes = [*others, *([replace(failed, **fault)] if fault else [])]
    whole, elastic = pods(2), replace(pods(2), min_count=1)
    wait = decide([nodes, running(job("gang", whole), ["a1", "a2"])], added()).outcome
    assert wait.message == f"{GANG} must first replace its pod on a1, which has failed"
    assert nodes_of(decide([nodes, running(job("gang", elastic), ["a1", "a2"])], added())) == ["a3"]
