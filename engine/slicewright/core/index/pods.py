"""The pods that are on nodes or held for them, indexed for the rules between pods.

Only pods with anti-affinity or host ports are indexed at once. The others wait for the first selector, so a
cluster that has none pays almost nothing.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from slicewright.core.index.node_table import NodeTable
from slicewright.model import Cluster, HostPort, PodAffinityTerm, PodInfo
from slicewright.model.matching import Term, term_accepts
from slicewright.model.names import NAMESPACE_NAME_LABEL

_MAX_INDEXED_KEYS = 32
# Each pod that arrives is tested against every selection that is kept, so only a few large ones are.
_MAX_KEPT = 16
_FEWEST_TO_KEEP = 32


class PodSelector(Struct, frozen=True, cache_hash=True):
    """A label selector together with the namespaces that it looks in."""

    labels: Term
    namespaces: tuple[str, ...]
    namespace_selector: Term | None = None


class Pods(NamedTuple):
    """Some pods on nodes, each as its holder and its node row. An occupant's holder is -1."""

    holders: NDArray[np.int32]
    rows: NDArray[np.int32]


NO_PODS = Pods(np.zeros(0, dtype=np.int32), np.zeros(0, dtype=np.int32))


class _Entry:
    """The pods of one holder or occupant that share a PodInfo."""

    __slots__ = ("info", "labels", "namespace", "pairs")

    def __init__(self, namespace: str, info: PodInfo, pairs: bytes) -> None:
        self.namespace, self.info, self.labels, self.pairs = namespace, info, dict(info.labels), pairs


_Entries: TypeAlias = dict[_Entry, bytes]
_Placed: TypeAlias = Sequence[tuple[tuple[PodInfo, ...], tuple[str, ...]]]
"""For each pod set, its `pods` and the node of each rank."""
_Label: TypeAlias = tuple[str, str]
_Outer = TypeVar("_Outer")
_Inner = TypeVar("_Inner")


def selector_of(term: PodAffinityTerm, namespace: str) -> PodSelector | None:
    """Return what a term of a pod in this namespace selects, or None if it selects nothing."""
    if term.selector is None:
        return None
    is_scoped = term.namespaces or term.namespace_selector is not None
    return PodSelector(term.selector, term.namespaces if is_scoped else (namespace,), term.namespace_selector)


def ports_conflict(one: HostPort, other: HostPort) -> bool:
    addresses = {one.host_ip, other.host_ip}
    is_same_address = len(addresses) == 1 or not addresses.isdisjoint(("", "0.0.0.0"))
    return (one.port, one.protocol) == (other.port, other.protocol) and is_same_address


