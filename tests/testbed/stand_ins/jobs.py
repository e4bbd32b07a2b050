"""A stand-in for the Job controller."""

import itertools
import time
from collections import defaultdict
from dataclasses import dataclass, field

from slicewright.kube.objects import (
    annotations_of,
    condition_of,
    has_ended,
    is_terminating,
    node_of,
    phase_of,
    uid_of,
)
from tests.e2e.objects import RANK
from tests.testbed.clock import timestamp
from tests.testbed.stand_ins.reconciler import (
    Dependents,
    Reconciler,
    address_of,
    child_of,
    condition,
    conditions_with,
    controller_of,
)

_FINALIZER = "batch.kubernetes.io/job-tracking"
_DEFAULT_BACKOFF_LIMIT = 6
_FIRST_PAUSE_SECONDS, LAST_PAUSE_SECONDS = 10, 600


def is_finished(job: dict) -> bool:
    return any(condition_of(job, each).get("status") == "True" for each in ("Complete", "Failed"))


@dataclass
class _Tally:
    """What has been counted of one Job's pods."""

    succeeded: list[int] = field(default_factory=list)
    failed: list[int] = field(default_factory=list)
    """The index of each pod that spent a retry. It is -1 in a Job without indexes."""
    is_doomed: bool = False
    failures_in_a_row: int = 0
    create_at: float = 0.0


