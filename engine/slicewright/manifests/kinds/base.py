"""What every kind of workload is read into: the pods that it stands for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from msgspec import Struct

from slicewright.manifests.limits import MAX_REPLICA_WORKLOADS
from slicewright.manifests.objects import Meta
from slicewright.manifests.schema.base import Kind, optional_number
from slicewright.manifests.schema.templates import Template
from slicewright.model import InputError, LimitError
from slicewright.model.workload import MAX_POD_SETS

MAIN = "main"


class PodSetSpec(Struct, frozen=True):
    """A pod set, before the cluster's defaults are applied to it."""

    name: str
    count: int
    template: Template
    min_count: int | None = None
    pods_per_replica: int = 0
    """Where it is made of replicas, each of which counts its own pods from 0."""
    completions: int | None = None
    """How many pods must succeed, if not `count`."""
    succeeded: int = 0


class WorkloadSpec(Struct, frozen=True, kw_only=True):
    pod_sets: tuple[PodSetSpec, ...] = ()
    replicas: int | None = None
    """It stands for this many workloads, which start and are preempted independently."""
    suspended: bool = False
    finished: bool = False
    running: bool = False
    """Its status says that pods of it are ready."""
    priority_class: str = ""
    max_run_seconds: int | None = None
    unevaluated: tuple[str, ...] = ()
    error: str = ""

    def __post_init__(self) -> None:
        if len(self.pod_sets) > MAX_POD_SETS:
            raise LimitError(
                f"{len(self.pod_sets)} pod sets exceed the limit of {MAX_POD_SETS} in one workload"
            )
        if (self.replicas or 0) > MAX_REPLICA_WORKLOADS:
            raise LimitError(f"spec.replicas: {self.replicas} exceeds the limit of {MAX_REPLICA_WORKLOADS}")
        names = [pod_set.name for pod_set in self.pod_sets]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(f"two pod sets are named {twice!r}; give each its own name")


class PodPosition(Struct, frozen=True):
    """Where a pod's labels say that it belongs in its workload."""

    pod_set: str = ""
    index: int | None = None
    replica: int | None = None


def _read_invalid(_json: bytes, _meta: Meta, error: str) -> WorkloadSpec:
    return WorkloadSpec(error=error)


@dataclass(frozen=True, kw_only=True)
class WorkloadKind(Kind):
    """Its `read` returns a Blueprint. One that cannot be read is invalid, and stops no other."""

    position_of: Callable[[Meta], PodPosition]
    name_label: str = ""
    """Names the object on all its descendants, so that the objects between need not be known."""
    replica_of: Callable[[Meta], str] | None = None
    """For a kind with `Blueprint.replicas`: the name of the workload that a pod belongs to."""
    read_invalid: Callable[[bytes, Meta, str], object] | None = _read_invalid


def label_or_annotation(meta: Meta, key: str) -> str:
    return meta.labels.get(key) or meta.annotations.get(key, "")


def first_index(meta: Meta, *keys: str) -> int | None:
    return next(
        (index for key in keys if (index := optional_number(label_or_annotation(meta, key))) is not None),
        None,
    )


def names_in_use(constraints: Mapping[str, object]) -> tuple[str, ...]:
    return tuple(name for name, is_present in constraints.items() if is_present)
