"""A Kubernetes kind with its REST path, and the built-in kinds that any controller needs."""

from typing import NamedTuple


class Kind(NamedTuple):
    """A kind of Kubernetes object, with what is needed to build its REST paths."""

    name: str
    plural: str
    group: str = ""
    versions: tuple[str, ...] = ("v1",)
    """The API versions, newest first. The first that the API server serves is used."""
    optional: bool = False
    """Whether it is defined by a CRD that a cluster may lack."""

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def api_version(self, version: str) -> str:
        return f"{self.group}/{version}" if self.group else version

    def path(self, version: str = "", namespace: str = "", name: str = "") -> str:
        root = "apis" if self.group else "api"
        scope = f"namespaces/{namespace}" if namespace else ""
        parts = (root, self.api_version(version or self.versions[0]), scope, self.plural, name)
        return "/" + "/".join(part for part in parts if part)


NODE = Kind("Node", "nodes")
POD = Kind("Pod", "pods")
EVENT = Kind("Event", "events")
SECRET = Kind("Secret", "secrets")
LEASE = Kind("Lease", "leases", "coordination.k8s.io")
