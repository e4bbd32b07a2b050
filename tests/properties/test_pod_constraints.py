"""The audit agrees with kube-scheduler's plain filters, and the random scenarios meet each rule between pods.

`test_agreement.py`, `test_holds.py` and `test_state.py` put these scenarios to the engine.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from random import Random

import pytest
from msgspec.structs import replace

from slicewright.audit.placed_pod_set import PlacedPodSet
from slicewright.audit.pod_constraints import pod_faults
from slicewright.model import (
    Decision,
    Entity,
    Fit,
    Hold,
    Node,
    Occupant,
    PodInfo,
    PodSet,
    PodSetPlacement,
    Preempt,
    VictimReason,
    Wait,
    Workload,
)
from slicewright.model.names import HOSTNAME_LABEL
from tests.builders import RACK, relabel
from tests.oracle.arrivals import Arrivals
from tests.oracle.comparison import objective_value
from tests.oracle.placements import nodes_by_pod_set
from tests.oracle.search import best_decisions
from tests.properties.families import CONSTRAINED, scenario_with_optimum, seeds
from tests.properties.random_gpus import ZONE
from tests.properties.scenario import Scenario

Edit = Callable[[Scenario], Scenario]


@pytest.mark.parametrize("family", CONSTRAINED)
def test_the_audit_judges_any_placement_and_order_as_the_plain_filters_do(family):
    verdicts = Counter()
    for seed in seeds(80):
        rng = Random(seed)
        context = CONSTRAINED[family](rng).audit_context()
        cluster, specs = context.cluster, context.workload.pod_sets
        for _ in range(6):
            gone = {name for name in context.admissions if rng.random() < 0.3}
            names = rng.sample(list(cluster.nodes), rng.randint(2, 4))
            flavors = tuple(
                ("any", name) for name in rng.sample(list(cluster.flavors), bool(cluster.flavors))
            )
            chosen = [
                PodSetPlacement(s.name, tuple(rng.choices(names, k=s.count)), (), flavors) for s in specs
            ]
            pod_sets = [PlacedPodSet(cluster, *each) for each in zip(specs, chosen, strict=True)]
            order = [(spec.name, rank) for spec in specs for rank in range(spec.count)]
            rng.shuffle(order)
            arrivals, nodes = Arrivals(context, pod_sets, gone), nodes_by_pod_set(chosen)
            passes = arrivals.are_compatible(nodes) and arrivals.works(nodes, order)
            assert passes == (not any(pod_faults(context, pod_sets, order, gone))), seed
            verdicts[passes] += 1
    assert min(verdicts[True], verdicts[False]) >= 25


def scenarios(family: str) -> Iterator[tuple[Scenario, Decision]]:
    """Yield the scenarios that the engine is tested on."""
    for seed in range(60):
        scenario, right = scenario_with_optimum(family, seed)
        yield scenario, right[0]


def changes_the_optimum(scenario: Scenario, best: Decision, edited: Scenario) -> bool:
    """Return whether an engine that took `edited` for `scenario` could be caught."""
    if edited == scenario:
        return False
    context, (other, *_) = scenario.audit_context(), best_decisions(edited.audit_context())
    return bool(scenario.violations(other)) or objective_value(context, other) != objective_value(
        context, best
    )


def with_pod_sets(workload: Workload, change: Callable[[PodSet], PodSet]) -> Workload:
    return replace(workload, pod_sets=tuple(map(change, workload.pod_sets)))


def with_pods(workload: Workload, change: Callable[[PodInfo], PodInfo]) -> Workload:
    return with_pod_sets(workload, lambda spec: replace(spec, pods=tuple(map(change, spec.pods))))


def own_pod_sets(change: Callable[[PodSet], PodSet]) -> Edit:
    return lambda scenario: scenario._replace(workload=with_pod_sets(scenario.workload, change))


def own_pods(change: Callable[[PodInfo], PodInfo]) -> Edit:
    return lambda scenario: scenario._replace(workload=with_pods(scenario.workload, change))


def each_own(field: str, **fields) -> Edit:
    """Change some fields of each of the pending pods' terms, constraints or ports."""
    return own_pods(
        lambda pod: replace(pod, **{field: tuple(replace(e, **fields) for e in getattr(pod, field))})
    )


