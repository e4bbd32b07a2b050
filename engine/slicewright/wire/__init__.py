"""Conversions between the model and protobuf messages. Nothing here imports gRPC."""

from slicewright.wire.advice import (
    defragmentation_message,
    explanation_message,
    read_defragmentation,
    read_explanation,
    read_repair,
    repair_message,
)
from slicewright.wire.decisions import (
    decision_message,
    plan_response,
    read_decision,
    read_victim,
    write_decision,
    write_victim,
)
from slicewright.wire.workloads import qualified_name, read_time, read_workload, workload_message

__all__ = [
    "decision_message",
    "defragmentation_message",
    "explanation_message",
    "plan_response",
    "qualified_name",
    "read_decision",
    "read_defragmentation",
    "read_explanation",
    "read_repair",
    "read_time",
    "read_victim",
    "read_workload",
    "repair_message",
    "workload_message",
    "write_decision",
    "write_victim",
]
