"""The audit and brute force agree with decisions that Kueue and another solver made on recorded clusters."""

import json

import pytest

from slicewright import manifests
from slicewright.audit.context import AuditContext
from slicewright.model import Cluster, Policy
from tests.oracle.costs import PlacementCost, victim_cost
from tests.oracle.search import PlainAssignment, flavor_choices


@pytest.mark.parametrize("file", [f"small-{number:02}.json.gz" for number in range(10)])
def test_recorded_victims_are_permitted_and_recorded_costs_are_ours(shared, file):
    cases = [json.loads(line) for line in (shared / "cases/answers.jsonl").read_text().splitlines()]
    cluster = Cluster(manifests.load([str(shared / "cases" / file)]).entities)
    now, answers = manifests.parse_time("2026-12-01T00:00:00Z"), 0
    for case in (each for each in cases if each["file"] == file):
        context = AuditContext(cluster, Policy(), cluster.workloads[case["workload"]], now)
        assignment = PlainAssignment(context, next(flavor_choices(context)))
        if case["best"]["outcome"] == "fit":
            degraded, _, _, broken, _ = PlacementCost(context)(assignment.best()[0].outcome.placement)
            assert [degraded, broken] == case["best"]["placementCost"]
        for answer in (each for each in (case["best"], case["kueue"]) if each["outcome"] == "preempt"):
            cost = victim_cost(context.policy, map(assignment.rules.as_victim, answer["victims"]))
            assert [[tier.protection, tier.priority, value] for tier, value in cost] == answer["cost"]
            assert assignment.place_after(set(answer["victims"]))
            answers += 1
    assert answers