def other_pods(change: Callable[[PodInfo], PodInfo], kind=Workload | Hold | Occupant) -> Edit:
    def edited(entity: Entity) -> Entity:
        if not isinstance(entity, kind):
            return entity
        if isinstance(entity, Hold):
            return replace(entity, workload=with_pods(entity.workload, change))
        return (
            replace(entity, pod=change(entity.pod))
            if isinstance(entity, Occupant)
            else with_pods(entity, change)
        )

    return lambda scenario: scenario._replace(entities=list(map(edited, scenario.entities)))


def with_every_key(scenario: Scenario) -> Scenario:
    entities = [
        relabel(each, {ZONE: "1", RACK: "r0", **each.labels}) if isinstance(each, Node) else each
        for each in scenario.entities
    ]
    return scenario._replace(entities=entities)


def only_where(applies: Callable[[PodInfo], object], edit: Edit) -> Edit:
    def edited(scenario: Scenario) -> Scenario:
        pods = (pod for spec in scenario.workload.pod_sets for pod in spec.pods)
        return edit(scenario) if any(map(applies, pods)) else scenario

    return edited


def is_affine_to(pod: PodInfo, key: str, value: str, keys: int = 1) -> bool:
    selected = {(each.key, each.values) for term in pod.affinity for each in term.selector or ()}
    return selected == {(key, (value,))} and len({term.topology_key for term in pod.affinity}) == keys


def without_anti_affinity_at(key: str) -> Edit:
    return own_pods(
        lambda pod: replace(pod, anti_affinity=tuple(t for t in pod.anti_affinity if t.topology_key != key))
    )


NO_AFFINITY = own_pods(lambda pod: replace(pod, affinity=()))
FIRST_TERM = own_pods(lambda pod: replace(pod, affinity=pod.affinity[:1]))
ANONYMOUS = other_pods(lambda pod: replace(pod, labels=()))
UNCONSTRAINED = own_pod_sets(lambda spec: replace(spec, pods=(), exclusive=None))
ONE_TEMPLATE = own_pod_sets(lambda spec: replace(spec, pods=spec.pods[-1:] * len(spec.pods)))

FEATURES: dict[str, tuple[str, Edit]] = {
    "self-affinity": ("affinity", only_where(lambda pod: is_affine_to(pod, "app", "new"), NO_AFFINITY)),
    "two keys": ("affinity", only_where(lambda pod: is_affine_to(pod, "app", "new", 2), FIRST_TERM)),
    "a leftover pod": ("affinity", only_where(lambda pod: is_affine_to(pod, "app", "new"), ANONYMOUS)),
    "a leader": ("affinity", only_where(lambda pod: is_affine_to(pod, "role", "leader"), NO_AFFINITY)),
    "a node without the key of an affinity": ("affinity", with_every_key),
    "anti-affinity at hosts": ("anti_affinity", without_anti_affinity_at(HOSTNAME_LABEL)),
    "anti-affinity at racks": ("anti_affinity", without_anti_affinity_at(RACK)),
    **{
        f"the terms of a {kind.__name__}": (
            "anti_affinity",
            other_pods(lambda pod: PodInfo(pod.labels), kind),
        )
        for kind in (Workload, Occupant, Hold)
    },
    "namespaces": ("anti_affinity", each_own("anti_affinity", namespaces=())),
    "a namespace selector": ("anti_affinity", each_own("anti_affinity", namespace_selector=None)),
    "a terminating pod": ("spread", other_pods(lambda pod: replace(pod, terminating=False))),
    "a node without the key of a spread": ("spread", with_every_key),
    "minDomains": ("spread", each_own("spread", min_domains=1)),
    "nodeAffinityPolicy": ("spread", each_own("spread", honors_node_affinity=False)),
    "nodeTaintsPolicy": ("spread", each_own("spread", honors_taints=False)),
    "two spread constraints": ("spread", own_pods(lambda pod: replace(pod, spread=pod.spread[:1]))),
    "a port's address": ("host_ports", each_own("host_ports", host_ip="")),
    "a port's protocol": ("host_ports", each_own("host_ports", protocol="TCP")),
    "each rank's labels": ("affinity", ONE_TEMPLATE),
    "each rank's node selectors": ("node_selectors", ONE_TEMPLATE),
    "exclusive groups": ("exclusive", own_pod_sets(lambda spec: replace(spec, exclusive=None))),
}
"""Each feature, with the family that has it and an edit that takes it away."""


