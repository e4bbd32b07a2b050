"""What the controller relies on in an API server. These tests run on the in-memory one and the real one.

A subclass supplies two fixtures: `api`, the product's client, and `has_controllers`.
"""

import asyncio
from contextlib import aclosing
from datetime import datetime

import pytest

from slicewright.controller.kinds import DISRUPTION_BUDGET, JOB, SLICE, find_kind
from slicewright.kube.api import ApiError
from slicewright.kube.informers import list_kind
from slicewright.kube.kinds import EVENT, LEASE, NODE, POD
from slicewright.kube.objects import condition_of, is_terminating, node_of, uid_of
from tests.e2e import objects

PODS, BUDGETS, LEASES, JOBS = (kind.path("", "default") for kind in (POD, DISRUPTION_BUDGET, LEASE, JOB))
SLICES = SLICE.path()
DRY_RUN = {"dryRun": "All"}
OTHER_UID = "11111111-1111-4111-8111-111111111111"
_TEMPLATE = objects.template(objects.GPU, 8)


def new_pod(name="p", spec=None, **metadata):
    pod = objects.pod(name, _TEMPLATE, {"app": "a"})
    return pod | {"metadata": pod["metadata"] | metadata, "spec": pod["spec"] | (spec or {})}


def new_slice(name="s", **metadata):
    made = objects.foreign_slice(name, "4x4x4", "c0")
    return made | {"metadata": made["metadata"] | metadata}


def binding(node="n", **metadata):
    return {"metadata": {"name": "p"} | metadata, "target": {"kind": "Node", "name": node}}


def eviction(name="p", **options):
    return {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name},
        "deleteOptions": options,
    }


def version_of(obj):
    return obj["metadata"]["resourceVersion"]


async def start_pod(api, name="p", phase="Running", ready="True", **metadata):
    await api.call("POST", PODS, new_pod(name, {"nodeName": "n"}, **metadata))
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]}
    return await api.call("PATCH", f"{PODS}/{name}/status", {"status": status})


async def refused(call, status, text=""):
    with pytest.raises(ApiError) as caught:
        await call
    assert caught.value.status == status, caught.value
    assert text in str(caught.value)
    return caught.value


async def events(api, kind, since, count):
    seen = []
    async with asyncio.timeout(10), aclosing(api.watch(kind, kind.versions[0], since)) as watch:
        async for event in watch:
            if event["type"] != "BOOKMARK":
                seen.append((event["type"], event["object"]))
            if len(seen) == count:
                break
    return seen


