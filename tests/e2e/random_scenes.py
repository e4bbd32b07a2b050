"""Seeded random clusters, each with gangs that wait under the rules between pods, volumes and devices."""

import random
from copy import deepcopy
from dataclasses import dataclass, field

from tests.e2e.objects import GPU, KUEUE

NAMESPACES = {"red": {"tier": "gold"}, "green": {"tier": "gold"}, "blue": {}}
RULES = (
    "affinity",
    "anti-affinity",
    "repelled",
    "spread",
    "ports",
    "bound volume",
    "unbound volume",
    "devices",
)
DRIVER = "gpu.example.com"

_HOST, _ZONE, _RACK = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "example.com/rack"
_APPS = ("web", "db", "cache")
_SHUNNED = "noisy"
"""The `app` of the pods that some running pods keep away."""
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_DRA = "resource.k8s.io/v1"
_SIZE = {"storage": "1Gi"}


@dataclass
class Gang:
    """A waiting gang: a suspended Job, or a group of pods."""

    name: str
    """Its namespace/name."""
    rules: set[str]
    objects: list[dict] = field(default_factory=list)


@dataclass
class Resident:
    """A pod that is bound from the start."""

    pod: dict
    is_terminating: bool = False
    is_static: bool = False
    """Whether its node owns it, so that it is never a victim."""
    claim: dict | None = None
    """Its ResourceClaim, with the status that allocates it."""


