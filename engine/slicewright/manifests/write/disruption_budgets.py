"""Writes a DisruptionBudget."""

import msgspec

from slicewright.manifests.names import BUDGET_ANNOTATION
from slicewright.manifests.write.fields import Json, header, non_empty
from slicewright.model import DisruptionBudget


def budget_object(budget: DisruptionBudget) -> Json:
    """Running workloads are written without their pods, so an annotation stands in for the selector."""
    covered = msgspec.json.encode(
        non_empty(version=1, pods=dict(budget.pods), overlaps=budget.overlaps)
    ).decode()
    return header(
        "policy/v1", "PodDisruptionBudget", budget.name, annotations={BUDGET_ANNOTATION: covered}
    ) | {"status": {"disruptionsAllowed": budget.allowed}}
