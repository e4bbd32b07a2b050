"""What the verbs of the in-memory API server do to objects: create, update, delete, bind and evict."""

from itertools import count

from slicewright.kube.kinds import NODE, POD
from slicewright.kube.objects import condition_of, has_ended, is_terminating, node_of, phase_of
from tests.testbed.api_rules import refusal, selects, validate
from tests.testbed.clock import timestamp

_SET_BY_SERVER = ("creationTimestamp", "generation", "deletionTimestamp", "deletionGracePeriodSeconds")
_OMITTED_IF_EMPTY = ("labels", "annotations", "finalizers", "ownerReferences", "namespace")
_WITHOUT_GENERATION = (NODE.name, "Namespace", "Lease", "Secret", "Event", "LimitRange")
_DEFAULT_GRACE_SECONDS = 30
_BUDGET_REFUSAL = "Cannot evict pod as it would violate the pod's disruption budget."


class Verbs:
    """The writes. Each raises ApiError as the API server would, and changes nothing on a dry run."""

    def __init__(self, store, admit, budget_kind):
        self._store, self._admit, self._budget_kind = store, admit, budget_kind
        self._serials = count(1)

    def read(self, kind, namespace, name):
        if (obj := self._store.objects[kind].get((namespace, name))) is None:
            raise refusal(404, f'{kind} "{name}" not found')
        return obj

    def create(self, kind, obj, dry_run=False):
        serial = next(self._serials)
        metadata = {key: value for key, value in obj["metadata"].items() if key not in _SET_BY_SERVER}
        metadata |= {"uid": f"00000000-0000-4000-8000-{serial:012x}", "creationTimestamp": timestamp()}
        if "name" not in metadata and "generateName" in metadata:
            metadata["name"] = f"{metadata['generateName'][:58]}{serial:05x}"
        if kind.name not in _WITHOUT_GENERATION:
            metadata["generation"] = 1
        obj = obj | {"metadata": _tidied(metadata)}
        if kind == POD and "status" not in obj:
            obj["status"] = {"phase": "Pending"}
        validate(obj, None)
        self._ask_webhooks(obj, None)
        if (metadata.get("namespace", ""), metadata["name"]) in self._store.objects[kind]:
            raise refusal(409, f'{kind} "{metadata["name"]}" already exists')
        return obj if dry_run else self._store.write(kind, obj)

    def update(self, kind, new, old, dry_run=False):
        was = old["metadata"]
        if new["metadata"].get("resourceVersion", was["resourceVersion"]) != was["resourceVersion"]:
            cause = (
                "the object has been modified; please apply your changes to the latest version and try again"
            )
            raise _conflict(kind, old, cause)
        kept = {key: was[key] for key in (*_SET_BY_SERVER, "resourceVersion") if key in was}
        metadata = _tidied({"uid": was["uid"]} | new["metadata"] | kept)
        if "generation" in was and new.get("spec") != old.get("spec"):
            metadata["generation"] += 1
        new = new | {"apiVersion": old["apiVersion"], "kind": old["kind"], "metadata": metadata}
        validate(new, old)
        self._ask_webhooks(new, old)
        if dry_run or new == old:
            return new
        if metadata.get("deletionGracePeriodSeconds") == 0 and "finalizers" not in metadata:
            return self._store.write(kind, old, remove=True)
        return self._store.write(kind, new)

    def delete(self, kind, obj, options, dry_run=False):
        _check_preconditions(kind, obj, options)
        if dry_run:
            return obj
        metadata = obj["metadata"]
        grace = _grace_seconds(obj, options.get("gracePeriodSeconds")) if kind == POD else 0
        if grace < metadata.get("deletionGracePeriodSeconds", grace + 1):
            marks = {"deletionTimestamp": timestamp(grace), "deletionGracePeriodSeconds": grace}
            if "generation" in metadata and not is_terminating(obj):
                marks["generation"] = metadata["generation"] + 1
            is_kept = grace or "finalizers" in metadata
            # A watch shows a pod as terminating even if it goes at once.
            with self._store.one_request():
                if is_kept or kind == POD:
                    obj = self._store.write(kind, obj | {"metadata": metadata | marks})
                if not is_kept:
                    obj = self._store.write(kind, obj, remove=True)
        return obj

    def bind(self, pod, binding, dry_run=False):
        self._ask_webhooks(binding, pod)
        asked, name = binding["metadata"], pod["metadata"]["name"]
        if asked.get("uid", pod["metadata"]["uid"]) != pod["metadata"]["uid"]:
            raise _conflict(POD, pod, _other_uid(asked["uid"], pod))
        if is_terminating(pod):
            raise _conflict("pods/binding", pod, f"pod {name} is being deleted, cannot be assigned to a host")
        if node := node_of(pod):
            raise _conflict("pods/binding", pod, f'pod {name} is already assigned to node "{node}"')
        if pod["spec"].get("schedulingGates"):
            raise _conflict("pods/binding", pod, f"pod {name} has non-empty .spec.schedulingGates")
        if dry_run:
            return pod
        annotations = pod["metadata"].get("annotations", {}) | (asked.get("annotations") or {})
        bound = _with_condition(pod, {"type": "PodScheduled", "status": "True"}) | {
            "metadata": _tidied(pod["metadata"] | {"annotations": annotations}),
            "spec": pod["spec"] | {"nodeName": binding["target"]["name"]},
        }
        return self._store.write(POD, bound)

    def evict(self, pod, eviction, dry_run=False):
        self._ask_webhooks(eviction, pod)
        options = eviction.get("deleteOptions") or {}
        dry_run = dry_run or bool(options.get("dryRun"))
        with self._store.one_request():
            if not (has_ended(pod) or is_terminating(pod) or phase_of(pod) == "Pending"):
                self._charge_budget(pod, dry_run)
            _check_preconditions(POD, pod, options)
            if not dry_run and condition_of(pod, "DisruptionTarget").get("status") != "True":
                condition = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
                pod = self._store.write(POD, _with_condition(pod, condition))
            return self.delete(POD, pod, {"gracePeriodSeconds": options.get("gracePeriodSeconds")}, dry_run)

    def _charge_budget(self, pod, dry_run):
        budgets = [
            budget
            for (namespace, _), budget in self._store.objects[self._budget_kind].items()
            if namespace == pod["metadata"]["namespace"] and selects(budget["spec"].get("selector"), pod)
        ]
        if not budgets:
            return
        if len(budgets) > 1:
            message = (
                "This pod has more than one PodDisruptionBudget, which the eviction subresource does not"
            )
            raise refusal(500, f"{message} support.")
        [budget] = budgets
        status = budget.get("status", {})
        if condition_of(pod, "Ready").get("status") != "True" and (
            budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
            or status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
        ):
            return
        if status.get("observedGeneration", 0) < budget["metadata"]["generation"]:
            raise refusal(429, _BUDGET_REFUSAL, retry_after=10)
        if not status.get("disruptionsAllowed"):
            raise refusal(429, _BUDGET_REFUSAL)
        if not dry_run:
            disrupted = status.get("disruptedPods", {}) | {pod["metadata"]["name"]: timestamp()}
            spent = {"disruptionsAllowed": status["disruptionsAllowed"] - 1, "disruptedPods": disrupted}
            self._store.write(self._budget_kind, budget | {"status": status | spent})

    def _ask_webhooks(self, new, old):
        for webhook in self._admit():
            webhook(new, old)


