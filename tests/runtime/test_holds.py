"""Reserve, Commit and Release, and what Sync and time do to a hold."""

import pytest
from msgspec.structs import replace

from slicewright.manifests import key_of
from slicewright.model import AuditError, Decision, Fit, InputError, LimitError, Preempt, Wait
from slicewright.runtime import ConflictError, PreconditionError, hold_store
from tests.builders import (
    GPU,
    block,
    hosts,
    job,
    node,
    nodes_of,
    pods,
    queue,
    rack,
    running,
    slice_on,
    tpu_job,
    victims_of,
)
from tests.runtime.harness import batch_job, engine_with, keys, objects, read

A, B = job("a"), job("b")


async def outcome(engine, workload):
    return type((await engine.plan([workload])).decisions[0].outcome)


async def test_a_hold_keeps_its_node_until_it_expires(clock):
    engine = engine_with(clock, node("n"))
    assert (await engine.reserve(A, ttl=10)).expires_at == clock.time + 10
    clock.time += 9.9
    assert await outcome(engine, B) is Wait
    clock.time += 0.1
    assert await outcome(engine, B) is Fit
    with pytest.raises(PreconditionError, match="no hold"):
        engine.commit(A.name)


async def test_a_hold_keeps_its_quota(clock):
    engine = engine_with(clock, rack("r"), queue("team", {GPU: 8}))
    await engine.reserve(job("a", queue="team"))
    assert await outcome(engine, job("b", queue="team")) is Wait


async def test_reserving_again_changes_nothing_unless_it_renews(clock):
    engine = engine_with(clock, rack("r"))
    first, revision = await engine.reserve(A, ttl=10), engine.revision
    clock.time += 5
    assert (await engine.reserve(A, ttl=10), engine.revision) == (first, revision)
    assert (await engine.reserve(A, ttl=10, renew=True)).expires_at == first.expires_at + 5
    clock.time += 9
    engine.commit(A.name)


async def test_another_request_under_a_held_name_is_refused(clock):
    engine = engine_with(clock, rack("r"))
    await engine.reserve(replace(A, uid="1"))
    for other in (job("a", pods(2)), replace(A, uid="2")):
        with pytest.raises(ConflictError):
            await engine.reserve(other)


ELSEWHERE = running(job("old"), ["m"])
RESTARTS = {
    "requeued, then started": [[job("old")], [node("m"), ELSEWHERE]],
    "moved in one Sync": [[node("m"), ELSEWHERE]],
}


@pytest.mark.parametrize("syncs", RESTARTS.values(), ids=RESTARTS)
async def test_a_victim_that_starts_again_elsewhere_is_no_victim(clock, syncs):
    engine, urgent = engine_with(clock, node("n"), running(job("old"), ["n"])), job("a", priority=5)
    await engine.reserve(urgent)
    for entities in syncs:
        engine.sync(objects(entities))
    again = (await engine.reserve(urgent)).decision
    assert (type(again.outcome), nodes_of(again)) == (Fit, ["n"])
    engine.commit(urgent.name)


async def test_a_committed_victim_that_is_released_and_starts_again_is_no_victim(clock):
    engine, urgent = engine_with(clock, node("n")), job("a", priority=5)
    await engine.reserve(B)
    engine.commit(B.name)
    engine.sync(objects(B))
    assert victims_of((await engine.reserve(urgent)).decision) == {"b"}
    engine.sync(objects(replace(B, queued_at=7)))
    with pytest.raises(PreconditionError, match="default/b"):
        engine.commit(urgent.name)
    engine.release(B.name)
    engine.sync(objects(node("m")))
    assert nodes_of((await engine.reserve(B)).decision) == ["m"]
    engine.commit(B.name)
    engine.commit(urgent.name)


async def test_a_victim_is_awaited_while_its_foreign_slice_remains(clock):
    old = running(tpu_job("old", "4x4x4"), hosts("b0c0"))
    theirs = slice_on("theirs", "4x4x4", hosts("b0c0"), owner="old", ours=False)
    engine, urgent = engine_with(clock, block(cubes=1), old, theirs), tpu_job("a", "4x4x4", priority=5)
    placement = (await engine.reserve(urgent)).decision.outcome.placement
    engine.sync(deletions=keys(old))
    assert (await engine.reserve(urgent)).decision.outcome == Preempt(placement, (), (old.name,))
    engine.sync(deletions=keys(theirs))
    assert (await engine.reserve(urgent)).decision.outcome == Fit(placement)


async def test_a_victim_is_promised_once_and_commit_waits_for_it(clock):
    old = running(job("old"), ["n"])
    engine = engine_with(clock, node("n"), old)
    assert victims_of((await engine.reserve(job("a", priority=5))).decision) == {"old"}
    assert await outcome(engine, job("b", priority=9)) is Wait
    with pytest.raises(PreconditionError, match="default/old"):
        engine.commit(A.name)
    engine.sync(deletions=keys(old))
    engine.commit(A.name)
    assert await outcome(engine, job("b", priority=9)) is Preempt


async def test_a_commit_outlasts_its_ttl_and_release_undoes_it(clock):
    engine = engine_with(clock, block(cubes=1), slice_on("idle", "2x2x1", ["b0c0-00"]))
    before = list(engine.cluster)
    await engine.reserve(tpu_job("a", "4x4x4"), ttl=1)
    engine.commit(A.name, engine.epoch)
    engine.commit(A.name)
    clock.time += 3600
    assert (await engine.reserve(tpu_job("a", "4x4x4"))).committed
    assert "idle" not in engine.cluster.slices
    assert (engine.release(A.name), engine.release(A.name)) == (True, False)
    assert list(engine.cluster) == before


