"""The storage behind the in-memory API server: versioned objects, and the history that watches replay."""

from bisect import bisect_right
from collections import defaultdict, deque
from contextlib import contextmanager
from functools import cached_property

import msgspec


class Change:
    """One write, as a watch reports it."""

    def __init__(self, version, event_type, obj):
        self.version, self.event_type, self.obj = version, event_type, obj

    @cached_property
    def line(self):
        return msgspec.json.encode({"type": self.event_type, "object": self.obj}) + b"\n"


class Store:
    """Objects by kind and by (namespace, name). An object is replaced on a write, and never modified."""

    def __init__(self):
        self.version = 1
        self.compacted = 0
        """A watch cannot start from a version before this one."""
        self.objects = defaultdict(dict)
        self.watchers = defaultdict(list)
        """For each kind, functions of a Change."""
        self.subscribers = []
        self._history = defaultdict(list)
        self._unreported = deque()
        self._is_in_request = False

    def write(self, kind, obj, *, remove=False):
        """Store or remove an object at the next resource version, and return it with that version."""
        self.version += 1
        metadata = obj["metadata"] | {"resourceVersion": str(self.version)}
        obj, objects = obj | {"metadata": metadata}, self.objects[kind]
        key = metadata.get("namespace", ""), metadata["name"]
        old = objects.get(key)
        if remove:
            del objects[key]
        else:
            objects[key] = obj
        change = Change(self.version, "DELETED" if remove else "MODIFIED" if old else "ADDED", obj)
        self._history[kind].append(change)
        for watcher in self.watchers[kind]:
            watcher(change)
        with self.one_request():
            self._unreported.append((change.event_type, obj, old))
        return obj

    def changes_since(self, kind, version):
        history = self._history[kind]
        return history[bisect_right(history, version, key=lambda change: change.version) :]

    def compact(self):
        self.compacted = self.version
        self._history.clear()

    @contextmanager
    def one_request(self):
        """Call the subscribers at the end. A write by one of them waits its turn, so all see one order."""
        if self._is_in_request:
            yield
            return
        self._is_in_request = True
        try:
            yield
        finally:
            try:
                while self._unreported:
                    event = self._unreported.popleft()
                    for subscriber in self.subscribers:
                        subscriber(*event)
            finally:
                self._is_in_request = False
