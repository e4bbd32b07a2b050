"""Stand-ins for other projects' controllers. Each does only what decides whether a stopped job survives."""

import threading
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor

from tests.e2e.fakes import now
from tests.e2e.kube import JOBS, PODS, RAY_JOBS, VOLCANO_JOBS, WORKLOADS, Kube, RefusedError, collection_of
from tests.e2e.objects import admitted_by_kueue, pod_of, reference_to, with_spec


class StandIn(ABC):
    """A thread that reconciles each object of one collection, ten times a second."""

    collection: str

    def __init__(self, kube: Kube) -> None:
        self._kube, self._stopped = kube, threading.Event()
        self._loop = ThreadPoolExecutor(1).submit(self._run)

    def stop(self) -> None:
        self._stopped.set()
        self._loop.result()

    def status(self, name: str) -> dict:
        return self._kube.get(f"{self.collection}/{name}").get("status", {})

    @abstractmethod
    def _reconcile(self, name: str, obj: dict) -> None: ...

    def _run(self) -> None:
        while not self._stopped.wait(0.1):
            for obj in self._kube.items(self.collection):
                try:
                    self._reconcile(obj["metadata"]["name"], obj)
                except RefusedError as error:
                    if error.status not in (404, 409):  # The next round sees what has changed.
                        raise

    def _set_status(self, name: str, **status) -> None:
        self._kube.patch(f"{self.collection}/{name}/status", {"status": status})

    def _pods(self, name: str) -> list[dict]:
        return self._kube.items(f"{PODS}?labelSelector=app={name}")

    def _delete_pods(self, name: str) -> None:
        self._kube.delete(f"{PODS}?labelSelector=app={name}")


class Kueue(StandIn):
    """Admits every active Workload, and keeps its Job suspended exactly while it is not admitted."""

    collection = WORKLOADS

    def submit(self, job: dict) -> str:
        """Create the Job and its Workload, and return the Workload's name."""
        created = self._kube.create(with_spec(job, suspend=True))
        return self._kube.create(with_spec(admitted_by_kueue(created), active=True))["metadata"]["name"]

    def _reconcile(self, name: str, obj: dict) -> None:
        path = f"{JOBS}/{obj['metadata']['ownerReferences'][0]['name']}"
        job, status = self._kube.get(path), obj.get("status", {})
        is_active, is_admitted = obj["spec"].get("active", True), "admission" in status
        is_evicted = any(each["type"] == "Evicted" for each in status.get("conditions", ()))
        should_run = is_admitted and not is_evicted
        if should_run and not is_active:
            self._set_status(name, conditions=[*status["conditions"], *_conditions(Evicted=True)])
        elif job["spec"]["suspend"] == should_run:
            self._kube.patch(path, {"spec": {"suspend": not should_run}})
        elif is_admitted and is_evicted and not job["status"].get("active"):
            released = _conditions(QuotaReserved=False, Admitted=False, Evicted=True)
            self._set_status(name, admission=None, conditions=released)
        elif is_active and not is_admitted:
            admission = admitted_by_kueue(job)["status"]["admission"]
            self._set_status(
                name, admission=admission, conditions=_conditions(QuotaReserved=True, Admitted=True)
            )


def _conditions(**states: bool) -> list[dict]:
    return [
        {
            "type": kind,
            "status": str(state),
            "reason": "Deactivated" if kind == "Evicted" else kind if state else "Pending",
            "lastTransitionTime": now(),
        }
        for kind, state in states.items()
    ]


class VolcanoJobController(StandIn):
    """Restarts a Job that has lost a pod, as `PodEvicted: RestartJob` asks, and counts that as a retry."""

    collection = VOLCANO_JOBS

    def _reconcile(self, name: str, obj: dict) -> None:
        [task], status, pods = obj["spec"]["tasks"], obj.get("status", {}), self._pods(name)
        phase, retries = status.get("state", {}).get("phase"), status.get("retryCount", 0)
        if phase in (None, "Restarting"):
            if retries >= obj["spec"]["maxRetry"]:
                self._set_status(name, state={"phase": "Failed"})
            elif not pods:
                for index in range(task["replicas"]):
                    labels = {"volcano.sh/task-spec": task["name"], "volcano.sh/task-index": str(index)}
                    pod_name = f"{name}-{task['name']}-{index}"
                    self._kube.create(pod_of(obj, pod_name, task["template"], labels | {"app": name}))
                self._set_status(name, state={"phase": "Pending"}, retryCount=retries)
        elif phase != "Failed":
            if sum("deletionTimestamp" not in pod["metadata"] for pod in pods) < task["replicas"]:
                self._set_status(name, state={"phase": "Restarting"}, retryCount=retries + 1)
                self._delete_pods(name)
            elif phase == "Pending" and all(pod["status"]["phase"] == "Running" for pod in pods):
                self._set_status(name, state={"phase": "Running"})


class KubeRay(StandIn):
    """Gives each RayJob a RayCluster with pods, and suspends only those that KubeRay would."""

    collection = RAY_JOBS

    def _reconcile(self, name: str, obj: dict) -> None:
        spec, state = obj["spec"], obj.get("status", {}).get("jobDeploymentStatus")
        metadata = {"name": f"{name}-cluster", "namespace": "default", "ownerReferences": [reference_to(obj)]}
        cluster = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": metadata}
        pods, wanted = self._pods(name), state
        if spec.get("suspend") and not spec.get("shutdownAfterJobFinishes"):
            wanted = "ValidationFailed"
        elif state == "Suspending":
            wanted = "Suspending" if pods else "Suspended"
        elif state in (None, "Suspended"):
            if not spec.get("suspend"):
                self._create_pods(name, self._kube.create(cluster | {"spec": spec["rayClusterSpec"]}))
                wanted = "Initializing"
        elif spec.get("suspend"):
            self._kube.delete(f"{collection_of(cluster)}/{metadata['name']}")
            self._delete_pods(name)
            wanted = "Suspending"
        elif state == "Initializing" and all(pod["status"]["phase"] == "Running" for pod in pods):
            wanted = "Running"
        if wanted != state:
            self._set_status(name, jobDeploymentStatus=wanted)

    def _create_pods(self, name: str, cluster: dict) -> None:
        [workers] = cluster["spec"]["workerGroupSpecs"]
        for role, group in (("head", cluster["spec"]["headGroupSpec"]), ("worker", workers)):
            labels = {
                "app": name,
                "ray.io/cluster": cluster["metadata"]["name"],
                "ray.io/node-type": role,
                "ray.io/group": group.get("groupName", "headgroup"),
            }
            self._kube.create(pod_of(cluster, f"{name}-{role}", group["template"], labels))
