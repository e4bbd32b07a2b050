"""The types of the kinds that create other owners and no pods of their own, such as a TrainJob."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from slicewright.manifests.kinds.base import WorkloadSpec
from slicewright.manifests.objects import Key, Meta, Object
from slicewright.manifests.schema.base import Kind, Manifest, Metadata, decode
from slicewright.model import InputError


class Wrapper(Struct, frozen=True, kw_only=True):
    """An object whose gang is read from its children, and is suspended here."""

    children: tuple[Object, ...] = ()
    """What its controller creates. Each stands in for a child that is not in the input."""
    suspended: bool = False
    finished: bool = False
    running: bool = False
    max_run_seconds: int | None = None
    error: str = ""


@dataclass(frozen=True, kw_only=True)
class WrapperKind(Kind):
    """A kind whose `read` returns a Wrapper."""

    is_one_gang: bool = False
    """Whether its children start together and are deleted by a suspension. If not, each is a gang."""
    complete: Callable[[Object, Callable[[Key], Any]], Object] = lambda child, _: child
    """Finishes one of `children`, given a way to get the bodies of other objects."""
    read_invalid: Callable[[bytes, Meta, str], object] | None = lambda _, __, error: Wrapper(error=error)


def child_of(wrapper: Key, meta: Meta, group: str, kind: str, metadata: Metadata) -> Object:
    """Return a child that the wrapper, whose metadata is `meta`, would create. It has no body yet."""
    name = metadata.name or metadata.generate_name.rstrip("-") or meta.name
    own = Meta(
        name,
        meta.namespace,
        labels=metadata.labels,
        annotations=metadata.annotations,
        created_at=meta.created_at,
        owner=wrapper,
        owner_uid=meta.uid,
        is_controlled=True,
    )
    return Object(Key(group, kind, meta.namespace, name), own, "")


def read_child(kind: Kind, json: bytes, meta: Meta, where: str) -> object:
    """Return the body of a child. If it is faulty, that is a spec whose error begins with `where`."""
    try:
        manifest: Manifest = decode(json, kind.schema)
        return kind.read(manifest, meta)
    except InputError as error:
        return WorkloadSpec(error=f"{where}: {error}")
