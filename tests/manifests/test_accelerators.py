"""Which resources count as accelerators, and so give a workload its size."""

import pytest

from tests.manifests.documents import job, sole, template

CLASS = "deviceclass.resource.kubernetes.io/"
ACCELERATORS = (
    "google.com/tpu",
    "nvidia.com/gpu",
    "nvidia.com/gpu.shared",
    "nvidia.com/mig-1g.10gb",
    "nvidia.com/GH100_H100_SXM5_80GB",
    "amd.com/gpu",
    "amd.com/cpx_nps4",
    "aws.amazon.com/neuron",
    "aws.amazon.com/neuroncore",
    "habana.ai/gaudi",
    "huawei.com/Ascend910",
    "huawei.com/Ascend910-2c",
    "gpu.intel.com/i915",
    "gpu.intel.com/xe",
    "cambricon.com/mlu370",
    "hygon.com/dcu",
    "graphcore.ai/ipu",
    "volcano.sh/vgpu-number",
    f"{CLASS}gpu.nvidia.com",
    f"{CLASS}mig.nvidia.com",
    f"{CLASS}high-memory-gpu",
    f"{CLASS}fast.example.com",
)
OTHERS = (
    "memory",
    "hugepages-2Mi",
    "vpc.amazonaws.com/efa",
    "rdma/hca",
    "nvidia.com/mlnxnics",
    "nvidia.com/hostdev",
    "nvidia.com/gpumem",
    "nvidia.com/gpucores",
    "koordinator.sh/gpu-memory",
    "volcano.sh/vgpu-memory",
    "huawei.com/Ascend910B-memory",
    "gpu.intel.com/millicores",
    "attachable-volumes-csi-pd.csi.storage.gke.io",
    f"{CLASS}dra.net",
    f"{CLASS}mrdma.google.com",
    f"{CLASS}compute-domain-default-channel.nvidia.com",
)


@pytest.mark.parametrize("resource", ACCELERATORS + OTHERS)
def test_size_counts_accelerators_and_else_cores(resource):
    workload = sole(job("train", 2, template({resource: 4, "cpu": 1})))
    assert workload.size == (8 if resource in ACCELERATORS else 1)


def test_a_device_that_counts_under_several_names_counts_once():
    requests = {"nvidia.com/gpu": 4, f"{CLASS}gpu.nvidia.com": 4, f"{CLASS}h100": 4}
    assert sole(job("train", 2, template(requests))).size == 8
