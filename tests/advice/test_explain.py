from collections import Counter
from itertools import combinations
from random import Random

import pytest
from msgspec.structs import replace

from slicewright import advice
from slicewright.advice import explanation
from slicewright.advice.results import Adjustment, Lever
from slicewright.core.scheduler import Scheduler
from slicewright.model import (
    Cluster,
    ClusterQueue,
    Fit,
    Flavor,
    InputError,
    Node,
    NodeFilter,
    Preempt,
    Quota,
    Requirement,
    Taint,
    Toleration,
    Wait,
)
from slicewright.model.names import CPU, DEGRADED, HEALTHY, MEMORY, PARTITION_STATE_LABELS, TPU
from tests.advice.packing import PackingCase, cheapest_moves
from tests.builders import (
    GPU,
    NOW,
    RACK,
    cube,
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
    tpu_pods,
    victims_of,
)
from tests.oracle.search import best_decisions
from tests.properties.families import scenario_with_optimum, seeds
from tests.scheduling import scheduler_of

CUBE_STATE = PARTITION_STATE_LABELS[-1]


def explain(scheduler, workload):
    before = sorted(map(repr, scheduler.cluster))
    found = advice.explain(scheduler, workload, NOW)
    assert sorted(map(repr, scheduler.cluster)) == before
    assert all(isinstance(each.decision.outcome, Fit | Preempt) for each in found.remedies)
    return found


def remedies(scheduler, workload):
    """Return each remedy as a list of (lever, subject, needed), after checking that it is proved minimal."""
    found = explain(scheduler, workload).remedies
    assert all(each.minimal for each in found)
    return [[(one.lever, one.subject, one.needed) for one in each.adjustments] for each in found]


def test_quota_and_priority_are_alternatives():
    old = [running(job(f"p{at}", queue="team", priority=at), [name]) for at, name in ((3, "a1"), (7, "a2"))]
    scheduler, new = scheduler_of(rack("a", 3), queue("team", {GPU: 17}), old), job("new", queue="team")
    assert remedies(scheduler, new) == [[(Lever.QUOTA, "team", 24)], [(Lever.PRIORITY, "", 4)]]
    more_quota, higher = explain(scheduler, new).remedies
    assert (nodes_of(more_quota.decision), victims_of(higher.decision)) == (["a3"], {"p3"})


def test_what_can_be_borrowed_is_not_asked_for():
    queues = queue("team", {GPU: 4}, cohort="all"), queue("other", {GPU: 7}, cohort="all")
    new = job("new", pods(2), queue="team")
    assert remedies(scheduler_of(rack("a"), queues), new) == [[(Lever.QUOTA, "team", 9)]]


def test_each_short_resource_is_raised_and_spelt_as_in_a_manifest():
    team = queue("team", {GPU: 8, CPU: 1000, MEMORY: 2**30})
    new = job("new", pods(cpu=1500, extra={MEMORY: 3 * 2**29}), queue="team")
    [remedy] = explain(scheduler_of(node("n", extra={MEMORY: 2**40}), team), new).remedies
    assert [each.message.partition(" for ")[2] for each in remedy.adjustments] == [
        "cpu in flavor default from 1 to 1500m",
        "memory in flavor default from 1Gi to 1536Mi",
    ]


def test_the_flavor_that_lacks_least_and_has_room_is_raised():
    nodes = [node(name, labels={"pool": name}) for name in "ab"]
    flavors = [Flavor(name, (("pool", name),)) for name in "abc"]
    team = queue("team", [Quota("a", GPU, 1), Quota("b", GPU, 5), Quota("c", GPU, 7)])
    scheduler = scheduler_of(nodes, flavors, team)
    [[adjustment]] = (each.adjustments for each in explain(scheduler, job("new", queue="team")).remedies)
    assert (adjustment.flavor, adjustment.current, adjustment.needed) == ("b", 5, 8)


INSISTING = {
    "the policy": (NodeFilter(), False),
    "a selector": (NodeFilter(((CUBE_STATE, HEALTHY),)), True),
    "an affinity": (NodeFilter(affinity=((Requirement(CUBE_STATE, "In", (HEALTHY,)),),)), True),
    "a negative affinity": (NodeFilter(affinity=((Requirement(CUBE_STATE, "NotIn", (DEGRADED,)),),)), True),
}