class PodIndex:
    """Finds the pods that a selector matches, those whose anti-affinity repels a pod, and users of a port."""

    def __init__(self, cluster: Cluster, nodes: NodeTable) -> None:
        self._cluster, self._nodes = cluster, nodes
        self._unindexed: dict[Hashable, tuple[int, str, _Placed]] = {}
        self._indexed: dict[Hashable, list[_Entry]] = {}
        self._by_label: dict[str, defaultdict[str, _Entries]] = {}
        self._kept: dict[tuple[tuple[PodSelector, ...], bool], _Entries] = {}
        self._by_port: dict[int, dict[HostPort, _Entries]] = {}
        self.terms: dict[_Label | None, dict[tuple[PodSelector, str], _Entries]] = {}
        """The pods with each anti-affinity term, by a label that the term requires, if there is one."""
        self.named = Counter[str | _Label]()
        """How often those terms name each label key, and each (key, value)."""

    def add(self, owner: Hashable, holder: int, namespace: str, placed: _Placed) -> None:
        """Enter the pods of a holder or an occupant, under a key that `remove` takes."""
        self._unindexed[owner] = holder, namespace, placed
        for infos, _ in placed:
            for info in infos:
                if info.anti_affinity or info.host_ports:
                    self._index(owner)
                    return

    def remove(self, owner: Hashable) -> None:
        self._unindexed.pop(owner, None)
        for entry in self._indexed.pop(owner, ()):
            for entries in self._kept.values():
                entries.pop(entry, None)
            for key, by_value in self._by_label.items():
                if (value := entry.labels.get(key)) is not None:
                    del by_value[value][entry]
                    if not by_value[value]:
                        del by_value[value]
            self._record_constraints(entry, -1)

    def namespaces_changed(self) -> None:
        self._kept.clear()

    def selects(self, selector: PodSelector, namespace: str, labels: Mapping[str, str]) -> bool:
        if namespace not in selector.namespaces:
            if selector.namespace_selector is None:
                return False
            known = self._cluster.namespaces.get(namespace)
            of_namespace = {**(known.labels if known else {}), NAMESPACE_NAME_LABEL: namespace}
            if not term_accepts(selector.namespace_selector, of_namespace):
                return False
        return term_accepts(selector.labels, labels)

    def matching(self, selectors: tuple[PodSelector, ...], *, with_terminating: bool = True) -> Pods:
        """Return the pods that match all the selectors."""
        for owner in list(self._unindexed):
            self._index(owner)
        key = selectors, with_terminating
        found = self._kept.pop(key, None)
        if found is None:
            likely = self._narrowed(selectors)
            found = {entry: entry.pairs for entry in likely if self._is_selected(entry, *key)}
            if len(likely) < _FEWEST_TO_KEEP:
                return _as_pods([found])
            if len(self._kept) == _MAX_KEPT:
                del self._kept[next(iter(self._kept))]
        self._kept[key] = found
        return _as_pods([found])

    def repelling(self, namespace: str, labels: Mapping[str, str]) -> dict[str, Pods]:
        """Return, by topology key, the pods whose anti-affinity selects a pod with these labels."""
        by_key = defaultdict(list)
        for label in (None, *labels.items()):
            for (selector, key), entries in self.terms.get(label, {}).items():
                if self.selects(selector, namespace, labels):
                    by_key[key].append(entries)
        return {key: _as_pods(found) for key, found in sorted(by_key.items())}

    def using(self, port: HostPort) -> Pods:
        """Return the pods with a host port that conflicts with this one."""
        users = self._by_port.get(port.port, {})
        return _as_pods([entries for used, entries in users.items() if ports_conflict(port, used)])

    def _is_selected(self, entry: _Entry, selectors: Iterable[PodSelector], with_terminating: bool) -> bool:
        return (with_terminating or not entry.info.terminating) and all(
            self.selects(each, entry.namespace, entry.labels) for each in selectors
        )

    def _narrowed(self, selectors: tuple[PodSelector, ...]) -> list[_Entry]:
        """Return the entries that pass whichever one requirement leaves the fewest."""
        options: list[Sequence[Iterable[_Entry]]] = []
        sizes = []
        for each in (requirement for selector in selectors for requirement in selector.labels):
            if each.operator in ("In", "Exists"):
                by_value = self._with_key(each.key)
                values = by_value.keys() & each.values if each.operator == "In" else by_value
                options.append([by_value[value] for value in values])
                sizes.append(sum([len(by_value[value]) for value in values]))
        return list(chain(*(options[sizes.index(min(sizes))] if options else self._indexed.values())))

    def _with_key(self, key: str) -> dict[str, _Entries]:
        if key not in self._by_label:
            if len(self._by_label) == _MAX_INDEXED_KEYS:
                del self._by_label[next(iter(self._by_label))]
            by_value = self._by_label[key] = defaultdict(dict)
            for entry in chain(*self._indexed.values()):
                if key in entry.labels:
                    by_value[entry.labels[key]][entry] = entry.pairs
        return self._by_label[key]

    def _index(self, owner: Hashable) -> None:
        holder, namespace, placed = self._unindexed.pop(owner)
        entries = self._indexed[owner] = [
            _Entry(namespace, info, array("i", [each for row in rows for each in (holder, row)]).tobytes())
            for info, names in _by_info(placed)
            if (rows := self._nodes.rows_of(names))
        ]
        for entry in entries:
            for key, found in self._kept.items():
                if self._is_selected(entry, *key):
                    found[entry] = entry.pairs
            for label_key, by_value in self._by_label.items():
                if label_key in entry.labels:
                    by_value[entry.labels[label_key]][entry] = entry.pairs
            self._record_constraints(entry, 1)

    def _record_constraints(self, entry: _Entry, sign: int) -> None:
        for port in set(entry.info.host_ports):
            _update(self._by_port, port.port, port, entry, sign)
        terms = {(selector_of(each, entry.namespace), each.topology_key) for each in entry.info.anti_affinity}
        for selector, key in terms:
            if selector is None:
                continue
            required = next((each for each in selector.labels if each.operator == "In"), None)
            for label in {(required.key, value) for value in required.values} if required else (None,):
                _update(self.terms, label, (selector, key), entry, sign)
            for name in named_by(selector.labels):
                self.named[name] += sign
                if not self.named[name]:
                    del self.named[name]


def named_by(selector: Term) -> Iterator[str | _Label]:
    """Yield each label key that the selector names, and each (key, value)."""
    for requirement in selector:
        yield requirement.key
        yield from ((requirement.key, value) for value in requirement.values)


def _update(
    table: dict[_Outer, dict[_Inner, _Entries]], outer: _Outer, inner: _Inner, entry: _Entry, sign: int
) -> None:
    """Add an entry to a table of two levels, or remove it and whatever that leaves empty."""
    entries = table.setdefault(outer, {}).setdefault(inner, {})
    if sign > 0:
        entries[entry] = entry.pairs
        return
    del entries[entry]
    if not entries:
        del table[outer][inner]
        if not table[outer]:
            del table[outer]


def _by_info(placed: _Placed) -> Iterator[tuple[PodInfo, tuple[str, ...]]]:
    for infos, nodes in placed:
        *single, rest = infos or (PodInfo(),)
        yield from ((info, (node,)) for info, node in zip(single, nodes, strict=False))
        yield rest, nodes[len(single) :]


def _as_pods(found: Iterable[_Entries]) -> Pods:
    if not (data := b"".join(chain(*(each.values() for each in found)))):
        return NO_PODS
    pairs = np.frombuffer(data, dtype=np.int32)
    return Pods(pairs[0::2].copy(), pairs[1::2].copy())