async def test_commit_refuses_another_epoch(clock):
    engine = engine_with(clock, node("n"))
    await engine.reserve(A)
    with pytest.raises(PreconditionError, match="epoch"):
        engine.commit(A.name, "an earlier one")


INVALIDATIONS = {
    "its node is not ready": lambda name: node(name, ready=False),
    "its node is cordoned": lambda name: node(name, cordoned=True),
    "a stranger runs there": lambda name: running(job("stranger"), [name]),
}


@pytest.mark.parametrize("invalidate", INVALIDATIONS.values(), ids=INVALIDATIONS)
async def test_a_hold_that_no_longer_stands_cannot_be_committed_and_is_decided_anew(clock, invalidate):
    engine = engine_with(clock, node("m"), node("n"))
    [held] = nodes_of((await engine.reserve(A)).decision)
    await engine.reserve(A)
    engine.sync(objects(invalidate(held)))
    with pytest.raises(PreconditionError, match="no longer"):
        engine.commit(A.name)
    assert nodes_of((await engine.reserve(A)).decision) == [({"m", "n"} - {held}).pop()]


@pytest.mark.parametrize("commit", [False, True])
async def test_a_workload_shown_running_counts_once_where_it_really_is(clock, commit):
    engine = engine_with(clock, node("m"), node("n"))
    assert nodes_of((await engine.reserve(A)).decision) == ["m"]
    if commit:
        engine.commit(A.name)
    engine.sync(objects(running(A, ["n"])))
    assert not engine.hold_store.records
    assert nodes_of((await engine.reserve(B)).decision) == ["m"]
    with pytest.raises(PreconditionError, match="running already"):
        await engine.reserve(A)


async def test_a_commit_survives_a_sync_that_still_shows_it_pending(clock):
    engine = engine_with(clock, node("n"))
    await engine.reserve(A)
    engine.commit(A.name)
    engine.sync(read(batch_job("a")))
    assert await outcome(engine, B) is Wait
    engine.release(A.name)
    assert [each.name for each in engine.scheduler.pending()] == [A.name]


ENDINGS = {
    "its Job is deleted": ({"deletions": [key_of("batch/v1", "Job", "default", "a")]}, Fit),
    "a Service of its name is deleted": ({"deletions": [key_of("v1", "Service", "default", "a")]}, Wait),
    "a full sync lacks it": ({"replace": True}, Fit),
}


@pytest.mark.parametrize(("sync", "expected"), ENDINGS.values(), ids=ENDINGS)
async def test_what_ends_a_commit(clock, sync, expected):
    engine = engine_with(clock, node("n"))
    await engine.reserve(A)
    engine.commit(A.name)
    engine.sync(objects(node("n")), **sync)
    assert await outcome(engine, B) is expected


async def test_an_edited_workload_loses_its_hold(clock):
    engine = engine_with(clock, rack("r"))
    engine.sync(read(batch_job("a")))
    await engine.reserve(engine.workload(A.name))
    engine.sync(read(batch_job("a", pods=2)))
    assert not engine.cluster.holds


async def test_holds_pass_to_another_engine_through_a_snapshot(clock):
    first = engine_with(clock, rack("r"))
    held = await first.reserve(A, ttl=30)
    second = engine_with(clock, list(first.cluster))
    again = await second.reserve(A)
    assert (nodes_of(again.decision), again.expires_at) == (nodes_of(held.decision), held.expires_at)
    clock.time += 30
    second.expire()
    assert not second.cluster.holds


async def test_the_number_of_holds_is_limited(clock, monkeypatch):
    monkeypatch.setattr(hold_store, "MAX_HOLDS", 1)
    engine = engine_with(clock, rack("r"))
    await engine.reserve(A)
    revision = engine.revision
    with pytest.raises(LimitError, match="1 holds"):
        await engine.reserve(B)
    assert (engine.revision, list(engine.cluster.holds)) == (revision, [A.name])


@pytest.mark.parametrize("ttl", [0, -1, 86_401, float("nan")])
async def test_a_ttl_out_of_range_is_refused(clock, ttl):
    with pytest.raises(InputError, match="ttl"):
        await engine_with(clock, node("n")).reserve(A, ttl=ttl)


async def test_a_decision_that_fails_its_audit_is_never_held(clock, monkeypatch):
    engine = engine_with(clock, node("n"))
    taken = (await engine.reserve(A)).decision
    monkeypatch.setattr(engine.wait_queue, "decide", lambda *_: Decision(B.name, taken.outcome, taken.proof))
    with pytest.raises(AuditError):
        await engine.reserve(B)
    assert (list(engine.cluster.holds), engine.audit_failures) == ([A.name], 1)


@pytest.mark.parametrize("is_synced", [False, True])
async def test_a_hold_gives_up_its_victims_once_its_workload_may_not_preempt(clock, is_synced):
    urgent = job("urgent", priority=9)
    engine = engine_with(clock, node("n"), running(A, ["n"]), urgent)
    assert victims_of((await engine.reserve(urgent)).decision) == {"a"}
    with_volume = replace(urgent, unevaluated=("a volume",))
    if is_synced:
        engine.sync(objects(with_volume))
        assert engine.held_outcome(urgent.name) is None
    decision = (await engine.reserve(with_volume)).decision
    assert (type(decision.outcome), decision.proof.optimal) == (Wait, False)


async def test_a_hold_is_not_called_optimal_once_its_workload_has_an_unevaluated_constraint(clock):
    engine = engine_with(clock, node("n"))
    assert (await engine.reserve(A)).decision.proof.optimal
    decision = (await engine.reserve(replace(A, unevaluated=("a volume",)))).decision
    assert (nodes_of(decision), decision.proof.optimal, decision.unevaluated) == (["n"], False, ("a volume",))
