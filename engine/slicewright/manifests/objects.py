"""A Kubernetes object once it is read: its identity, and only what scheduling needs of it."""

from typing import Any, NamedTuple

from msgspec import Struct


class Key(NamedTuple):
    group: str
    kind: str
    namespace: str
    """Empty for a cluster-scoped object."""
    name: str

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def __str__(self) -> str:
        return f"{self.kind} {self.path}"


class Meta(Struct, frozen=True, gc=False):
    name: str
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    created_at: int = 0
    terminating: bool = False
    owner: Key | None = None
    """Its controller, or else its first owner."""
    is_generated: bool = False
    """It has only a `generateName`, from which its name is made."""


class Object(Struct, frozen=True, gc=False):
    key: Key
    meta: Meta
    source: str
    """Where it was read, for messages."""
    body: Any = None
    """Of the type that its kind reads; None for a kind that is skipped."""

    def __str__(self) -> str:
        return f"{self.source}: {self.key}" if self.source else str(self.key)