@pytest.mark.parametrize(("family", "remove"), FEATURES.values(), ids=FEATURES)
def test_each_feature_decides_some_scenario(family, remove):
    assert any(changes_the_optimum(scenario, best, remove(scenario)) for scenario, best in scenarios(family))


def has_fewer_pods(scenario: Scenario, outcome: Fit | Preempt) -> bool:
    listed = zip(scenario.workload.pod_sets, outcome.placement.pod_sets, strict=True)
    return any(len(placed.nodes) < spec.count for spec, placed in listed)


COMPANIONS: dict[str, Callable[[Scenario, Fit | Preempt], object]] = {
    "a required level": lambda scenario, _: scenario.workload.pod_sets[0].topology.required,
    "a preferred level": lambda scenario, _: scenario.workload.pod_sets[0].topology.preferred,
    "layers": lambda scenario, _: scenario.workload.pod_sets[0].topology.layers,
    "several pod sets": lambda scenario, _: len(scenario.workload.pod_sets) > 1,
    "a second flavor": lambda _, outcome: "second" in dict(outcome.placement.pod_sets[0].flavors).values(),
    "a victim in another queue": lambda _, outcome: any(
        each.reason is not VictimReason.IN_CLUSTER_QUEUE for each in getattr(outcome, "victims", ())
    ),
    "partial admission": has_fewer_pods,
    "a draining workload": lambda _, outcome: getattr(outcome, "awaits", ()),
    "a dynamic slice": lambda _, outcome: outcome.placement.pod_sets[-1].slices,
    "a reused slice": lambda _, outcome: any(each.reused for each in outcome.placement.pod_sets[-1].slices),
}


@pytest.mark.parametrize("applies", COMPANIONS.values(), ids=COMPANIONS)
def test_the_constraints_decide_scenarios_with(applies):
    deciding = (
        scenario
        for family in CONSTRAINED
        for scenario, best in scenarios(family)
        if not isinstance(best.outcome, Wait)
        and applies(scenario, best.outcome)
        and changes_the_optimum(scenario, best, UNCONSTRAINED(scenario))
    )
    assert any(deciding)


def with_lasting_pods(scenario: Scenario, names: set[str]) -> Scenario:
    """Return the scenario in which evicting these workloads frees their room, but their pods still count."""
    copies = [
        Occupant(f"{workload.name}-{rank}", node, (), workload.pod_sets[0].pod(rank))
        for workload in scenario.entities
        if isinstance(workload, Workload) and workload.name in names
        for rank, node in enumerate(workload.admission.assignments[0].nodes)
    ]
    entities = [
        with_pods(each, lambda _: PodInfo()) if isinstance(each, Workload) and each.name in names else each
        for each in scenario.entities
    ]
    return scenario._replace(entities=[*entities, *copies])


@pytest.mark.parametrize("family", ["affinity", "anti_affinity", "spread", "host_ports", "mixed-slices"])
def test_some_victims_go_only_for_what_their_pods_are(family):
    """They pin an affinity of the gang to itself, repel it, skew its spread or hold its port."""
    needed = (
        scenario
        for scenario, best in scenarios(family)
        if (victims := {each.workload for each in getattr(best.outcome, "victims", ())})
        and changes_the_optimum(lasting := with_lasting_pods(scenario, victims), best_of(lasting), scenario)
    )
    assert len(list(islice(needed, 2))) == 2


@pytest.mark.parametrize("family", ["affinity", "spread"])
def test_some_evictions_would_break_a_constraint(family):
    def is_spoiled(scenario: Scenario) -> bool:
        tempting = best_of(with_lasting_pods(scenario, set(scenario.audit_context().admissions)))
        return any("cannot arrive" in fault for fault in scenario.violations(tempting))

    assert any(is_spoiled(scenario) for scenario, _ in scenarios(family))


def best_of(scenario: Scenario) -> Decision:
    return best_decisions(scenario.audit_context())[0]
