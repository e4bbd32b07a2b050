"""Workloads: gangs of pods that start together and are evicted together. Times are Unix seconds."""

from enum import Enum
from functools import lru_cache

from msgspec import Struct

from slicewright.model.errors import InputError, LimitError
from slicewright.model.matching import NodeFilter
from slicewright.model.names import CPU, TPU
from slicewright.model.resources import MAX_QUANTITY, Amounts, Usage, is_accelerator
from slicewright.model.shape import CHIPS_PER_HOST, Shape

MAX_PODS = 1_000_000
MAX_POD_SETS = 1_000
_MILLICORES_PER_SIZE = 32_000


class Layer(Struct, frozen=True):
    """Each run of `size` consecutive ranks lies in one domain of the node label `level`."""

    level: str
    size: int


class TopologyRequest(Struct, frozen=True):
    """How close together a pod set must be. Levels are node labels; all empty means unconstrained."""

    required: str = ""
    preferred: str = ""
    layers: tuple[Layer, ...] = ()
    """Kueue's pod-set slices, widest first."""
    group: str = ""
    """Pod sets of one group are placed as one: in one required domain, or in one TPU slice."""

    @property
    def levels(self) -> tuple[str, ...]:
        named = (self.required, self.preferred, *(layer.level for layer in self.layers))
        return tuple(dict.fromkeys(level for level in named if level))


class SliceRequest(Struct, frozen=True):
    """The pod set runs on dynamic TPU7x slices of this shape, as many as its chips fill."""

    shape: Shape
    name: str = ""
    """The Slice that the pods select by name, if they do."""


class PodSet(Struct, frozen=True, cache_hash=True):
    """Identical pods, ranked from 0."""

    name: str
    count: int
    requests: Amounts = ()
    """Of one pod, without its `pods` slot."""
    node_filter: NodeFilter = NodeFilter()
    topology: TopologyRequest = TopologyRequest()
    """With `slice`, only `group` counts, and `required` where it names the block or a partition id."""
    slice: SliceRequest | None = None
    min_count: int | None = None
    """The fewest pods that the set may start with, where it may start with fewer than `count`."""

    def __post_init__(self) -> None:
        if self.count < 0:
            raise InputError(f"pod set {self.name}: the pod count is {self.count}; it cannot be negative")
        if self.min_count is not None and not 0 <= self.min_count <= self.count:
            raise InputError(f"pod set {self.name}: its minimum must lie between 0 and its {self.count} pods")
        for resource, amount in self.requests:
            if not 0 <= amount <= MAX_QUANTITY:
                raise InputError(f"pod set {self.name}: {amount} of {resource} is not between 0 and 2^63 - 1")
        outer = self.count
        for layer in self.topology.layers:
            if layer.size < 1 or outer % layer.size:
                raise InputError(
                    f"pod set {self.name}: {outer} pods do not divide into slices of {layer.size}; "
                    f"use a slice size that divides {outer}"
                )
            outer = layer.size

    @property
    def chips_per_pod(self) -> int:
        return dict(self.requests).get(TPU, 0)


class Phase(Enum):
    RUNNING = "running"
    EVICTING = "evicting"
    """Already being evicted. Still a candidate under the usual rules, at no cost."""
    DRAINING = "draining"
    """A victim of an earlier decision of the same plan. Anyone may wait for what it leaves."""


class Assignment(Struct, frozen=True):
    """Where one pod set runs."""

    pod_set: str
    count: int
    nodes: tuple[str, ...] = ()
    """One per pod, in rank order; "" for a pod that is missing. Empty if the nodes are not known."""
    flavors: tuple[tuple[str, str], ...] = ()
    """(resource, flavor) pairs."""


class Admission(Struct, frozen=True):
    """What a started workload holds."""

    assignments: tuple[Assignment, ...]
    reserved_at: int
    cluster_queue: str = ""
    """Empty for a workload that bypasses quota, and in a cluster without queues."""
    usage: Usage = ()
    checkpoint_at: int | None = None
    phase: Phase = Phase.RUNNING
    has_start_time: bool = True
    """False if no object says when it started. `reserved_at` is then 0, and only its checkpoint dates it."""


