"""Reads selectors, affinity, taints and tolerations."""

from collections.abc import Iterable, Sequence

from slicewright.manifests.schema.base import Fields, one_of
from slicewright.model import InputError, Requirement, Taint, Toleration
from slicewright.model.matching import NODE_NAME_FIELD, Term, checked_requirement

_LABEL_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_NODE_OPERATORS = (*_LABEL_OPERATORS, "Gt", "Lt")
_EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")


class Expression(Fields, frozen=True):
    """One entry of `matchExpressions` or `matchFields`."""

    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(Fields, frozen=True):
    """A Kubernetes label selector, as it is written."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class _NodeTerm(Fields, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Fields, frozen=True):
    """A Kubernetes node selector, as it is written."""

    node_selector_terms: tuple[_NodeTerm, ...] = ()


class _NodeAffinity(Fields, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[Fields, ...] = ()


class PodAffinityTerm(Fields, frozen=True):
    """A required term of pod affinity or anti-affinity."""

    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    topology_key: str = ""
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class _PreferredTerm(Fields, frozen=True):
    pod_affinity_term: PodAffinityTerm = PodAffinityTerm()


class PodAffinity(Fields, frozen=True):
    """A pod's `podAffinity` or `podAntiAffinity`."""

    required_during_scheduling_ignored_during_execution: tuple[PodAffinityTerm, ...] = ()
    preferred_during_scheduling_ignored_during_execution: tuple[_PreferredTerm, ...] = ()


class Affinity(Fields, frozen=True):
    """A pod's `spec.affinity`."""

    node_affinity: _NodeAffinity = _NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()

    @property
    def crosses_namespaces(self) -> bool:
        """Whether any term, required or preferred, says which namespaces it covers."""
        terms: list[PodAffinityTerm] = []
        for rules in (self.pod_affinity, self.pod_anti_affinity):
            terms += rules.required_during_scheduling_ignored_during_execution
            terms += (
                each.pod_affinity_term for each in rules.preferred_during_scheduling_ignored_during_execution
            )
        return any(each.namespaces or each.namespace_selector is not None for each in terms)


class TaintFields(Fields, frozen=True):
    """A taint, as it is written."""

    key: str = ""
    value: str = ""
    effect: str = ""


class TolerationFields(TaintFields, frozen=True):
    """A toleration, as it is written."""

    operator: str = ""


def label_term(labels: Iterable[tuple[str, str]]) -> Term:
    """Return the term that requires each of these labels."""
    return tuple(Requirement(key, "In", (value,)) for key, value in labels)


def named_nodes(names: Iterable[str]) -> tuple[Term, ...]:
    """Return the node selector that passes only these nodes."""
    values = tuple(sorted(names))
    return ((Requirement(NODE_NAME_FIELD, "In", values),),) if values else ()


def read_label_selector(selector: LabelSelector, field: str) -> Term:
    return (
        *label_term(sorted(selector.match_labels.items())),
        *_requirements(selector.match_expressions, _LABEL_OPERATORS, f"{field}.matchExpressions"),
    )


def read_affinity(affinity: Affinity, field: str) -> tuple[Term, ...] | None:
    """Return the terms of the required node affinity, or None if there is none."""
    required = affinity.node_affinity.required_during_scheduling_ignored_during_execution
    if required is None:
        return None
    return read_node_selector(
        required, f"{field}.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution"
    )


def read_node_selector(selector: NodeSelector, field: str) -> tuple[Term, ...]:
    terms = enumerate(selector.node_selector_terms)
    return tuple(_node_term(term, f"{field}.nodeSelectorTerms[{at}]") for at, term in terms)


def read_taints(taints: Sequence[TaintFields], field: str) -> tuple[Taint, ...]:
    return tuple(
        Taint(taint.key, taint.value, one_of(taint.effect, _EFFECTS, f"{field}[{index}].effect"))
        for index, taint in enumerate(taints)
    )


def read_tolerations(tolerations: Sequence[TolerationFields], field: str) -> tuple[Toleration, ...]:
    return tuple(_toleration(each, f"{field}[{index}]") for index, each in enumerate(tolerations))


def _toleration(fields: TolerationFields, field: str) -> Toleration:
    operator = one_of(fields.operator or "Equal", ("Equal", "Exists", "Gt", "Lt"), f"{field}.operator")
    if not fields.key and operator != "Exists":
        raise InputError(f"{field}: a toleration with no key needs `operator: Exists`")
    effect = fields.effect and one_of(fields.effect, _EFFECTS, f"{field}.effect")
    return Toleration(fields.key, operator, fields.value, effect)


def _node_term(term: _NodeTerm, field: str) -> Term:
    for index, expression in enumerate(term.match_fields):
        one_of(expression.key, (NODE_NAME_FIELD,), f"{field}.matchFields[{index}].key")
    return (
        *_requirements(term.match_expressions, _NODE_OPERATORS, f"{field}.matchExpressions"),
        *_requirements(term.match_fields, ("In", "NotIn"), f"{field}.matchFields"),
    )


def _requirements(expressions: Sequence[Expression], operators: Sequence[str], field: str) -> Term:
    return tuple(_requirement(each, operators, f"{field}[{index}]") for index, each in enumerate(expressions))


def _requirement(expression: Expression, operators: Sequence[str], field: str) -> Requirement:
    operator = one_of(expression.operator, operators, f"{field}.operator")
    return checked_requirement(Requirement(expression.key, operator, expression.values), field)
