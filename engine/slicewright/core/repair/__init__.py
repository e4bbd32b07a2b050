"""Finds new nodes for the failed and missing pods of a running workload. No healthy pod moves."""

from slicewright.core.repair.damage import is_damaged
from slicewright.core.repair.plan import plan_repair, replacement_pods
from slicewright.core.repair.results import Repair

__all__ = ["Repair", "is_damaged", "plan_repair", "replacement_pods"]
