"""Why a gang's missing pods do not appear, if a ResourceQuota refuses them."""

from slicewright.controller.cache.gangs import INCOMPLETE, LiveGang
from slicewright.core.quota.resource_quotas import missing_pods, shortages
from slicewright.model import Cluster


def awaits_pods(gang: LiveGang) -> bool:
    """Whether its owner is trying to create the pods that it needs to start."""
    return gang.why_incomplete == INCOMPLETE and not (gang.started or gang.suspended)


def quota_refusal(gang: LiveGang, cluster: Cluster) -> str:
    """Return a sentence that names the quota, or "". It has no amounts, as those keep changing."""
    if not (gang.workload and gang.workload.quota_charges and awaits_pods(gang)):
        return ""
    counts = {each.name: each.count for each in gang.workload.pod_sets}
    wanted = missing_pods(gang.workload.quota_charges, counts)
    for name, quota in sorted(cluster.resource_quotas.items()):
        if quota.namespace == gang.workload.namespace and (short := list(shortages(quota, wanted, []))):
            return f"ResourceQuota {name} refuses them for {', '.join(each.resource for each in short)}"
    return ""
