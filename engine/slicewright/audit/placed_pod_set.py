"""Pod sets together with where a decision puts them."""

from collections.abc import Iterable, Sequence

from slicewright.model import Cluster, Flavor, Node, PodSet, PodSetPlacement, Taint
from slicewright.model.names import TPU


class PlacedPodSet:
    """A pod set with the nodes, slices and flavors that a decision gives it."""

    def __init__(self, cluster: Cluster, spec: PodSet, placement: PodSetPlacement) -> None:
        self.spec = spec
        self.name = spec.name
        self.gang = (spec.topology.group, "" if spec.topology.group else spec.name)
        self.names = placement.nodes
        """The name of each pod's node, in rank order."""
        self.nodes: list[Node] = list(map(cluster.nodes.__getitem__, placement.nodes))
        self.slices = placement.slices
        self.chips_per_pod = dict(spec.requests).get(TPU, 0)
        self.flavor_of: dict[str, str] = dict(placement.flavors)
        self.flavors: list[Flavor] = []
        for name in self.flavor_of.values():
            if (flavor := cluster.flavors.get(name)) and flavor not in self.flavors:
                self.flavors.append(flavor)

    def untolerated(self, taints: Iterable[Taint]) -> Taint | None:
        """Return the first taint that keeps these pods off a node, or None."""
        for taint in taints:
            if taint.effect != "PreferNoSchedule" and not self._tolerates(taint):
                return taint
        return None

    def _tolerates(self, taint: Taint) -> bool:
        spec = self.spec
        tolerations = spec.node_filter.tolerations
        if not spec.fixed_tolerations:
            is_for_resource = "/" in taint.key and dict(spec.requests).get(taint.key)
            if is_for_resource and taint.key not in spec.claimed and taint.effect == "NoSchedule":
                return True
            for flavor in self.flavors:
                tolerations = (*tolerations, *flavor.tolerations)
        return any(toleration.tolerates(taint) for toleration in tolerations)


def gangs(pod_sets: Sequence[PlacedPodSet]) -> list[list[PlacedPodSet]]:
    """Split pod sets into gangs. Those of one group form a gang, and any other is a gang by itself."""
    found: dict[tuple[str, str], list[PlacedPodSet]] = {}
    for placed in pod_sets:
        found.setdefault(placed.gang, []).append(placed)
    return list(found.values())
