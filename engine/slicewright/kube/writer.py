"""Every write to the cluster, except to the Lease and its Secret."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from slicewright.kube.api import Api, ApiError
from slicewright.kube.kinds import EVENT, POD
from slicewright.kube.objects import Json, key_of, uid_of
from slicewright.model.errors import UnavailableError

log = logging.getLogger(__name__)

_WRITES_AT_ONCE = 32
# Events and status annotations have their own limit, so that they never delay a binding or an eviction.
_BACKGROUND_WRITES_AT_ONCE = 4
_MAX_EVENT_CHARACTERS = 1024
_STALE_OBJECT_STATUSES = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


class TermEnded(UnavailableError):
    """This replica may no longer write. Whatever was under way is left for the next term of leadership."""


class Writer:
    """The client through which a leader writes. It lives for one term, as do the tasks that it spawns.

    Each write names the UID that it is meant for, so it cannot affect a newer object of the same name.
    """

    def __init__(
        self,
        api: Api,
        tasks: asyncio.TaskGroup,
        may_write: Callable[[], bool],
        path_of: Callable[[Json], str],
    ) -> None:
        """`path_of` gives the REST path of an object."""
        self._api = api
        self._tasks = tasks
        self._may_write = may_write
        self._path_of = path_of
        self._writes = asyncio.Semaphore(_WRITES_AT_ONCE)
        self._background_writes = asyncio.Semaphore(_BACKGROUND_WRITES_AT_ONCE)

    def spawn(self, work: Coroutine[Any, Any, object]) -> None:
        """Run `work` in the background.

        Its errors are logged, so that one gang's failure does not end the term.
        """

        async def logged() -> None:
            try:
                await work
            except TermEnded:
                pass
            except ApiError as error:
                if error.status not in _STALE_OBJECT_STATUSES:
                    log.warning("%s", error)
            except Exception:
                log.exception("internal error; please report it")

        wrapped = logged()
        try:
            self._tasks.create_task(wrapped).add_done_callback(lambda _: work.close())
        except RuntimeError:  # The term is ending.
            wrapped.close()
            work.close()

    async def call(self, method: str, path: str, body: Json, *, urgent: bool = True) -> Json:
        """Make one write, or raise TermEnded if this replica may no longer write."""
        async with self._writes if urgent else self._background_writes:
            if not self._may_write():
                raise TermEnded("this replica has lost the Lease or a watch; call again")
            return await self._api.call(method, path, body)

    async def annotate(
        self,
        obj: Json,
        annotations: Mapping[str, str | None],
        spec: Json | None = None,
        *,
        urgent: bool = True,
    ) -> Json:
        """Patch the object's annotations, and its `spec` if one is given. None removes an annotation."""
        metadata = {"uid": uid_of(obj), "annotations": annotations}
        body = {"metadata": metadata} | ({"spec": spec} if spec else {})
        try:
            return await self.call("PATCH", self._path_of(obj), body, urgent=urgent)
        except ApiError as error:
            if error.status == HTTPStatus.UNPROCESSABLE_ENTITY and "metadata.uid" in str(error):
                raise ApiError(HTTPStatus.NOT_FOUND, f"{key_of(obj)} has been replaced") from None
            raise

    async def bind(self, pod: Json, node: str, annotations: Mapping[str, str]) -> None:
        metadata = {"name": pod["metadata"]["name"], "uid": uid_of(pod), "annotations": annotations}
        target = {"apiVersion": "v1", "kind": "Node", "name": node}
        await self.call("POST", f"{self._path_of(pod)}/binding", {"metadata": metadata, "target": target})

    async def list_full_pods(self, namespace: str, labels: Mapping[str, str]) -> list[Json]:
        """List pods from the API server's cache, with the fields that the informers drop.

        This is the Writer's only read.
        """
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        query = {"labelSelector": selector, "resourceVersion": "0"}
        return (await self._api.call("GET", POD.path("", namespace), query=query))["items"] or []

    async def evict(self, pod: Json) -> None:
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod["metadata"]["name"]},
            "deleteOptions": {"preconditions": {"uid": uid_of(pod)}},
        }
        await _unless_gone(self.call("POST", f"{self._path_of(pod)}/eviction", body))

    async def delete(self, obj: Json) -> None:
        await _unless_gone(self.call("DELETE", self._path_of(obj), {"preconditions": {"uid": uid_of(obj)}}))

    def record_event(self, obj: Json | None, reason: str, message: str, *, warning: bool = False) -> None:
        """Record an Event, in the background."""
        if obj is None:
            return
        metadata, now = obj["metadata"], datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        about = {field: metadata[field] for field in ("namespace", "name", "uid")}
        event = {
            "metadata": {"generateName": f"{metadata['name']}-"},
            "involvedObject": about | {"apiVersion": obj["apiVersion"], "kind": obj["kind"]},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:_MAX_EVENT_CHARACTERS],
            "source": {"component": "slicewright"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self.spawn(self.call("POST", EVENT.path("", metadata["namespace"]), event, urgent=False))


async def _unless_gone(call: Coroutine[Any, Any, Json]) -> None:
    """Await the call, and ignore the error if its object has been deleted or replaced."""
    try:
        await call
    except ApiError as error:
        replaced = error.status == HTTPStatus.CONFLICT and "UID" in str(error)
        if error.status != HTTPStatus.NOT_FOUND and not replaced:
            raise