def _tidied(metadata):
    return {key: value for key, value in metadata.items() if value or key not in _OMITTED_IF_EMPTY}


def _with_condition(pod, condition):
    status = pod.get("status", {})
    others = [each for each in status.get("conditions", ()) if each["type"] != condition["type"]]
    return pod | {
        "status": status | {"conditions": [*others, condition | {"lastTransitionTime": timestamp()}]}
    }


def _grace_seconds(pod, asked):
    if not node_of(pod) or has_ended(pod):
        return 0
    return (
        pod["spec"].get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS) if asked is None else asked
    )


def _check_preconditions(kind, obj, options):
    wanted = options.get("preconditions") or {}
    for field, name in (("uid", "UID"), ("resourceVersion", "ResourceVersion")):
        if (found := obj["metadata"][field]) != wanted.get(field, found):
            cause = f"the {name} in the precondition ({wanted[field]}) does not match the {name} in record"
            raise _conflict(kind, obj, f"{cause} ({found}). The object might have been deleted and recreated")


def check_uid(kind, new, old):
    """Raise a 409 if a replacement names another object's UID."""
    if (uid := new["metadata"].get("uid")) and uid != old["metadata"]["uid"]:
        raise _conflict(kind, old, _other_uid(uid, old))


def _other_uid(uid, obj):
    return f"Precondition failed: UID in precondition: {uid}, UID in object meta: {obj['metadata']['uid']}"


def _conflict(kind, obj, cause):
    return refusal(409, f'Operation cannot be fulfilled on {kind} "{obj["metadata"]["name"]}": {cause}')
