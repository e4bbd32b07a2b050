"""Pod sets together with where a decision puts them."""

from collections.abc import Iterable, Sequence

from slicewright.model import Cluster, Flavor, PodSet, PodSetPlacement, Taint


class PlacedPodSet:
    """A pod set with the nodes, slices and flavors that a decision gives it."""

    def __init__(self, cluster: Cluster, spec: PodSet, placement: PodSetPlacement) -> None:
        self.spec = spec
        self.name = spec.name
        topology = spec.topology
        self.gang = (topology.group, "" if topology.group else spec.name)
        self.asked_levels = (
            topology.levels if topology.required or topology.preferred or topology.layers else ()
        )
        self.chips_per_pod = spec.chips_per_pod
        self.flavor_of = dict(placement.flavors)
        known = cluster.flavors
        self.flavors = list({name: known[name] for name in self.flavor_of.values() if name in known}.values())
        self.node_labels = required_labels(spec, self.flavors)
        keys = [key for key, _ in self.node_labels]
        keys += [each.key for term in spec.node_filter.affinity or () for each in term]
        self.label_keys = tuple(keys)
        """The keys of all the node labels that decide where the pods may run."""
        self._untolerated: dict[tuple[Taint, ...], Taint | None] = {}
        self.place(cluster, placement)

    def place(self, cluster: Cluster, placement: PodSetPlacement) -> None:
        """Put the pods on other nodes, in the same flavors. Raise KeyError if a node does not exist."""
        self.names = placement.nodes
        """The name of each pod's node, in rank order."""
        known = cluster.nodes
        self.nodes = [known[name] for name in placement.nodes]
        self.slices = placement.slices

    def untolerated(self, taints: tuple[Taint, ...]) -> Taint | None:
        """Return the first taint that keeps these pods off a node, or None."""
        if taints not in self._untolerated:
            self._untolerated[taints] = _untolerated(self.spec, self.flavors, taints)
        return self._untolerated[taints]


def required_labels(spec: PodSet, flavors: Iterable[Flavor]) -> list[tuple[str, str]]:
    """Return the labels that the node selector and these flavors ask of a node."""
    pairs = list(spec.node_filter.selector)
    for flavor in flavors:
        pairs += [pair for pair in flavor.node_labels if pair not in pairs]
    return pairs


def _untolerated(spec: PodSet, flavors: Iterable[Flavor], taints: Iterable[Taint]) -> Taint | None:
    may_gain = not spec.fixed_tolerations
    added = [toleration for flavor in flavors if may_gain for toleration in flavor.tolerations]
    tolerations = (*spec.node_filter.tolerations, *added)
    for taint in taints:
        is_for_resource = "/" in taint.key and dict(spec.requests).get(taint.key)
        is_stated = is_for_resource and taint.key not in spec.claimed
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
