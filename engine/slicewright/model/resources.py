"""Amounts of resources. cpu is in millicores, and everything else is in whole units."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import TypeAlias

from slicewright.model.names import (
    ATTACH_LIMIT_PREFIX,
    DEVICE_CLAIM_PREFIX,
    DEVICE_CLASS_PREFIX,
    PODS,
    THOUSANDTHS_PREFIX,
)

MAX_QUANTITY = 2**63 - 1
WHOLE = 1000
"""One device, in thousandths."""
_STAND_INS = (ATTACH_LIMIT_PREFIX, DEVICE_CLAIM_PREFIX)

Amounts: TypeAlias = tuple[tuple[str, int], ...]
"""Hashable (resource, amount) pairs, sorted by resource and without zeros. Build them with `amounts`."""

FlavorResource: TypeAlias = tuple[str, str]
"""A (flavor, resource) pair. Quota is counted separately for each."""

Usage: TypeAlias = tuple[tuple[FlavorResource, int], ...]
"""An amount of quota for each (flavor, resource) pair."""

# Whole devices and their partitions. Amounts such as nvidia.com/gpumem are not counts, so they do not match.
_ACCELERATOR = re.compile(
    r".+/(v?gpu(\.shared|-count|-number)?|[a-z]?gpus|[dgilmntvx]pu|dcu|gcu|mlu\d*|qaic|fpga(-.+)?)"
    r"|nvidia\.com/(mig-.+|(g[abhv]|ad|tu|[abhltv])\d+.*)"
    r"|amd\.com/[cdqst]px_nps\d"
    r"|aws\.amazon\.com/neuron(core|device)?"
    r"|habana\.ai/.+"
    r"|huawei\.com/ascend(?!.*-(memory|core)).+"
    r"|(gpu|npu)\.intel\.com/(i915|xe|accel)"
    r"|cloud-tpus\.google\.com/.+"
    r"|ibm\.com/(aiu|spyre)_.+"
    r"|(furiosa\.ai|rebellions\.ai|tenstorrent\.com)/.+",
    re.IGNORECASE,
)
# Anyone can name a DeviceClass, and most are accelerators, so this lists the words of those that are not.
_OTHER_DEVICE_CLASS = re.compile(
    r"\b(\w*nics?|(dra)?net|network\w*|\w*rdma|roce|ib|infiniband|efa|sriov\w*|eth|ethernet|cni"
    r"|compute-domain|imex|channel|cpus?|memory|hugepages|nvme|disks?|storage)\b"
)
_ACCELERATOR_CLASS = re.compile(r"\b(v?gpus?|mig|[nt]pus?)\b")


def amounts(by_resource: Mapping[str, int]) -> Amounts:
    """Convert a mapping from resource to amount into Amounts."""
    return tuple(sorted((resource, amount) for resource, amount in by_resource.items() if amount))


@lru_cache(maxsize=4096)
def is_accelerator(resource: str) -> bool:
    """Whether the resource counts GPUs, TPU chips or the like. Only its name can say."""
    if resource.startswith(DEVICE_CLASS_PREFIX):
        name = resource.removeprefix(DEVICE_CLASS_PREFIX).partition(" ")[0]
        return bool(_ACCELERATOR_CLASS.search(name) or not _OTHER_DEVICE_CLASS.search(name))
    return not resource.startswith(_STAND_INS) and bool(_ACCELERATOR.fullmatch(resource))


@lru_cache(maxsize=4096)
def accelerators_in(requests: Amounts) -> int:
    """Return how many accelerators one pod takes.

    A device counts under every DeviceClass that selects it, and under a class's extended resource, so the
    amounts of classes are not added up.
    """
    ordinary = claimed = 0
    for resource, amount in requests:
        if is_accelerator(resource):
            if resource.startswith(DEVICE_CLASS_PREFIX):
                claimed = max(claimed, amount)
            else:
                ordinary += amount
    return max(ordinary, claimed)


def quota_amounts(requests: Amounts, count: int) -> dict[str, int]:
    """Return what so many pods take of a queue's quota. A device that they share counts once."""
    taken = {resource: amount * count for resource, amount in (*requests, (PODS, 1)) if amount}
    for resource, amount in requests:
        if resource.startswith(THOUSANDTHS_PREFIX):
            taken[resource.removeprefix(THOUSANDTHS_PREFIX)] = -(-amount * count // WHOLE)
    return taken


@lru_cache(maxsize=4096)
def accelerators_of(requests: Amounts, count: int) -> int:
    """Return how many accelerators so many pods take together."""
    return accelerators_in(tuple(quota_amounts(requests, count).items()))


def needs_quota(resource: str) -> bool:
    """Whether a ClusterQueue must cover the resource to admit a pod. Others are charged only if it does."""
    return resource != PODS and not resource.startswith((DEVICE_CLASS_PREFIX, *_STAND_INS))
