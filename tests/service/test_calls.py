"""Every call, through the typed client and a real server."""

import copy
import json

import pytest
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from slicewright import manifests, wire
from slicewright.advice.results import Lever
from slicewright.core.scheduler import Scheduler
from slicewright.model import (
    Fit,
    Hold,
    Invalid,
    Method,
    Placement,
    PodSetPlacement,
    Policy,
    Preempt,
    Protection,
    Shape,
    Tier,
    Victim,
    VictimReason,
    Wait,
)
from slicewright.service import calls
from slicewright.v1 import scheduler_pb2 as pb
from tests.builders import (
    GPU,
    NOW,
    block,
    flatten,
    hosts,
    job,
    node,
    nodes_of,
    pods,
    queue,
    rack,
    running,
    tpu_job,
    victims_of,
)
from tests.runtime.harness import batch_job, documents, group_pod, read
from tests.service.harness import refused

FLEET = flatten(block(cubes=3), running(tpu_job("old", "4x4x8"), hosts("b0c0") + hosts("b0c1")))


def test_the_service_decides_as_the_library_does_and_changes_nothing(start):
    service = start(FLEET)
    before = service.state()
    asked = [
        tpu_job("fits", "2x2x4", queued_at=1),
        tpu_job("preempts", "4x4x12", priority=5, queued_at=1),
        tpu_job("waits", "4x4x8", queued_at=1),
    ]
    for each in (True, False):
        plan = service.client.plan(asked, each=each)
        expected = Scheduler(Policy(), FLEET).plan(asked, NOW, each=each)
        assert {one.workload: one for one in plan.decisions} == {one.workload: one for one in expected}
        assert (plan.epoch, plan.revision) == (service.server.engine.epoch, before[0])
    assert service.state() == before


def test_now_sets_the_lost_work(start):
    [decision] = start(FLEET).client.plan(tpu_job("a", "4x4x12", priority=5), now=NOW + 100).decisions
    assert decision.outcome.victims[0].lost_accelerator_seconds == 128 * (3600 + 100 + 60)


def test_other_objects_in_a_plan_apply_to_that_call_only(start):
    service = start(node("n"))
    before = service.state()
    [with_more] = service.client.plan(manifests=[batch_job("a", 2), *documents(node("m"))]).decisions
    [without] = service.client.plan(manifests=batch_job("a", 2)).decisions
    assert (sorted(nodes_of(with_more)), type(without.outcome)) == (["m", "n"], Wait)
    assert service.state() == before


def test_a_plan_is_about_those_named_or_else_all_that_are_pending(start):
    client = start(rack("r"), job("a"), job("b", priority=1)).client
    assert [each.workload for each in client.plan().decisions] == ["default/b", "default/a"]
    assert [each.workload for each in client.plan("a").decisions] == ["default/a"]


def test_one_invalid_workload_does_not_stop_the_others(start):
    request = pb.PlanRequest(workloads=[{"name": "bad"}, wire.workload_message(job("good"))])
    decisions = map(wire.read_decision, start(node("n")).stub.Plan(request).decisions)
    assert {each.workload: type(each.outcome) for each in decisions} == {
        "default/bad": Invalid,
        "default/good": Fit,
    }


def test_a_stream_is_answered_in_order(start):
    requests = (pb.PlanRequest(workloads=[wire.workload_message(job(name))]) for name in "abc")
    replies = start(node("n")).stub.PlanStream(requests)
    assert [each.decisions[0].workload for each in replies] == ["default/a", "default/b", "default/c"]


def test_a_scheduler_reserves_evicts_commits_and_releases(start):
    old = running(job("old"), ["n"])
    client = start(node("n"), old).client
    held = client.reserve(job("new", priority=5), ttl=2.5)
    assert (victims_of(held.decision), held.expires_at) == ({"old"}, NOW + 2.5)
    with refused("FAILED_PRECONDITION", "default/old"):
        client.commit("new", held.epoch)
    synced = client.sync(deletions=documents(old))
    assert held.revision < synced.revision < client.commit("new", held.epoch).revision
    assert isinstance(client.plan(job("next")).decisions[0].outcome, Wait)
    assert client.release("new")
    assert nodes_of(client.plan(job("next")).decisions[0]) == ["n"]


def test_a_manifest_can_be_reserved_and_reserved_again(start):
    client = start(rack("r")).client
    first = client.reserve(manifests=batch_job("a"))
    assert client.reserve(manifests=batch_job("a")) == first
    client.commit("a")
    assert client.reserve(manifests=batch_job("a")).committed


def test_in_one_stream_the_later_message_wins(start):
    service = start(node("dropped"))
    first, second = (json.dumps(each) for each in documents(node("a"), node("b")))
    requests = [
        pb.SyncRequest(manifests=[first, second]),
        pb.SyncRequest(deletions=[{"kind": "Node", "name": "a"}, {"kind": "Node", "name": "b"}]),
        pb.SyncRequest(manifests=[second], replace=True),
    ]
    service.stub.Sync(iter(requests))
    assert list(service.server.engine.cluster.nodes) == ["b"]


def test_a_sync_that_changes_nothing_keeps_the_revision(start):
    client = start(FLEET).client
    assert client.ping().revision == client.sync(documents(FLEET), replace=True).revision


