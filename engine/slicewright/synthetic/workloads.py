"""Builders of TPU and GPU workloads."""

from collections.abc import Sequence

from msgspec.structs import replace

from slicewright.model import (
    Admission,
    Assignment,
    InputError,
    NodeFilter,
    PodSet,
    Shape,
    SliceRequest,
    Taint,
    Toleration,
    TopologyRequest,
    Workload,
    amounts,
)
from slicewright.model.names import CPU, MEMORY, TPU
from slicewright.model.shape import CHIPS_PER_HOST
from slicewright.synthetic.labels import GIB, GPU, GPU_SELECTOR, GPU_TAINT, TPU_SELECTOR, TPU_TAINT
from slicewright.synthetic.mix import NOW

GPUS_PER_NODE = 8
_POD_SET = "main"


def _filter(selector: tuple[str, str], taint: Taint) -> NodeFilter:
    toleration = Toleration(taint.key, "Equal", taint.value, taint.effect)
    return NodeFilter(selector=(selector,), tolerations=(toleration,))


_TPU_FILTER = _filter(TPU_SELECTOR, TPU_TAINT)
_GPU_FILTER = _filter(GPU_SELECTOR, GPU_TAINT)


def tpu_workload(
    name: str,
    shape: Shape | str,
    *,
    slices: int = 1,
    priority: int = 0,
    queue: str = "",
    queued_at: int = NOW,
) -> Workload:
    """Return a pending gang with one pod for each host of `slices` slices. `name` is namespace/name."""
    shape = Shape.parse(shape) if isinstance(shape, str) else shape
    requests = ((TPU, CHIPS_PER_HOST),)
    pods = PodSet(_POD_SET, shape.hosts * slices, requests, _TPU_FILTER, slice=SliceRequest(shape))
    return Workload(name, (pods,), queue, priority, queued_at)


def gpu_workload(
    name: str,
    pods: int,
    gpus: int = GPUS_PER_NODE,
    *,
    required: str = "",
    preferred: str = "",
    priority: int = 0,
    queue: str = "",
    queued_at: int = NOW,
) -> Workload:
    """Return a pending gang of `pods` pods, each with `gpus` GPUs and cpu and memory in proportion.

    `name` is namespace/name. `required` and `preferred` are topology levels.
    """
    requests = amounts({GPU: gpus, CPU: gpus * 24_000, MEMORY: gpus * 200 * GIB})
    pod_set = PodSet(_POD_SET, pods, requests, _GPU_FILTER, TopologyRequest(required, preferred))
    return Workload(name, (pod_set,), queue, priority, queued_at)


def running(
    workload: Workload,
    nodes: Sequence[str],
    *,
    since: int,
    checkpoint_at: int | None = None,
    cluster_queue: str = "",
    flavor: str = "",
) -> Workload:
    """Return the workload, started on `nodes` at the time `since`. It must have exactly one pod set.

    With a `cluster_queue`, it holds that queue's quota in `flavor`.
    """
    (pod_set,) = workload.pod_sets
    if len(nodes) != pod_set.count:
        raise InputError(
            f"{workload.name} has {pod_set.count} pods; name one node for each, not {len(nodes)}"
        )
    charged = pod_set.requests if cluster_queue else ()
    flavors = tuple((resource, flavor) for resource, _ in charged)
    usage = tuple(((flavor, resource), amount * pod_set.count) for resource, amount in charged)
    assignment = Assignment(pod_set.name, pod_set.count, tuple(nodes), flavors)
    return replace(workload, admission=Admission((assignment,), since, cluster_queue, usage, checkpoint_at))
