"""The labels and taints that GKE puts on nodes."""

from random import Random

from slicewright.model import Taint
from slicewright.model.names import BLOCK_LABEL, HOSTNAME_LABEL, TPU

GPU = "nvidia.com/gpu"
GIB = 2**30

SUBBLOCK_LABEL = "cloud.google.com/gce-topology-subblock"
HOST_LABEL = "cloud.google.com/gce-topology-host"
POOL_LABEL = "cloud.google.com/gke-nodepool"
GPU_LEVELS = (BLOCK_LABEL, SUBBLOCK_LABEL, HOSTNAME_LABEL)
"""The topology levels of a synthetic GPU cluster: block, rack and host."""

TPU_SELECTOR = ("cloud.google.com/gke-tpu-accelerator", "tpu7x")
GPU_SELECTOR = ("cloud.google.com/gke-accelerator", "nvidia-h100-80gb")
TPU_TAINT = Taint(TPU, "present")
GPU_TAINT = Taint(GPU, "present")


def machine_labels(machine_type: str) -> dict[str, str]:
    """Return the labels that every GKE node of this machine type has."""
    return {
        "cloud.google.com/gke-container-runtime": "containerd",
        "cloud.google.com/gke-os-distribution": "cos",
        "cloud.google.com/gke-provisioning": "standard",
        "cloud.google.com/machine-family": machine_type.partition("-")[0],
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": machine_type,
        "topology.kubernetes.io/region": "us-central1",
        "topology.kubernetes.io/zone": "us-central1-c",
    }


def opaque_id(rng: Random) -> str:
    return f"{rng.getrandbits(128):032x}"
