"""Lookups of the other objects that a workload depends on: priority classes, defaults, queues and nodes."""

from collections.abc import Iterator, Sequence
from typing import Any

from slicewright.manifests.catalog.gang import SchedulerFilter
from slicewright.manifests.catalog.owner_trees import MultiMap
from slicewright.manifests.catalog.repulsions import ANY_NAMESPACE, Repulsions
from slicewright.manifests.names import KUEUE
from slicewright.manifests.objects import Key, Object
from slicewright.manifests.quantities import Exact
from slicewright.manifests.schema.pod_affinity import Repulsion
from slicewright.manifests.schema.templates import Template
from slicewright.model import Amounts, ClusterQueue, InputError, Node
from slicewright.model.names import HOSTNAME_LABEL

_SCHEDULING = "scheduling.k8s.io"
_BUILT_IN_CLASSES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_LISTED_KINDS = ("PriorityClass", "LimitRange")
"""The kinds that are listed as a whole, and not only fetched by name."""
_ALIASES = Key("", "hostname", "", "")
"""A pseudo-key that stands for the hostname labels of all nodes."""
_REPULSIONS = Key("", "anti-affinity", "", "")
"""A pseudo-key that, given a namespace, stands for the anti-affinity that bound pods direct at it."""


class ObjectIndex:
    """Indexes over the catalog's objects, and a record of which owner trees have read which objects."""

    def __init__(self, objects: dict[Key, Object]) -> None:
        self.objects = objects
        self.listed = MultiMap[Key, Key]()
        """The objects of each listed kind. The index key is the objects' key with an empty name."""
        self.aliases = MultiMap[str, str]()
        """Node names by hostname label, for the nodes whose label differs from their name."""
        self.repulsions = Repulsions()
        self._readers = MultiMap[Key, Key]()
        self._reads: dict[Key, set[Key]] = {}

    def record_change(self, key: Key, before: Object | None, after: Object | None) -> Iterator[Key]:
        """Update the indexes for one changed object, and yield the roots of the trees to rebuild."""
        if before and after and before.body == after.body:
            return
        yield from self._readers[key]
        if key.kind in _LISTED_KINDS:
            (self.listed.add if after else self.listed.discard)(kind_key := key._replace(name=""), key)
            yield from self._readers[kind_key]
        elif key.kind == "Node" and (old := _alias(before)) != (new := _alias(after)):
            self.aliases.discard(old, key.name)
            if new:
                self.aliases.add(new, key.name)
            yield from self._readers[_ALIASES]

    def record_pod_change(self, before: Object | None, after: Object | None) -> Iterator[Key]:
        """Update the indexes for one changed pod, and yield the roots of the other trees to rebuild."""
        for namespace in sorted(self.repulsions.record_change(before, after)):
            yield from self._readers[_REPULSIONS._replace(namespace=namespace)]

    def record_reads(self, root: Key, reads: set[Key]) -> None:
        """Replace the set of keys that the tree of `root` depends on."""
        before = self._reads.pop(root, set())
        for key in before - reads:
            self._readers.discard(key, root)
        for key in reads - before:
            self._readers.add(key, root)
        if reads:
            self._reads[root] = reads


def _alias(node: Object | None) -> str:
    hostname = node.meta.labels.get(HOSTNAME_LABEL, "") if node else ""
    return "" if node and hostname == node.key.name else hostname


