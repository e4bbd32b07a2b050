"""Small random scenarios whose pods have labels, affinity, spread, host ports and exclusive topology."""

from collections.abc import Callable, Sequence
from random import Random

from msgspec.structs import replace

from slicewright.model import (
    Entity,
    Hold,
    HostPort,
    Layer,
    Namespace,
    Node,
    NodeFilter,
    Occupant,
    Phase,
    PodAffinityTerm,
    PodInfo,
    PodSet,
    Requirement,
    Slice,
    SpreadConstraint,
    Taint,
    TopologyRequest,
    Workload,
    amounts,
)
from slicewright.model.matching import NODE_NAME_FIELD, Term
from slicewright.model.names import BLOCK_LABEL, CPU, HOSTNAME_LABEL, PARTITION_ID_LABELS
from tests.builders import GPU, RACK, SPINE, relabel
from tests.properties.random_gpus import ZONE, gpu_scenario
from tests.properties.random_queues import chance, random_hold
from tests.properties.random_tpus import small_tpu_scenario
from tests.properties.scenario import Scenario

RULES = ("affinity", "anti_affinity", "spread", "host_ports", "node_selectors", "exclusive")

_MOST_NODES, _MOST_WORKLOADS, _MOST_PODS = 6, 6, 4
_APPS = ("new", "db", "web")
_NAMESPACES = (Namespace("default", {"team": "a"}), Namespace("other", {"team": "b"}))


def constrained_gpus(rng: Random, rules: Sequence[str] = ()) -> Scenario:
    """Return a GPU scenario with these of RULES, or else with a random few."""
    while True:
        options = {"several": chance(rng, 0.3), "flavors": rng.choice([1, 1, 1, 2]), "fair": chance(rng, 0.1)}
        scenario = gpu_scenario(rng, **options)
        kinds = [type(each) for each in scenario.entities]
        pods = sum(spec.count for spec in scenario.workload.pod_sets)
        if (
            kinds.count(Node) <= _MOST_NODES
            and kinds.count(Workload) <= _MOST_WORKLOADS
            and pods <= _MOST_PODS
        ):
            break
    pod_sets = [_lighter(rng, spec) for spec in scenario.workload.pod_sets]
    if pod_sets[-1].count > 1 and chance(rng, 0.15):
        pod_sets[-1] = replace(pod_sets[-1], min_count=1)
    entities = [_odd_node(rng, each) if isinstance(each, Node) else each for each in scenario.entities]
    started = [each for each in entities if isinstance(each, Workload)]
    if started and Hold not in kinds and chance(rng, 0.2):
        held = rng.choice(started)
        entities = [*(each for each in entities if each is not held), *random_hold(rng, held)]
    scenario = Scenario(entities, scenario.policy, replace(scenario.workload, pod_sets=tuple(pod_sets)))
    return _Constrainer(rng, scenario, rules, (HOSTNAME_LABEL, RACK, RACK, ZONE, ZONE, SPINE)).scenario()


def constrained_slices(rng: Random) -> Scenario:
    """Return a scenario on dynamic slices with a random few of RULES."""
    keys = (HOSTNAME_LABEL, BLOCK_LABEL, *PARTITION_ID_LABELS[1:3], PARTITION_ID_LABELS[-1])
    rules = rng.sample(RULES, rng.choice([1, 1, 2]))
    return _Constrainer(rng, small_tpu_scenario(rng), rules, keys).scenario()


def _lighter(rng: Random, spec: PodSet) -> PodSet:
    """Return pods that often have room, so that their constraints decide."""
    if chance(rng, 0.6):
        spec = replace(spec, requests=amounts({GPU: rng.choice([0, 1, 2, 4]), CPU: 1000}))
    if not spec.topology.group and chance(rng, 0.5):
        spec = replace(spec, topology=TopologyRequest())
    if chance(rng, 0.1):
        spec = replace(spec, node_filter=NodeFilter(((ZONE, "1"),)))
    return replace(spec, fixed_tolerations=chance(rng, 0.15))


def _odd_node(rng: Random, node: Node) -> Node:
    """Return the node, at times without a label, with a taint, or with a host name that others have too."""
    lost = rng.choices([None, ZONE, RACK, HOSTNAME_LABEL], [24, 2, 1, 1])[0]
    node = replace(node, labels={key: value for key, value in node.labels.items() if key != lost})
    if chance(rng, 0.06):
        return replace(node, taints=(Taint(rng.choice(["reserved", GPU])),))
    return relabel(node, {HOSTNAME_LABEL: "n1"}) if chance(rng, 0.03) else node


