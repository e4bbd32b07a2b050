"""The rules that match pods to nodes: selectors, affinity, taints and tolerations."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from msgspec import Struct

from slicewright.model.errors import InputError

NODE_NAME_FIELD = "metadata.name"
"""The requirement key that matches a node's name, as `matchFields` does, and not a label."""

Operator: TypeAlias = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]


class Requirement(Struct, frozen=True):
    """One expression of a node selector term or a label selector."""

    key: str
    operator: Operator = "In"
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label with this value passes; None stands for an absent label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case _:
                return bool(self.values) and _compares(value, self.operator, self.values[0])


Term: TypeAlias = tuple[Requirement, ...]
"""A list of requirements that must all hold."""


def checked_requirement(requirement: Requirement, field: str) -> Requirement:
    """Return the requirement, or raise InputError if Kubernetes would refuse it."""
    operator, values = requirement.operator, requirement.values
    if not requirement.key:
        raise InputError(f"{field}.key: is missing; name a label")
    if operator in ("In", "NotIn") and not values:
        raise InputError(f"{field}.values: {operator} needs at least one value")
    if operator in ("Exists", "DoesNotExist") and values:
        raise InputError(f"{field}.values: {operator} takes no values; remove them, or use In")
    if operator in ("Gt", "Lt") and not (len(values) == 1 and values[0].lstrip("+-").isdecimal()):
        raise InputError(f"{field}.values: {operator} takes exactly one whole number")
    return requirement


def term_accepts(term: Term, labels: Mapping[str, str]) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in term)


class Taint(Struct, frozen=True):
    """A Kubernetes taint on a node or a flavor."""

    key: str
    value: str = ""
    effect: str = "NoSchedule"


class Toleration(Struct, frozen=True):
    """A Kubernetes toleration. An empty `effect` matches every effect."""

    key: str = ""
    operator: Literal["Equal", "Exists", "Gt", "Lt"] = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator == "Exists":
            return True
        if self.operator == "Equal":
            return self.key == taint.key and self.value == taint.value
        return _compares(taint.value, self.operator, self.value)


class NodeFilter(Struct, frozen=True, cache_hash=True):
    """A pod's selector, required affinity and tolerations.

    The engine adds the NoSchedule toleration that a request for an extended resource implies, unless the pod
    set has `fixed_tolerations`.
    """

    selector: tuple[tuple[str, str], ...] = ()
    affinity: tuple[Term, ...] | None = None
    """The node selector terms, of which at least one must hold.

    None means no affinity. An empty term, or an empty tuple of terms, matches no node.
    """
    tolerations: tuple[Toleration, ...] = ()

    @property
    def label_keys(self) -> set[str]:
        in_terms = {requirement.key for term in self.affinity or () for requirement in term}
        return in_terms | {key for key, _ in self.selector}


def _compares(left: str | None, operator: str, right: str) -> bool:
    try:
        difference = int(left or "") - int(right)
    except ValueError:
        return False
    return difference > 0 if operator == "Gt" else difference < 0