class ApiBehaviours:
    @pytest.fixture
    def add_budget(self, api, has_controllers):
        async def add(name="b", *, healthy, needed):
            """Cover all pods with a budget, and wait until it has the disruption controller's status."""
            spec = {"minAvailable": needed, "selector": {"matchLabels": {"app": "a"}}}
            await api.call("POST", BUDGETS, {"metadata": {"name": name}, "spec": spec})
            status = {"observedGeneration": 1, "currentHealthy": healthy, "desiredHealthy": needed}
            status["disruptionsAllowed"] = max(0, healthy - needed)
            if not has_controllers:
                await api.call("PATCH", f"{BUDGETS}/{name}/status", {"status": status})
            async with asyncio.timeout(30):
                while not status.items() <= (await api.call("GET", f"{BUDGETS}/{name}"))["status"].items():
                    await asyncio.sleep(0.02)

        return add

    async def test_a_new_object_gets_its_identity_from_the_server(self, api):
        made = await api.call("POST", SLICES, new_slice(uid=OTHER_UID) | {"status": {"state": "x"}})
        assert uid_of(made) != OTHER_UID
        assert made["metadata"]["generation"] == 1
        assert datetime.strptime(made["metadata"]["creationTimestamp"], "%Y-%m-%dT%H:%M:%SZ")
        assert "status" not in made
        assert await api.call("GET", f"{SLICES}/s") == made
        await refused(api.call("POST", SLICES, new_slice()), 409, "already exists")
        await api.call("DELETE", f"{SLICES}/s")
        await refused(api.call("GET", f"{SLICES}/s"), 404, "not found")
        assert uid_of(await api.call("POST", SLICES, new_slice())) != uid_of(made)

    async def test_a_new_pod_is_pending_and_may_have_a_generated_name(self, api):
        pod = new_pod() | {"metadata": {"generateName": "p-"}, "status": {"phase": "Running"}}
        made = await api.call("POST", PODS, pod)
        assert made["status"]["phase"] == "Pending"
        assert made["metadata"]["namespace"] == "default"
        assert len(made["metadata"]["name"]) == len("p-abcde")

    @pytest.mark.parametrize(
        ("metadata", "field"),
        [
            ({"name": "Capital"}, "metadata.name"),
            ({"name": "a" * 254}, "metadata.name"),
            ({"labels": {"a": "x" * 64}}, "metadata.labels"),
            ({"labels": {"a": "default/job"}}, "metadata.labels"),
            ({"annotations": {"a": "x" * 256 * 1024}}, "metadata.annotations"),
        ],
    )
    async def test_invalid_metadata_is_refused(self, api, metadata, field):
        await refused(api.call("POST", SLICES, new_slice(**metadata)), 422, field)

    async def test_a_kind_or_version_that_is_not_installed_is_not_found(self, api):
        assert await list_kind(api, find_kind("sparkoperator.k8s.io", "SparkApplication"), None) is None
        await refused(api.call("GET", SLICE.path("v9")), 404)
        for kind in (NODE, POD, JOB, SLICE, LEASE, EVENT, DISRUPTION_BUDGET):
            assert version_of(await api.call("GET", kind.path()))

    async def test_a_merge_patch_merges_maps_and_replaces_lists(self, api):
        await api.call("POST", SLICES, new_slice(annotations={"a": "1", "b": "2"}, labels={"a": "1"}))
        metadata = {"annotations": {"a": None, "c": "3", "absent": None}, "labels": {"a": None}}
        patched = await api.call("PATCH", f"{SLICES}/s", {"metadata": metadata})
        assert patched["metadata"]["annotations"] == {"b": "2", "c": "3"}
        assert "labels" not in patched["metadata"]
        assert patched["metadata"]["generation"] == 1
        patched = await api.call("PATCH", f"{SLICES}/s", {"spec": {"partitionIds": ["c1"], "type": None}})
        assert patched["spec"] == {"topology": "4x4x4", "partitionIds": ["c1"]}
        assert patched["metadata"]["generation"] == 2
        await refused(api.call("PATCH", f"{SLICES}/absent", {"spec": {}}), 404)

    async def test_spec_and_status_are_written_apart(self, api):
        await api.call("POST", SLICES, new_slice())
        both = {"spec": {"type": "b"}, "status": {"state": "b"}, "metadata": {"labels": {"a": "b"}}}
        patched = await api.call("PATCH", f"{SLICES}/s/status", both)
        assert (patched["spec"]["type"], patched["status"]["state"]) == ("tpu7x", "b")
        assert "labels" not in patched["metadata"]
        patched = await api.call("PATCH", f"{SLICES}/s", {"spec": {"type": "c"}, "status": {"state": "c"}})
        assert (patched["spec"]["type"], patched["status"]["state"]) == ("c", "b")

    async def test_a_pods_spec_cannot_be_changed(self, api):
        await api.call("POST", PODS, new_pod())
        await refused(
            api.call("PATCH", f"{PODS}/p", {"spec": {"nodeSelector": {"a": "b"}}}), 422, "Forbidden"
        )

    @pytest.mark.parametrize(("collection", "obj"), [(PODS, new_pod("x")), (SLICES, new_slice("x"))])
    async def test_a_write_that_names_another_uid_or_version_is_refused(self, api, collection, obj):
        path, made = f"{collection}/x", await api.call("POST", collection, obj)
        newer = await api.call("PATCH", path, {"metadata": {"uid": uid_of(made), "labels": {"new": "1"}}})
        assert int(version_of(newer)) > int(version_of(made))
        await refused(api.call("PATCH", path, {"metadata": {"uid": OTHER_UID}}), 422, "metadata.uid")
        await refused(api.call("PATCH", path, {"metadata": {"resourceVersion": version_of(made)}}), 409)
        await refused(api.call("PUT", path, made), 409, "has been modified")
        replaced = newer | {"metadata": newer["metadata"] | {"uid": OTHER_UID}}
        await refused(api.call("PUT", path, replaced), 409, "UID")
        await refused(api.call("DELETE", path, {"preconditions": {"uid": OTHER_UID}}), 409, "UID")
        await refused(api.call("DELETE", path, {"preconditions": {"resourceVersion": version_of(made)}}), 409)
        assert await api.call("GET", path) == newer

    async def test_only_one_of_two_replicas_renews_a_lease(self, api):
        lease = await api.call("POST", LEASES, {"metadata": {"name": "l"}, "spec": {"holderIdentity": "a"}})
        await api.call("PUT", f"{LEASES}/l", lease | {"spec": {"holderIdentity": "b"}})
        await refused(api.call("PUT", f"{LEASES}/l", lease | {"spec": {"holderIdentity": "c"}}), 409)
        assert (await api.call("GET", f"{LEASES}/l"))["spec"] == {"holderIdentity": "b"}

    async def test_a_watch_replays_from_a_version_and_skips_writes_that_change_nothing(self, api):
        made = await api.call("POST", SLICES, new_slice(labels={"a": "1"}))
        assert await api.call("PATCH", f"{SLICES}/s", {"metadata": {"labels": {"a": "1"}}}) == made
        patched = await api.call("PATCH", f"{SLICES}/s", {"metadata": {"labels": {"a": "2"}}})
        watching = asyncio.create_task(events(api, SLICE, version_of(made), 3))
        await api.call("DELETE", f"{SLICES}/s")
        other = await api.call("POST", SLICES, new_slice("t"))
        first, (change, deleted), last = await watching
        assert (first, change, last) == (("MODIFIED", patched), "DELETED", ("ADDED", other))
        assert int(version_of(patched)) < int(version_of(deleted)) < int(version_of(other))

    async def test_a_watch_from_a_forgotten_version_is_gone(self, api):
        await refused(events(api, SLICE, "1", 1), 410)

    async def test_the_pages_of_a_list_show_one_moment_in_the_order_of_names(self, api):
        for name in "cab":
            await api.call("POST", SLICES, new_slice(name))
        first = await api.call("GET", SLICES, query={"limit": 2})
        await api.call("DELETE", f"{SLICES}/c")
        await api.call("POST", SLICES, new_slice("d"))
        last = await api.call("GET", SLICES, query={"limit": 2, "continue": first["metadata"]["continue"]})
        assert [each["metadata"]["name"] for each in first["items"] + last["items"]] == ["a", "b", "c"]
        assert version_of(first) == version_of(last)
        assert not last["metadata"].get("continue")

    async def test_a_list_can_select_by_labels(self, api):
        for name in "ab":
            await api.call("POST", PODS, new_pod(name, labels={"app": "a", "name": name}))
        listed = await api.call("GET", PODS, query={"labelSelector": "app=a,name=b"})
        assert [each["metadata"]["name"] for each in listed["items"]] == ["b"]

    async def test_a_bound_pod_terminates_until_it_is_deleted_with_no_grace(self, api):
        await start_pod(api)
        for asked, left in [(None, 30), (60, 30), (5, 5)]:
            deleted = await api.call("DELETE", f"{PODS}/p", {"gracePeriodSeconds": asked})
            assert is_terminating(deleted)
            assert deleted["metadata"]["deletionGracePeriodSeconds"] == left
        assert not condition_of(await api.call("GET", f"{PODS}/p"), "DisruptionTarget")
        await api.call("DELETE", f"{PODS}/p", {"gracePeriodSeconds": 0})
        await refused(api.call("GET", f"{PODS}/p"), 404)

    async def test_a_deletion_timestamp_is_the_end_of_the_grace_period(self, api):
        await start_pod(api)
        metadata = (await api.call("DELETE", f"{PODS}/p", {"gracePeriodSeconds": 3600}))["metadata"]
        made, due = (
            datetime.fromisoformat(metadata[f"{each}Timestamp"]) for each in ("creation", "deletion")
        )
        assert 3600 <= (due - made).total_seconds() < 3700

    @pytest.mark.parametrize("phase", [None, "Succeeded", "Failed"])
    async def test_an_unbound_or_finished_pod_is_deleted_at_once(self, api, phase):
        made = await (start_pod(api, phase=phase) if phase else api.call("POST", PODS, new_pod()))
        await api.call("DELETE", f"{PODS}/p")
        await refused(api.call("GET", f"{PODS}/p"), 404)
        seen = await events(api, POD, version_of(made), 2)
        assert [(change, is_terminating(pod)) for change, pod in seen] == [
            ("MODIFIED", True),
            ("DELETED", True),
        ]

    @pytest.mark.parametrize(("collection", "make"), [(PODS, new_pod), (SLICES, new_slice)])
    async def test_a_finalizer_keeps_a_deleted_object(self, api, collection, make):
        path = f"{collection}/x"
        await api.call("POST", collection, make("x", finalizers=["example.com/a"]))
        await api.call("DELETE", path)
        assert is_terminating(await api.call("GET", path))
        await refused(api.call("POST", collection, make("x")), 409, "already exists")
        more = {"metadata": {"finalizers": ["example.com/a", "example.com/b"]}}
        await refused(api.call("PATCH", path, more), 422, "finalizers")
        await api.call("PATCH", path, {"metadata": {"finalizers": None}})
        await refused(api.call("GET", path), 404)

    async def test_a_pod_in_its_grace_period_outlives_its_finalizers(self, api):
        await start_pod(api, finalizers=["example.com/a"])
        await api.call("DELETE", f"{PODS}/p")
        await api.call("PATCH", f"{PODS}/p", {"metadata": {"finalizers": None}})
        assert is_terminating(await api.call("GET", f"{PODS}/p"))

    async def test_a_pod_is_bound_once_and_takes_the_bindings_annotations(self, api):
        made, path = await api.call("POST", PODS, new_pod(annotations={"a": "1"})), f"{PODS}/p/binding"
        await refused(api.call("POST", path, binding(uid=OTHER_UID)), 409, "UID")
        await api.call("POST", path, binding(uid=uid_of(made), annotations={"b": "2"}))
        bound = await api.call("GET", f"{PODS}/p")
        assert (node_of(bound), bound["metadata"]["annotations"]) == ("n", {"a": "1", "b": "2"})
        assert condition_of(bound, "PodScheduled")["status"] == "True"
        for node in ("n", "m"):
            await refused(api.call("POST", path, binding(node)), 409, 'already assigned to node "n"')

    async def test_an_absent_gated_or_terminating_pod_cannot_be_bound(self, api):
        path = f"{PODS}/p/binding"
        await refused(api.call("POST", path, binding()), 404)
        await api.call("POST", PODS, new_pod("p", {"schedulingGates": [{"name": "g"}]}, finalizers=["a.b/c"]))
        await refused(api.call("POST", path, binding()), 409, "schedulingGates")
        await api.call("PATCH", f"{PODS}/p", {"spec": {"schedulingGates": None}})
        await api.call("DELETE", f"{PODS}/p")
        await refused(api.call("POST", path, binding()), 409, "being deleted")

    async def test_an_eviction_marks_the_pod_as_disrupted_and_then_deletes_it(self, api):
        made, path = await start_pod(api), f"{PODS}/p/eviction"
        await api.call("POST", path, eviction(preconditions={"uid": uid_of(made)}))
        (_, marked), (_, deleted) = await events(api, POD, version_of(made), 2)
        assert condition_of(marked, "DisruptionTarget")["reason"] == "EvictionByEvictionAPI"
        assert (is_terminating(marked), is_terminating(deleted)) == (False, True)
        await api.call("POST", path, eviction())
        assert await api.call("GET", f"{PODS}/p") == deleted

    async def test_an_eviction_spares_a_newer_pod_of_the_same_name(self, api):
        path = f"{PODS}/p/eviction"
        await refused(api.call("POST", path, eviction()), 404)
        made = await start_pod(api)
        await refused(api.call("POST", path, eviction(preconditions={"uid": OTHER_UID})), 409, "UID")
        assert await api.call("GET", f"{PODS}/p") == made

    async def test_each_eviction_spends_the_budget_and_a_dry_run_does_not(self, api, add_budget):
        for name in "pq":
            await start_pod(api, name)
        await add_budget(healthy=2, needed=1)
        for name in "pq":
            await api.call("POST", f"{PODS}/{name}/eviction", eviction(name), DRY_RUN)
        await api.call("POST", f"{PODS}/p/eviction", eviction())
        for query in (DRY_RUN, None):
            await refused(
                api.call("POST", f"{PODS}/q/eviction", eviction("q"), query), 429, "disruption budget"
            )
        assert not is_terminating(await api.call("GET", f"{PODS}/q"))

    @pytest.mark.parametrize(
        ("phase", "ready"), [("Pending", "False"), ("Failed", "False"), ("Running", "False")]
    )
    async def test_a_spent_budget_does_not_cover_a_pod_that_is_not_ready(self, api, add_budget, phase, ready):
        await start_pod(api, "healthy")
        await start_pod(api, phase=phase, ready=ready)
        await add_budget(healthy=1, needed=1)
        await api.call("POST", f"{PODS}/p/eviction", eviction())
        await refused(api.call("POST", f"{PODS}/healthy/eviction", eviction("healthy")), 429)

    async def test_a_broken_budget_covers_even_a_running_pod_that_is_not_ready(self, api, add_budget):
        await start_pod(api, ready="False")
        await add_budget(healthy=0, needed=1)
        await refused(api.call("POST", f"{PODS}/p/eviction", eviction()), 429, "disruption budget")

    async def test_a_pod_under_two_budgets_cannot_be_evicted(self, api, add_budget):
        await start_pod(api)
        for name in "ab":
            await add_budget(name, healthy=1, needed=0)
        await refused(api.call("POST", f"{PODS}/p/eviction", eviction()), 500, "more than one")

    async def test_a_dry_run_is_checked_and_changes_nothing(self, api):
        pod, made = await start_pod(api), await api.call("POST", SLICES, new_slice())
        answer = await api.call("PATCH", f"{SLICES}/s", {"spec": {"type": "b"}}, DRY_RUN)
        assert (answer["spec"]["type"], version_of(answer)) == ("b", version_of(made))
        await refused(api.call("PATCH", f"{SLICES}/s", {"metadata": {"uid": OTHER_UID}}, DRY_RUN), 422)
        await api.call("DELETE", f"{SLICES}/s", None, DRY_RUN)
        await api.call("POST", SLICES, new_slice("t"), DRY_RUN)
        await api.call("POST", f"{PODS}/p/eviction", eviction(), DRY_RUN)
        await api.call("POST", f"{PODS}/p/eviction", eviction(dryRun=["All"]))
        assert (await api.call("GET", SLICES))["items"] == [made]
        assert await api.call("GET", f"{PODS}/p") == pod
