"""Conversions between selectors and protobuf messages."""

from collections.abc import Iterable
from typing import TypeVar, get_args

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from slicewright.model import InputError, Requirement
from slicewright.model.matching import Operator, Term, checked_requirement
from slicewright.v1 import workload_pb2 as pb

_Word = TypeVar("_Word", bound=str)

_NODE_OPERATORS: tuple[Operator, ...] = get_args(Operator)
_LABEL_OPERATORS: tuple[Operator, ...] = ("In", "NotIn", "Exists", "DoesNotExist")


def one_of(choices: tuple[_Word, ...], given: str, field: str) -> _Word:
    """Return the choice that equals `given`, or the first choice if `given` is empty."""
    for choice in choices:
        if given in ("", choice):
            return choice
    raise InputError(f"{field}: {given[:60]!r} is not known; write one of {', '.join(filter(None, choices))}")


def read_node_affinity(terms: Iterable[pb.NodeSelectorTerm]) -> tuple[Term, ...]:
    """Read a pod set's node affinity. Only operators are checked, as callers rely on the rest passing."""
    return tuple(
        tuple(_read(each, _NODE_OPERATORS, "affinity") for each in term.requirements) for term in terms
    )


def read_node_selector(message: pb.NodeSelector, field: str) -> tuple[Term, ...]:
    return tuple(
        _read_checked(term.requirements, _NODE_OPERATORS, f"{field}.terms[{at}].requirements")
        for at, term in enumerate(message.terms)
    )


def read_label_selector(message: pb.LabelSelector, field: str) -> Term:
    if "" in message.match_labels:
        raise InputError(f"{field}.match_labels: has an empty key; name a label")
    pairs = (Requirement(key, "In", (value,)) for key, value in sorted(message.match_labels.items()))
    return (*pairs, *_read_checked(message.match_expressions, _LABEL_OPERATORS, f"{field}.match_expressions"))


def _read(
    message: pb.NodeSelectorTerm.Requirement, operators: tuple[Operator, ...], field: str
) -> Requirement:
    operator = one_of(operators, message.operator, f"{field}.operator")
    return Requirement(message.key, operator, tuple(message.values))


def _read_checked(
    messages: Iterable[pb.NodeSelectorTerm.Requirement], operators: tuple[Operator, ...], field: str
) -> Term:
    return tuple(
        checked_requirement(_read(each, operators, f"{field}[{at}]"), f"{field}[{at}]")
        for at, each in enumerate(messages)
    )


def write_terms(
    terms: Iterable[Term], messages: "RepeatedCompositeFieldContainer[pb.NodeSelectorTerm]"
) -> None:
    for term in terms:
        messages.add(requirements=map(_requirement_message, term))


def label_selector_message(term: Term | None) -> pb.LabelSelector | None:
    return None if term is None else pb.LabelSelector(match_expressions=map(_requirement_message, term))


def _requirement_message(each: Requirement) -> pb.NodeSelectorTerm.Requirement:
    return pb.NodeSelectorTerm.Requirement(key=each.key, operator=each.operator, values=each.values)
