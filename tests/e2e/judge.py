"""The real kube-scheduler, asked whether it accepts a pod on one node.

A selector would change the domains of a spread constraint. So pods are steered by an extender, which sees
only the nodes that have passed all of the scheduler's own filters.
"""

import itertools
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.e2e.control_plane import ControlPlane
from tests.e2e.kube import Kube, Watcher, collection_of
from tests.e2e.objects import reference_to
from tests.e2e.programs import Process

PASSED_OVER = "passed, but not chosen"
"""What a refusal says of the nodes that only the extender refused."""

_SCHEDULER = "judge"
_CHOICE = "example.com/chosen-node"
_FOLDED = ("matchLabelKeys", "mismatchLabelKeys")


class _Extender(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        chosen, passed = call["Pod"]["metadata"]["annotations"][_CHOICE], call["NodeNames"]
        reply = {
            "NodeNames": [chosen] if chosen in passed else [],
            "FailedNodes": {node: PASSED_OVER for node in passed if node != chosen},
        }
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_: object) -> None:
        pass


class Judge:
    """Hands copies of pending pods to the scheduler, one at a time."""

    def __init__(self, kube: Kube, scheduler: Process) -> None:
        self._kube, self._scheduler = kube, scheduler
        self._numbers = itertools.count()
        self._bound: list[dict] = []
        self._changed = threading.Event()
        self.pods = Watcher(kube, "/api/v1/pods", lambda _: self._changed.set())

    def refusal(self, pod: dict, node: str) -> str:
        """Return why the scheduler refuses the pod on the node, or "" once it has bound it there."""
        made = self._create(pod, node)
        self._scheduler.wait_until(lambda: self._has_verdict(made[-1]), "the pod is bound or refused")
        now = self.pods.objects[made[-1]["metadata"]["name"]]
        if bound_to := now["spec"].get("nodeName"):
            assert bound_to == node
            self._bound += made
            return ""
        for each in reversed(made):
            remove(self._kube, each)
        return now["status"]["conditions"][0]["message"]

    def forget(self) -> None:
        """Remove the pods that were bound."""
        while self._bound:
            remove(self._kube, self._bound.pop())

    def _has_verdict(self, pod: dict) -> bool:
        while True:
            self._changed.clear()
            now = self.pods.objects.get(pod["metadata"]["name"])
            if now and now["status"].get("conditions"):
                return True
            if not self._changed.wait(1):
                return False

    def _create(self, pod: dict, node: str) -> list[dict]:
        """Create a copy of the pod, after the claims that its templates stand for."""
        namespace, name = pod["metadata"]["namespace"], f"copy-{next(self._numbers)}"
        spec, made = _unfolded(deepcopy(pod["spec"])) | {"schedulerName": _SCHEDULER}, []
        for claim in spec.get("resourceClaims", ()):
            claims = f"/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaim"
            template = self._kube.get(f"{claims}templates/{claim.pop('resourceClaimTemplateName')}")
            claim["resourceClaimName"] = f"{name}-{claim['name']}"
            body = {"metadata": {"name": claim["resourceClaimName"]}, "spec": template["spec"]["spec"]}
            made.append(self._kube.call("POST", f"{claims}s", body))
        metadata = {
            "name": name,
            "namespace": namespace,
            "labels": pod["metadata"]["labels"],
            "annotations": {_CHOICE: node},
            # A Job would adopt a copy of its pod that had no controller.
            "ownerReferences": [reference_to(pod | {"apiVersion": "v1", "kind": "Pod"})],
        }
        return [
            *made,
            self._kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
        ]


def _unfolded(value):
    """Drop the label keys that the API server has folded into selectors. It refuses to fold them twice."""
    if isinstance(value, list):
        return list(map(_unfolded, value))
    if isinstance(value, dict):
        return {key: _unfolded(each) for key, each in value.items() if key not in _FOLDED}
    return value


def remove(kube: Kube, obj: dict) -> None:
    path = f"{collection_of(obj)}/{obj['metadata']['name']}"
    if obj["kind"] == "ResourceClaim":
        kube.patch(path, {"metadata": {"finalizers": None}})
    kube.delete(path, gracePeriodSeconds=0)


def _configuration(kubeconfig: Path, port: int) -> dict:
    plugins = {
        "postFilter": {"disabled": [{"name": "DefaultPreemption"}]},
        # No controller would finish binding a volume. The scheduler remembers its choice without this step.
        "preBind": {"disabled": [{"name": "VolumeBinding"}]},
    }
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": 1000, "burst": 1000},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": 100,
        "profiles": [{"schedulerName": _SCHEDULER, "plugins": plugins}],
        "extenders": [
            {"urlPrefix": f"http://127.0.0.1:{port}", "filterVerb": "filter", "nodeCacheCapable": True}
        ],
    }


@contextmanager
def running_judge(plane: ControlPlane, folder: Path) -> Iterator[Judge]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Extender) as extender:
        threading.Thread(target=extender.serve_forever, daemon=True).start()
        config = folder / "judge.json"
        config.write_text(json.dumps(_configuration(plane.admin_kubeconfig, extender.server_port)))
        command = [str(plane.programs / "kube-scheduler"), f"--config={config}", "--secure-port=0"]
        scheduler = Process(command, folder / "judge.log")
        judge = Judge(plane.kube, scheduler)
        try:
            yield judge
        finally:
            judge.pods.stop()
            scheduler.kill()
            extender.shutdown()
