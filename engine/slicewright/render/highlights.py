"""The nodes to highlight on the fleet map: those that get pods, and those that victims leave."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from slicewright.model import Cluster, Decision, Fit, Preempt
from slicewright.render.fleet_map import Host


def placed_nodes(decision: Decision) -> set[str]:
    if not isinstance(decision.outcome, Fit | Preempt):
        return set()
    return {node for pod_set in decision.outcome.placement.pod_sets for node in pod_set.nodes}


def vacated_nodes(decision: Decision, cluster: Cluster) -> set[str]:
    if not isinstance(decision.outcome, Preempt):
        return set()
    victims = (cluster.workloads.get(victim.workload) for victim in decision.outcome.victims)
    admissions = (victim.admission for victim in victims if victim and victim.admission)
    return {node for admission in admissions for each in admission.assignments for node in each.nodes}


class Highlights:
    """The CSS classes that highlight each node: `p` if it gets a pod, and `v` if a victim leaves it.

    The first `numbered` decisions also add `p0`, `v0`, `p1` and so on, so that each can be shown alone.
    """

    def __init__(self, decisions: Sequence[Decision], cluster: Cluster, numbered: int) -> None:
        self._classes = defaultdict[str, list[str]](list)
        for index, decision in enumerate(decisions):
            for letter, nodes in (("p", placed_nodes(decision)), ("v", vacated_nodes(decision, cluster))):
                classes = (letter, f"{letter}{index}") if index < numbered else (letter,)
                for node in nodes:
                    self._classes[node] += classes

    def __bool__(self) -> bool:
        return bool(self._classes)

    def on(self, hosts: Iterable[Host]) -> str:
        """Return the classes of these hosts, as the value of a `class` attribute."""
        return " ".join(dict.fromkeys(name for host in hosts for name in self._classes.get(host.name, ())))
