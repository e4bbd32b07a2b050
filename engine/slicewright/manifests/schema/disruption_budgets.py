"""Reads PodDisruptionBudgets."""

from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Struct

from slicewright.manifests.names import BUDGET_ANNOTATION
from slicewright.manifests.objects import Meta
from slicewright.manifests.schema.base import (
    Count,
    Fields,
    Int32,
    Kind,
    Manifest,
    Metadata,
    decode,
    one_of,
    optional_number,
    within,
)
from slicewright.manifests.schema.matching import LabelSelector, read_label_selector
from slicewright.model import InputError
from slicewright.model.matching import Term


class PodCount(NamedTuple):
    """A number of pods, or a percentage of those that are expected."""

    number: int
    is_percentage: bool = False

    def of(self, expected: int) -> int:
        """Kubernetes rounds up, for `minAvailable` and for `maxUnavailable`."""
        return -(-self.number * expected // 100) if self.is_percentage else self.number


class BudgetStatus(Fields, frozen=True):
    """The `status` of a PodDisruptionBudget."""

    disruptions_allowed: Int32 | None = None
    current_healthy: Count | None = None
    desired_healthy: Count | None = None
    expected_pods: Count | None = None
    observed_generation: int = 0
    disrupted_pods: dict[str, object] = {}
    """The pods whose eviction has been granted, though they may not show it yet."""


class Covers(Fields, frozen=True):
    """The workloads under a budget that was written from the model, which has no pods to select."""

    version: Literal[1] = 1
    pods: dict[str, Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]] = {}
    overlaps: tuple[str, ...] = ()


class BudgetSpec(Struct, frozen=True, gc=False):
    """What scheduling needs from a PodDisruptionBudget."""

    selector: Term | None
    """None selects no pod, and () every pod of the namespace."""
    min_available: PodCount | None
    max_unavailable: PodCount | None
    always_allows_unhealthy: bool
    status: BudgetStatus | None
    """None if the budget has not been created, so that its status has to be worked out."""
    is_outdated: bool
    """Whether the status is that of an earlier spec. The API server then grants no eviction."""
    covers: Covers | None


class _Metadata(Metadata, frozen=True):
    generation: int = 0


class _Spec(Fields, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class _Budget(Manifest, frozen=True):
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: BudgetStatus = BudgetStatus()


_DRY_RUN_STATUS = BudgetStatus(disruptions_allowed=0, current_healthy=0, desired_healthy=0, expected_pods=0)
"""What `kubectl create --dry-run` prints."""


def _read(manifest: _Budget, meta: Meta) -> BudgetSpec:
    spec, status, generation = manifest.spec, manifest.status, manifest.metadata.generation
    if spec.min_available is not None and spec.max_unavailable is not None:
        raise InputError("spec: minAvailable and maxUnavailable cannot both be set; remove one")
    selector = None if spec.selector is None else read_label_selector(spec.selector, "spec.selector")
    if not selector and manifest.api_version == "policy/v1beta1":
        selector = None
    policy = one_of(
        spec.unhealthy_pod_eviction_policy,
        ("IfHealthyBudget", "AlwaysAllow"),
        "spec.unhealthyPodEvictionPolicy",
    )
    has_status = generation or not (status.disruptions_allowed is None or status == _DRY_RUN_STATUS)
    covers = None
    # The API server gives each budget a generation. Its owner must not be able to name any workload.
    if not generation and (text := meta.annotations.get(BUDGET_ANNOTATION)) is not None:
        with within(f"metadata.annotations[{BUDGET_ANNOTATION}]"):
            covers = decode(text.encode(), Covers)
    return BudgetSpec(
        selector,
        _pod_count(spec.min_available, "spec.minAvailable"),
        _pod_count(spec.max_unavailable, "spec.maxUnavailable"),
        policy == "AlwaysAllow",
        status if has_status else None,
        status.observed_generation < generation,
        covers,
    )


def _pod_count(value: int | str | None, field: str) -> PodCount | None:
    if value is None:
        return None
    if isinstance(value, int) and 0 <= value < 2**31:
        return PodCount(value)
    percent = optional_number(value[:-1]) if isinstance(value, str) and value.endswith("%") else None
    if percent is None or percent > 100:
        raise InputError(
            f"{field}: {str(value)[:40]!r} must be a number of pods without quotes, or 0% to 100%"
        )
    return PodCount(percent, is_percentage=True)


_ALLOWS_NOTHING = BudgetSpec((), None, None, False, None, is_outdated=True, covers=None)
DISRUPTION_BUDGET = Kind(
    group="policy",
    name="PodDisruptionBudget",
    is_built_in=True,
    schema=_Budget,
    read=_read,
    read_invalid=lambda *_: _ALLOWS_NOTHING,
    when_invalid="It is taken to allow no eviction in its namespace",
)