@pytest.mark.parametrize(("wanted", "accept"), INSISTING.values(), ids=INSISTING)
def test_a_degraded_cube_can_be_accepted_or_repaired(wanted, accept):
    scheduler = scheduler_of(cube("c0"), cube("c1", state=DEGRADED), accept_degraded=accept)
    new = job("new", replace(tpu_pods("4x4x8"), node_filter=wanted))
    assert remedies(scheduler, new) == [[(Lever.ACCEPT_DEGRADED, "", 0)], [(Lever.REPAIR, "c1", 0)]]


def test_the_repair_names_the_faulty_host_in_the_block_that_needs_fewest():
    worse = [cube(f"a{at}", block="a", broken=[0]) for at in range(3)]
    better = cube("b0", block="b"), cube("b1", block="b", broken=[5])
    [[adjustment]] = (
        each.adjustments for each in explain(scheduler_of(worse, better), tpu_job("new", "4x4x8")).remedies
    )
    assert (adjustment.subject, adjustment.nodes) == ("b1", ("b1-05",))


def test_report_18_either_the_taint_or_the_node_is_enough():
    down = node("n4", ready=False, taints=(Taint("node.kubernetes.io/not-ready", effect="NoExecute"),))
    scheduler = scheduler_of(node("n1"), node("n2"), node("n3", taints=(Taint("spare"),)), down)
    assert remedies(scheduler, job("new", pods(3))) == [
        [(Lever.REPAIR, "n4", 0)],
        [(Lever.TOLERATE, "spare", 0)],
    ]


def test_levers_are_combined_where_none_is_enough():
    scheduler = scheduler_of(cube("c0"), cube("c1", broken=[0]), queue("team", {TPU: 64}))
    new = tpu_job("new", "4x4x8", queue="team")
    assert remedies(scheduler, new) == [[(Lever.QUOTA, "team", 128), (Lever.REPAIR, "c1", 0)]]


def test_those_ahead_take_their_turn_first():
    ahead, new = job("ahead", queue="team", priority=5), job("new", queue="team", queued_at=9)
    found = explain(scheduler_of(rack("a"), queue("team", {GPU: 8}), ahead, new), new)
    assert isinstance(found.decision.outcome, Wait)
    assert [[one.needed for one in each.adjustments] for each in found.remedies] == [[16], [6]]


def test_quota_that_would_go_to_the_head_of_the_queue_is_counted():
    ahead, new = job("ahead", queue="team", priority=5), job("new", queue="team")
    found = explain(scheduler_of(rack("a"), queue("team", {GPU: 0}), ahead, new), new)
    assert [[one.needed for one in each.adjustments] for each in found.remedies] == [[16]]


def test_a_strict_queue_is_passed_only_by_priority():
    head, new = job("head", pods(3), queue="team", priority=5), job("new", queue="team", queued_at=9)
    scheduler = scheduler_of(rack("a"), queue("team", {GPU: 99}, strict_fifo=True), head, new)
    assert remedies(scheduler, new) == [[(Lever.PRIORITY, "", 6)]]


NO_REMEDY = {
    "it fits": job("new", pods(gpus=1)),
    "once others have left": job("new", priority=9),
    "it is invalid": job("new", error="typo"),
    "no quota, priority": job("new", pods(2)),
}


@pytest.mark.parametrize(("message", "workload"), NO_REMEDY.items())
def test_without_a_remedy_the_message_says_why(message, workload):
    found = explain(scheduler_of(node("n"), running(job("old", pods(gpus=1)), ["n"])), workload)
    assert found.remedies == () and message in found.message


def test_a_running_workload_is_refused():
    with pytest.raises(InputError, match="running already"):
        explain(scheduler_of(cube(), running(tpu_job("old", "4x4x4"), hosts("c0"))), job("old"))


def test_out_of_time_is_said(monkeypatch):
    monkeypatch.setattr(explanation, "_SEARCH_MS", 0)
    found = explain(scheduler_of(node("n", ready=False)), job("new"))
    assert found.remedies == () and "out of time" in found.message