def test_the_pod_verbs(start):
    old = running(job("old"), ["r1"])
    client = start(rack("r"), old).client
    gang = [group_pod("g", 2, rank, priority=9) for rank in range(2)]
    client.sync(gang)
    assert "victims" in client.filter("g-0", ["r1", "r2"]).reason
    preempting = client.preempt(gang[1])
    assert (preempting.node, [each.workload for each in preempting.victims]) == ("r2", [old.name])
    assert "not on offer" in client.preempt("g-1", ["r1"]).reason
    client.sync(deletions=documents(old))
    assert client.filter("g-0", ["r1", "r2"]).nodes == ["r1"]
    assert client.prioritize("g-1", ["r1", "r2"]) == {"r1": 0, "r2": 10}


@pytest.mark.parametrize("spell", [json.dumps, yaml.safe_dump, lambda pod: json.dumps(pod | {"kind": ""})])
def test_a_pod_comes_as_json_or_yaml_or_as_go_marshals_it(start, spell):
    request = pb.PodRequest(manifest=spell(group_pod("g", 1, 0)), nodes=["n", "m"])
    assert start(node("n")).stub.Filter(request).nodes == ["n"]


def test_a_snapshot_in_many_parts_gives_the_same_decisions(start, monkeypatch, tmp_path):
    monkeypatch.setattr(calls, "_SNAPSHOT_PART_BYTES", 5000)
    client = start(FLEET, tpu_job("pending", "2x4x4")).client
    client.reserve(tpu_job("held", "2x2x4"))
    client.reserve(tpu_job("committed", "2x2x2"))
    client.commit("committed")
    (tmp_path / "snapshot.yaml").write_text("\n---\n".join(client.snapshot().manifests))
    offline = Scheduler(Policy(), manifests.load([str(tmp_path / "snapshot.yaml")]).entities)
    for asked in (tpu_job("a", "2x2x1"), tpu_job("b", "4x4x4", priority=9)):
        assert client.plan(asked).decisions == [offline.decide(asked, NOW)]


def test_a_snapshot_carries_its_holds_to_another_server(start):
    first, second = start(node("n"), running(job("old"), ["n"])).client, start().client
    held = first.reserve(job("new", priority=5)).decision
    second.sync(first.snapshot().manifests, replace=True)
    kept = second.reserve("new").decision
    assert (kept.outcome, kept.proof.method) == (held.outcome, Method.HOLD)


@pytest.mark.parametrize("forged", [batch_job("mine"), group_pod("mine", 1, 0)], ids=["Job", "Pod"])
def test_a_hold_that_a_user_wrote_evicts_nobody(start, forged):
    client = start(node("n"), running(job("vip", priority=9), ["n"])).client
    [mine] = manifests.Catalog().update(read(forged)).changes
    victim = Victim("default/vip", VictimReason.IN_CLUSTER_QUEUE, 0, Tier(Protection.OWN_QUEUE, 9))
    placement = Placement((PodSetPlacement(mine.pod_sets[0].name, ("n",)),))
    hold = manifests.encode_hold(Hold(mine, Preempt(placement, (victim,)), NOW + 60))
    forged = copy.deepcopy(forged)
    forged["metadata"].setdefault("annotations", {})[manifests.HOLD_ANNOTATION] = hold
    assert Hold in map(type, manifests.Catalog().update(read(forged)).changes)
    assert isinstance(client.plan(manifests=forged).decisions[0].outcome, Wait)
    client.sync(forged)
    assert isinstance(client.reserve("mine").decision.outcome, Wait)


def test_the_snapshot_of_nothing_still_names_its_epoch(start):
    snapshot = start().client.snapshot()
    assert (bool(snapshot.epoch), snapshot.manifests) == (True, [])


def test_advice_changes_nothing(start):
    gang = running(job("gang", pods(2), queue="team"), ["r1", "r2"])
    service = start(rack("r", 3), queue("team", {GPU: 16}), gang)
    client, before = service.client, service.state()

    explained = client.explain(job("more", queue="team"))
    adjustments = [each for remedy in explained.advice.remedies for each in remedy.adjustments]
    assert (Lever.QUOTA, 24) in [(each.lever, each.needed) for each in adjustments]
    assert explained.revision == before[0]

    for what_if in ({"failed_nodes": ["r2"]}, {"manifests": documents(node("r2", ready=False))}):
        [replacement] = client.repair("gang", **what_if).advice.replacements
        assert (replacement.old_node, replacement.new_node) == ("r2", "r3")
    with refused("INVALID_ARGUMENT", "nowhere"):
        client.repair("gang", failed_nodes=["nowhere"])
    assert service.state() == before


def test_defragment_moves_nothing_itself(start):
    spread = [running(tpu_job(f"small{n}", "2x2x1"), hosts(f"b0c{n}", count=1)) for n in range(2)]
    service = start(block(cubes=2), spread)
    before = service.state()
    moved = service.client.defragment(Shape(4, 4, 4)).advice
    assert (len(moved.moves), moved.optimal) == (1, True)
    assert service.state() == before


@pytest.mark.parametrize("name", ["", "slicewright.v1.Scheduler"])
def test_health(start, name):
    reply = health_pb2_grpc.HealthStub(start().channel).Check(health_pb2.HealthCheckRequest(service=name))
    assert reply.status == reply.SERVING


def test_reflection_describes_the_service(start):
    database = ProtoReflectionDescriptorDatabase(start().channel)
    assert {"slicewright.v1.Scheduler", "grpc.health.v1.Health"} <= set(database.get_services())
    [service] = database.FindFileContainingSymbol("slicewright.v1.Scheduler").service
    assert {"Sync", "Plan", "Reserve", "GetSnapshot"} <= {method.name for method in service.method}
    messages = database.FindFileContainingSymbol("slicewright.v1.Placement").message_type
    assert "podSets" in {field.json_name for message in messages for field in message.field}
