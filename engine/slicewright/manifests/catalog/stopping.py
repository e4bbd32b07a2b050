"""Works out how a gang is stopped: what is suspended, and whether evicting the rest would spend a retry."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from slicewright.manifests.catalog.gang import Suspension
from slicewright.manifests.catalog.lookup import ObjectLookup
from slicewright.manifests.catalog.sources import GangSources
from slicewright.manifests.kinds import WRAPPER_KINDS
from slicewright.manifests.kinds.kueue import KUEUE_WORKLOAD
from slicewright.manifests.kinds.other_owners import REPLACE_PODS, SCHEDULES
from slicewright.manifests.names import SPEND_RETRIES_ANNOTATION
from slicewright.manifests.objects import Key, Object
from slicewright.manifests.schema.base import Kind


class Stop(NamedTuple):
    """How one gang is stopped."""

    suspensions: tuple[Suspension, ...]
    suspended_pods: frozenset[Key]
    """The pods that those suspensions stop."""
    retry_risk: str
    """Why evicting the other pods would spend a retry, or empty."""
    wrappers: tuple[Object, ...]


class _Part(NamedTuple):
    """The pods of one top-level owner."""

    pods: Sequence[Object]
    retry_risk: str
    suspension: Suspension | None = None
    wrapper: Object | None = None


def stop_of(sources: GangSources, lookup: ObjectLookup) -> Stop:
    parts = [part for tree in sources.trees or [sources] for part in _parts(tree, lookup)]
    wrappers = tuple(part.wrapper for part in parts if part.wrapper)
    if (kueue := sources.kueue) is not None:
        # Kueue would resume an owner that anyone else suspended.
        is_agreed = _agrees([kueue, lookup.wrapper(sources.root)])
        risk = "" if is_agreed else _first(part.retry_risk for part in parts)
        parts = [_Part(sources.pods, risk, _suspension(KUEUE_WORKLOAD, kueue.key, risk))]
    evicted = (part for part in parts if part.suspension is None)
    return Stop(
        tuple(dict.fromkeys(part.suspension for part in parts if part.suspension)),
        frozenset(pod.key for part in parts if part.suspension for pod in part.pods),
        _first(part.retry_risk for part in evicted if not all(pod.body.has_ended for pod in part.pods)),
        wrappers,
    )


def _parts(tree: GangSources, lookup: ObjectLookup) -> Iterator[_Part]:
    kind, owner = tree.kind, tree.owner
    if kind is None or (owner is None and not any(pod.meta.owner for pod in tree.pods)):
        yield from _parts_by_controller(tree.pods)
        return
    if owner is not None and owner.body.finished:
        yield _Part(tree.pods, "")
        return
    stopping = (owner.body.stopping if owner else None) or kind.stopping
    parent = owner.meta.controller if owner else None
    wrapper = lookup.wrapper(parent)
    risk = "" if _agrees([wrapper, owner, *tree.pods]) else stopping.retry_risk
    suspension = None
    if parent is not None and parent[:2] in WRAPPER_KINDS:
        if _stays_suspended(wrapper, lookup):
            suspension = _suspension(WRAPPER_KINDS[parent[:2]], parent, risk)
    elif stopping.may_suspend and _stays_suspended(owner, lookup):
        suspension = _suspension(kind, tree.root, risk)
    yield _Part(tree.pods, risk, suspension, wrapper)


def _parts_by_controller(pods: Iterable[Object]) -> Iterator[_Part]:
    """Yield the parts for pods whose owners are not read. Such pods can only be evicted."""
    by_controller: dict[Key | None, list[Object]] = {}
    for pod in pods:
        by_controller.setdefault(pod.meta.controller, []).append(pod)
    for owner, owned in by_controller.items():
        if owner is None or owner[:2] in REPLACE_PODS or _agrees(owned):
            yield _Part(owned, "")
        else:
            yield _Part(owned, f"its owner, {owner.kind} {owner.name}, may count an eviction as a failure")


def _stays_suspended(top: Object | None, lookup: ObjectLookup) -> bool:
    """Whether no controller above this owner would undo its suspension."""
    if top is None:
        # Files often leave owners out. In a live cluster the owner is on its way, and may have a parent.
        return not lookup.is_live
    return top.meta.controller is None or top.meta.controller[:2] in SCHEDULES


def _suspension(kind: Kind, key: Key, retry_risk: str) -> Suspension | None:
    return kind.switch and Suspension(key, kind.switch.field, kind.switch.value, retry_risk)


def _agrees(objects: Iterable[Object | None]) -> bool:
    return any(each and each.meta.annotations.get(SPEND_RETRIES_ANNOTATION) == "true" for each in objects)


def _first(texts: Iterable[str]) -> str:
    return next(filter(None, texts), "")
