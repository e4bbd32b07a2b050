"""A random scene in the real API server, where plans that were made from its snapshot are carried out."""

import asyncio
import random
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy

from slicewright.controller import LivePolicy, take_snapshot
from slicewright.manifests import Catalog, from_dict
from slicewright.model import Fit, Preempt
from tests.e2e.control_plane import ControlPlane
from tests.e2e.judge import PASSED_OVER, Judge, remove
from tests.e2e.kube import collection_of
from tests.e2e.objects import RANK, reference_to
from tests.e2e.programs import T, eventually
from tests.e2e.random_scenes import Gang, Resident, Scene

# The scheduler's caches can be late. Their lag passes, and a true disagreement does not.
_PAUSES = (0.1, 0.5, 2, 0)


class Trial:
    """One scene, and what Slicewright reads of it. Each question leaves the scene as it was."""

    def __init__(self, plane: ControlPlane, judge: Judge, scene: Scene) -> None:
        self._kube, self._judge, self._scene = plane.kube, judge, scene
        self._nodes = {each["metadata"]["name"]: each for each in self._kube.create_all(scene.nodes)}
        self._kube.create_all(scene.objects)
        _at_once(self._make_available, (each for each in scene.objects if _is_free_volume(each)))
        _at_once(self._start, scene.residents)
        self._kube.create_all(each for gang in scene.gangs for each in gang.objects)
        taken = asyncio.run(take_snapshot(plane.admin_kubeconfig, LivePolicy()))
        self._catalog = Catalog()
        self.entities = self._catalog.update([from_dict(each, "snapshot") for each in taken.objects]).changes
        # The plans for Jobs rest on their templates. The scheduler gets the pods that the controller makes.
        for job in (gang.objects[0] for gang in scene.gangs if gang.objects[0]["kind"] == "Job"):
            self._kube.patch(_path(job), {"spec": {"suspend": False}})

    def refusal(self, gang: Gang, outcome: Fit | Preempt, *, is_patient: bool = True) -> str:
        """Remove the victims and let the pods arrive. Return the first refusal, or "" if there is none."""
        pods, placement = self._pods_of(gang), outcome.placement
        nodes = {
            (each.name, rank): node for each in placement.pod_sets for rank, node in enumerate(each.nodes)
        }
        order = placement.bind_order or random.Random(gang.name).sample(sorted(nodes), len(nodes))
        assert sorted(order) == sorted(pods)
        leaving = (
            (*(each.workload for each in outcome.victims), *outcome.awaits)
            if isinstance(outcome, Preempt)
            else ()
        )
        with self._without(leaving):
            for slot in order:
                for pause in _PAUSES if is_patient else (0,):
                    if not (why := self._judge.refusal(pods[slot], nodes[slot])):
                        break
                    time.sleep(pause)
                else:
                    return f"{slot} on {nodes[slot]}: {why}"
        return ""

    def why_no_node(self, gang: Gang) -> str:
        """Return why the scheduler finds no node for the gang's one pod, or "" if it finds one."""
        (pod,) = self._pods_of(gang).values()
        for pause in _PAUSES:
            if PASSED_OVER not in (why := self._judge.refusal(pod, "")):
                return why
            time.sleep(pause)
        return ""

    def size(self, gang: Gang) -> int:
        return gang.objects[0]["spec"].get("parallelism", len(gang.objects))

    def _pods_of(self, gang: Gang) -> dict[tuple[str, int], dict]:
        """Return the gang's pods as the API server has them, by pod set and rank."""

        def made() -> dict[str, dict]:
            pods = self._judge.pods.objects.items()
            own = {key: pod for key, pod in pods if pod["metadata"].get("labels", {}).get("gang") == name}
            own = {key: pod for key, pod in own.items() if key.startswith(name)}
            return own if len(own) == self.size(gang) else {}

        name = gang.name.partition("/")[2]
        pods, read = eventually(made, f"the pods of {name} exist"), self._catalog.gang(gang.name)
        if read.members:
            return {(each.pod_set, each.rank): pods[each.pod.key.name] for each in read.members}
        (pod_set,) = read.workload.pod_sets
        return {(pod_set.name, int(pod["metadata"]["labels"][RANK])): pod for pod in pods.values()}

    @contextmanager
    def _without(self, workloads: Iterable[str]) -> Iterator[None]:
        names = {each.pod.key.name for name in workloads for each in self._catalog.gang(name).members}
        leaving = [each for each in self._scene.residents if each.pod["metadata"]["name"] in names]
        for resident in leaving:
            for each in filter(None, (resident.claim, resident.pod)):
                remove(self._kube, each)
        try:
            yield
        finally:
            self._judge.forget()
            _at_once(self._start, leaving)

    def _start(self, resident: Resident) -> None:
        pod = deepcopy(resident.pod)
        if resident.is_static:
            pod["metadata"]["ownerReferences"] = [reference_to(self._nodes[pod["spec"]["nodeName"]])]
        pod = self._kube.create(pod)
        if claim := resident.claim:
            # As for a claim made from a template, its devices come free when the pod is gone.
            self._kube.create(
                claim | {"metadata": claim["metadata"] | {"ownerReferences": [reference_to(pod)]}}
            )
            user = {"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
            self._set_status(claim, claim["status"] | {"reservedFor": [user]})
        if resident.is_terminating:
            self._kube.delete(_path(pod), gracePeriodSeconds=3600)

    def _make_available(self, volume: dict) -> None:
        self._set_status(volume, {"phase": "Available"})

    def _set_status(self, obj: dict, status: dict) -> None:
        self._kube.patch(f"{_path(obj)}/status", {"status": status})


def _is_free_volume(obj: dict) -> bool:
    return obj["kind"] == "PersistentVolume" and "claimRef" not in obj["spec"]


def _at_once(act: Callable[[T], None], items: Iterable[T]) -> None:
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(act, items))


def _path(obj: dict) -> str:
    return f"{collection_of(obj)}/{obj['metadata']['name']}"
