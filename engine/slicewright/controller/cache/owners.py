"""What an owner's spec says about pods that do not exist yet."""

from collections.abc import Iterator
from typing import Any

from slicewright.controller.kinds import PRIORITY_CLASS
from slicewright.kube.informers import Informers
from slicewright.kube.objects import Json, annotations_of


def starts_in_stages(owner: Json | None) -> bool:
    """Whether the owner creates some pods only after others have been scheduled."""
    if owner is None:
        return False
    spec = owner.get("spec") or {}
    is_exclusive = any(key.endswith("/exclusive-topology") for key in annotations_of(owner))
    match owner["kind"]:
        case "SparkApplication" | "RayJob":
            return True
        case "MPIJob":
            return bool(spec.get("launcherCreationPolicy") == "WaitForWorkersReady")
        case "StatefulSet":
            return bool(spec.get("podManagementPolicy") != "Parallel")
        case "LeaderWorkerSet":
            return is_exclusive or spec.get("startupPolicy") == "LeaderReady"
        case "JobSet":
            in_order = (spec.get("startupPolicy") or {}).get("startupPolicyOrder") == "InOrder"
            return is_exclusive or in_order or any(job.get("dependsOn") for job in spec["replicatedJobs"])
        case "Job":
            return any(task.get("dependsOn") for task in spec.get("tasks") or ())
    return False


def never_preempts(obj: Json, informers: Informers) -> bool:
    """Whether a pod, or any pod template of an owner, has the preemption policy Never."""
    classes = informers[PRIORITY_CLASS]
    default = next((each for each in classes.values() if each.get("globalDefault")), {})

    def policy_of(spec: Json) -> object:
        named = classes.get(str(spec.get("priorityClassName")), default)
        return spec.get("preemptionPolicy") or named.get("preemptionPolicy")

    return "Never" in map(policy_of, _pod_specs(obj.get("spec")))


def with_scheduler(value: Any, name: str, field: str = "") -> Any:
    """Return a copy of an owner in which every pod template, and each Spark role, names this scheduler."""
    if isinstance(value, list):
        return [with_scheduler(each, name) for each in value]
    if not isinstance(value, dict):
        return value
    if "containers" in value or field in ("driver", "executor"):
        return value | {"schedulerName": name}
    return {key: with_scheduler(each, name, key) for key, each in value.items()}


def _pod_specs(value: Any) -> Iterator[Json]:
    if isinstance(value, dict) and value.keys() & {"containers", "priorityClassName"}:
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _pod_specs(each)
