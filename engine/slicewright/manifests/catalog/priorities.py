"""Resolves the priority and the preemption policy of a gang that has no Kueue Workload."""

from collections.abc import Sequence

from msgspec.structs import replace

from slicewright.manifests.catalog.lookup import ObjectLookup
from slicewright.manifests.catalog.unevaluated import leaving_out
from slicewright.manifests.names import PRIORITY_CLASS_LABEL
from slicewright.manifests.schema.pod_defaults import UNKNOWN_POLICY
from slicewright.manifests.schema.templates import Template
from slicewright.model import InputError, Workload


def resolve(
    label: str, job_class: str, templates: Sequence[Template], lookup: ObjectLookup
) -> tuple[int, tuple[str, ...]]:
    """Return the priority, and a warning if it had to be assumed.

    `label` names a WorkloadPriorityClass, and takes precedence. Next comes `job_class`, a PriorityClass that
    the owner or its PodGroup names, and then the pod templates.
    """
    if label:
        if (value := lookup.workload_priority(label)) is None:
            raise InputError(
                f"metadata.labels[{PRIORITY_CLASS_LABEL}]: there is no WorkloadPriorityClass {label!r}; "
                "add it, or name another"
            )
        return value, ()
    named = next((each for each in templates if each.priority_class), None)
    deciding = named or next((each for each in templates if each.priority is not None), None)
    if not job_class and deciding is not None and deciding.priority is not None:
        return deciding.priority, ()
    name = job_class or (named.priority_class if named else "")
    if (value := lookup.pod_priority(name)) is None:
        return 0, (f"the input has no PriorityClass, so {name!r} has no known value; add the cluster's",)
    return value, ()


def with_preemption_policy(
    workload: Workload, job_class: str, templates: Sequence[Template], lookup: ObjectLookup
) -> Workload:
    """Return the workload barred from preempting if a pod or a PriorityClass of its own forbids that."""
    stated = {(each.preemption_policy, each.priority_class or job_class) for each in templates}
    policies = {policy or lookup.preemption_policy(name) for policy, name in stated}
    if job_class:
        policies.add(lookup.preemption_policy(job_class))
    if "Never" in policies:
        return replace(workload, cannot_preempt="its preemptionPolicy is Never")
    if UNKNOWN_POLICY in policies:
        return leaving_out(workload, ["the preemptionPolicy of its PriorityClass, which cannot be read"])
    return workload