class Scene:
    """The objects of one seed. Their names are its own, so that no stale cache can mistake them."""

    def __init__(self, seed: int, gangs: int) -> None:
        self._random, self._prefix = random.Random(seed), f"s{seed}"
        self.objects: list[dict] = []
        self.nodes = [self._node(number) for number in range(self._random.randint(5, 8))]
        self._free = {_name(node): 8 for node in self.nodes}
        self._devices = {_name(node): self._add_devices(node) for node in self.nodes}
        self._used_claims: list[tuple[str, str]] = []
        self.objects.append(
            _object(
                _DRA, "DeviceClass", self._prefix, spec={"selectors": [_cel(f'device.driver == "{DRIVER}"')]}
            )
        )
        self.residents = [each for number in range(2 * len(self.nodes)) for each in self._residents(number)]
        self.gangs = [self._gang(number, RULES[number % len(RULES)]) for number in range(gangs)]

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _one(self, *choices):
        return self._random.choice(choices)

    def _node(self, number: int) -> dict:
        name, zone = f"{self._prefix}-n{number}", self._one("a", "a", "b", "b", "c")
        labels = {_HOST: name, "pool": "xy"[number % 2]}
        labels |= {_ZONE: zone} if self._chance(0.9) else {}
        labels |= {_RACK: zone + self._one("0", "1")} if self._chance(0.85) else {}
        taints = [{"key": key, "effect": "NoSchedule"} for key in ("reserved", GPU) if self._chance(0.12)]
        room = {"cpu": "64", "memory": "64Gi", "pods": "110", GPU: "8"}
        status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
        spec = {"taints": taints, "unschedulable": self._chance(0.05)}
        return _object("v1", "Node", name, labels=labels, spec=spec, status=status)

    def _add_devices(self, node: dict) -> list[str]:
        names, model = [f"gpu-{number}" for number in range(self._one(0, 2, 2, 4))], self._one("old", "new")
        spec = {
            "driver": DRIVER,
            "nodeName": _name(node),
            "pool": {"name": _name(node), "generation": 1, "resourceSliceCount": 1},
            "devices": [{"name": name, "attributes": {"model": {"string": model}}} for name in names],
        }
        self.objects += [_object(_DRA, "ResourceSlice", _name(node), spec=spec)] if names else []
        return names

    def _namespace(self) -> str:
        return self._one("red", "red", "red", "green", "blue")

    def _residents(self, number: int) -> list[Resident]:
        """Return a running gang of one or two pods, or a static pod."""
        name, namespace, gpus = f"{self._prefix}-r{number}", self._namespace(), self._one(0, 2, 4, 4)
        roomy = [node for node, free in self._free.items() if free >= gpus]
        nodes = self._random.sample(roomy, min(len(roomy), self._one(1, 1, 2)))
        labels = {"app": self._one(*_APPS), "version": self._one("1", "2")}
        spec = _pod_spec(gpus, self._one("low", "low", "middle"))
        if self._chance(0.22):
            selector = {"matchLabels": {"app": _SHUNNED if self._chance(0.93) else self._one(*_APPS)}}
            term = {"topologyKey": self._one(_HOST, _RACK, _ZONE, _ZONE), "labelSelector": selector}
            _require(spec, "podAntiAffinity", term | self._scope())
        if self._chance(0.1):
            _require(spec, "podAffinity", self._term(name))
        if self._chance(0.65):
            self._add_port(spec)
        if len(nodes) == 1 and self._chance(0.15):
            self._add_bound_volume(spec, namespace, name, "ReadWriteOncePod", {})
            self._used_claims.append((namespace, name))
        is_static, is_terminating = len(nodes) == 1 and self._chance(0.2), self._chance(0.15)
        pods = _pods(namespace, name, [(labels, spec)] * len(nodes))
        claims = len(nodes) == 1 and self._chance(0.7)
        for pod, node in zip(pods, nodes, strict=True):
            pod["spec"]["nodeName"] = node
            self._free[node] -= gpus
        return [
            Resident(pod, is_terminating, is_static, self._claim(pod) if claims else None) for pod in pods
        ]

    def _claim(self, pod: dict) -> dict | None:
        """Give a bound pod a free device of its node, if there is one, and return the claim."""
        node, name = pod["spec"]["nodeName"], _name(pod)
        if not self._devices[node]:
            return None
        result = {"request": "gpu", "driver": DRIVER, "pool": node, "device": self._devices[node].pop()}
        selector = {"nodeSelectorTerms": [{"matchFields": [_is_in("metadata.name", node)]}]}
        status = {"allocation": {"devices": {"results": [result]}, "nodeSelector": selector}}
        pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
        namespace = pod["metadata"]["namespace"]
        return _object(_DRA, "ResourceClaim", name, namespace, spec=self._devices_wanted({}), status=status)

    def _devices_wanted(self, more: dict) -> dict:
        return {
            "devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": self._prefix} | more}]}
        }

    def _gang(self, number: int, rule: str) -> Gang:
        name, namespace = f"{self._prefix}-g{number}", self._namespace()
        # A lone pod with few nodes to choose from tends to wait, and a large urgent gang to preempt.
        is_confined, is_urgent = number % 3 == 0, number % 3 == 1
        count, is_job = 1 if is_confined else self._one(1, 2, 2, 3, 3, 4), self._chance(0.3)
        rules = {rule, self._one(*RULES)} if self._chance(0.3) else {rule}
        if "bound volume" in rules and self._used_claims and count == 1 and self._chance(0.4):
            namespace, used = self._one(*self._used_claims)
        else:
            used = ""
        app = _SHUNNED if "repelled" in rules else self._one(*_APPS)
        labels = {"app": app, "version": self._one("1", "2"), "gang": name}
        if is_urgent:
            spec = _pod_spec(8 if count == 1 else self._one(2, 4), "high")
        else:
            spec = _pod_spec(self._one(0, 0, 1), "low")
        if is_confined:
            spec["nodeSelector"] = dict([self._domain()])
        elif self._chance(0.2):
            spec["nodeSelector"] = {"pool": self._one("x", "y")}
        spec |= {"tolerations": [{"key": "reserved", "operator": "Exists"}]} if self._chance(0.3) else {}
        for kind in sorted(rules & {"affinity", "anti-affinity"}):
            for _ in range(self._one(1, 1, 1, 2)):
                term = self._term(name if count > 1 else "", is_job)
                _require(spec, "podAffinity" if kind == "affinity" else "podAntiAffinity", term)
        if "spread" in rules:
            keys = self._random.sample((_HOST, _RACK, _ZONE), self._one(1, 1, 2))
            spec["topologySpreadConstraints"] = [self._spread(key, labels, count) for key in keys]
        if "ports" in rules:
            self._add_port(spec)
        if used:
            _mount(spec, used)
        elif "bound volume" in rules:
            self._add_bound_volume(spec, namespace, name, "ReadWriteMany", self._reach())
        if "devices" in rules:
            self._add_claim_template(spec, namespace, name)
        members = [(labels, deepcopy(spec)) for _ in range(count)]
        if "unbound volume" in rules:
            self._add_unbound_volumes([each for _, each in members], namespace, name, is_job)
        if is_job:
            return Gang(f"{namespace}/{name}", rules, [_job(namespace, name, count, *members[0])])
        if count > 1 and "affinity" in rules and self._chance(0.5):
            # The others must follow a leader, which comes last by rank.
            term = {"topologyKey": self._key(), "labelSelector": {"matchLabels": {"leads": name}}}
            members[-1] = (labels | {"leads": name}, members[-1][1])
            for _, follower in members[:-1]:
                follower["affinity"]["podAffinity"][_REQUIRED] = [term]
        return Gang(f"{namespace}/{name}", rules, _pods(namespace, name, members))

    def _key(self) -> str:
        return self._one(_HOST, _RACK, _ZONE)

    def _scope(self) -> dict:
        return self._one(
            {},
            {},
            {"namespaces": ["red", self._one("green", "blue")]},
            {"namespaceSelector": {}},
            {"namespaceSelector": {"matchLabels": {"tier": "gold"}}},
            {
                "namespaces": ["blue"],
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "red"}},
            },
        )

    def _term(self, gang: str, is_job: bool = False) -> dict:
        """Return a term that selects the pods of `gang`, if one is named, or pods by their app."""
        term = {"topologyKey": self._key()}
        if gang and self._chance(0.5):
            if is_job:
                return term | {"labelSelector": {}, "matchLabelKeys": ["batch.kubernetes.io/controller-uid"]}
            return term | {"labelSelector": {"matchLabels": {"gang": gang}}}
        selector = self._one(
            {"matchLabels": {"app": self._one(*_APPS)}},
            {"matchExpressions": [_is_in("app", *self._random.sample(_APPS, 2))]},
            {"matchExpressions": [_is_in("app", self._one(*_APPS)) | {"operator": "NotIn"}]},
            {"matchExpressions": [{"key": "app", "operator": "Exists"}]},
        )
        keys = self._one(
            {}, {}, {"matchLabelKeys": ["version", "absent"]}, {"mismatchLabelKeys": ["version"]}
        )
        return term | {"labelSelector": selector} | keys | self._scope()

    def _spread(self, key: str, labels: dict, count: int) -> dict:
        selector = self._one(
            {"matchLabels": {"gang": labels["gang"]} if count > 1 else {"app": labels["app"]}},
            {"matchExpressions": [_is_in("app", *_APPS)]},
            {"matchExpressions": [{"key": "app", "operator": "Exists"}]},
            {"matchLabels": {"app": self._one(*_APPS)}},
        )
        options = (
            {"minDomains": self._one(2, 4)},
            {"nodeAffinityPolicy": "Ignore"},
            {"nodeTaintsPolicy": "Honor"},
            {"matchLabelKeys": ["version"]},
        )
        constraint = {"topologyKey": key, "maxSkew": self._one(1, 1, 1, 2), "labelSelector": selector}
        for option in options:
            constraint |= option if self._chance(0.35) else {}
        return constraint | {"whenUnsatisfiable": "DoNotSchedule"}

    def _add_port(self, spec: dict) -> None:
        number = self._one(80, 80, 80, 443)
        port = {"containerPort": number, "protocol": self._one("TCP", "TCP", "TCP", "UDP")}
        if self._chance(0.25):
            spec["hostNetwork"] = True
        else:
            port |= {"hostPort": number, "hostIP": self._one("", "", "0.0.0.0", "10.0.0.1", "10.0.0.2")}
        if self._chance(0.25):
            # Only a sidecar keeps its port.
            lifetime = self._one({}, {"restartPolicy": "Always"})
            spec["initContainers"] = [{"name": "first", "image": "none", "ports": [port]} | lifetime]
        else:
            spec["containers"][0]["ports"] = [port]

    def _domain(self) -> tuple[str, str]:
        labels = self._one(*self.nodes)["metadata"]["labels"]
        key = self._one(*(key for key in (_HOST, _RACK, _ZONE) if key in labels))
        return key, labels[key]

    def _reach(self) -> dict:
        terms = [{"matchExpressions": [_is_in(*self._domain())]} for _ in range(self._one(1, 1, 2))]
        return {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}

    def _add_volume(self, name: str, spec: dict, labels: dict | None = None) -> None:
        source = {"capacity": _SIZE, "csi": {"driver": "disk.example.com", "volumeHandle": name}}
        self.objects.append(
            _object(
                "v1",
                "PersistentVolume",
                name,
                labels=labels,
                spec=source | spec,
                status={"phase": "Available"},
            )
        )

    def _add_volume_claim(self, namespace: str, name: str, spec: dict) -> dict:
        claim = _object(
            "v1", "PersistentVolumeClaim", name, namespace, spec=spec | {"resources": {"requests": _SIZE}}
        )
        self.objects.append(claim)
        return claim

    def _add_bound_volume(self, spec: dict, namespace: str, name: str, mode: str, reach: dict) -> None:
        modes, is_labelled = {"accessModes": [mode]}, reach and self._chance(0.25)
        owner = {"claimRef": {"namespace": namespace, "name": name}}
        zones = {_ZONE: self._one("a", "b", "a__c")} if is_labelled else {}
        self._add_volume(name, modes | owner | ({} if is_labelled else reach), zones)
        claim = self._add_volume_claim(namespace, name, modes | {"volumeName": name})
        claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        _mount(spec, name)

    def _add_unbound_volumes(self, specs: list[dict], namespace: str, gang: str, is_job: bool) -> None:
        """Give the pods claims of a class that is the gang's own, so that no gang takes another's volume."""
        name, is_shared = f"{gang}-late", is_job or self._chance(0.3)
        mode = "Immediate" if self._chance(0.1) else "WaitForFirstConsumer"
        fields = {"volumeBindingMode": mode, "provisioner": "kubernetes.io/no-provisioner"}
        wanted = {"accessModes": ["ReadWriteMany"], "storageClassName": name}
        # Until a provisioner has made a shared volume, the scheduler knows only one node that reaches it.
        if (len(specs) == 1 or not is_shared) and self._chance(0.5):
            key, value = self._domain()
            allowed = [{"matchLabelExpressions": [{"key": key, "values": [value]}]}]
            fields |= {"provisioner": "disk.example.com", "allowedTopologies": allowed}
        else:
            for number in range(self._one(1, 2, 3)):
                self._add_volume(f"{name}-{number}", wanted | self._reach())
        self.objects.append(_object("storage.k8s.io/v1", "StorageClass", name, **fields))
        for rank, spec in enumerate(specs):
            _mount(spec, f"{name}-{0 if is_shared else rank}")
            if rank == 0 or not is_shared:
                self._add_volume_claim(namespace, f"{name}-{rank}", wanted)

    def _add_claim_template(self, spec: dict, namespace: str, name: str) -> None:
        model = _cel(f'device.attributes["{DRIVER}"].model == "{self._one("old", "new")}"')
        amount = self._one({}, {}, {"count": 2}, {"allocationMode": "All"})
        wanted = self._devices_wanted(amount | self._one({}, {"selectors": [model]}))
        self.objects.append(_object(_DRA, "ResourceClaimTemplate", name, namespace, spec={"spec": wanted}))
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": name}]


