"""kube-scheduler's own checks of a node. They share no code with the engine, whose plans they judge."""

import re
from collections import Counter
from functools import cache

from slicewright.kube.objects import labels_of

_UNITS = {"m": 1e-3, "": 1, "k": 1e3, "M": 1e6, "G": 1e9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


@cache
def thousandths(quantity: str | int) -> int:
    number, unit = re.fullmatch(r"([\d.]+)(\D*)", str(quantity)).groups()
    return round(float(number) * _UNITS[unit] * 1000)


def requests_of(pod: dict) -> Counter:
    total = Counter(pods=thousandths(1))
    for container in pod["spec"]["containers"]:
        resources = container.get("resources", {})
        for name, amount in (resources.get("limits", {}) | resources.get("requests", {})).items():
            total[name] += thousandths(amount)
    return total


def has_room(node: dict, taken: Counter, requests: Counter) -> bool:
    room = node["status"]["allocatable"]
    return all(taken[name] + amount <= thousandths(room.get(name, 0)) for name, amount in requests.items())


def accepts(node: dict, pod: dict) -> bool:
    """Whether the node is schedulable, and its labels and taints suit the pod."""
    spec, labels = pod["spec"], labels_of(node)
    if node["spec"].get("unschedulable") or not spec.get("nodeSelector", {}).items() <= labels.items():
        return False
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [{}])
    return any(
        all(holds(each, labels) for each in term.get("matchExpressions", ())) for term in terms
    ) and all(
        taint["effect"] == "PreferNoSchedule"
        or any(_tolerates(each, taint) for each in spec.get("tolerations", ()))
        for taint in node["spec"].get("taints") or ()
    )


def holds(expression: dict, labels: dict) -> bool:
    is_present = expression["key"] in labels
    is_listed = labels.get(expression["key"]) in expression.get("values", ())
    verdicts = {"In": is_listed, "NotIn": not is_listed, "Exists": is_present, "DoesNotExist": not is_present}
    return verdicts[expression["operator"]]


def _tolerates(toleration: dict, taint: dict) -> bool:
    return (
        toleration.get("key") in (None, taint["key"])
        and toleration.get("effect") in (None, taint["effect"])
        and (toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value"))
    )
