"""The requests of both protocols. Only the fields that are used are named; the rest are skipped."""

from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct, field

from slicewright.manifests import Object, from_dict
from slicewright.model import InputError

_Body = TypeVar("_Body")


class Metadata(Struct):
    name: str = ""
    uid: str = ""


class Named(Struct):
    metadata: Metadata


class NodeList(Struct):
    items: list[Named] | None = None


class PodAndNodes(Struct, rename="pascal"):
    """kube-scheduler's filter and prioritize. It sends names if the extender is `nodeCacheCapable`."""

    pod: dict[str, Any]
    nodes: NodeList | None = None
    node_names: list[str] | None = None

    @property
    def offered(self) -> list[str]:
        if self.node_names is not None:
            return self.node_names
        return [node.metadata.name for node in (self.nodes and self.nodes.items) or ()]


class ProposedVictim(Struct):
    """A bare UID, or a whole pod if the extender is not `nodeCacheCapable`."""

    uid: str = field(default="", name="UID")
    metadata: Metadata = field(default_factory=Metadata)


class NodeVictims(Struct, rename="pascal"):
    pods: list[ProposedVictim] | None = None
    violations: int = field(default=0, name="NumPDBViolations")

    @property
    def uids(self) -> list[str]:
        return [pod.uid or pod.metadata.uid for pod in self.pods or ()]


class Preemption(Struct, rename="pascal"):
    pod: dict[str, Any]
    node_name_to_victims: dict[str, NodeVictims] | None = None
    node_name_to_meta_victims: dict[str, NodeVictims] | None = None


class Binding(Struct, rename="pascal"):
    pod_name: str
    pod_namespace: str
    node: str
    pod_uid: str = field(name="PodUID")


class Task(Struct, rename="pascal"):
    pod: dict[str, Any]
    status: int = 1


class TaskName(Struct, rename="pascal"):
    name: str
    namespace: str


class NodeInfo(Struct, rename="pascal"):
    name: str


class Job(Struct, rename="pascal"):
    name: str
    namespace: str
    tasks: dict[str, Task] | None = None


class TaskOnNode(Struct):
    task: Task
    node: NodeInfo


class TaskOnNodes(Struct):
    task: Task
    nodes: list[NodeInfo] | None = None


class Eviction(Struct):
    evictor: Task
    evictees: list[Raw] | None = None
    """Unread, because Volcano wants its victims back as it sent them."""


class JobRequest(Struct):
    job: Job


REQUESTS = (PodAndNodes, Preemption, Binding, TaskOnNode, TaskOnNodes, Eviction, JobRequest)


def parse(body: bytes | Raw, kind: type[_Body]) -> _Body:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"the request is not what this verb takes: {error}") from None
    except RecursionError:
        raise InputError("the request is nested too deeply") from None


def read_pod(pod: dict[str, Any]) -> Object:
    return from_dict(pod, "the request's pod", api_version="v1", kind="Pod")
