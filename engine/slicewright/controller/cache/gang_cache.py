"""Keeps the engine in step with the cluster, as seen by a controller that acts on it."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

from slicewright.controller.cache import disruption_budgets, unmanaged_pods
from slicewright.controller.cache.gang_state import Track
from slicewright.controller.cache.gangs import Gang, read_gang
from slicewright.controller.cache.object_feed import Feed
from slicewright.controller.cache.owners import never_preempts, with_scheduler
from slicewright.controller.cache.pod_nodes import Seating
from slicewright.controller.cache.slices import Slices, plans_of
from slicewright.controller.change_signal import Pulse
from slicewright.controller.kinds import BUDGET, SUSPENDABLE, WATCHED
from slicewright.controller.own_annotations import SUSPENDED, Signer
from slicewright.controller.policy import LivePolicy
from slicewright.controller.redaction import redact
from slicewright.kube.informers import Mirror
from slicewright.kube.kinds import POD, Kind
from slicewright.kube.objects import Json, annotations_of, key_of
from slicewright.manifests import Key, Rules, Update
from slicewright.model import Change, Drop, Hold, Preempt, Slice, Workload
from slicewright.model.cluster import kind_of
from slicewright.runtime import Engine


class Roster:
    def __init__(self, engine: Engine, rules: LivePolicy, pulse: Pulse) -> None:
        self.engine, self.rules, self.pulse = engine, rules, pulse
        engine.catalog.rules = Rules(scheduler_names=frozenset(rules.scheduler_names))
        self.feed = Feed(engine.catalog, self._accept, self._edit)
        self.mirror = Mirror(WATCHED, redact, self._note)
        self.signer = Signer()
        self.tracks: dict[str, Track] = {}
        self.slices = Slices(self.mirror, self.tracks, rules)
        self.budgets: defaultdict[str, dict[str, disruption_budgets.Budget]] = defaultdict(dict)
        """By namespace."""
        self.changes = 0
        """Rises whenever a waiting gang might get another answer."""
        self._touched: set[str] = set()
        self._touched_namespaces: set[str] = set()
        self._timed: set[str] = set()

    def track_of(self, pod: Json) -> Track | None:
        metadata = pod["metadata"]
        name = self.engine.catalog.workload_of(Key("", "Pod", metadata["namespace"], metadata["name"]))
        return self.tracks.get(name or "")

    def can_take_pods(self, name: str) -> bool:
        node = self.engine.cluster.nodes.get(name)
        return node is not None and node.ready and not node.cordoned

    def preemption_bar(self, track: Track) -> str:
        """Why this gang may not have others evicted now; empty if it may."""
        if key := self.feed.fault_for(track.name.partition("/")[0]):
            return f"nothing is preempted while {key.kind} {key.name} cannot be read"
        if any(never_preempts(obj, self.mirror) for obj in track.gang.objects):
            return "it needs room that is taken, and its preemptionPolicy is Never"
        if time.monotonic() < track.may_preempt_at:
            return "it did not start after its last preemption, so it may not preempt again yet"
        if self._outlasts_the_cap(track):
            return "it needs more victims than the policy's evictionsPerMinute allows within drainSeconds"
        return ""

    def touch(self, track: Track) -> None:
        """Have the next refresh look at it."""
        self._touched.add(track.name)

    def tick(self) -> None:
        self._touched |= self._timed
        # An owner that joins a pod group loses its name, and no object of its own changes to say so.
        self._touched.update(name for name in self.tracks if self.engine.catalog.gang(name) is None)

    def refresh(self, *tracks: Track) -> None:
        """Bring the engine up to date with the mirror, and with what was just changed in these tracks."""
        revision = self.engine.revision
        self._touched.update(track.name for track in tracks)
        self.feed.flush()
        if namespaces := self._touched_namespaces:
            self._touched.update(name for name in self.tracks if name.partition("/")[0] in namespaces)
            namespaces.clear()
        touched, self._touched = self._touched, set()
        self.show(sorted(touched))
        if changes := list(self._slice_changes()):
            self.engine.apply(changes)
        has_new_pods = any(self.tracks[name].is_short_of_pods for name in touched & self.tracks.keys())
        self.changes += self.engine.revision != revision or has_new_pods
        self.pulse.beat()

    def show(self, names: Iterable[str]) -> None:
        """Tell the engine of these gangs alone, and start no cycle."""
        if changes := [change for name in names if (change := self._review(name)) is not None]:
            self.engine.apply(changes)

    def begin(self, track: Track, hold: Hold) -> None:
        track.hold, track.seating_since = hold, time.monotonic()
        places = ((each.name, each.nodes) for each in hold.outcome.placement.pod_sets)
        track.seating = Seating(places, track.seating_since)
        self.slices.planned |= {plan.name: plan for _, plan in plans_of(hold)}
        self.touch(track)

    def end(self, track: Track) -> None:
        for _, plan in plans_of(track.hold) if track.hold else ():
            self.slices.planned.pop(plan.name, None)
        track.hold = None
        self.engine.release(track.name)
        self.changes += 1
        self.refresh(track)

    def _outlasts_the_cap(self, track: Track) -> bool:
        """Whether its plan would run out of time with only some victims stopped, and so for nothing."""
        hold, rules = self.engine.cluster.holds.get(track.name), self.rules
        victims = hold.outcome.victims if hold and isinstance(hold.outcome, Preempt) else ()
        running = sum(found.is_running for each in victims if (found := self.tracks.get(each.workload)))
        return running > rules.evictions_per_minute * max(1, rules.drain_seconds // 60)

    def _note(self, kind: Kind, before: Json | None, after: Json | None) -> None:
        self.feed.note(kind, before, after)
        self.slices.note(kind, before, after)
        if kind is POD and any(
            stand_ins := [unmanaged_pods.stand_in(each, self.rules) for each in (before, after)]
        ):
            self.feed.note(POD, *stand_ins)
        if kind is BUDGET and (obj := after or before):
            namespace = obj["metadata"]["namespace"]
            self._touched_namespaces.add(namespace)
            self.budgets[namespace][key_of(obj)] = disruption_budgets.Budget(obj)
            if after is None:
                del self.budgets[namespace][key_of(obj)]

    def _edit(self, kind: Kind, obj: Json) -> Json:
        if kind is POD:
            return unmanaged_pods.as_read(obj, self.rules)
        # A webhook may have given the pods our name. Their owner must stay known while it has none.
        if kind in SUSPENDABLE:
            key = key_of(obj)
            if key in self.tracks or SUSPENDED in annotations_of(self.mirror[kind][key]):
                return obj | {"spec": with_scheduler(obj.get("spec", {}), self.rules.scheduler_names[0])}
        return obj

    def _accept(self, update: Update) -> None:
        """Workloads and Slices reach the engine by way of `refresh`, and holds only when signed."""
        by_kind = defaultdict[type, list[Change]](list)
        for change in update.changes:
            kind = kind_of(change)
            by_kind[kind if kind in (Workload, Slice, Hold) else object].append(change)
        if by_kind[object]:
            self.engine.apply(by_kind[object])
        self._touched.update(update.workloads, (change.name for change in by_kind[Workload]))
        for change in by_kind[Slice]:
            self.slices.found.pop(change.name, None)
            if isinstance(change, Slice):
                self.slices.found[change.name] = change

    def _review(self, name: str) -> Change | None:
        found = self.engine.catalog.gang(name)
        gang = Gang(name) if found is None else read_gang(found, self.mirror, self.rules, self.signer)
        track = self.tracks.setdefault(name, Track(gang))
        track.update(gang, self.rules, time.monotonic())
        covering = list(self.budgets.get(name.partition("/")[0], {}).values())
        workload = track.workload(
            self.rules, blocked=track.is_running and disruption_budgets.is_blocked(gang, covering)
        )
        assignments = workload.admission.assignments if workload and workload.admission else ()
        track.nodes = frozenset(node for each in assignments for node in each.nodes)
        (self._timed.add if track.has_timers else self._timed.discard)(name)
        if found is None and track.hold is None and not track.stopping:
            del self.tracks[name]
            self._timed.discard(name)
        if workload == self.engine.cluster.workloads.get(name):
            return None
        return workload or Drop(Workload, name)

    def _slice_changes(self) -> Iterator[Change]:
        known = self.engine.cluster.slices
        for name in known.keys() - self.slices.found.keys():
            yield Drop(Slice, name)
        for name, found in self.slices.found.items():
            if (shown := self.slices.shown(found)) != known.get(name):
                yield shown or Drop(Slice, name)