class JobController(Reconciler):
    """It keeps a Job's pods running, and counts each pod that ends while it has the tracking finalizer.

    It takes the finalizer off before it deletes a pod itself, which is why a suspension spends no retry.
    """

    kind = "Job"

    def __init__(self, server, dependents: Dependents) -> None:
        super().__init__(server)
        self._dependents = dependents
        self._tallies = defaultdict(_Tally)
        self._serial = itertools.count()
        self.counted: list[dict] = []
        """Every pod that has spent one of its Job's retries."""

    def on_change(self, change: str, obj: dict, old: dict | None) -> None:
        if change == "DELETED" and obj["kind"] == self.kind:
            for pod in self._dependents.of(obj):
                self.enqueue(address_of(pod))
        super().on_change(change, obj, old)

    def reconcile(self, job: dict) -> None:
        if job["kind"] == "Pod":
            self._untrack(job)  # Its Job is gone.
            return
        if is_finished(job) or is_terminating(job):
            for pod in self._dependents.of(job):
                self._untrack(pod)
            return
        spec, tally = job["spec"], self._tallies[uid_of(job)]
        for pod in self._dependents.of(job):
            self._count(job, pod, tally)
        active = [pod for pod in self._dependents.of(job) if not has_ended(pod) and not is_terminating(pod)]
        lost = self._failed_indexes(spec, tally)
        left = spec.get("completions", 1) - len(tally.succeeded) - len(lost)
        default_limit = 2**31 if "backoffLimitPerIndex" in spec else _DEFAULT_BACKOFF_LIMIT
        ending = None
        if tally.is_doomed or len(tally.failed) > spec.get("backoffLimit", default_limit):
            ending = condition(
                "Failed", True, "PodFailurePolicy" if tally.is_doomed else "BackoffLimitExceeded"
            )
        elif left <= 0 and not active:
            ending = condition("Failed", True, "FailedIndexes") if lost else condition("Complete", True)
        wanted = 0 if ending or spec.get("suspend") else spec.get("parallelism", 1)
        for pod in sorted(active, key=lambda pod: (not node_of(pod), _index_of(pod)))[wanted:]:
            self.server.delete(self._untrack(pod))
        if wanted and left > 0:
            self._create_pods(job, tally, lost)
        self._report(job, tally, lost, ending)

    def _count(self, job: dict, pod: dict, tally: _Tally) -> None:
        if _FINALIZER not in (pod["metadata"].get("finalizers") or ()):
            return
        if phase_of(pod) == "Succeeded":
            tally.succeeded.append(_index_of(pod))
            tally.failures_in_a_row = 0
        elif phase_of(pod) == "Failed" or (is_terminating(pod) and not waits_for_failure(job["spec"])):
            action = _action_for(pod, job["spec"])
            tally.is_doomed |= action == "FailJob"
            if action != "Ignore":
                tally.failed.append(_index_of(pod))
                self.counted.append(pod)
            pause = min(_FIRST_PAUSE_SECONDS * 2**tally.failures_in_a_row, LAST_PAUSE_SECONDS)
            tally.failures_in_a_row += 1
            tally.create_at = time.monotonic() + pause
            self.enqueue_after(pause, job)
        else:
            return
        self._untrack(pod)

    def _create_pods(self, job: dict, tally: _Tally, lost: list[int]) -> None:
        if time.monotonic() < tally.create_at:
            return
        spec = job["spec"]
        present = [
            _index_of(pod)
            for pod in self._dependents.of(job)
            if not has_ended(pod) and (not is_terminating(pod) or waits_for_failure(spec))
        ]
        completions = spec.get("completions", spec.get("parallelism", 1))
        if spec.get("completionMode") == "Indexed":
            missing = sorted(set(range(completions)) - {*present, *tally.succeeded, *lost})
        else:
            missing = [-1] * (completions - len(present) - len(tally.succeeded))
        name = job["metadata"]["name"]
        for index in missing[: max(0, spec.get("parallelism", 1) - len(present))]:
            rank = {RANK: str(index)} if index >= 0 else {}
            labels = {"batch.kubernetes.io/job-name": name, "batch.kubernetes.io/controller-uid": uid_of(job)}
            pod_name = "-".join((name, *rank.values(), f"{next(self._serial):05x}"))
            pod = child_of(job, "v1", "Pod", pod_name, spec["template"], labels | rank)
            pod["metadata"]["annotations"] |= rank
            pod["metadata"]["finalizers"] = [_FINALIZER]
            self.server.create(pod)

    def _report(self, job: dict, tally: _Tally, lost: list[int], ending: dict | None) -> None:
        pods = [pod for pod in self._dependents.of(job) if not has_ended(pod)]
        active = [pod for pod in pods if not is_terminating(pod)]
        is_suspended, new = bool(job["spec"].get("suspend")), [ending] if ending else []
        if is_suspended != (condition_of(job, "Suspended").get("status") == "True"):
            new.append(condition("Suspended", is_suspended, "JobSuspended" if is_suspended else "JobResumed"))
        started = job.get("status", {}).get("startTime")
        is_indexed = job["spec"].get("completionMode") == "Indexed"
        self.set_status(
            job,
            active=len(active) or None,
            ready=sum(condition_of(pod, "Ready").get("status") == "True" for pod in active),
            terminating=len(pods) - len(active),
            succeeded=len(tally.succeeded) or None,
            failed=len(tally.failed) or None,
            completedIndexes=",".join(map(str, sorted(tally.succeeded))) or None if is_indexed else None,
            failedIndexes=",".join(map(str, lost)) or None,
            startTime=started if is_suspended or (started and not new) or ending else timestamp(),
            conditions=conditions_with(job, *new) or None,
        )

    def _untrack(self, pod: dict) -> dict:
        finalizers = pod["metadata"].get("finalizers") or ()
        if _FINALIZER in finalizers and controller_of(pod).get("kind") == self.kind:
            others = [each for each in finalizers if each != _FINALIZER]
            self.server.patch(pod, {"metadata": {"finalizers": others or None}})
        return pod

    @staticmethod
    def _failed_indexes(spec: dict, tally: _Tally) -> list[int]:
        limit = spec.get("backoffLimitPerIndex")
        return [] if limit is None else sorted({at for at in tally.failed if tally.failed.count(at) > limit})


def _index_of(pod: dict) -> int:
    return int(annotations_of(pod).get(RANK, -1))


def waits_for_failure(spec: dict) -> bool:
    """Whether a terminating pod is counted and replaced only once it has ended."""
    return "podFailurePolicy" in spec or spec.get("podReplacementPolicy") == "Failed"


def _action_for(pod: dict, spec: dict) -> str:
    """Return the action of the first matching rule of the podFailurePolicy. Exit codes are not modelled."""
    for rule in spec.get("podFailurePolicy", {}).get("rules", ()):
        for wanted in rule.get("onPodConditions", ()):
            if condition_of(pod, wanted["type"]).get("status") == wanted.get("status", "True"):
                return rule["action"]
    return "Count"
