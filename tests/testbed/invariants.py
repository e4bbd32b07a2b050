"""What must never happen in any test on the test bed. Each checker lists its findings in `violations`."""

import logging
from collections import Counter, defaultdict

from slicewright.kube.objects import has_ended, node_of, uid_of
from tests.testbed.stand_ins.node_filters import has_room, requests_of


class DoubleBookings:
    """No node has more bound to it than it can hold. A terminating pod holds its share until it ends."""

    def __init__(self, server) -> None:
        self._server = server
        self._booked: dict[str, Counter] = {}
        self._taken = defaultdict(Counter)
        self.violations: list[str] = []
        server.subscribe(self._on_change)

    def _on_change(self, change: str, pod: dict, old: dict | None) -> None:
        if pod["kind"] != "Pod" or not (name := node_of(pod)):
            return
        if change == "DELETED" or has_ended(pod):
            self._taken[name].subtract(self._booked.pop(uid_of(pod), {}))
        elif uid_of(pod) not in self._booked:
            self._booked[uid_of(pod)] = requests = requests_of(pod)
            if (node := self._server.get("Node", name)) and not has_room(node, self._taken[name], requests):
                self.violations.append(f"{name} was booked twice, by {pod['metadata']['name']}")
            self._taken[name].update(requests)


class LoggedErrors(logging.Handler):
    """Nothing logs an error: not the controller, and not the event loop for a task or a callback."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.violations: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.violations.append(f"an error in the log: {self.format(record)}")
