"""Makes the `PodInfo` of each pod: from the Pod if it exists, and else from its template."""

from collections.abc import Sequence

from slicewright.manifests.catalog.gang import Member
from slicewright.manifests.catalog.lookup import ObjectLookup
from slicewright.manifests.catalog.pod_source import Addition, PodSource
from slicewright.manifests.catalog.sources import GangSources
from slicewright.manifests.kinds.base import PodSetSpec
from slicewright.manifests.objects import Object
from slicewright.model import InputError, PodInfo

_ADDITIONS: tuple[Addition, ...] = ()
_NOTHING = PodInfo()


def pod_infos(
    pod_set: PodSetSpec, members: Sequence[Member], gang: GangSources, lookup: ObjectLookup, is_running: bool
) -> tuple[PodInfo, ...]:
    """Return the value of `PodSet.pods`. `members` are the pods of the whole gang."""
    pods = {each.rank: each.pod for each in members if each.pod_set == pod_set.name and each.rank >= 0}
    templates = [pod_set.template, *(pod.body.template for pod in pods.values())]
    if not any(each.applies(template) for each in _ADDITIONS for template in templates):
        return ()
    infos = []
    for rank in range(max(pod_set.count, max(pods, default=-1) + 1)):
        pod = pods.get(rank)
        template = pod.body.template if pod else pod_set.template
        source = PodSource(template, pod, gang, pod_set, rank, is_running)
        infos.append(_with_additions(_NOTHING, source, lookup))
    return shortened(infos)


def occupant_info(pod: Object, lookup: ObjectLookup) -> PodInfo:
    return pod.body.stored or _with_additions(_NOTHING, PodSource(pod.body.template, pod), lookup)


def _with_additions(info: PodInfo, source: PodSource, lookup: ObjectLookup) -> PodInfo:
    for addition in _ADDITIONS:
        if addition.applies(source.template):
            try:
                info = merged(info, addition.read(source, lookup))
            except InputError:
                if not source.is_running:
                    raise
    return info


def merged(info: PodInfo, more: PodInfo) -> PodInfo:
    if more == _NOTHING:
        return info
    return PodInfo(
        tuple(sorted(dict(info.labels + more.labels).items())) if more.labels else info.labels,
        info.affinity + more.affinity,
        info.anti_affinity + more.anti_affinity,
        info.spread + more.spread,
        info.host_ports + more.host_ports,
        info.node_selectors + more.node_selectors,
        info.terminating,
    )


def shortened(infos: list[PodInfo]) -> tuple[PodInfo, ...]:
    """Drop the entries that repeat the last one, and let equal entries be one object."""
    while len(infos) > 1 and infos[-1] == infos[-2]:
        infos.pop()
    shared: dict[PodInfo, PodInfo] = {}
    return () if infos == [_NOTHING] else tuple(shared.setdefault(each, each) for each in infos)