class _Constrainer:
    """Gives labels and constraints to the pods of a scenario."""

    def __init__(self, rng: Random, plain: Scenario, rules: Sequence[str], keys: Sequence[str]) -> None:
        self._rng, self._plain, self._keys = rng, plain, keys
        self._rules = rules or rng.sample(RULES, rng.choice([1, 2, 2, 3]))
        self._nodes = [each for each in plain.entities if isinstance(each, Node)]

    def scenario(self) -> Scenario:
        rng, plain = self._rng, self._plain
        entities = [self._dressed(each) for each in plain.entities]
        for index in range(rng.choice([0, 0, 1, 2])):
            name = f"{rng.choice(['default', 'default', 'other'])}/lone{index}"
            entities.append(Occupant(name, rng.choice(self._nodes).name, (), self._running_pod()))
        entities += [each for each in _NAMESPACES if chance(rng, 0.8)]
        return Scenario(entities, plain.policy, replace(plain.workload, pod_sets=self._pending_pod_sets()))

    def _dressed(self, entity: Entity) -> Entity:
        rng = self._rng
        if isinstance(entity, Hold):
            return replace(entity, workload=self._with_running_pods(entity.workload))
        if not isinstance(entity, Workload) or entity.admission is None:
            return entity
        is_named = any(isinstance(each, Hold | Slice) for each in self._plain.entities)
        if not is_named and chance(rng, 0.2):
            entity = replace(entity, name=entity.name.replace("default/", "other/"))
        if not is_named and chance(rng, 0.04):
            entity = replace(entity, admission=replace(entity.admission, phase=Phase.DRAINING))
        return self._with_running_pods(entity)

    def _with_running_pods(self, workload: Workload) -> Workload:
        def infos(spec: PodSet) -> tuple[PodInfo, ...]:
            return tuple(self._running_pod() for _ in range(min(spec.count, self._rng.choice([1, 1, 1, 2]))))

        return replace(
            workload, pod_sets=tuple(replace(each, pods=infos(each)) for each in workload.pod_sets)
        )

    def _running_pod(self) -> PodInfo:
        rng = self._rng
        labels = {"app": rng.choice([*_APPS, "web"]), **({"role": "leader"} if chance(rng, 0.15) else {})}
        repels = "anti_affinity" in self._rules and chance(rng, 0.3)
        return PodInfo(
            tuple(labels.items()) if chance(rng, 0.9) else (),
            # Its affinity and spread must bind nobody else.
            affinity=self._affinity() if chance(rng, 0.05) else (),
            anti_affinity=(self._term(self._selector("new")),) if repels else (),
            spread=self._spread() if chance(rng, 0.05) else (),
            host_ports=self._ports() if "host_ports" in self._rules and chance(rng, 0.6) else (),
            terminating=chance(rng, 0.12),
        )

    def _pending_pod_sets(self) -> tuple[PodSet, ...]:
        rng, specs = self._rng, self._plain.workload.pod_sets
        worker = self._pending_pod("worker")
        leader = rng.choice(
            [
                self._pending_pod("leader"),
                PodInfo(_labels("leader")),
                replace(worker, labels=_labels("leader")),
                replace(self._pending_pod("leader"), labels=(("app", "launcher"), ("role", "leader"))),
            ]
        )
        if len(specs) > 1:
            infos = [(leader,), *((rng.choice([worker, self._pending_pod("worker")]),) for _ in specs[1:])]
        else:
            ranks = range(specs[0].count)
            numbered = tuple(replace(worker, labels=(*worker.labels, ("slot", str(at)))) for at in ranks)
            own = tuple(self._pending_pod("worker" if at else "leader") for at in ranks)
            infos = rng.choices([(worker,), (leader, worker)[: len(ranks)], numbered, own], [5, 3, 1, 1])
        return tuple(
            replace(spec, pods=each, exclusive=self._exclusive(spec))
            for spec, each in zip(specs, infos, strict=True)
        )

    def _pending_pod(self, role: str) -> PodInfo:
        makers: dict[str, Callable[[], object]] = {
            "affinity": self._affinity,
            "anti_affinity": self._anti_affinity,
            "spread": self._spread,
            "host_ports": self._ports,
            "node_selectors": self._node_selectors,
        }
        return PodInfo(_labels(role), **{rule: makers[rule]() for rule in self._rules if rule in makers})

    def _affinity(self) -> tuple[PodAffinityTerm, ...]:
        rng = self._rng
        selector = rng.choice([self._selector("new"), self._selector("new"), self._selector("db"), _LEADER])
        second = (self._term(rng.choice([selector, selector, self._selector("new")])),)
        return self._term(selector), *(second if chance(rng, 0.25) else ())

    def _anti_affinity(self) -> tuple[PodAffinityTerm, ...]:
        count = self._rng.choice([0, 1, 1, 1, 2])
        return tuple(self._term(self._selector(self._rng.choice(_APPS)), narrow=True) for _ in range(count))

    def _term(self, selector: Term | None, *, narrow: bool = False) -> PodAffinityTerm:
        rng = self._rng
        key = HOSTNAME_LABEL if narrow and chance(rng, 0.4) else rng.choice(self._keys)
        scopes = [
            {},
            {"namespaces": ("other",)},
            {"namespaces": ("default", "other")},
            {"namespace_selector": ()},
            {"namespace_selector": (Requirement("team", "In", (rng.choice("ab"),)),)},
            {
                "namespaces": ("default",),
                "namespace_selector": (Requirement("kubernetes.io/metadata.name", "In", ("other",)),),
            },
        ]
        key = rng.choice([NODE_NAME_FIELD, ""]) if chance(rng, 0.06) else key
        return PodAffinityTerm(key, selector, **rng.choices(scopes, [12, 1, 2, 2, 2, 1])[0])

    def _selector(self, app: str) -> Term | None:
        """Return a selector that most often selects just this app."""
        rng, just = self._rng, Requirement("app", "In", (app,))
        unusual = [
            (Requirement("app", "In", (app, rng.choice(_APPS))),),
            (Requirement("app", "Exists"), Requirement("app", "NotIn", (rng.choice(_APPS),))),
            (just, Requirement("role", "In", (rng.choice(["leader", "worker"]),))),
            (Requirement("role", "DoesNotExist"),),
            (Requirement("slot", "In", ("0", "2")),),
            (),
            None,
        ]
        return rng.choice(unusual) if chance(rng, 0.25) else (just,)

    def _spread(self) -> tuple[SpreadConstraint, ...]:
        rng = self._rng
        both = (Requirement("app", "In", ("new", "web")),)
        return tuple(
            SpreadConstraint(
                key,
                rng.choice([1, 1, 1, 2]),
                rng.choice([self._selector("new"), self._selector("new"), both, self._selector("web")]),
                rng.choice([1, 1, 1, 3, 4]),
                honors_node_affinity=chance(rng, 0.6),
                honors_taints=chance(rng, 0.4),
            )
            for key in dict.fromkeys(rng.choices(self._keys, k=rng.choice([1, 1, 2])))
        )

    def _ports(self) -> tuple[HostPort, ...]:
        rng, addresses = self._rng, ["", "", "0.0.0.0", "10.0.0.1", "10.0.0.1", "10.0.0.2", "10.0.0.2"]
        return tuple(
            HostPort(rng.choice([80, 80, 80, 81]), rng.choice(["TCP"] * 4 + ["UDP"]), rng.choice(addresses))
            for _ in range(rng.choice([1, 1, 2]))
        )

    def _node_selectors(self) -> tuple[tuple[Term, ...], ...]:
        rng = self._rng

        def term() -> Term:
            key, some = rng.choice(self._keys), rng.sample(self._nodes, len(self._nodes) // 2)
            by_name = Requirement(NODE_NAME_FIELD, "In", tuple(node.name for node in some))
            by_label = Requirement(key, rng.choice(["In", "In", "NotIn"]), (some[0].labels.get(key, ""),))
            return rng.choices([(by_name,), (by_label,), ()], [8, 8, 1])[0]

        return tuple(
            tuple(term() for _ in range(rng.choice([1, 1, 2]))) for _ in range(rng.choice([0, 1, 1, 2]))
        )

    def _exclusive(self, spec: PodSet) -> Layer | None:
        if "exclusive" not in self._rules or chance(self._rng, 0.1):
            return None
        sizes = [size for size in (1, 2, 2, 3, 4) if spec.count % size == 0]
        return Layer(self._rng.choice(self._keys), self._rng.choice(sizes))


_LEADER = (Requirement("role", "In", ("leader",)),)


def _labels(role: str) -> tuple[tuple[str, str], ...]:
    return ("app", "new"), ("role", role)
