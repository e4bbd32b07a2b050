"""The controller's cache of gangs, which keeps the engine in step with the cluster."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

from slicewright.controller.cache import disruption_budgets, unmanaged_pods
from slicewright.controller.cache.gang_state import GangState
from slicewright.controller.cache.gangs import LiveGang, read_gang
from slicewright.controller.cache.object_feed import ObjectFeed
from slicewright.controller.cache.owners import never_preempts, with_scheduler
from slicewright.controller.cache.pod_nodes import PodNodes
from slicewright.controller.cache.slices import SliceCache, plans_of
from slicewright.controller.change_signal import ChangeSignal
from slicewright.controller.kinds import DISRUPTION_BUDGET, SUSPENDABLE, WATCHED
from slicewright.controller.own_annotations import SUSPENDED, Signer
from slicewright.controller.policy import LivePolicy
from slicewright.controller.redaction import redact
from slicewright.kube.informers import Informers
from slicewright.kube.kinds import POD, Kind
from slicewright.kube.objects import Json, annotations_of, key_of
from slicewright.manifests import Key, SchedulerFilter, Update
from slicewright.model import Change, Drop, Hold, Preempt, Slice, Workload
from slicewright.model.cluster import kind_of
from slicewright.runtime import Engine


class GangCache:
    """The informers, and the state of every gang that they show.

    Watch events only mark gangs as dirty. `refresh` reads those gangs again and passes the changes to the
    engine.
    """

    def __init__(self, engine: Engine, rules: LivePolicy, signal: ChangeSignal) -> None:
        self.engine, self.rules, self.signal = engine, rules, signal
        engine.catalog.scheduler_filter = SchedulerFilter(scheduler_names=frozenset(rules.scheduler_names))
        self.feed = ObjectFeed(engine.catalog, self._apply_update, self._transform)
        self.informers = Informers(WATCHED, redact, self._on_change)
        self.signer = Signer()
        self.states: dict[str, GangState] = {}
        """The state of each gang, by workload name."""
        self.slices = SliceCache(self.informers, self.states, rules)
        self.budgets: defaultdict[str, dict[str, disruption_budgets.DisruptionBudget]] = defaultdict(dict)
        """The disruption budgets, by namespace and then by key."""
        self.changes = 0
        """A counter that rises whenever a waiting gang might get a different answer."""
        self._dirty: set[str] = set()
        self._dirty_namespaces: set[str] = set()
        self._with_timers: set[str] = set()

    def state_for_pod(self, pod: Json) -> GangState | None:
        metadata = pod["metadata"]
        name = self.engine.catalog.workload_of(Key("", "Pod", metadata["namespace"], metadata["name"]))
        return self.states.get(name or "")

    def can_take_pods(self, name: str) -> bool:
        node = self.engine.cluster.nodes.get(name)
        return node is not None and node.ready and not node.cordoned

    def why_cannot_preempt(self, state: GangState) -> str:
        """Return why this gang may not have others evicted now, or "" if it may."""
        if key := self.feed.unreadable_for(state.name.partition("/")[0]):
            return f"nothing is preempted while {key.kind} {key.name} cannot be read"
        if any(never_preempts(obj, self.informers) for obj in state.gang.objects):
            return "it needs room that is taken, and its preemptionPolicy is Never"
        if time.monotonic() < state.may_preempt_at:
            return "it did not start after its last preemption, so it may not preempt again yet"
        if self._exceeds_eviction_rate(state):
            return "it needs more victims than the policy's evictionsPerMinute allows within drainSeconds"
        return ""

    def mark_dirty(self, state: GangState) -> None:
        """Have the next refresh read this gang again."""
        self._dirty.add(state.name)

    def tick(self) -> None:
        """Mark as dirty the gangs that can change without a watch event."""
        self._dirty |= self._with_timers
        # An owner that joins a pod group loses its name, and no object of its own changes to say so.
        self._dirty.update(name for name in self.states if self.engine.catalog.gang(name) is None)

    def refresh(self, *states: GangState) -> None:
        """Bring the engine up to date with the informers, and with any changes just made to `states`."""
        revision = self.engine.revision
        self._dirty.update(state.name for state in states)
        self.feed.flush()
        if namespaces := self._dirty_namespaces:
            self._dirty.update(name for name in self.states if name.partition("/")[0] in namespaces)
            namespaces.clear()
        dirty, self._dirty = self._dirty, set()
        self.sync_gangs(sorted(dirty))
        if changes := list(self._slice_changes()):
            self.engine.apply(changes)
        has_new_pods = any(self.states[name].has_replacement_pods for name in dirty & self.states.keys())
        self.changes += self.engine.revision != revision or has_new_pods
        self.signal.notify()

    def sync_gangs(self, names: Iterable[str]) -> None:
        """Update only these gangs in the engine, without triggering a scheduling cycle."""
        if changes := [change for name in names if (change := self._update_gang(name)) is not None]:
            self.engine.apply(changes)

    def begin_plan(self, state: GangState, hold: Hold) -> None:
        """Note that the gang's plan is being carried out, with the nodes and Slices that it names."""
        state.hold, state.planned_at = hold, time.monotonic()
        places = ((each.name, each.nodes) for each in hold.outcome.placement.pod_sets)
        state.pod_nodes = PodNodes(places, state.planned_at)
        self.slices.planned |= {plan.name: plan for _, plan in plans_of(hold)}
        self.mark_dirty(state)

    def end_plan(self, state: GangState) -> None:
        """Forget the gang's plan and release its hold, whether or not the gang started."""
        for _, plan in plans_of(state.hold) if state.hold else ():
            self.slices.planned.pop(plan.name, None)
        state.hold = None
        self.engine.release(state.name)
        self.changes += 1
        self.refresh(state)

    def _exceeds_eviction_rate(self, state: GangState) -> bool:
        """Whether the plan would time out with only some victims stopped, and so stop them for nothing."""
        hold, rules = self.engine.cluster.holds.get(state.name), self.rules
        victims = hold.outcome.victims if hold and isinstance(hold.outcome, Preempt) else ()
        running = sum(found.is_running for each in victims if (found := self.states.get(each.workload)))
        return running > rules.evictions_per_minute * max(1, rules.drain_seconds // 60)

    def _on_change(self, kind: Kind, before: Json | None, after: Json | None) -> None:
        self.feed.on_change(kind, before, after)
        self.slices.on_change(kind, before, after)
        if kind is POD and any(
            placeholders := [unmanaged_pods.placeholder(each, self.rules) for each in (before, after)]
        ):
            self.feed.on_change(POD, *placeholders)
        if kind is DISRUPTION_BUDGET and (obj := after or before):
            namespace = obj["metadata"]["namespace"]
            self._dirty_namespaces.add(namespace)
            self.budgets[namespace][key_of(obj)] = disruption_budgets.DisruptionBudget(obj)
            if after is None:
                del self.budgets[namespace][key_of(obj)]

    def _transform(self, kind: Kind, obj: Json) -> Json:
        """Return the object as the catalog should read it."""
        if kind is POD:
            return unmanaged_pods.detach_if_unmanaged(obj, self.rules)
        # A webhook may have set our scheduler name on the pods. Their owner must stay known without pods.
        if kind in SUSPENDABLE:
            key = key_of(obj)
            if key in self.states or SUSPENDED in annotations_of(self.informers[kind][key]):
                return obj | {"spec": with_scheduler(obj.get("spec", {}), self.rules.scheduler_names[0])}
        return obj

    def _apply_update(self, update: Update) -> None:
        """Apply an update from the feed to the engine, except for workloads, Slices and holds.

        Workloads and Slices reach the engine through `refresh`. A hold is used only if it is signed.
        """
        by_kind = defaultdict[type, list[Change]](list)
        for change in update.changes:
            kind = kind_of(change)
            by_kind[kind if kind in (Workload, Slice, Hold) else object].append(change)
        if by_kind[object]:
            self.engine.apply(by_kind[object])
        self._dirty.update(update.workloads, (change.name for change in by_kind[Workload]))
        for change in by_kind[Slice]:
            self.slices.observed.pop(change.name, None)
            if isinstance(change, Slice):
                self.slices.observed[change.name] = change

    def _update_gang(self, name: str) -> Change | None:
        """Read one gang again, and return the change that the engine needs, if any."""
        found = self.engine.catalog.gang(name)
        gang = LiveGang(name) if found is None else read_gang(found, self.informers, self.rules, self.signer)
        state = self.states.setdefault(name, GangState(gang))
        state.update(gang, self.rules, time.monotonic())
        covering = list(self.budgets.get(name.partition("/")[0], {}).values())
        workload = state.workload(
            self.rules, blocked=state.is_running and disruption_budgets.is_blocked(gang, covering)
        )
        assignments = workload.admission.assignments if workload and workload.admission else ()
        state.nodes = frozenset(node for each in assignments for node in each.nodes)
        (self._with_timers.add if state.has_timers else self._with_timers.discard)(name)
        if found is None and state.hold is None and not state.stopping:
            del self.states[name]
            self._with_timers.discard(name)
        if workload == self.engine.cluster.workloads.get(name):
            return None
        return workload or Drop(Workload, name)

    def _slice_changes(self) -> Iterator[Change]:
        known = self.engine.cluster.slices
        for name in known.keys() - self.slices.observed.keys():
            yield Drop(Slice, name)
        for name, found in self.slices.observed.items():
            if (engine_view := self.slices.engine_view(found)) != known.get(name):
                yield engine_view or Drop(Slice, name)
