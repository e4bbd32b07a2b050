"""Random GPU clusters of a few shared nodes: small enough for brute force, and crowded enough to need it."""

from collections.abc import Sequence
from random import Random

from msgspec.structs import replace

from slicewright.model import (
    Entity,
    Flavor,
    Node,
    Occupant,
    PodSet,
    Requirement,
    ResourceGroup,
    Taint,
    Toleration,
    Topology,
)
from slicewright.model.names import CPU, HOSTNAME_LABEL, PODS
from tests.builders import FLAVOR, GPU, LEVELS, RACK, SPINE, job, node, pods
from tests.properties.random_queues import (
    as_pending,
    chance,
    queue_names,
    random_hold,
    random_policy,
    random_queues,
    random_start,
)
from tests.properties.scenario import Scenario

_POOL = "example.com/pool"
ZONE = "example.com/zone"
_MOST_WORKLOADS = 9


def gpu_scenario(rng: Random, *, fair: bool = False, several: bool = False, flavors: int = 1) -> Scenario:
    """Return a random GPU scenario. With `several`, the pending workload has more than one pod set."""
    pools = [FLAVOR, "second", "third"][:flavors]
    nodes = _random_nodes(rng, pools)
    entities: list[Entity] = [*nodes]
    policy = replace(random_policy(rng, fair=fair), topology_levels=LEVELS)
    if fair or flavors > 1 or chance(rng, 0.8):
        topology = rng.choice(["", "racks"])
        entities += [Flavor(pool, ((_POOL, pool),), topology=topology) for pool in pools]
        capacity = {GPU: 8 * len(nodes) // flavors, CPU: 24_000 * len(nodes) // flavors}
        groups = [ResourceGroup((GPU, CPU), tuple(pools))]
        entities += [Topology("racks", LEVELS), *random_queues(rng, groups, capacity, {GPU: 2, CPU: 1000})]
    queues = queue_names(entities)
    entities += _random_holders(rng, nodes, queues)
    pod_sets = _several_pod_sets(rng) if several else [_random_pod_set(rng, "main", most=4)]
    return Scenario(entities, policy, as_pending(rng, job("new", *pod_sets), queues))


def quota_scenario(rng: Random, *, fair: bool = False) -> Scenario:
    """Return a scenario with one large node, so that only quota decides. CPUs may have their own flavor."""
    groups = rng.choice(
        [
            [ResourceGroup((GPU, CPU), (FLAVOR,))],
            [ResourceGroup((GPU,), (FLAVOR,)), ResourceGroup((CPU,), (FLAVOR, "second"))],
        ]
    )
    started = [
        pods(gpus=rng.choice([0, 1, 2, 3, 4, 6, 8]), cpu=rng.choice([0, 1000, 4000]))
        for _ in range(rng.randint(4, _MOST_WORKLOADS))
    ]
    capacity = {
        resource: sum(dict(each.requests).get(resource, 0) for each in started) for resource in (GPU, CPU)
    }
    capacity[CPU] = capacity[CPU] * rng.choice([1, 3]) + 1000
    entities: list[Entity] = [node("n1", gpus=1000), Flavor(FLAVOR), Flavor("second")]
    entities += random_queues(rng, groups, capacity, {GPU: 1, CPU: 1000})
    queues = queue_names(entities)
    for index, pod_set in enumerate(started):
        entities.append(random_start(rng, job(f"w{index}", pod_set, queue=rng.choice(queues)), ["n1"]))
    required = rng.choice(["", HOSTNAME_LABEL])
    pending = job("new", pods(gpus=rng.randint(2, 12), cpu=rng.choice([0, 0, 2000]), required=required))
    return Scenario(entities, random_policy(rng, fair=fair), as_pending(rng, pending, queues))


def _random_nodes(rng: Random, pools: Sequence[str]) -> list[Node]:
    """Return nodes whose rack names repeat across spines, and whose names do not follow the topology."""
    nodes, numbers = [], rng.sample(range(10), 10)
    for spine, racks in enumerate(
        rng.choice([[(2, 2)], [(3, 2)], [(2, 1), (3,)], [(2, 2), (1, 2)], [(1, 2, 3)]])
    ):
        for rack, size in enumerate(racks):
            pool = rng.choice(pools)
            for _ in range(size):
                labels = {SPINE: f"s{spine}", RACK: f"r{rack}", _POOL: pool, ZONE: rng.choice("12")}
                fault = [{}, {"ready": False}, {"cordoned": True}, {"taints": (Taint("reserved"),)}]
                extra = {PODS: 2} if chance(rng, 0.1) else {}
                name, gpus = f"n{numbers.pop()}", rng.choice([8, 8, 8, 4])
                fields = rng.choices(fault, [40, 1, 1, 3])[0]
                nodes.append(node(name, gpus=gpus, cpu=16_000, labels=labels, extra=extra, **fields))
    return nodes


def _random_holders(rng: Random, nodes: Sequence[Node], queues: Sequence[str]) -> list[Entity]:
    free, entities = {each.name: dict(each.allocatable) for each in nodes}, list[Entity]()
    if chance(rng, 0.2):
        entities.append(Occupant("system/agent", rng.choice(nodes).name, ((CPU, 3000),)))
    for index in range(rng.choice([2, 5, 7, _MOST_WORKLOADS, _MOST_WORKLOADS])):
        requests = {
            GPU: rng.choice([0, 1, 2, 4, 4, 4, 8, 8, 8]),
            CPU: rng.choice([1000, 2000, 8000]),
            PODS: 1,
        }
        pool, taken = rng.choice(nodes).labels[_POOL], []
        for _ in range(rng.choice([1, 1, 2, 2, 3])):
            in_pool = (each.name for each in nodes if each.labels[_POOL] == pool)
            if roomy := [name for name in in_pool if all(free[name][r] >= n for r, n in requests.items())]:
                taken.append(rng.choice(roomy))
                free[taken[-1]] = {r: n - requests.get(r, 0) for r, n in free[taken[-1]].items()}
        if taken:
            pod_set = pods(len(taken), gpus=requests[GPU], cpu=requests[CPU])
            workload = random_start(
                rng, job(f"w{index}", pod_set, queue=rng.choice(queues)), sorted(taken), pool
            )
            entities += random_hold(rng, workload) if chance(rng, 0.05) else [workload]
    return entities


def _random_pod_set(rng: Random, name: str, *, most: int) -> PodSet:
    count = rng.randint(1, most)
    level = rng.choice([SPINE, RACK, RACK, HOSTNAME_LABEL])
    topology = rng.choice([{}, {"required": level}, {"required": level}, {"preferred": level}])
    if count % 2 == 0 and chance(rng, 0.4):
        narrower = LEVELS[LEVELS.index(level) if topology else 0 :]
        two_layers = count == 4 and RACK in narrower and chance(rng, 0.3)
        topology["layers"] = [(RACK, 4), (HOSTNAME_LABEL, 2)] if two_layers else [(rng.choice(narrower), 2)]
    shares_a_node = HOSTNAME_LABEL in str(topology) and count > 1
    pod_set = pods(
        count,
        name=name,
        gpus=rng.choice([1, 2, 2, 4] if shares_a_node else [0, 2, 4, 4, 8, 8]),
        cpu=rng.choice([1000, 1000, 4000, 7000]),
        selector={ZONE: "1"} if chance(rng, 0.1) else {},
        tolerations=(Toleration("reserved", "Exists"),) if chance(rng, 0.3) else (),
        **topology,
    )
    if chance(rng, 0.1):
        terms = (
            (Requirement(ZONE, "Gt", ("1",)),),
            (Requirement("metadata.name", "In", ("n1", "n2", "n3")),),
        )
        pod_set = replace(pod_set, node_filter=replace(pod_set.node_filter, affinity=terms))
    return pod_set


def _several_pod_sets(rng: Random) -> list[PodSet]:
    pod_sets = [_random_pod_set(rng, f"set{index}", most=most) for index, most in enumerate([2, 2, 1])]
    pod_sets = pod_sets[: rng.choice([2, 2, 3])]
    if chance(rng, 0.5):
        together = pods(group="g", **{rng.choice(["required", "preferred"]): rng.choice(LEVELS[:2])}).topology
        members = rng.randint(2, len(pod_sets))
        pod_sets[:members] = [replace(each, topology=together) for each in pod_sets[:members]]
    return pod_sets
