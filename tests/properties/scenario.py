"""The scenario type that the property tests share."""

from typing import Any, NamedTuple

from slicewright.audit import violations
from slicewright.audit.context import AuditContext
from slicewright.core.scheduler import Scheduler
from slicewright.model import Cluster, Decision, Entity, Policy, Workload
from tests.builders import NOW


class Scenario(NamedTuple):
    """A cluster, a policy and one pending workload to decide."""

    entities: list[Entity]
    policy: Policy
    workload: Workload

    def audit_context(self) -> AuditContext:
        return AuditContext(Cluster(self.entities), self.policy, self.workload, NOW)

    def violations(self, decision: Decision) -> list[str]:
        return violations(Cluster(self.entities), self.policy, self.workload, decision, NOW)

    def decide(self, *, kernels: bool = True, **options: Any) -> Decision:
        return Scheduler(self.policy, self.entities, kernels=kernels).decide(self.workload, NOW, **options)
