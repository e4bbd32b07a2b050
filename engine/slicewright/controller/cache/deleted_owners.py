"""Owners that have just been deleted. Their pods look healthy until the garbage collector gets to them."""

import time

from slicewright.controller.cache.gangs import LiveGang
from slicewright.controller.kinds import key_for
from slicewright.kube.kinds import POD, Kind
from slicewright.kube.objects import Json, uid_of
from slicewright.manifests import is_workload_kind


class DeletedOwners:
    """The owners that were deleted within the last `seconds`."""

    def __init__(self, seconds: int) -> None:
        self._seconds = seconds
        self._deleted_at: dict[str, float] = {}

    def on_change(self, kind: Kind, before: Json | None, after: Json | None) -> None:
        if kind is POD or before is None or (after is not None and uid_of(after) == uid_of(before)):
            return
        if is_workload_kind(key_for(before)):
            self._deleted_at[uid_of(before)] = time.monotonic()

    def expire(self) -> None:
        since = time.monotonic() - self._seconds
        self._deleted_at = {uid: at for uid, at in self._deleted_at.items() if at > since}

    def have_orphaned(self, gang: LiveGang) -> bool:
        """Whether the gang runs, and the garbage collector is about to remove all of it."""
        if not self._deleted_at or not (running := gang.running):
            return False
        if gang.owner is not None and self._is_orphan(gang.owner):
            return True
        return all(self._is_orphan(pod.obj) for pod in running)

    def _is_orphan(self, obj: Json) -> bool:
        owners = obj["metadata"].get("ownerReferences") or ()
        return bool(owners) and all(each.get("uid") in self._deleted_at for each in owners)
