"""The audit rejects right decisions once they are corrupted, whatever the cluster."""

from collections.abc import Callable

import pytest
from msgspec.structs import replace

from slicewright.model import Fit, Placement, Preempt, Protection, Shape, Tier, VictimReason, Wait
from tests.oracle.costs import victim_cost
from tests.properties.families import FAMILIES, scenario_with_optimum, seeds
from tests.properties.scenario import Scenario

Start = Fit | Preempt
Corruption = Callable[[Scenario, Start], Start | None]
"""A function that makes a correct outcome wrong, or returns None if it does not apply."""


def with_placement(outcome: Start, **fields) -> Start:
    return replace(outcome, placement=replace(outcome.placement, **fields))


def with_last_pod_set(outcome: Start, **fields) -> Start:
    *others, last = outcome.placement.pod_sets
    return with_placement(outcome, pod_sets=(*others, replace(last, **fields)))


def pod_set_change(field: str, change: Callable) -> Corruption:
    def corrupt(_, outcome):
        old = getattr(outcome.placement.pod_sets[-1], field)
        return with_last_pod_set(outcome, **{field: change(old)}) if old else None

    return corrupt


def slice_change(field: str, change: Callable) -> Corruption:
    return pod_set_change(
        "slices", lambda old: (replace(old[0], **{field: change(getattr(old[0], field))}), *old[1:])
    )


def victim_change(field: str, change: Callable) -> Corruption:
    def corrupt(_, outcome):
        if not getattr(outcome, "victims", ()):
            return None
        first, *rest = outcome.victims
        return replace(outcome, victims=(replace(first, **{field: change(getattr(first, field))}), *rest))

    return corrupt


def placement_change(field: str, change: Callable) -> Corruption:
    def corrupt(_, outcome):
        old = getattr(outcome.placement, field)
        return with_placement(outcome, **{field: change(old)}) if old else None

    return corrupt


def spare_a_victim(scenario, outcome):
    costly = [each for each in getattr(outcome, "victims", ()) if victim_cost(scenario.policy, [each])]
    return replace(outcome, victims=tuple(v for v in outcome.victims if v != costly[0])) if costly else None


def call_it_a_fit(_, outcome):
    return Fit(outcome.placement) if isinstance(outcome, Preempt) else None


def swap_ranks_across_partitions(_, outcome):
    last = outcome.placement.pod_sets[-1]
    if sum(len(plan.partition_ids) for plan in last.slices) < 2:
        return None
    return with_last_pod_set(outcome, nodes=(last.nodes[-1], *last.nodes[1:-1], last.nodes[0]))


def other_reason(reason):
    return VictimReason.RECLAMATION if reason is not VictimReason.RECLAMATION else VictimReason.FAIR_SHARING


CORRUPTIONS: dict[str, Corruption] = {
    "a pod without a node": pod_set_change("nodes", lambda nodes: nodes[1:]),
    "a pod too many": pod_set_change("nodes", lambda nodes: (*nodes, nodes[-1])),
    "a node that does not exist": pod_set_change("nodes", lambda nodes: ("nowhere", *nodes[1:])),
    "ranks out of order": swap_ranks_across_partitions,
    "a pod set left out": lambda _, outcome: replace(
        outcome, placement=Placement(outcome.placement.pod_sets[1:])
    ),
    "no flavors": pod_set_change("flavors", lambda _: ()),
    "a flavor of another queue": pod_set_change("flavors", lambda old: tuple((r, "alien") for r, _ in old)),
    "usage understated": placement_change("usage", lambda old: ((old[0][0], old[0][1] - 1), *old[1:])),
    "another queue": placement_change("cluster_queue", lambda _: "q1"),
    "a slice left out": pod_set_change("slices", lambda slices: slices[1:]),
    "a slice of another shape": slice_change("shape", lambda _: Shape(8, 8, 8)),
    "a slice on other partitions": slice_change("partition_ids", lambda ids: ("elsewhere", *ids[1:])),
    "a slice wrongly said to be new or reused": slice_change("reused", lambda reused: not reused),
    "a slice with an invalid name": slice_change("name", lambda _: "Not_Valid"),
    "a slice deleted that does not exist": lambda _, outcome: with_placement(
        outcome, delete_slices=("none",)
    ),
    "a victim spared": spare_a_victim,
    "victims hidden": call_it_a_fit,
    "a victim that is not running": victim_change("workload", lambda _: "default/new"),
    "a wrong reason": victim_change("reason", other_reason),
    "a wrong tier": victim_change("tier", lambda _: Tier(Protection.OWN_QUEUE, -1)),
    "wrong lost work": victim_change("lost_accelerator_seconds", lambda lost: lost + 1),
    "awaiting a stranger": lambda _, outcome: Preempt(outcome.placement, (), ("default/stranger",)),
}


@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_the_audit_rejects(corrupt):
    tried = 0
    for family in sorted(FAMILIES.keys() - {"elastic"}):  # There, a pod more or fewer can be right too.
        for seed in seeds(25):
            scenario, (decision, *_) = scenario_with_optimum(family, seed)
            if not isinstance(decision.outcome, Wait) and (corrupted := corrupt(scenario, decision.outcome)):
                assert scenario.violations(replace(decision, outcome=corrupted)), (family, seed)
                tried += 1
    assert tried >= 10
