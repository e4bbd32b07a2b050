"""What the stand-ins for Kubernetes' controllers share: a work queue, and the index of owners."""

import asyncio
from collections import defaultdict

from slicewright.kube.objects import uid_of
from tests.testbed.clock import timestamp

REACTION_SECONDS = 0.02


def condition(kind: str, status: object, reason: str = "", **fields: str) -> dict:
    return {"type": kind, "status": str(status), "reason": reason, "lastTransitionTime": timestamp()} | fields


def conditions_with(obj: dict, *new: dict) -> list[dict]:
    """Return the object's conditions with these in place of those of the same type."""
    replaced = {each["type"] for each in new}
    old = obj.get("status", {}).get("conditions") or ()
    return [*(each for each in old if each["type"] not in replaced), *new]


def controller_of(obj: dict) -> dict:
    return next((each for each in obj["metadata"].get("ownerReferences") or () if each.get("controller")), {})


def child_of(owner: dict, api_version: str, kind: str, name: str, template: dict, labels: dict) -> dict:
    """Return the object that an owner makes from a template."""
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    given = template.get("metadata", {})
    metadata = {
        "name": name,
        "namespace": owner["metadata"]["namespace"],
        "labels": given.get("labels", {}) | labels,
        "annotations": dict(given.get("annotations", {})),
        "ownerReferences": [reference | {"name": owner["metadata"]["name"], "uid": uid_of(owner)}],
    }
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": template["spec"]}


def address_of(obj: dict) -> tuple[str, str, str]:
    """Return the arguments with which `ApiServer.get` finds the object."""
    return obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace", "")


class Dependents:
    """The objects that each owner has, as they are now."""

    def __init__(self, server) -> None:
        self._by_owner = defaultdict(dict)
        server.subscribe(self._on_change)

    def of(self, owner: dict) -> list[dict]:
        return list(self._by_owner[uid_of(owner)].values())

    def _on_change(self, change: str, obj: dict, old: dict | None) -> None:
        for reference in (old or obj)["metadata"].get("ownerReferences") or ():
            self._by_owner[reference["uid"]].pop(uid_of(obj), None)
        for reference in obj["metadata"].get("ownerReferences") or () if change != "DELETED" else ():
            self._by_owner[reference["uid"]][uid_of(obj)] = obj


class Reconciler:
    """A controller of one kind. It reconciles an object shortly after that or a dependent has changed."""

    kind = ""

    def __init__(self, server) -> None:
        self.server = server
        self.delay = REACTION_SECONDS
        """How long it takes to react."""
        self._queued = set()
        server.subscribe(self.on_change)

    def reconcile(self, obj: dict) -> None:
        raise NotImplementedError

    def on_change(self, change: str, obj: dict, old: dict | None) -> None:
        if obj["kind"] == self.kind:
            self.enqueue(address_of(obj))
        elif (owner := controller_of(obj)).get("kind") == self.kind:
            self.enqueue((self.kind, owner["name"], obj["metadata"]["namespace"]))

    def enqueue(self, key: tuple[str, str, str]) -> None:
        if key not in self._queued:
            self._queued.add(key)
            asyncio.get_running_loop().call_later(self.delay, self._work, key)

    def enqueue_after(self, seconds: float, obj: dict) -> None:
        asyncio.get_running_loop().call_later(seconds, self.enqueue, address_of(obj))

    def set_status(self, obj: dict, **fields: object) -> None:
        if any(obj.get("status", {}).get(key) != value for key, value in fields.items()):
            self.server.patch(obj, {"status": fields})

    def _work(self, key: tuple[str, str, str]) -> None:
        self._queued.discard(key)
        if obj := self.server.get(*key):
            self.reconcile(obj)
