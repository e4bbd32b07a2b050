"""The per-pod verbs: every pod of a gang is answered from one plan."""

from itertools import permutations

import pytest

from slicewright.model import InputError
from slicewright.runtime import NotFoundError, PodVerbs
from tests.builders import RACK, job, node, rack, running
from tests.runtime.harness import batch_job, engine_with, group_pod, keys, read


def with_gang(clock, *entities, size=2, present=None, **fields):
    engine = engine_with(clock, *entities)
    engine.sync(read(*(group_pod("g", size, rank, **fields) for rank in range(present or size))))
    return engine, PodVerbs(engine)


async def test_each_pod_gets_the_node_of_its_rank_in_any_order(clock):
    engine, verbs = with_gang(clock, rack("r", 3))
    second, first = await verbs.answer("default/g-1"), await verbs.answer("default/g-0")
    [hold] = engine.cluster.holds.values()
    assert (first.node, second.node) == hold.outcome.placement.pod_sets[0].nodes
    assert first.filter(["r1", "r2", "r3"]) == [first.node]
    assert first.scores([first.node, second.node]) == {first.node: 10, second.node: 0}
    assert first.filter([second.node]) == []
    assert "not on offer" in first.refusal([second.node])


async def test_a_gang_is_audited_once_and_indexed_only_for_its_first_and_last_binding(clock, monkeypatch):
    engine, verbs = with_gang(clock, rack("r", 4), size=4)
    audits, indexed, apply = [], [], engine.scheduler.apply
    monkeypatch.setattr("slicewright.runtime.engine.audit", lambda *arguments: audits.append(arguments))
    monkeypatch.setattr(engine.scheduler, "apply", lambda changes: indexed.extend(changes) or apply(changes))
    nodes, changes = [(await verbs.answer(f"default/g-{rank}")).node for rank in range(4)], []
    for rank, name in enumerate(nodes):
        indexed.clear()
        engine.sync(read(group_pod("g", 4, rank, name)))
        changes.append(bool(indexed))
    assert (len(audits), changes) == (1, [True, False, False, True])
    assert engine.workload("default/g").admission.assignments[0].nodes == tuple(nodes)
    assert not engine.hold_store.records


async def test_pods_that_are_alike_get_nodes_that_meet_their_spread_in_any_order(clock):
    engine, members = engine_with(clock, rack("a"), rack("b")), [group_pod("g", 4, rank) for rank in range(4)]
    selector = {"matchLabels": {"kueue.x-k8s.io/pod-group-name": "g"}}
    spread = {
        "topologyKey": RACK,
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": selector,
    }
    for each in members:
        each["spec"]["topologySpreadConstraints"] = [spread]
    for order in permutations(range(4)):
        engine.sync(read(*members))
        verbs = PodVerbs(engine)
        answers = [await verbs.answer(f"default/g-{rank}") for rank in order]
        assert not any(each.reason for each in answers)
        assert answers[0].node[0] != answers[1].node[0] and len({each.node for each in answers}) == 4
        assert await verbs.answer(f"default/g-{order[0]}") == answers[0]
        engine.release("default/g")


async def test_a_pod_waits_if_its_arrival_would_pin_another_to_the_wrong_rack(clock):
    engine = engine_with(clock, rack("a", 1), rack("b", 1))
    first, other = group_pod("g", 2, 0, gpus=7), group_pod("g", 2, 1)
    term = {"topologyKey": RACK, "labelSelector": {"matchLabels": {"kueue.x-k8s.io/pod-group-name": "g"}}}
    first["spec"]["affinity"] = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    engine.sync(read(first, other))
    verbs = PodVerbs(engine)
    assert "scheduled first" in (await verbs.answer("default/g-1")).reason
    assert not (await verbs.answer("default/g-0")).reason
    assert not (await verbs.answer("default/g-1")).reason


async def test_an_incomplete_gang_holds_nothing(clock):
    engine, verbs = with_gang(clock, rack("r"), present=1)
    assert "all its pods" in (await verbs.answer("default/g-0")).reason
    assert not engine.cluster.holds


async def test_a_gang_that_does_not_fit_is_refused_whole_in_words_that_do_not_change(clock):
    _, verbs = with_gang(clock, node("n"))
    first = await verbs.answer("default/g-0")
    clock.time += 7
    assert first == await verbs.answer("default/g-1")
    assert first.filter(["n"]) == []


async def test_no_pod_starts_while_any_victim_remains(clock):
    old = running(job("old"), ["r1"])
    engine, verbs = with_gang(clock, rack("r"), old, priority=9)
    for name in ("default/g-0", "default/g-1"):
        answer = await verbs.answer(name)
        assert ([each.workload for each in answer.victims], answer.filter(["r1", "r2"])) == ([old.name], [])
    engine.sync(deletions=keys(old))
    assert (await verbs.answer("default/g-0")).filter(["r1", "r2"]) == ["r1"]


async def test_a_gang_that_is_partly_bound_keeps_the_rest_of_its_nodes(clock):
    engine, verbs = with_gang(clock, rack("r"))
    first = await verbs.answer("default/g-0")
    engine.sync(read(group_pod("g", 2, 0, node=first.node)))
    assert (await engine.reserve(job("rival"))).expires_at is None
    second = await verbs.answer("default/g-1")
    assert {first.node, *second.filter(["r1", "r2"])} == {"r1", "r2"}
    engine.sync(read(group_pod("g", 2, 1, node=second.node)))
    assert not engine.hold_store.records


async def test_pods_that_keep_asking_keep_the_hold_alive(clock):
    engine, verbs = with_gang(clock, rack("r"))
    for _ in range(4):
        await verbs.answer("default/g-0")
        clock.time += 40
    assert engine.hold_store.expired_count == 0


async def test_a_pod_that_was_never_synced_is_answered_and_forgotten(clock):
    engine, verbs = with_gang(clock, rack("r"), present=1)
    [pod] = read(group_pod("g", 2, 1))
    assert (await verbs.answer(pod)).node == "r2"
    assert engine.catalog.get(pod.key) is None


async def test_without_reserving_only_existing_holds_answer(clock):
    engine, _ = with_gang(clock, rack("r"))
    assert "no plan yet" in (await PodVerbs(engine, reserve=False).answer("default/g-0")).reason


async def test_what_is_not_a_known_pod_is_refused(clock):
    _, verbs = with_gang(clock, rack("r"))
    with pytest.raises(NotFoundError, match="default/nobody"):
        await verbs.answer("default/nobody")
    with pytest.raises(InputError, match="send one Pod"):
        await verbs.answer(*read(batch_job("a")))
