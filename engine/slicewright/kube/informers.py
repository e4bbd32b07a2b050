"""A local copy of the API server's objects, kept current by one list and watch for each kind."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import NamedTuple, TypeAlias

from slicewright.kube.api import READ_SECONDS, Api, ApiError, with_retries
from slicewright.kube.kinds import Kind
from slicewright.kube.objects import Json, key_of

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 0.25
_LAST_RETRY_SECONDS = 5.0
_ABSENT_RETRY_SECONDS = 15.0

Transform: TypeAlias = Callable[[Kind, Json], Json]
"""A function that cuts an object down before it is stored, like client-go's TransformFunc."""


class Listing(NamedTuple):
    """The result of listing one kind: the API version used, the resource version, and the objects by key."""

    version: str
    resource_version: str
    objects: dict[str, Json]


async def list_kind(api: Api, kind: Kind, transform: Transform) -> Listing | None:
    """List and transform every object of the kind. Return None if its CRD is not installed."""
    for version in kind.versions:
        objects: dict[str, Json] = {}
        try:
            async for page in api.pages(kind, version):
                objects |= {
                    key_of(item): _transformed(kind, version, item, transform) for item in page["items"] or ()
                }
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND and kind.optional:
                continue
            raise
        return Listing(version, page["metadata"]["resourceVersion"], objects)
    return None


def _transformed(kind: Kind, version: str, obj: Json, transform: Transform) -> Json:
    return {"apiVersion": kind.api_version(version), "kind": kind.name} | transform(kind, obj)


class Informers:
    """An informer for each of several kinds. Index it by kind to get the objects by namespace/name.

    A stored object is replaced, never modified. `on_change` is called with the kind, the old object and the
    new one. None stands for an object that does not exist. `on_stale` is called when `stale` changes.
    """

    def __init__(
        self,
        kinds: Sequence[Kind],
        transform: Transform,
        on_change: Callable[[Kind, Json | None, Json | None], None],
        on_stale: Callable[[], None] = lambda: None,
    ) -> None:
        self._transform = transform
        self._on_change, self._on_stale = on_change, on_stale
        self._objects: dict[Kind, dict[str, Json]] = {kind: {} for kind in kinds}
        self._never_listed = set(kinds)
        self.stale = set(kinds)
        """The kinds whose watch is not running, so that changes may have been missed."""
        self.failing: set[Kind] = set()
        """The stale kinds whose last list or watch ended in an error."""
        self.versions: dict[Kind, str] = {}
        """The version in use of each kind that the cluster has."""
        self.list_counts = Counter[Kind]()
        """How many full lists have been taken of each kind."""
        self._resource_versions: dict[Kind, str] = {}
        self._watching: dict[Kind, asyncio.Timeout] = {}

    def __getitem__(self, kind: Kind) -> dict[str, Json]:
        return self._objects[kind]

    @property
    def synced(self) -> bool:
        """Whether every kind has been listed at least once. A CRD that cannot be listed is not awaited."""
        return all(kind.optional and kind in self.failing for kind in self._never_listed)

    async def run(self, api: Api) -> None:
        async with asyncio.TaskGroup() as watches:
            for kind in self._objects:
                watches.create_task(self._list_and_watch(api, kind))

    def relist(self, *kinds: Kind) -> None:
        """Make these kinds stale until they have been listed again. Even a running watch may lag."""
        for kind in kinds:
            if scope := self._watching.pop(kind, None):
                self.stale.add(kind)
                scope.reschedule(0)
        self._on_stale()

    def put(self, kind: Kind, key: str, obj: Json | None) -> None:
        """Store an object, or delete it if `obj` is None, and report the change if there is one."""
        objects = self._objects[kind]
        before = objects.get(key)
        if obj is None:
            objects.pop(key, None)
        else:
            objects[key] = obj
        if before != obj:
            self._on_change(kind, before, obj)

    async def _list_and_watch(self, api: Api, kind: Kind) -> None:
        delay, last_error = _FIRST_RETRY_SECONDS, ""
        while True:
            try:
                listing = await list_kind(api, kind, self._transform)
                if listing is None and kind in self.versions:
                    del self.versions[kind]
                    # A 404 from a server that is still starting must not wipe out the quotas.
                    delay = _ABSENT_RETRY_SECONDS
                    raise ApiError(HTTPStatus.NOT_FOUND, "its CRD seems to be gone")
                self._replace(kind, listing)
                if listing is None:
                    await asyncio.sleep(_ABSENT_RETRY_SECONDS)
                    continue
                self._resource_versions[kind] = listing.resource_version
                with suppress(TimeoutError):
                    async with asyncio.timeout(None) as self._watching[kind]:
                        while True:
                            await with_retries(partial(self._watch, api, kind, listing.version), READ_SECONDS)
                            delay = _FIRST_RETRY_SECONDS
            except ApiError as error:
                self._watching.pop(kind, None)
                if kind not in self.stale or str(error) != last_error:
                    log.warning("cannot follow %s, and will list them again: %s", kind, error)
                last_error = str(error)
                self.stale.add(kind)
                self.failing.add(kind)
                self._on_stale()
                await asyncio.sleep(max(delay, error.retry_after))
                delay = min(2 * delay, _LAST_RETRY_SECONDS)

    def _replace(self, kind: Kind, listing: Listing | None) -> None:
        objects = listing.objects if listing else {}
        for key in self._objects[kind].keys() - objects.keys():
            self.put(kind, key, None)
        for key, obj in objects.items():
            self.put(kind, key, obj)
        if listing:
            self.versions[kind] = listing.version
            self.list_counts[kind] += 1
        self._never_listed.discard(kind)
        if kind in self.stale:
            self.stale.discard(kind)
            self.failing.discard(kind)
            self._on_stale()

    async def _watch(self, api: Api, kind: Kind, version: str) -> None:
        """Apply the events of one watch request, which continues where the last one ended."""
        async for event in api.watch(kind, version, self._resource_versions[kind]):
            obj = event["object"]
            self._resource_versions[kind] = obj["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                kept = (
                    None if event["type"] == "DELETED" else _transformed(kind, version, obj, self._transform)
                )
                self.put(kind, key_of(obj), kept)
