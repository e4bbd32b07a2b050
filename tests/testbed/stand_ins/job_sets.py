"""A stand-in for the JobSet controller. It has no start-up order and no exclusive placement."""

from slicewright.kube.objects import condition_of, is_terminating, labels_of
from tests.testbed.stand_ins.jobs import is_finished
from tests.testbed.stand_ins.reconciler import Dependents, Reconciler, child_of, condition, conditions_with

_PREFIX = "jobset.sigs.k8s.io/"


class JobSetController(Reconciler):
    """It creates a JobSet's Jobs, suspends them with it, and restarts or fails it when one of them fails."""

    kind = "JobSet"

    def __init__(self, server, dependents: Dependents) -> None:
        super().__init__(server)
        self._dependents = dependents

    def reconcile(self, job_set: dict) -> None:
        spec, jobs = job_set["spec"], self._dependents.of(job_set)
        restarts = job_set.get("status", {}).get("restarts", 0)
        is_over = any(condition_of(job_set, each) for each in ("Completed", "Failed"))
        outdated = [job for job in jobs if labels_of(job)[f"{_PREFIX}restart-attempt"] != str(restarts)]
        if is_over or outdated or is_terminating(job_set):
            for job in outdated or [job for job in jobs if not is_finished(job)]:
                self.server.delete(job)
        elif any(condition_of(job, "Failed") for job in jobs):
            if restarts < spec.get("failurePolicy", {}).get("maxRestarts", 0):
                self.set_status(job_set, restarts=restarts + 1)
            else:
                self._end(job_set, "Failed")
        elif jobs and all(map(is_finished, jobs)):
            self._end(job_set, "Completed")
        else:
            self._sync_jobs(job_set, restarts)

    def _sync_jobs(self, job_set: dict, restarts: int) -> None:
        name, suspend = job_set["metadata"]["name"], bool(job_set["spec"].get("suspend"))
        statuses = []
        for replicated in job_set["spec"]["replicatedJobs"]:
            ready = 0
            for index in range(replicated.get("replicas", 1)):
                job_name = f"{name}-{replicated['name']}-{index}"
                job = self.server.get("Job", job_name, job_set["metadata"]["namespace"])
                if job is None:
                    fields = {
                        "jobset-name": name,
                        "replicatedjob-name": replicated["name"],
                        "job-index": index,
                        "restart-attempt": restarts,
                    }
                    self._create_job(job_set, job_name, replicated["template"], fields)
                elif bool(job["spec"].get("suspend")) != suspend:
                    self.server.patch(job, {"spec": {"suspend": suspend}})
                else:
                    ready += job.get("status", {}).get("ready", 0) >= job["spec"].get("parallelism", 1)
            statuses.append({"name": replicated["name"], "ready": ready})
        self.set_status(job_set, replicatedJobsStatus=statuses)

    def _create_job(self, job_set: dict, name: str, template: dict, fields: dict) -> None:
        labels = {f"{_PREFIX}{key}": str(value) for key, value in fields.items()}
        job = child_of(job_set, "batch/v1", "Job", name, template, labels)
        pod = job["spec"]["template"]
        metadata = pod.get("metadata", {})
        pod = pod | {"metadata": metadata | {"labels": metadata.get("labels", {}) | labels}}
        job["spec"] = job["spec"] | {"template": pod, "suspend": bool(job_set["spec"].get("suspend"))}
        self.server.create(job)

    def _end(self, job_set: dict, state: str) -> None:
        conditions = conditions_with(job_set, condition(state, True))
        self.set_status(job_set, terminalState=state, conditions=conditions)
