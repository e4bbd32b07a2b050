"""What a scheduler is told about one pod of a live cluster."""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

from slicewright.controller.actuators import pod_equivalence
from slicewright.controller.actuators.any_node import AnyNode
from slicewright.controller.actuators.bind_barrier import Gate, bind_seat
from slicewright.controller.actuators.launch import Crew, Launch
from slicewright.controller.cache.gang_cache import Roster
from slicewright.controller.cache.unmanaged_pods import is_asked_about
from slicewright.kube.api import ApiError
from slicewright.kube.kinds import POD
from slicewright.kube.objects import Json, node_of, uid_of
from slicewright.manifests import Key, Object
from slicewright.runtime import NotFoundError, PodAnswer, UnavailableError

_WATCH_LAG_SECONDS = 2.0
# A refusal costs each pod several writes, so a young gang's first call waits for the plan. Filter calls are
# serial; counting from the gang's first pod keeps this the most that any pod is delayed by.
_PATIENCE_SECONDS = 3.0
# A smaller gang gains too little to pay for a list of its pods.
_FEWEST_TO_SPONSOR = 32


class RunningLoop(Protocol):
    """What the extender reads of the scheduling loop, which lies a layer above it."""

    crew: Crew
    launches: dict[str, Launch]
    verdicts: set[str]


