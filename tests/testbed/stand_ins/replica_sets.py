"""A stand-in for the ReplicaSet controller."""

import itertools

from slicewright.kube.objects import has_ended, is_terminating, node_of
from tests.testbed.stand_ins.reconciler import Dependents, Reconciler, child_of


class ReplicaSetController(Reconciler):
    """It replaces a pod as soon as that is terminating, and scales down the pending pods first."""

    kind = "ReplicaSet"

    def __init__(self, server, dependents: Dependents) -> None:
        super().__init__(server)
        self._dependents = dependents
        self._serial = itertools.count()

    def reconcile(self, owner: dict) -> None:
        if is_terminating(owner):
            return
        wanted = owner["spec"].get("replicas", 1)
        pods = [pod for pod in self._dependents.of(owner) if not has_ended(pod) and not is_terminating(pod)]
        for pod in sorted(pods, key=lambda pod: not node_of(pod))[wanted:]:
            self.server.delete(pod)
        for _ in range(wanted - len(pods)):
            name = f"{owner['metadata']['name']}-{next(self._serial):05x}"
            self.server.create(child_of(owner, "v1", "Pod", name, owner["spec"]["template"], {}))
        self.set_status(owner, replicas=wanted)
