"""Binding one pod of a large gang spares a build, and gives just what a build would."""

import random

import pytest

from slicewright.manifests import Catalog, SchedulerFilter
from slicewright.manifests.catalog import bindings, split_gangs
from slicewright.manifests.names import KUEUE, PLANNED_ANNOTATION, QUEUE_LABEL
from slicewright.model import Cluster
from tests.manifests.documents import ago, conditions, job, obj, objects, pod, queues

GANG = "default/train"
INDEX = "batch.kubernetes.io/job-completion-index"
RECORD = '{"node":"n0","rank":0,"pods":6,"at":5,"clusterQueue":"cq","podSets":{"main":{"count":4}}}'
NODES = [obj("Node", f"n{n}", labels={"pool": "ab"[n % 2]}) for n in range(4)]
EXTRAS = [
    obj("ResourceQuota", "quota", {"hard": {"pods": 99}}, api_version="v1"),
    obj("PodDisruptionBudget", "pdb", {"minAvailable": 1, "selector": {}}, api_version="policy/v1"),
]


class Gang:
    """The documents of a gang: a Job or a group of bare pods, with whatever oddities `rng` draws."""

    def __init__(self, rng, size, *, is_indexed, has_owner, odd=0.0):
        self.rng, self.size, self.is_indexed, self.odd = rng, size, is_indexed, odd
        self.owner = job(pods=size, labels={QUEUE_LABEL: "lq"}) if has_owner else None
        self.options = [self._options(rank) for rank in range(size + self._draws() - self._draws())]

    def pod(self, rank, node=""):
        rng = self.rng
        phase = "Succeeded" if self._draws() else rng.choice(["Pending", "Running"])
        made = pod(f"train-{rank}", node, phase=phase, started=rng.randint(1, 9), **self.options[rank])
        if node and rng.random() < 0.5:
            made["status"] |= conditions("Ready")
        if self._draws():
            made["metadata"]["deletionTimestamp"] = ago(1)
        return made

    def _draws(self):
        return self.rng.random() < self.odd

    def _options(self, rank):
        labels = {INDEX: str(0 if self._draws() else rank)} if self.is_indexed else {}
        annotations = {PLANNED_ANNOTATION: RECORD} if self._draws() else {}
        if self.owner is None:
            labels |= {f"{KUEUE}/pod-group-name": "train", QUEUE_LABEL: "lq"}
            annotations[f"{KUEUE}/pod-group-total-count"] = str(self.size)
        return {
            "owner": self.owner,
            "labels": labels | ({"odd": "yes"} if self._draws() else {}),
            "annotations": annotations,
            "spec": {"nodeSelector": {"kubernetes.io/hostname": "n0"}} if self._draws() else {},
            "requests": {"cpu": 1} if self._draws() else None,
            **({"creationTimestamp": ago(self.rng.randint(10, 12))} if self.rng.random() < 0.7 else {}),
            **({"uid": f"uid-{rank}"} if self.rng.random() < 0.7 else {}),
        }

    def documents(self):
        pods = [self.pod(rank) for rank in range(len(self.options))]
        return [*NODES, *queues("a", "b"), *filter(None, [self.owner]), *pods]


@pytest.mark.parametrize("seed", range(60))
def test_any_order_of_bindings_gives_what_a_build_gives(seed, monkeypatch):
    monkeypatch.setattr(bindings, "_FEWEST_PODS", 0)
    rng = random.Random(seed)
    gang = Gang(rng, 6, is_indexed=seed % 2, has_owner=seed % 4 < 2, odd=rng.choice([0, 0.02, 0.06]))
    present = {each.key: each for each in objects(*gang.documents(), *rng.sample(EXTRAS, rng.randint(0, 2)))}
    scheduler_filter = SchedulerFilter(rng.choice([None, frozenset(["default-scheduler"])]))

    def loaded():
        catalog = Catalog()
        catalog.scheduler_filter = scheduler_filter
        return catalog, Cluster(catalog.update(present.values()).changes)

    (catalog, cluster), nodes = loaded(), [rng.choice(["n0", "n1", "n2", "gone"]) for _ in gang.options]
    for _ in range(12):
        ranks = rng.sample(range(len(nodes)), rng.choice([1, 1, 2]))
        edited = objects(*(gang.pod(rank, nodes[rank]) for rank in ranks))
        update = catalog.update(edited)
        if rng.random() < 0.1:
            catalog.revert(update)
        else:
            present |= {each.key: each for each in edited}
            for change in update.changes:
                cluster.apply(change)
        fresh, expected = loaded()
        assert list(
            map(vars(cluster).get, ("workloads", "occupants", "resource_quotas", "disruption_budgets"))
        ) == [
            expected.workloads,
            expected.occupants,
            expected.resource_quotas,
            expected.disruption_budgets,
        ]
        assert catalog.gang(GANG) == fresh.gang(GANG)


@pytest.mark.parametrize("is_indexed", [False, True])
@pytest.mark.parametrize("has_owner", [False, True])
def test_only_the_first_binding_builds_the_gang(is_indexed, has_owner, monkeypatch):
    rng, catalog, builds, build = random.Random(0), Catalog(), [], split_gangs.build_gang
    gang = Gang(rng, 32, is_indexed=is_indexed, has_owner=has_owner)
    catalog.update(objects(*gang.documents()))
    monkeypatch.setattr(split_gangs, "build_gang", lambda *arguments: builds.append(1) or build(*arguments))
    for rank in [0, *rng.sample(range(1, 32), 31)]:
        catalog.update(objects(gang.pod(rank, f"n{rank % 4}")))
    [assignment] = catalog.gang(GANG).workload.admission.assignments
    assert assignment.nodes == tuple(f"n{rank % 4}" for rank in range(32))
    assert len(builds) == 1
