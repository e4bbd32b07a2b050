"""All the decisions of one plan can be held at once, and stay held while their victims leave."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from slicewright.audit import violations
from slicewright.audit.context import AuditContext
from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.core.scheduler import Scheduler
from slicewright.core.whatif.changes import placement_of
from slicewright.model import Drop, Hold, Method, Node, Phase, Preempt, Slice, Workload
from slicewright.model.names import TPU
from tests.builders import NOW, nodes_of, pods, tpu_pods, victims_of
from tests.oracle.arrivals import Arrivals
from tests.oracle.comparison import gone_in
from tests.oracle.placements import nodes_by_pod_set
from tests.properties.families import EVERY_FAMILY, FAMILIES, seeds


class Story:
    """A random cluster in which waves of workloads are planned and held, then carried out in steps."""

    def __init__(self, family, seed, seen):
        self.rng, self.seen = Random(f"holds {family} {seed}"), seen
        scenario = EVERY_FAMILY[family](self.rng)
        entities = [
            replace(each, uid=f"uid of {each.name}") if isinstance(each, Workload) else each
            for each in scenario.entities
            if not isinstance(each, Hold)
        ]
        self.scheduler = Scheduler(replace(scenario.policy, budget_ms=0), entities)
        self.cluster, self.like, self.arrivals = self.scheduler.cluster, scenario.workload, 0
        self.templates = [each.pod_sets for each in self.cluster.workloads.values()]
        if any(isinstance(each, Node) and TPU in each.allocatable for each in entities):
            self.small = [tpu_pods("2x2x1"), tpu_pods("2x2x2"), pods(gpus=0, extra={TPU: 4})]
            self.small.append(tpu_pods("2x2x1", slice_name=self.rng.choice([*self.cluster.slices, "any"])))
        else:
            self.small = [pods(gpus=1), pods(gpus=2), pods(2, gpus=4)]

    def arrival(self):
        self.arrivals += 1
        rng, small = self.rng, (self.rng.choice(self.small),)
        return replace(
            self.like,
            name=f"default/new-{self.arrivals}",
            pod_sets=rng.choice([self.like.pod_sets, small, small, rng.choice(self.templates or [small])]),
            queue=rng.choice(
                [self.like.queue, *(name.partition("/")[2] for name in self.cluster.local_queues)]
            ),
            priority=rng.randint(0, 5),
            unevaluated=("a volume",) * (rng.random() < 0.1),
        )

    def plan(self):
        """Plan the held workloads and some new ones. Hold each new decision, and renew some old ones."""
        held = dict(self.cluster.holds)
        pending = {each.name: each for each in [self.arrival() for _ in range(4)]}
        pending |= {name: hold.workload for name, hold in held.items()}
        renews = self.rng.random() < 0.5
        for decision in self.scheduler.plan(pending.values(), NOW):
            if decision.workload in held and not may_be_broken(held[decision.workload]):
                self.assert_kept(held[decision.workload], decision)
            if placement_of(decision) and (renews or decision.workload not in held):
                self.scheduler.apply([Hold(pending[decision.workload], decision.outcome, NOW + 60)])
                self.seen["awaits"] += isinstance(decision.outcome, Preempt) and bool(decision.outcome.awaits)
                self.seen["deletes"] += bool(decision.outcome.placement.delete_slices)

    def assert_kept(self, hold, decision):
        assert decision.proof.method is Method.HOLD, (hold.name, hold.outcome, decision)
        assert nodes_of(decision) == nodes_of(hold.decision)
        assert victims_of(decision) <= victims_of(hold.decision)

    def check(self):
        """Check each hold alone, and return the decisions."""
        decisions = []
        for hold in list(self.cluster.holds.values()):
            decision = self.scheduler.decide(hold.workload, NOW)
            if decision.proof.method is not Method.HOLD and not self.can_arrive(hold):
                assert may_be_broken(hold), hold.name
                self.scheduler.apply([Drop(Hold, name) for name in self.cluster.holds])
                return []
            decisions.append(decision)
            self.assert_kept(hold, decision)
            assert violations(self.cluster, self.scheduler.policy, hold.workload, decision, NOW) == []
        return decisions

    def can_arrive(self, hold):
        """Return whether the held pods meet their affinity and spread in some order."""
        context = AuditContext(self.cluster, self.scheduler.policy, hold.workload, NOW)
        placed = hold.outcome.placement.pod_sets
        pod_sets = [
            PlacedPodSet(self.cluster, *each) for each in zip(hold.workload.pod_sets, placed, strict=True)
        ]
        arrivals = Arrivals(context, pod_sets, gone_in(hold.outcome))
        return (
            not depends_on_other_pods(hold.workload) or arrivals.order(nodes_by_pod_set(placed)) is not None
        )

    def steps(self):
        """Return what could happen next, each as a list of changes."""
        steps = [self.departure(each) for each in self.cluster.workloads.values() if is_evicted(each)]
        for decision in self.check():
            if isinstance(decision.outcome, Preempt):
                victims = (self.cluster.workloads[each.workload] for each in decision.outcome.victims)
                steps += [[evicting(each)] for each in victims if not is_evicted(each)]
            else:
                workload = self.cluster.holds[decision.workload].workload
                steps.append(self.scheduler.enact(replace(workload, protected=True), decision, NOW))
        return steps

    def departure(self, workload):
        owned = [each for each in self.cluster.slices.values() if each.owner == workload.name]
        return [
            Drop(Workload, workload.name),
            *(
                replace(each, owner="")
                if each.ours and not workload.deletes_slices
                else Drop(Slice, each.name)
                for each in owned
            ),
        ]

    def run(self):
        self.plan()
        plans = 2
        while steps := self.steps():
            if plans and self.rng.random() < 0.3:
                plans -= 1
                self.plan()
            else:
                self.scheduler.apply(self.rng.choice(steps))
        assert not self.cluster.holds


def depends_on_other_pods(workload):
    return any(info.affinity or info.spread for spec in workload.pod_sets for info in spec.pods)


def may_be_broken(hold):
    """Return whether others may break its affinity or spread, which they may if it has evicted nobody."""
    return depends_on_other_pods(hold.workload) and not victims_of(hold.decision)


def is_evicted(workload):
    return workload.admission is not None and workload.admission.phase is not Phase.RUNNING


def evicting(workload):
    return replace(workload, admission=replace(workload.admission, phase=Phase.EVICTING))


@pytest.mark.parametrize("family", [*FAMILIES, "mixed", "mixed-slices"])
def test_every_hold_of_a_plan_is_kept_until_it_starts(family):
    seen = Counter()
    for seed in seeds(30):
        try:
            Story(family, seed, seen).run()
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert seen["awaits"] >= 3
    assert seen["deletes"] >= 3 or not family.startswith("tpu")