def _name(obj: dict) -> str:
    return obj["metadata"]["name"]


def _object(
    version: str, kind: str, name: str, namespace: str = "", labels: dict | None = None, **fields
) -> dict:
    metadata = {"name": name, "labels": labels or {}} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def _is_in(key: str, *values: str) -> dict:
    return {"key": key, "operator": "In", "values": list(values)}


def _cel(expression: str) -> dict:
    return {"cel": {"expression": expression}}


def _pod_spec(gpus: int, priority: str) -> dict:
    resources = {"requests": {"cpu": "1"}, "limits": {GPU: str(gpus)} if gpus else {}}
    return {
        "schedulerName": "slicewright",
        "priorityClassName": priority,
        "restartPolicy": "Never",
        "containers": [{"name": "main", "image": "none", "resources": resources}],
    }


def _require(spec: dict, kind: str, term: dict) -> None:
    spec.setdefault("affinity", {}).setdefault(kind, {}).setdefault(_REQUIRED, []).append(term)


def _mount(spec: dict, claim: str) -> None:
    spec.setdefault("volumes", []).append({"name": claim, "persistentVolumeClaim": {"claimName": claim}})


def _pods(namespace: str, name: str, members: list[tuple[dict, dict]]) -> list[dict]:
    """Return a plain pod, or a group of them, from the labels and the spec of each."""
    if len(members) == 1:
        return [_object("v1", "Pod", name, namespace, members[0][0], spec=deepcopy(members[0][1]))]
    pods = []
    for rank, (labels, spec) in enumerate(members):
        group = {f"{KUEUE}/pod-group-name": name, f"{KUEUE}/pod-group-pod-index": str(rank)}
        pods.append(_object("v1", "Pod", f"{name}-{rank}", namespace, labels | group, spec=deepcopy(spec)))
        pods[-1]["metadata"]["annotations"] = {f"{KUEUE}/pod-group-total-count": str(len(members))}
    return pods


def _job(namespace: str, name: str, count: int, labels: dict, spec: dict) -> dict:
    template = {"metadata": {"labels": labels}, "spec": spec}
    counts = {"completionMode": "Indexed", "parallelism": count, "completions": count}
    return _object("batch/v1", "Job", name, namespace, spec=counts | {"suspend": True, "template": template})
