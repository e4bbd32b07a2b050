"""Pods that are added to a running gang, in typed messages to a real server."""

from slicewright.model import Wait
from tests.builders import job, pods, rack, running, victims_of


def test_a_gang_is_no_victim_while_its_added_pods_have_a_hold(start):
    gang, low = running(job("gang", pods(2), priority=5), ["a1", "a2"]), running(job("low"), ["a3"])
    client = start(rack("a", 3), gang, low).client
    added, urgent = job("more", priority=5, joins="default/gang"), job("urgent", pods(2), priority=9)
    assert len(victims_of(client.reserve(added).decision)) == 1
    assert isinstance(client.plan(urgent).decisions[0].outcome, Wait)
    client.release("default/more")
    assert [each.workload for each in client.plan(urgent).decisions[0].outcome.victims] == ["default/gang"]
