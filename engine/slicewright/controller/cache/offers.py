"""The nodes that the scheduler offers a gang's pods.

They show the effect of the constraints that we do not evaluate. A filter call lists only the nodes that have
room at that moment, so an offer is replaced at each call.
"""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from slicewright.model import PodSet, Requirement
from slicewright.model.matching import NODE_NAME_FIELD
from slicewright.runtime.pod_nodes import Pod

_KEEP_SECONDS = 3600


@dataclass(slots=True)
class _Offer:
    pod: str
    """The UID of the pod that speaks for its pod set."""
    nodes: frozenset[str]
    refused: str
    """The planned node that the scheduler refused. It is empty if the scheduler never called."""
    expires_at: float


class Offers:
    """The offer that limits each pod set of one gang, if any does."""

    def __init__(self) -> None:
        self._by_pod_set: dict[str, _Offer] = {}

    def __bool__(self) -> bool:
        return bool(self._by_pod_set)

    @property
    def refused(self) -> str:
        """A planned node that the scheduler refused and has not offered since, or empty."""
        return next(filter(None, (each.refused for each in self._by_pod_set.values())), "")

    def learn(self, pod: Pod, nodes: Collection[str], refused: str, now: float) -> None:
        """Keep the pod's pod set within these nodes."""
        self._by_pod_set[pod.pod_set] = _Offer(pod.uid, frozenset(nodes), refused, now + _KEEP_SECONDS)

    def note(self, pod: Pod, nodes: Collection[str], now: float, *, is_partial: bool, keep: bool) -> bool:
        """Take a call for a waiting pod, and return whether it changes anything.

        A partial call names only some of the nodes. Without `keep`, an offer ends when its refusal does.
        """
        known = self._by_pod_set.get(pod.pod_set)
        if known is None:
            if is_new := keep and not is_partial:
                self.learn(pod, nodes, "", now)
            return is_new
        if known.pod != pod.uid:
            return False
        if not keep and (not known.refused or known.refused in nodes):
            del self._by_pod_set[pod.pod_set]
            return True
        before, known.nodes = known.nodes, known.nodes.union(nodes) if is_partial else frozenset(nodes)
        return known.nodes != before

    def expire(self, waiting: Collection[Pod], now: float) -> None:
        """Forget the offers that are old, or whose pod no longer waits."""
        uids = {pod.uid for pod in waiting} if self._by_pod_set else ()
        self._by_pod_set = {
            name: each
            for name, each in self._by_pod_set.items()
            if each.pod in uids and each.expires_at > now
        }

    def limit(self, pod_set: PodSet) -> PodSet:
        offer = self._by_pod_set.get(pod_set.name)
        # A selector may not be empty, and no node is without a name.
        return on_nodes(pod_set, offer.nodes or [""]) if offer else pod_set


def on_nodes(pod_set: PodSet, nodes: Collection[str], *, avoid: bool = False) -> PodSet:
    """Return the pod set with a node affinity that keeps it on these nodes, or off them."""
    by_name = Requirement(NODE_NAME_FIELD, "NotIn" if avoid else "In", tuple(sorted(nodes)))
    terms = pod_set.node_filter.affinity
    affinity = ((by_name,),) if terms is None else tuple((*term, by_name) for term in terms if term)
    return replace(pod_set, node_filter=replace(pod_set.node_filter, affinity=affinity))