def test_the_repairs_are_the_fewest():
    sizes = Counter()
    for seed in seeds(60):
        rng = Random(seed)
        sound = flatten(rack(name, 3, gpus=rng.choice([4, 8])) for name in "abc")
        down = [each.name for each in sound if rng.random() < 0.75]
        new = job("new", pods(rng.randint(1, 5), gpus=4, required=rng.choice(["", RACK])))

        def but(repaired, sound=sound, down=down):
            return [replace(each, ready=each.name not in down or each.name in repaired) for each in sound]

        enough = (
            count
            for count in range(len(down) + 1)
            for repaired in combinations(down, count)
            if cheapest_moves(PackingCase(but(repaired), [], new, []))
        )
        right = next(enough, 0)
        assert [len(each) for each in remedies(scheduler_of(but(())), new)] == [right] * bool(right), seed
        sizes[right] += 1
    assert sizes.keys() >= {0, 1, 2, 3}


@pytest.mark.parametrize("family", ["gpu", "tpu", "quota", "quota-fair", "flavors"])
def test_the_oracle_admits_with_each_remedy_and_with_no_less(family):
    checked = 0
    for seed in seeds(120):
        scenario, right = scenario_with_optimum(family, seed)
        if not isinstance(right[0].outcome, Wait):
            continue
        scheduler = Scheduler(replace(scenario.policy, budget_ms=60_000), scenario.entities)
        if scheduler.incomplete:  # The oracle keeps no room for missing pods.
            continue
        found = explain(scheduler, scenario.workload).remedies
        assert found or not _admits(scenario, _ample_quota(scenario), priority=2**31 - 1), seed
        own = scenario.workload.priority
        lowest = next((at for at in range(own, own + 12) if _admits(scenario, priority=at)), None)
        alone = [each.adjustments[0].needed for each in found if _levers(each) == {Lever.PRIORITY}]
        assert lowest is None or alone == [lowest], seed
        for remedy in found:
            if Lever.ACCEPT_DEGRADED not in _levers(remedy):
                assert remedy.minimal and _admits(scenario, remedy.adjustments), seed
                assert not any(_admits(scenario, less) for less in _lesser(remedy.adjustments)), seed
                checked += 1
    assert checked


def _ample_quota(scenario):
    cluster = Cluster(scenario.entities)
    local = cluster.local_queues.get(f"default/{scenario.workload.queue}")
    quotas = cluster.cluster_queues[local.cluster_queue].quotas if local else ()
    return [
        Adjustment(Lever.QUOTA, "", local.cluster_queue, each.flavor, each.resource, 0, 2**50)
        for each in quotas
    ]


def _levers(remedy):
    return {each.lever for each in remedy.adjustments}


def _lesser(adjustments):
    for at, each in enumerate(adjustments):
        rest = adjustments[:at] + adjustments[at + 1 :]
        yield rest
        # Try every smaller number, or a sample of them if the range is long.
        between = range(each.needed - 1, each.current, -max(1, (each.needed - each.current) // 16))
        yield from ((*rest, replace(each, needed=needed)) for needed in between)


def _admits(scenario, adjustments=(), **changed):
    entities = scenario.entities
    for each in adjustments:
        changed |= {"priority": each.needed} if each.lever is Lever.PRIORITY else {}
        if each.lever is Lever.TOLERATE:
            pod_sets = changed.get("pod_sets", scenario.workload.pod_sets)
            changed["pod_sets"] = tuple(_tolerating(one, each.subject) for one in pod_sets)
        entities = [_adjusted(entity, each) for entity in entities]
    tried = scenario._replace(entities=entities, workload=replace(scenario.workload, **changed))
    return not isinstance(best_decisions(tried.audit_context())[0].outcome, Wait)


def _tolerating(pod_set, key):
    tolerations = (*pod_set.node_filter.tolerations, Toleration(key, "Exists"))
    return replace(pod_set, node_filter=replace(pod_set.node_filter, tolerations=tolerations))


def _adjusted(entity, change):
    if change.lever is Lever.QUOTA and isinstance(entity, ClusterQueue) and entity.name == change.subject:
        quotas = {(each.flavor, each.resource): each for each in entity.quotas}
        key = (change.flavor, change.resource)
        quotas[key] = replace(quotas.get(key, Quota(*key, 0)), nominal=change.needed)
        return replace(entity, quotas=tuple(quotas.values()))
    if change.lever is Lever.REPAIR and isinstance(entity, Node) and change.subject in entity.labels.values():
        states = {label: HEALTHY for label in PARTITION_STATE_LABELS if label in entity.labels}
        return replace(entity, labels=entity.labels | states, ready=True, cordoned=False)
    return entity
