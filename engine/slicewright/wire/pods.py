"""Conversions between the labels and constraints of pods and protobuf messages."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec.structs import replace

from slicewright.model import HostPort, InputError, PodAffinityTerm, PodInfo, SpreadConstraint
from slicewright.model.matching import Term
from slicewright.v1 import workload_pb2 as pb
from slicewright.wire.matching import (
    label_selector_message,
    one_of,
    read_label_selector,
    read_node_selector,
    write_terms,
)

_Message = TypeVar("_Message")
_Read = TypeVar("_Read")


def read_pods(messages: Iterable[pb.PodInfo]) -> tuple[PodInfo, ...]:
    """Read a pod set's `pods`. Ranks mostly differ only in labels, so equal constraints are read once."""
    pods: list[PodInfo] = []
    known: dict[bytes, PodInfo] = {}
    unlabelled = pb.PodInfo()
    for rank, message in enumerate(messages):
        if "" in message.labels:
            raise InputError(f"pods[{rank}].labels: has an empty key; name a label")
        unlabelled.CopyFrom(message)
        unlabelled.ClearField("labels")
        if (encoded := unlabelled.SerializeToString(deterministic=True)) not in known:
            known[encoded] = _read_constraints(message, f"pods[{rank}]")
        pods.append(replace(known[encoded], labels=tuple(sorted(message.labels.items()))))
    return tuple(pods)


def _read_constraints(message: pb.PodInfo, field: str) -> PodInfo:
    return PodInfo(
        affinity=_read_each(_read_term, message.affinity, f"{field}.affinity"),
        anti_affinity=_read_each(_read_term, message.anti_affinity, f"{field}.anti_affinity"),
        spread=_read_each(_read_spread, message.spread, f"{field}.spread"),
        host_ports=_read_each(_read_port, message.host_ports, f"{field}.host_ports"),
        node_selectors=_read_each(read_node_selector, message.node_selectors, f"{field}.node_selectors"),
        terminating=message.terminating,
    )


def _read_each(
    read: Callable[[_Message, str], _Read], messages: Iterable[_Message], field: str
) -> tuple[_Read, ...]:
    return tuple(read(each, f"{field}[{at}]") for at, each in enumerate(messages))


def _read_term(message: pb.PodAffinityTerm, field: str) -> PodAffinityTerm:
    if not message.HasField("topology_key"):
        raise InputError(f"{field}.topology_key: is missing; name a node label")
    if "" in message.namespaces:
        raise InputError(f"{field}.namespaces: has an empty name; name a namespace")
    return PodAffinityTerm(
        message.topology_key,
        _read_pod_selector(message, field),
        tuple(message.namespaces),
        read_label_selector(message.namespace_selector, f"{field}.namespace_selector")
        if message.HasField("namespace_selector")
        else None,
    )


def _read_pod_selector(message: pb.PodAffinityTerm | pb.SpreadConstraint, field: str) -> Term | None:
    if not message.HasField("label_selector"):
        return None
    return read_label_selector(message.label_selector, f"{field}.label_selector")


def _read_spread(message: pb.SpreadConstraint, field: str) -> SpreadConstraint:
    if not message.topology_key:
        raise InputError(f"{field}.topology_key: is missing; name a node label")
    max_skew = message.max_skew if message.HasField("max_skew") else 1
    min_domains = message.min_domains if message.HasField("min_domains") else 1
    for name, value in (("max_skew", max_skew), ("min_domains", min_domains)):
        if value < 1:
            raise InputError(f"{field}.{name}: is {value}; give at least 1")
    return SpreadConstraint(
        message.topology_key,
        max_skew,
        _read_pod_selector(message, field),
        min_domains,
        one_of(("Honor", "Ignore"), message.node_affinity_policy, f"{field}.node_affinity_policy") == "Honor",
        one_of(("Ignore", "Honor"), message.node_taints_policy, f"{field}.node_taints_policy") == "Honor",
    )


def _read_port(message: pb.HostPort, field: str) -> HostPort:
    if not 0 < message.port < 2**16:
        raise InputError(f"{field}.port: {message.port} is not between 1 and 65535")
    return HostPort(
        message.port, one_of(("TCP", "UDP", "SCTP"), message.protocol, f"{field}.protocol"), message.host_ip
    )


def write_pod(pod: PodInfo, message: pb.PodInfo) -> None:
    message.labels.update(pod.labels)
    message.affinity.extend(map(_term_message, pod.affinity))
    message.anti_affinity.extend(map(_term_message, pod.anti_affinity))
    for each in pod.spread:
        message.spread.add(
            topology_key=each.topology_key,
            max_skew=each.max_skew,
            label_selector=label_selector_message(each.selector),
            min_domains=each.min_domains,
            node_affinity_policy="Honor" if each.honors_node_affinity else "Ignore",
            node_taints_policy="Honor" if each.honors_taints else "Ignore",
        )
    for port in pod.host_ports:
        message.host_ports.add(port=port.port, protocol=port.protocol, host_ip=port.host_ip)
    for terms in pod.node_selectors:
        write_terms(terms, message.node_selectors.add().terms)
    message.terminating = pod.terminating


def _term_message(term: PodAffinityTerm) -> pb.PodAffinityTerm:
    return pb.PodAffinityTerm(
        topology_key=term.topology_key,
        label_selector=label_selector_message(term.selector),
        namespaces=term.namespaces,
        namespace_selector=label_selector_message(term.namespace_selector),
    )
