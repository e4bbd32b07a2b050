"""The rules between pods, in typed messages to a real server and in its snapshots."""

from msgspec.structs import replace

from slicewright.model import (
    HostPort,
    Invalid,
    Layer,
    Namespace,
    Node,
    Occupant,
    PodAffinityTerm,
    PodInfo,
    PodSet,
    Requirement,
    SpreadConstraint,
    Wait,
)
from slicewright.v1 import scheduler_pb2 as pb
from tests.builders import GPU, job, nodes_of, running, victims_of
from tests.runtime.harness import documents

ZONE = "zone"
NODES = [Node(name, {ZONE: name[0]}, {GPU: 8}) for name in ("a0", "a1", "b0", "b1")]
WEB, IS_WEB = (("app", "web"),), (Requirement("app", "In", ("web",)),)
SPREAD = PodInfo(WEB, spread=(SpreadConstraint(ZONE, 1, IS_WEB),))


def gang(name, count, *pods, exclusive=None, **fields):
    return job(
        name, PodSet("main", count, ((GPU, 1),), pods=pods, exclusive=exclusive), queued_at=1, **fields
    )


def zones_of(decision):
    return [node[0] for node in nodes_of(decision)]


def zones_in_bind_order(decision):
    return [zones_of(decision)[rank] for _, rank in decision.outcome.placement.bind_order]


def test_each_rule_of_a_typed_workload_is_kept(start):
    database = Occupant("data/db", "b1", pod=PodInfo((("app", "db"),), host_ports=(HostPort(80),)))
    client = start(NODES, database, Namespace("data", {"tier": "gold"})).client
    by_database = PodAffinityTerm(
        ZONE, (Requirement("app", "In", ("db",)),), (), (Requirement("tier", "Exists"),)
    )
    asked = [
        gang("near", 1, PodInfo(affinity=(by_database,), host_ports=(HostPort(80),))),
        gang("apart", 2, PodInfo(WEB, anti_affinity=(PodAffinityTerm(ZONE, IS_WEB),))),
        gang(
            "volume",
            2,
            PodInfo(),
            PodInfo(node_selectors=(((Requirement("metadata.name", "In", ("a1",)),),),)),
        ),
        gang("exclusive", 4, exclusive=Layer(ZONE, 2)),
        gang("spread", 4, SPREAD),
    ]
    found = {each.workload.removeprefix("default/"): each for each in client.plan(asked, each=True).decisions}
    assert list(nodes_of(found["near"])) == ["b0"]
    assert sorted(zones_of(found["apart"])) == ["a", "b"]
    assert nodes_of(found["volume"])[1] == "a1"
    assert "".join(zones_of(found["exclusive"])) in ("aabb", "bbaa")
    assert "".join(zones_in_bind_order(found["spread"])) in ("abab", "abba", "baab", "baba")


def test_a_malformed_selector_fails_only_its_own_workload(start):
    term = PodAffinityTerm(ZONE, (Requirement("app", "In"),))
    asked = [gang("bad", 1, PodInfo(affinity=(term,))), gang("good", 1)]
    found = {each.workload: each for each in start(NODES).client.plan(asked).decisions}
    assert found["default/bad"].outcome == Invalid(
        "pod set main: pods[0].affinity[0].label_selector.match_expressions[0].values: "
        "In needs at least one value"
    )
    assert len(nodes_of(found["default/good"])) == 1


def test_a_held_and_then_committed_pod_keeps_others_away(start):
    client = start(NODES).client
    held = client.reserve(gang("shy", 1, PodInfo(anti_affinity=(PodAffinityTerm(ZONE, IS_WEB),))))
    web = gang("web", 2, PodInfo(WEB))
    assert set(zones_of(client.plan(web).decisions[0])).isdisjoint(zones_of(held.decision))
    client.commit("default/shy", held.epoch)
    assert set(zones_of(client.plan(web).decisions[0])).isdisjoint(zones_of(held.decision))


def test_a_snapshot_decides_as_the_service_does(start):
    shy = PodInfo(anti_affinity=(PodAffinityTerm(ZONE, IS_WEB),))
    ranks = running(gang("ranks", 2, PodInfo(), shy), ["a0", "b0"])
    first = start(NODES, ranks, Occupant("default/agent", "a1", pod=shy))
    other = (Requirement("app", "In", ("other",)),)
    spread = gang("held", 4, PodInfo((("app", "other"),), spread=(SpreadConstraint(ZONE, 1, other),)))
    held = first.client.reserve(spread).decision
    second = start()
    second.stub.Sync(iter([pb.SyncRequest(manifests=first.client.snapshot().manifests, replace=True)]))

    web = gang("web", 1, PodInfo(WEB))
    asked = [web, replace(web, name="default/urgent", priority=9), spread]
    decisions = second.client.plan(asked, each=True).decisions
    assert decisions == first.client.plan(asked, each=True).decisions
    found = {each.workload: each for each in decisions}
    assert isinstance(found["default/web"].outcome, Wait)
    assert (zones_of(found["default/urgent"]), len(victims_of(found["default/urgent"]))) == (["b"], 1)
    assert found["default/held"].outcome.placement.bind_order == held.outcome.placement.bind_order != ()


def test_reserving_again_with_a_new_rule_does_not_return_nodes_that_break_it(start):
    client = start(NODES).client
    assert len(set(zones_of(client.reserve(gang("web", 2, PodInfo(WEB))).decision))) == 1
    apart = gang("web", 2, PodInfo(WEB, anti_affinity=(PodAffinityTerm(ZONE, IS_WEB),)))
    assert sorted(zones_of(client.reserve(apart).decision)) == ["a", "b"]


def test_a_hold_made_without_labels_outlives_a_sync_that_shows_them(start):
    client = start(NODES).client
    held = client.reserve(gang("web", 2))
    client.sync(documents(gang("web", 2, PodInfo(WEB))))
    assert client.reserve("default/web").expires_at == held.expires_at
    client.commit("default/web", held.epoch)
