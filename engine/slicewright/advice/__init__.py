"""Read-only advice: what would admit a workload, make room for it, or replace its failed nodes."""

from slicewright.advice.defragmentation import defragment, workload_of_shape
from slicewright.advice.explanation import explain
from slicewright.advice.gang_repair import repair

__all__ = ["defragment", "explain", "repair", "workload_of_shape"]
