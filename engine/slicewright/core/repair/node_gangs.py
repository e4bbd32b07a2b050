"""Works out where the failed pods of a gang on ordinary nodes may go, given its topology request."""

from collections.abc import Iterator, Sequence

from slicewright.core.repair.damage import GangPod, PodSetState, ReplacementSpec, ReplacementUnit, resized
from slicewright.core.whatif.pod_sets import nearby_domains, same_domain
from slicewright.model import Layer, TopologyRequest
from slicewright.model.matching import Term


def node_specs(gang: Sequence[PodSetState]) -> Iterator[tuple[ReplacementSpec, ReplacementUnit]]:
    """Yield each unit of failed pods, with the spec that its replacement must meet."""
    required = gang[0].pod_set.topology.required
    anchor = next((node for member in gang for node in member.healthy.values()), None)
    if required and anchor is None:
        yield _whole_gang(gang, required)
        return
    within = same_domain(anchor, gang[0].levels, required) if anchor and required else ()
    healthy = [node for member in gang for node in member.healthy.values()]
    nearby = nearby_domains(healthy, gang[0].levels, gang[0].pod_set.topology.preferred)
    for member in gang:
        for spec, unit in _specs_in_run(member, member.pods, member.pod_set.topology.layers, within):
            yield spec._replace(nearby=nearby), unit


def _specs_in_run(
    member: PodSetState, pods: Sequence[GangPod], layers: Sequence[Layer], within: Term
) -> Iterator[tuple[ReplacementSpec, ReplacementUnit]]:
    """Yield the units of failed pods in a run of consecutive ranks that shares the domain `within`.

    Each layer splits the run into shorter runs. One that still has a healthy pod stays in that pod's domain.
    """
    if not layers:
        one = ReplacementSpec((resized(member, 1, topology=TopologyRequest()),), within)
        yield from ((one, ReplacementUnit((pod,))) for pod in pods if pod not in member.healthy)
        return
    for start in range(0, len(pods), layers[0].size):
        run = pods[start : start + layers[0].size]
        alive = [member.healthy[pod] for pod in run if pod in member.healthy]
        if not alive:
            topology = TopologyRequest(layers=_with_parent_levels(member, layers, len(run)))
            yield (
                ReplacementSpec((resized(member, len(run), topology=topology),), within),
                ReplacementUnit(tuple(run)),
            )
        elif len(alive) < len(run):
            domain = same_domain(alive[0], member.levels, layers[0].level)
            yield from _specs_in_run(member, run, layers[1:], tuple(dict.fromkeys(within + domain)))


def _whole_gang(gang: Sequence[PodSetState], required: str) -> tuple[ReplacementSpec, ReplacementUnit]:
    """Return the whole gang as one unit. With no healthy pod left, it may go to any one domain."""
    pod_sets = []
    for member in gang:
        count, asked = len(member.pods), member.pod_set.topology
        layers = _with_parent_levels(member, [Layer(required, count), *asked.layers], count)
        topology = TopologyRequest(required if len(gang) > 1 else "", "", layers, asked.group)
        pod_sets.append(resized(member, count, topology=topology))
    return ReplacementSpec(tuple(pod_sets), ()), ReplacementUnit(
        tuple(pod for member in gang for pod in member.pods)
    )


def _with_parent_levels(member: PodSetState, layers: Sequence[Layer], count: int) -> tuple[Layer, ...]:
    """Return the layers plus one for each level above them, as a stand-in has no flavor to supply those."""
    sizes: dict[str, int] = {}
    for layer in layers:
        count = layer.size if count % layer.size == 0 else count
        for level in member.levels[: member.levels.index(layer.level) + 1]:
            sizes.setdefault(level, count)
    return tuple(Layer(level, size) for level, size in sizes.items())
