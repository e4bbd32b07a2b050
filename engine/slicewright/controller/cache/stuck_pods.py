"""Pods that stay Terminating, because the kubelet that would confirm their end is dead."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from slicewright.controller.cache.owners import job_of
from slicewright.kube.objects import Json, condition_of, has_ended, is_terminating, key_of, node_of, uid_of
from slicewright.manifests import parse_time


def stuck_since(pod: Json, nodes: Mapping[str, Json]) -> int | None:
    """Return since when the pod has been terminating on a node that is not Ready or gone, if it is."""
    if not _is_leaving(pod):
        return None
    metadata, node = pod["metadata"], nodes.get(node_of(pod))
    since = parse_time(metadata["deletionTimestamp"]) - int(metadata.get("deletionGracePeriodSeconds") or 0)
    if node is None:
        return since
    ready = condition_of(node, "Ready")
    if ready.get("status", "True") == "True":
        return None
    return max(since, parse_time(changed)) if (changed := ready.get("lastTransitionTime")) else since


@dataclass(slots=True)
class StuckPod:
    """One stuck pod, and the name of the gang that it belonged to."""

    obj: Json
    gang: str
    is_ignored: bool = False
    """Whether its time is up. It then takes room on its node, and is no longer part of its gang."""

    def __str__(self) -> str:
        return f"pod {key_of(self.obj)} is stuck Terminating on {node_of(self.obj)}, which is not Ready"

    def blocks_its_job(self, jobs: Mapping[str, Json]) -> bool:
        """Whether its Job makes no pod in its place until it has ended, which it cannot by itself."""
        job = job_of(self.obj, jobs)
        return job is not None and job["spec"].get("podReplacementPolicy") == "Failed"


class StuckPods:
    """The cluster's stuck pods."""

    def __init__(self, nodes: Mapping[str, Json], seconds: int) -> None:
        self._nodes, self._seconds = nodes, seconds
        self._leaving: dict[str, Json] = {}
        self.by_uid: dict[str, StuckPod] = {}

    def on_pod_change(self, before: Json | None, after: Json | None) -> None:
        if before is not None:
            self._leaving.pop(uid_of(before), None)
        if after is not None and _is_leaving(after):
            self._leaving[uid_of(after)] = after

    def is_ignored(self, pod: Json) -> bool:
        return (found := self.by_uid.get(uid_of(pod))) is not None and found.is_ignored

    def of_gang(self, name: str) -> list[StuckPod]:
        return [each for each in self.by_uid.values() if each.gang == name]

    def update(self, now: float, gang_of: Callable[[Json], str]) -> Iterator[StuckPod]:
        """Yield each pod that has become stuck, run out of time, or stopped being stuck."""
        for uid in [uid for uid in self.by_uid if uid not in self._leaving]:
            yield self.by_uid.pop(uid)
        for uid, pod in self._leaving.items():
            if self.is_ignored(pod):
                continue
            if (since := stuck_since(pod, self._nodes)) is None:
                if uid in self.by_uid:
                    yield self.by_uid.pop(uid)
            elif (is_up := now >= since + self._seconds) or uid not in self.by_uid:
                self.by_uid[uid] = StuckPod(pod, gang_of(pod), is_up)
                yield self.by_uid[uid]


def _is_leaving(pod: Json) -> bool:
    return is_terminating(pod) and bool(node_of(pod)) and not has_ended(pod)
