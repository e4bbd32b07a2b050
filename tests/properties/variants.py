"""Variants of the random scenarios, each with one unusual feature."""

from collections.abc import Callable
from random import Random
from typing import Any

from msgspec.structs import replace

from slicewright.model import (
    ClusterQueue,
    Cohort,
    Entity,
    Flavor,
    Node,
    Quota,
    Slice,
    Taint,
    Toleration,
    Workload,
)
from slicewright.model.names import (
    BLOCK_LABEL,
    CPU,
    CUBE_LEVEL,
    PARTITION_ID_LABELS,
    PARTITION_STATE_LABELS,
    PODS,
    TPU,
)
from tests.builders import FLAVOR, RACK, SPINE, pods, relabel
from tests.properties.random_gpus import gpu_scenario, quota_scenario
from tests.properties.random_queues import chance
from tests.properties.random_tpus import tpu_scenario
from tests.properties.scenario import Scenario


def elastic(rng: Random) -> Scenario:
    """Return a scenario whose last pod set may start with fewer pods."""
    while True:
        scenario = tpu_scenario(rng) if chance(rng, 0.3) else gpu_scenario(rng, several=chance(rng, 0.3))
        *others, last = scenario.workload.pod_sets
        fewest = last.slice.shape.chips // last.chips_per_pod if last.slice else 1
        if last.count > fewest:
            return _with_pod_sets(scenario, *others, replace(last, min_count=fewest))


def mislabelled_cubes(rng: Random) -> Scenario:
    """Return a scenario with one or two hosts whose labels contradict their neighbours'."""
    scenario = tpu_scenario(rng)
    hosts = [each for each in scenario.entities if isinstance(each, Node) and TPU in each.allocatable]
    wrong = {}
    for host in rng.sample(hosts, rng.randint(1, 2)):
        key = rng.choice([BLOCK_LABEL, rng.choice(PARTITION_ID_LABELS), rng.choice(PARTITION_STATE_LABELS)])
        value = "UNHEALTHY" if key in PARTITION_STATE_LABELS else rng.choice(hosts).labels[key]
        wrong[host.name] = relabel(host, {key: value})
    return _changing(scenario, Node, lambda node: wrong.get(node.name, node))


def missing_levels(rng: Random) -> Scenario:
    """Return a scenario whose nodes lack a level's label, or whose policy omits levels that pods ask for."""
    scenario = gpu_scenario(rng, several=chance(rng, 0.3))
    levels = scenario.policy.topology_levels
    policy = replace(scenario.policy, topology_levels=rng.choice([(), levels[:2], levels[1:], levels]))

    def strip(node: Node) -> Node:
        lost = rng.choices([None, SPINE, RACK], [8, 1, 1])[0]
        return replace(node, labels={key: value for key, value in node.labels.items() if key != lost})

    return _changing(scenario._replace(policy=policy), Node, strip)


def flavor_per_block(rng: Random) -> Scenario:
    """Return a scenario in which block b0 is one flavor and b1 another, with the same quotas."""
    scenario = tpu_scenario(rng, fair=chance(rng, 0.2), several=chance(rng, 0.2))

    def in_both(owner: Any) -> Any:
        halves = [replace(each, nominal=each.nominal // 2) for each in owner.quotas]
        owner = replace(owner, quotas=(*halves, *(replace(each, flavor="second") for each in halves)))
        if isinstance(owner, Cohort):
            return owner
        groups = tuple(replace(each, flavors=(FLAVOR, "second")) for each in owner.resource_groups)
        return replace(owner, resource_groups=groups)

    def by_block(workload: Workload) -> Workload:
        admission = workload.admission
        if not admission or not admission.assignments[0].nodes[-1].startswith("b1"):
            return workload
        usage = tuple((("second", resource), amount) for (_, resource), amount in admission.usage)
        return replace(workload, admission=replace(admission, usage=usage))

    scenario = _changing(_changing(scenario, ClusterQueue | Cohort, in_both), Workload, by_block)
    flavors = [Flavor(FLAVOR, ((BLOCK_LABEL, "b0"),)), Flavor("second", ((BLOCK_LABEL, "b1"),))]
    others = [each for each in scenario.entities if not isinstance(each, Flavor)]
    return scenario._replace(entities=[*others, *flavors])


def plain_pods_on_cubes(rng: Random) -> Scenario:
    """Return a scenario whose pods take chips but form no slice, as in a static node pool."""
    scenario = tpu_scenario(rng)
    slices = [each for each in scenario.entities if isinstance(each, Slice)]
    cube = rng.choice(scenario.entities[:30]).labels[PARTITION_ID_LABELS[CUBE_LEVEL]]
    pod_set = pods(
        rng.randint(1, 3 if slices else 2),
        gpus=0,
        extra={TPU: 4},
        required=rng.choice(["", *PARTITION_ID_LABELS[1:3]]),
        selector={PARTITION_ID_LABELS[CUBE_LEVEL]: cube},
    )
    return _with_pod_sets(scenario, pod_set)


def queue_options(rng: Random) -> Scenario:
    """Return a scenario with quota on pods, excluded resources, or flavors with taints and tolerations."""
    make = rng.choice([quota_scenario, lambda rng, fair: gpu_scenario(rng, fair=fair, flavors=2)])
    scenario = make(rng, fair=chance(rng, 0.3))
    match rng.choice(["pods", "pods", "excluded", "taints"]):
        case "pods":
            scenario = _changing(scenario, ClusterQueue, lambda queue: _with_pod_quota(rng, queue))
            return _changing(scenario, Workload, _charged_for_pods)
        case "excluded":
            return scenario._replace(policy=replace(scenario.policy, exclude_resource_prefixes=(CPU,)))
    options = [{}, {"node_taints": (Taint("reserved"),)}, {"tolerations": (Toleration(operator="Exists"),)}]
    return _changing(scenario, Flavor, lambda flavor: replace(flavor, **rng.choice(options)))


def _with_pod_quota(rng: Random, queue: ClusterQueue) -> ClusterQueue:
    first, *others = queue.resource_groups
    groups = (replace(first, resources=(*first.resources, PODS)), *others)
    quotas = (Quota(flavor, PODS, rng.randint(0, 5)) for flavor in first.flavors)
    return replace(queue, resource_groups=groups, quotas=(*queue.quotas, *quotas))


def _charged_for_pods(workload: Workload) -> Workload:
    admission = workload.admission
    if not admission or not admission.usage:
        return workload
    slots = (admission.usage[0][0][0], PODS), workload.pod_sets[0].count
    return replace(workload, admission=replace(admission, usage=(*admission.usage, slots)))


def _with_pod_sets(scenario: Scenario, *pod_sets: Any) -> Scenario:
    return scenario._replace(workload=replace(scenario.workload, pod_sets=pod_sets))


def _changing(scenario: Scenario, kind: Any, change: Callable[[Any], Entity]) -> Scenario:
    entities = [change(each) if isinstance(each, kind) else each for each in scenario.entities]
    return scenario._replace(entities=entities)