class ObjectLookup:
    """The view of the other objects that is used to build one owner tree.

    It records in `reads` every key that is asked for, even if there is no such object. The tree can then be
    rebuilt when that object appears or changes.
    """

    def __init__(self, index: ObjectIndex, namespace: str, scheduler_filter: SchedulerFilter) -> None:
        self.scheduler_filter = scheduler_filter
        self.is_live = scheduler_filter.scheduler_names is not None
        self.reads: set[Key] = set()
        self._index = index
        self._namespace = namespace

    def requests(self, template: Template) -> Amounts:
        """Return the requests of a future pod of the template, with the defaults the API server will add."""
        defaults: dict[str, Exact] = {}
        for limit_range in reversed(self._all("", "LimitRange", self._namespace)):
            defaults |= limit_range.requests
        name = template.runtime_class
        overhead = self._body("node.k8s.io", "RuntimeClass", "", name) if name else None
        if not defaults and overhead is None:
            return template.requests
        return template.resources.total(defaults, overhead and overhead.requests)

    def workload_priority(self, name: str) -> int | None:
        """Return the value of a WorkloadPriorityClass, or None if there is no such class."""
        found = self._body(KUEUE, "WorkloadPriorityClass", "", name)
        return None if found is None else int(found.value)

    def pod_priority(self, name: str) -> int | None:
        """Return the value of a PriorityClass, or the default priority if `name` is empty.

        An unknown class is an error, unless the input has no PriorityClass at all. Every cluster has some, so
        they were left out of the input, and the result is None.
        """
        classes = self._all(_SCHEDULING, "PriorityClass", "")
        if not name:
            return min((int(each.value) for each in classes if each.is_default), default=0)
        if found := self._body(_SCHEDULING, "PriorityClass", "", name):
            return int(found.value)
        if classes and name not in _BUILT_IN_CLASSES:
            raise InputError(
                f"priorityClassName: there is no PriorityClass {name!r}; add it, or name another"
            )
        return _BUILT_IN_CLASSES.get(name)

    def preemption_policy(self, name: str) -> str:
        """Return the preemption policy of a PriorityClass, or of the default class if `name` is empty."""
        if name:
            found = self._body(_SCHEDULING, "PriorityClass", "", name)
        else:
            defaults = (each for each in self._all(_SCHEDULING, "PriorityClass", "") if each.is_default)
            found = min(defaults, key=lambda each: each.value, default=None)
        return str(found.preemption_policy) if found else ""

    def body(self, key: Key) -> Any:
        """Return the body of an object that is no part of a workload, or None if there is none."""
        return self._body(*key)

    def repulsions(self) -> list[Repulsion]:
        """Return the anti-affinity terms of bound pods that apply in this namespace."""
        namespaces = (self._namespace, ANY_NAMESPACE)
        self.reads.update(_REPULSIONS._replace(namespace=each) for each in namespaces)
        return [term for each in namespaces for term in self._index.repulsions[each]]

    def has_local_queue(self, name: str) -> bool:
        return self._body(KUEUE, "LocalQueue", self._namespace, name) is not None

    def cluster_queue(self, name: str, local_queue: str) -> ClusterQueue | None:
        """Return the ClusterQueue of this name, or else the one that the LocalQueue leads to."""
        found: ClusterQueue | None = self._body(KUEUE, "ClusterQueue", "", name) if name else None
        if found is None and local_queue:
            local = self._body(KUEUE, "LocalQueue", self._namespace, local_queue)
            found = local and self._body(KUEUE, "ClusterQueue", "", local.cluster_queue)
        return found

    def flavor_on(self, node_names: Sequence[str], flavors: Sequence[str]) -> str:
        """Return the first flavor whose labels the first known node has, or the first of all if none has."""
        nodes = (self._body("", "Node", "", name) for name in node_names if name)
        node: Node | None = next(filter(None, nodes), None) if len(flavors) > 1 else None
        for name in flavors if node else ():
            flavor = self._body(KUEUE, "ResourceFlavor", "", name)
            if node and flavor and all(node.labels.get(key) == value for key, value in flavor.node_labels):
                return name
        return flavors[0]

    def node_names(self, hostnames: tuple[str, ...]) -> tuple[str, ...]:
        """Translate values of the hostname label into node names."""
        self.reads.add(_ALIASES)
        aliases = self._index.aliases
        if not any(hostname in aliases for hostname in hostnames):
            return hostnames
        return tuple(min(aliases[hostname], default=hostname) for hostname in hostnames)

    def _body(self, group: str, kind: str, namespace: str, name: str) -> Any:
        self.reads.add(key := Key(group, kind, namespace, name))
        found = self._index.objects.get(key)
        return None if found is None else found.body

    def _all(self, group: str, kind: str, namespace: str) -> list[Any]:
        self.reads.add(kind_key := Key(group, kind, namespace, ""))
        return [self._index.objects[key].body for key in sorted(self._index.listed[kind_key])]
