"""The twin of the audit's totals: the same figures, found by reading the whole cluster for one decision."""

from collections import Counter, defaultdict
from types import SimpleNamespace

from slicewright.audit.accounts import build_accounts
from slicewright.audit.checks import decision_faults
from slicewright.audit.context import AuditContext
from slicewright.audit.partitions import Partitions
from slicewright.model import Cluster, Decision, Hold, Phase, Policy, Workload
from slicewright.model.names import PODS


class ScannedTotals:
    def __init__(self, cluster: Cluster, now: int, pending: str) -> None:
        self._cluster = cluster
        self.admissions = {name: each.admission for name, each in cluster.workloads.items() if each.admission}
        self.holds = {
            name: hold
            for name, hold in cluster.holds.items()
            if hold.expires_at > now and name != pending and name not in self.admissions
        }
        placed = [each for hold in self.holds.values() for each in hold.outcome.placement.pod_sets]
        self.held_slices = Counter(plan.name for each in placed for plan in each.slices)
        self.claimed = {
            victim.workload
            for hold in self.holds.values()
            for victim in getattr(hold.outcome, "victims", ())
            if victim.workload not in cluster.workloads or victim.matches(cluster.workloads[victim.workload])
        }
        phases = {name: each.phase for name, each in self.admissions.items()}
        self.leaving = {name for name, phase in phases.items() if phase is not Phase.RUNNING}
        self.draining = {name for name, phase in phases.items() if phase is Phase.DRAINING} - self.claimed
        self.partitions = Partitions(self)
        self.passed_requests, self.passed_queues = {}, set()
        self.alike_nodes = SimpleNamespace(stand_ins=lambda keys, nodes: nodes)
        self.uses = defaultdict(list)
        for holder, running, requests, node in self._pods():
            amounts = {resource: amount for resource, amount in requests if amount} | {PODS: 1}
            self.uses[node].append((holder, running, amounts))
        self.uses = dict(self.uses)

    def accounts(self, *, without_draining: bool = False):
        gone = self.draining if without_draining else ()
        admissions = [each for name, each in self.admissions.items() if name not in gone]
        used = defaultdict(Counter)
        for each in (*admissions, *(hold.outcome.placement for hold in self.holds.values())):
            for key, amount in each.usage:
                used[each.cluster_queue][key] += amount
        return build_accounts(self._cluster, used)

    def groups(self, lookup):
        groups = defaultdict(dict)
        for each in self._cluster:
            if isinstance(each, lookup.kinds) and self._counts(each):
                for key in lookup.keys_of(each):
                    groups[key][id(each)] = each
        return dict(groups)

    def _counts(self, entity) -> bool:
        if isinstance(entity, Workload):
            return entity.name in self.admissions
        return not isinstance(entity, Hold) or entity.name in self.holds

    def _pods(self):
        def requests(workload, pod_set):
            return next((each.requests for each in workload.pod_sets if each.name == pod_set), ())

        for each in self._cluster.occupants.values():
            yield each, None, each.requests, each.node
        for name, admission in self.admissions.items():
            workload = self._cluster.workloads[name]
            for each in admission.assignments:
                yield from ((workload, name, requests(workload, each.pod_set), node) for node in each.nodes)
        for hold in self.holds.values():
            for each in hold.outcome.placement.pod_sets:
                yield from ((hold, None, requests(hold.workload, each.name), node) for node in each.nodes)


def violations_from_scratch(
    cluster: Cluster, policy: Policy, workload: Workload, decision: Decision, now: int
) -> list[str]:
    totals = ScannedTotals(cluster, now, workload.name)
    return decision_faults(AuditContext(cluster, policy, workload, now, totals), decision)
