"""Gives every gang a name of its own, and keeps the entities that follow from the gangs."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from slicewright.manifests.catalog.gang import Gang
from slicewright.manifests.catalog.workload_builder import Draft
from slicewright.manifests.names import HOLD_ANNOTATION
from slicewright.manifests.objects import Key
from slicewright.manifests.own_annotations import decode_hold
from slicewright.model import Entity, Hold, InputError


class Register:
    """A gang is named after its head. Where objects of different kinds share a name, the oldest keeps it."""

    def __init__(self) -> None:
        self.gangs: dict[str, Gang] = {}
        self.names: dict[Key, str] = {}
        """The gang of each pod and Kueue Workload."""
        self._claims: dict[str, dict[Key, list[Draft]]] = {}
        self._claimed: dict[Key, list[str]] = {}
        self._granted: dict[str, list[str]] = {}
        self._holders: dict[str, Key] = {}

    def claim(self, head: Key, drafts: Iterable[Draft]) -> list[str]:
        """Replace a family's gangs. Returns the names that have to be granted anew."""
        before = self._claimed.pop(head, [])
        for name in before:
            del self._claims[name][head]
        wanted: dict[str, list[Draft]] = {}
        for each in drafts:
            if each.gang is not None:
                wanted.setdefault(each.gang.name, []).append(each)
        for name, claimants in wanted.items():
            self._claims.setdefault(name, {})[head] = claimants
        if wanted:
            self._claimed[head] = list(wanted)
        return [*before, *wanted]

    def names_under(self, head: Key) -> list[str]:
        granted = (name for claimed in self._claimed.get(head, ()) for name in self._granted.get(claimed, ()))
        return [name for name in granted if self._holders[name] == head]

    def withdraw(self, claimed: str) -> Iterator[Gang]:
        for name in self._granted.pop(claimed, ()):
            gang = self.gangs.pop(name)
            del self._holders[name]
            for key in _keys(gang):
                self.names.pop(key, None)
            yield gang

    def grant(self, claimed: str) -> Iterator[Gang]:
        claims = [(head, each) for head, drafts in self._claims.get(claimed, {}).items() for each in drafts]
        if not claims:
            self._claims.pop(claimed, None)
        for place, (head, each) in enumerate(sorted(claims, key=_seniority)):
            assert each.gang is not None
            gang, name = each.gang, claimed
            if place:
                # No Kubernetes name has a colon.
                name = f"{claimed}:{head.kind.lower()}"
                name += f"-{place}" if name in self.gangs else ""
                gang = replace(gang, name=name, workload=gang.workload and replace(gang.workload, name=name))
            self.gangs[name], self._holders[name] = gang, head
            self._granted.setdefault(claimed, []).append(name)
            self.names.update(dict.fromkeys(_keys(gang), name))
            yield gang


def entities_of(gang: Gang, warnings: list[str]) -> Iterator[Entity]:
    workload = gang.workload
    if workload is None:
        return
    yield workload
    holds: list[Hold] = []
    for each in gang.objects if workload.admission is None and not workload.error else ():
        if (text := each.meta.annotations.get(HOLD_ANNOTATION)) is not None:
            try:
                holds.append(decode_hold(text, workload))
            except InputError as error:
                warnings.append(f"{each}: metadata.annotations[{HOLD_ANNOTATION}]: is ignored: {error}")
    if holds:
        yield max(holds, key=lambda hold: hold.expires_at)


def _keys(gang: Gang) -> list[Key]:
    return [each.key for each in gang.objects if each is not gang.owner]


def _seniority(claim: tuple[Key, Draft]) -> tuple[bool, int, Key]:
    """An object that has no creation time has not been created yet."""
    head, each = claim
    return not each.created_at, each.created_at, head
