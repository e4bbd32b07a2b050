"""A stand-in for the garbage collector, which deletes in the background."""

from slicewright.kube.objects import has_ended, is_terminating, node_of, uid_of
from tests.testbed.stand_ins.reconciler import Dependents, Reconciler, address_of


class GarbageCollector(Reconciler):
    """It deletes the objects whose owners are gone, and fails the terminating pods that were never bound."""

    def __init__(self, server, dependents: Dependents) -> None:
        super().__init__(server)
        self._dependents = dependents
        self._deleted: set[str] = set()

    def on_change(self, change: str, obj: dict, old: dict | None) -> None:
        if change == "DELETED":
            self._deleted.add(uid_of(obj))
            for each in self._dependents.of(obj):
                self.enqueue(address_of(each))
        elif _is_stranded(obj):
            self.enqueue(address_of(obj))

    def reconcile(self, obj: dict) -> None:
        owners = {each["uid"] for each in obj["metadata"].get("ownerReferences") or ()}
        if _is_stranded(obj):
            self.set_status(obj, phase="Failed")
        elif owners and owners <= self._deleted and not is_terminating(obj):
            self.server.delete(obj)


def _is_stranded(obj: dict) -> bool:
    return obj["kind"] == "Pod" and is_terminating(obj) and not node_of(obj) and not has_ended(obj)
