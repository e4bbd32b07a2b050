"""Generators of seeded clusters and workloads, for tests, benchmarks and trials without accelerators."""

from slicewright.synthetic.gpu import gpu_cluster
from slicewright.synthetic.labels import GPU, GPU_LEVELS, SUBBLOCK_LABEL
from slicewright.synthetic.mix import (
    GPU_MIX,
    HIGH,
    LOW,
    MIDDLE,
    NOW,
    PRIORITY_MIX,
    SHAPE_MIX,
    draw,
    draw_run_seconds,
)
from slicewright.synthetic.teams import LOCAL_QUEUE, team_names
from slicewright.synthetic.tpu import tpu_fleet
from slicewright.synthetic.workloads import gpu_workload, running, tpu_workload

__all__ = [
    "GPU",
    "GPU_LEVELS",
    "GPU_MIX",
    "HIGH",
    "LOCAL_QUEUE",
    "LOW",
    "MIDDLE",
    "NOW",
    "PRIORITY_MIX",
    "SHAPE_MIX",
    "SUBBLOCK_LABEL",
    "draw",
    "draw_run_seconds",
    "gpu_cluster",
    "gpu_workload",
    "running",
    "team_names",
    "tpu_fleet",
    "tpu_workload",
]
