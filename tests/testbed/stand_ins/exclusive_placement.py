"""A stand-in for JobSet's webhook for exclusive placement."""

from slicewright.kube.api import ApiError
from slicewright.kube.objects import annotations_of, has_ended, is_terminating, labels_of, node_of
from tests.e2e.objects import RANK
from tests.testbed.stand_ins.reconciler import controller_of

EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"


class ExclusivePlacement:
    """It refuses a Job's other pods until the first is bound, and then ties them to that pod's domain."""

    def __init__(self, server, jobs) -> None:
        self._server = server
        self.refusals = 0
        server.admit.append(self._admit)
        reconcile = jobs.reconcile

        def retrying(job: dict) -> None:
            try:
                reconcile(job)
            except ApiError:
                jobs.enqueue_after(1, job)

        jobs.reconcile = retrying

    def _admit(self, pod: dict, old: dict | None) -> None:
        if old or pod["kind"] != "Pod" or labels_of(pod).get(RANK, "0") == "0":
            return
        job = self._server.get("Job", controller_of(pod)["name"])
        job_set = self._server.get("JobSet", controller_of(job).get("name", "")) or job
        if not (key := (annotations_of(job_set) | annotations_of(job)).get(EXCLUSIVE)):
            return
        siblings = (each for each in self._server.list("Pod") if controller_of(each) == controller_of(pod))
        first = (each for each in siblings if labels_of(each)[RANK] == "0")
        node = next((node_of(each) for each in first if not has_ended(each) and not is_terminating(each)), "")
        if not node:
            self.refusals += 1
            raise ApiError(403, "leader pod not yet scheduled, not creating follower pod")
        domain = {key: labels_of(self._server.get("Node", node))[key]}
        pod["spec"] = pod["spec"] | {"nodeSelector": pod["spec"].get("nodeSelector", {}) | domain}