class Workload(Struct, frozen=True):
    name: str
    """namespace/name"""
    pod_sets: tuple[PodSet, ...]
    queue: str = ""
    """A LocalQueue of the workload's namespace; empty for none."""
    priority: int = 0
    queued_at: int = 0
    uid: str = ""
    admission: Admission | None = None
    """None while the workload is pending."""
    protected: bool = False
    """Never a victim."""
    max_run_seconds: int | None = None
    deletes_slices: bool = False
    """Its Slices are deleted when it ends, so nobody can reuse them."""
    warnings: tuple[str, ...] = ()
    """Repeated on its decision: for example, constraints that are not evaluated."""
    error: str = ""
    """Why it could not be read. Its decision is then `invalid`."""

    def __post_init__(self) -> None:
        if not -(2**31) <= self.priority < 2**31:
            raise InputError(f"priority {self.priority} does not fit in 32 bits; use a smaller number")
        if self.admission is None:
            _check_pending(self.pod_sets)

    @property
    def namespace(self) -> str:
        return self.name.partition("/")[0]

    @property
    def size(self) -> int:
        """Its chips or GPUs; with neither, one per 32 cores, rounded up."""
        admitted = {each.pod_set: each.count for each in self.admission.assignments} if self.admission else {}
        accelerators = millicores = 0
        for pod_set in self.pod_sets:
            count = admitted.get(pod_set.name, pod_set.count)
            for resource, amount in pod_set.requests:
                if is_accelerator(resource):
                    accelerators += count * amount
                elif resource == CPU:
                    millicores += count * amount
        return accelerators or -(-millicores // _MILLICORES_PER_SIZE)


def gangs_of(pod_sets: tuple[PodSet, ...]) -> list[tuple[PodSet, ...]]:
    """The pod sets that are placed as one: each group, and each other pod set alone."""
    gangs: dict[tuple[str, str], list[PodSet]] = {}
    for pod_set in pod_sets:
        group = pod_set.topology.group
        gangs.setdefault((group, "" if group else pod_set.name), []).append(pod_set)
    return [tuple(members) for members in gangs.values()]


@lru_cache(maxsize=256)  # Callers ask about the same few templates.
def _check_pending(pod_sets: tuple[PodSet, ...]) -> None:
    if (pods := sum(pod_set.count for pod_set in pod_sets)) > MAX_PODS:
        raise LimitError(f"{pods} pods exceed the limit of {MAX_PODS} in one workload")
    if len({pod_set.name for pod_set in pod_sets}) != len(pod_sets):
        raise InputError("two pod sets have the same name; give each its own")
    for gang in gangs_of(pod_sets):
        members = [member for member in gang if member.count]
        if any(member.slice for member in members):
            _check_slices(members)
        elif len({(member.topology.required, member.topology.preferred) for member in members}) > 1:
            raise InputError(
                f"the pod sets of group {gang[0].topology.group} ask for different topology levels; "
                "give them all the same required or preferred level"
            )


def _check_slices(members: list[PodSet]) -> None:
    """A slice holds one pod set, or one leader pod and its workers."""
    workers, where = members[-1], f"pod set {members[-1].name}"
    if len(members) > 2 or (len(members) == 2 and members[0].count != 1):
        raise InputError(f"{where}: a group on a TPU slice is one leader pod followed by one set of workers")
    if workers.slice is None or members[0].slice != workers.slice:
        raise InputError(f"{where}: the leader and the workers must ask for the same slice")
    shape, per_pod = workers.slice.shape, workers.chips_per_pod
    if per_pod == 0 or CHIPS_PER_HOST % per_pod:
        raise InputError(f"{where}: a pod on a slice takes 1, 2 or 4 of {TPU}, not {per_pod}; try 4")
    if members[0].chips_per_pod not in (0, per_pod):
        raise InputError(f"{where}: the leader must take no chips, or {per_pod} as each worker does")
    pods, wanted = sum(member.count for member in members if member.chips_per_pod), shape.chips // per_pod
    if pods % wanted or (len(members) == 2 and pods != wanted):
        raise InputError(
            f"{where}: {pods} pods of {per_pod} chips do not fill a {shape} slice of {shape.chips} chips; "
            f"try {wanted} pods"
        )
    if workers.slice.name and pods != wanted:
        raise InputError(
            f"{where}: {pods // wanted} slices cannot all be named {workers.slice.name}; "
            "remove the selector on the slice name"
        )