class LiveVerbs:
    def __init__(self, roster: Roster, leader: Callable[[], RunningLoop | None]) -> None:
        self._roster = roster
        self._current = leader

    async def answer(self, pod: str | Object, *, patient: bool = True) -> PodAnswer:
        name, uid = (
            (pod, "") if isinstance(pod, str) else (f"{pod.key.namespace}/{pod.key.name}", pod.meta.uid)
        )
        self._leader()
        obj = await self._seen(name, uid, _WATCH_LAG_SECONDS if patient else 0)
        if obj is None:
            if isinstance(pod, str):
                raise NotFoundError(f"there is no pod {pod}")
            return PodAnswer("", reason="Slicewright has not seen this pod yet")
        track = self._roster.track_of(obj)
        if patient and track and track.waiting_since is not None:
            seconds = track.waiting_since + _PATIENCE_SECONDS - time.monotonic()
            await self._roster.pulse.until(lambda: self._is_settled(obj), seconds)
        return self._answer(obj)

    async def sponsor(self, pod: Object, answer: PodAnswer, offered: Sequence[str]) -> None:
        """Bind the rest of the gang, if the nodes offered for its first pod show that they would pass too.

        That spares the scheduler a pass over every node for each pod. Its filter calls are serial, so it
        takes up none of these pods while this one waits.
        """
        leader = self._leader()
        launch = leader.launches.get(answer.workload)
        if launch is None or launch.gate.has_passed_a_pod:
            return
        gate, uid = launch.gate, pod.meta.uid
        gate.has_passed_a_pod = True
        pods = self._covered(gate, uid, offered)
        if not pods or not (labels := pod_equivalence.shared_labels(list(pods.values()))):
            return
        try:
            whole = await leader.crew.writer.whole_pods(pod.key.namespace, labels)
        except ApiError:
            return
        plain = {uid_of(each) for each in whole if pod_equivalence.has_plain_volumes(each)}
        if not (gate.is_open and pods.keys() == {each.uid for each, _ in gate.late} <= plain):
            return
        await gate.wait_for_others(uid, pods.keys() - {uid})
        # Once our watch shows the Bindings, the scheduler's has most likely taken the pods off its queue.
        track = self._roster.tracks.get(answer.workload)
        await self._roster.pulse.until(
            lambda: track is None or gate.sent.isdisjoint(each.uid for each in track.gang.waiting),
            _WATCH_LAG_SECONDS,
        )

    async def bind(self, name: str, uid: str, node: str) -> str:
        """Empty once the pod is bound, else why it is not."""
        self._leader()
        obj = await self._seen(name, uid, _WATCH_LAG_SECONDS) if uid else None
        if obj is None:
            return "there is no such pod"
        if node_of(obj):
            return "" if node_of(obj) == node else f"the pod is bound to {node_of(obj)} already"
        answer, leader = self._answer(obj), self._leader()
        if not answer.filter([node]):
            return answer.refusal([answer.node])
        if isinstance(answer, AnyNode):
            try:
                await leader.crew.writer.bind(obj, node, {})
            except ApiError as error:
                return str(error)
            return ""
        if launch := leader.launches.get(answer.workload):
            return await launch.gate.wait(uid)
        seating = self._roster.tracks[answer.workload].seating
        assert seating is not None
        refusal = await bind_seat(leader.crew.writer, seating.of[uid])
        leader.crew.metrics.replacements.inc(not refusal)
        return refusal

    def _answer(self, obj: Json) -> PodAnswer:
        track, leader = self._roster.track_of(obj), self._leader()
        if node_of(obj):
            return PodAnswer(track.name if track else "", node_of(obj))
        if self._is_not_ours(obj) or (track and not track.gang.ours):
            return AnyNode()
        if track is None:
            return PodAnswer("", reason="the pod belongs to no workload that Slicewright schedules")
        seat = track.seating.of.get(uid_of(obj)) if track.seating else None
        launch = leader.launches.get(track.name)
        may_bind = launch.gate.is_open if launch else track.is_running
        node = seat.node if seat else ""
        if node and may_bind:
            return PodAnswer(track.name, node)
        reason = track.why_waiting or ("it has no place for this pod" if may_bind else "it is being planned")
        return PodAnswer(track.name, node, f"its gang {track.name} waits: {reason}")

    def _covered(self, gate: Gate, uid: str, offered: Sequence[str]) -> dict[str, Json]:
        """The gang's pods by UID, if they are alike and each has an offered node to itself; else none."""
        late = gate.late
        pods, nodes = {pod.uid: pod.obj for pod, _ in late}, {seat.node for _, seat in late}
        if len(pods) < _FEWEST_TO_SPONSOR or uid not in pods or gate.has_callers or gate.sent:
            return {}
        if len(nodes) < len(pods) or not nodes.issubset(offered):
            return {}
        return (
            pods if pod_equivalence.are_alike(list(pods.values()), self._roster.mirror[POD].values()) else {}
        )

    def _is_settled(self, obj: Json) -> bool:
        track, leader = self._roster.track_of(obj), self._leader()
        if track is None or track.gang.withdrawn or track.name in leader.verdicts:
            return True
        # Patience must never keep the scheduler from pods that may bind.
        if any(each.gate.is_open for each in leader.launches.values()):
            return True
        if launch := leader.launches.get(track.name):
            return launch.is_held_up
        return track.gang.started or not track.gang.ours

    def _is_not_ours(self, obj: Json) -> bool:
        rules = self._roster.rules
        owners = {each.get("kind") for each in obj["metadata"].get("ownerReferences") or ()}
        names_us = obj["spec"].get("schedulerName") in rules.scheduler_names
        return not names_us or "DaemonSet" in owners or not is_asked_about(obj, rules)

    async def _seen(self, name: str, uid: str, seconds: float) -> Json | None:
        """The pod as our own watch shows it. What a caller says about a pod is never acted on."""
        roster, (namespace, _, short) = self._roster, name.partition("/")

        def is_known() -> bool:
            known = roster.engine.catalog.get(Key("", "Pod", namespace, short))
            return known is not None and uid in ("", known.meta.uid)

        obj = roster.mirror[POD].get(name) if await roster.pulse.until(is_known, seconds) else None
        return obj if obj and uid in ("", uid_of(obj)) else None

    def _leader(self) -> RunningLoop:
        if leader := self._current():
            return leader
        raise UnavailableError("this replica does not lead, or has lost a watch; call again")
