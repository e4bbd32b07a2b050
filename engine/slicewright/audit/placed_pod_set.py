"""Pod sets together with where a decision puts them."""

from collections.abc import Iterable, Sequence

from slicewright.model import Cluster, Node, PodSet, PodSetPlacement, Taint


class PlacedPodSet:
    """A pod set with the nodes, slices and flavors that a decision gives it."""

    def __init__(self, cluster: Cluster, spec: PodSet, placement: PodSetPlacement) -> None:
        self.spec = spec
        self.name = spec.name
        self.gang = (spec.topology.group, "" if spec.topology.group else spec.name)
        self.nodes: list[Node] = [cluster.nodes[name] for name in placement.nodes]
        self.slices = placement.slices
        self.flavor_of = dict(placement.flavors)
        named = dict.fromkeys(self.flavor_of.values())
        self.flavors = [cluster.flavors[name] for name in named if name in cluster.flavors]

    def untolerated(self, taints: Iterable[Taint]) -> Taint | None:
        """Return the first taint that keeps these pods off a node, or None."""
        may_gain = not self.spec.fixed_tolerations
        added = (toleration for flavor in self.flavors if may_gain for toleration in flavor.tolerations)
        tolerations = (*self.spec.node_filter.tolerations, *added)
        for taint in taints:
            is_for_resource = "/" in taint.key and dict(self.spec.requests).get(taint.key)
            is_stated = is_for_resource and taint.key not in self.spec.claimed
            implied = may_gain and is_stated and taint.effect == "NoSchedule"
            tolerated = implied or any(toleration.tolerates(taint) for toleration in tolerations)
            if taint.effect != "PreferNoSchedule" and not tolerated:
                return taint
        return None


def gangs(pod_sets: Sequence[PlacedPodSet]) -> list[list[PlacedPodSet]]:
    """Split pod sets into gangs. Those of one group form a gang, and any other is a gang by itself."""
    found: dict[tuple[str, str], list[PlacedPodSet]] = {}
    for placed in pod_sets:
        found.setdefault(placed.gang, []).append(placed)
    return list(found.values())
