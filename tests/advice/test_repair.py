from collections import Counter
from itertools import product
from random import Random

import pytest
from msgspec.structs import replace

from slicewright import advice
from slicewright.core.repair import is_damaged, replacement_pods
from slicewright.core.scheduler import Scheduler
from slicewright.core.whatif.node_usage import all_pods, load_of, pods_of
from slicewright.model import (
    Drop,
    Flavor,
    Hold,
    InputError,
    Node,
    NodeFilter,
    Policy,
    Quota,
    Taint,
    Toleration,
    Topology,
)
from slicewright.model.names import BLOCK_LABEL
from tests.builders import (
    GPU,
    LEVELS,
    NOW,
    RACK,
    block,
    cube,
    flatten,
    hosts,
    job,
    node,
    pods,
    queue,
    rack,
    running,
    slice_on,
    tpu_job,
    tpu_pods,
)
from tests.properties.families import FAMILIES, seeds
from tests.scheduling import proved, scheduler_of


def repair(scheduler, *failed):
    before, gang = sorted(map(repr, scheduler.cluster)), scheduler.cluster.workloads["default/gang"]
    found = advice.repair(scheduler, gang.name, NOW, failed=failed)
    assert sorted(map(repr, scheduler.cluster)) == before
    assert found.optimal
    assert is_damaged(scheduler.cluster, gang, set(failed)) == bool(found.replacements or found.unreplaceable)
    return found


def swaps(found):
    return {each.old_node: each.new_node for each in found.replacements}


def lost(found):
    return [name for each in found.unreplaceable for name in each.nodes]


@pytest.mark.parametrize(
    ("first_rack", "replaced", "left"), [(2, {"b1": "b3"}, ["a1"]), (3, {"a1": "a3", "b1": "b3"}, [])]
)
def test_report_14_a_node_without_a_spare_does_not_block_the_rest(first_rack, replaced, left):
    gang = job("gang", pods(2, name="a", required=RACK), pods(2, name="b", required=RACK))
    nodes = [
        replace(each, ready=each.name[1] != "1") for each in flatten(rack("a", first_rack), rack("b", 4))
    ]
    found = repair(scheduler_of(nodes, running(gang, ["a1", "a2", "b1", "b2"])))
    assert (swaps(found), lost(found)) == (replaced, left)


def test_report_15_nobody_is_evicted_and_no_node_is_booked_twice():
    gang = running(job("gang", pods(2, required=RACK), priority=9), ["a1", "a2"])
    found = repair(scheduler_of(rack("a", 3), gang, running(job("low", priority=-(2**31)), ["a3"])), "a2")
    assert (swaps(found), lost(found)) == ({}, ["a2"])
    assert found.unreplaceable[0].message == f"no room for the pod in {RACK}=a"


STATES = {
    "gone": (Drop(Node, "n1"), True),
    "not ready": (node("n1", ready=False), True),
    "evicting its pods": (node("n1", taints=(Taint("fault", effect="NoExecute"),)), True),
    "cordoned": (node("n1", cordoned=True), False),
    "closed to new pods": (node("n1", taints=(Taint("fault"),)), False),
}


@pytest.mark.parametrize(("change", "has_failed"), STATES.values(), ids=STATES)
def test_only_a_node_that_cannot_keep_its_pod_has_failed(change, has_failed):
    scheduler = scheduler_of(node("n1"), node("n2"), running(job("gang"), ["n1"]))
    scheduler.apply([change])
    assert swaps(repair(scheduler)) == ({"n1": "n2"} if has_failed else {})


def test_a_replacement_keeps_the_flavor_and_its_topology_and_needs_no_quota():
    nodes = rack("a", labels={"pool": "x"}), node("a3", labels={"pool": "y", LEVELS[0]: "s0", RACK: "a"})
    namesake = node("a4", labels={"pool": "x", LEVELS[0]: "s1", RACK: "a"})
    spare = node("a5", labels={"pool": "x", LEVELS[0]: "s0", RACK: "a"})
    rules = (
        Flavor("x", (("pool", "x"),), topology="t"),
        Topology("t", LEVELS),
        queue("q", [Quota("x", GPU, 0)]),
    )
    gang = running(job("gang", pods(2, required=RACK), queue="q"), ["a1", "a2"], flavor="x")
    scheduler = Scheduler(Policy(), flatten(nodes, namesake, spare, rules, gang))
    assert swaps(repair(scheduler, "a1")) == {"a1": "a5"}


def test_a_preferred_domain_is_kept_if_it_can_be():
    gang = running(job("gang", pods(2, preferred=RACK)), ["b1", "b2"])
    assert swaps(repair(scheduler_of(rack("a", 1), rack("b", 3), gang), "b1")) == {"b1": "b3"}
    assert swaps(repair(scheduler_of(rack("a", 1), rack("b", 2), gang), "b1")) == {"b1": "a1"}


def test_a_held_node_is_no_spare():
    scheduler = scheduler_of(rack("a"), running(job("gang"), ["a1"]))
    scheduler.apply([Hold(job("held"), proved(scheduler, job("held")).outcome, NOW + 60)])
    assert lost(repair(scheduler, "a1")) == ["a1"]


def test_two_failed_cubes_are_replaced_in_their_block_and_the_slice_is_formed_again():
    nodes = [cube(f"c{at}", broken=[3] if at in (0, 2) else []) for at in range(5)], block("a", 2)
    assigned = [*hosts("c0"), *hosts("c1"), *hosts("c2")]
    gang, owned = (
        running(tpu_job("gang", "4x4x12"), assigned),
        slice_on("s", "4x4x12", assigned, owner="gang"),
    )
    found = repair(scheduler_of(nodes, gang, owned))
    assert swaps(found) == dict(zip(hosts("c0") + hosts("c2"), hosts("c3") + hosts("c4"), strict=True))
    assert [(each.name, each.partition_ids) for each in found.slices] == [("s", ("c3", "c1", "c4"))]
    assert found.delete_slices == ("s",)


def test_a_slice_is_repaired_whole_or_not_at_all():
    assigned = [*hosts("b0c0"), *hosts("b0c1"), *hosts("b0c2")]
    scheduler = scheduler_of(block("b0", 4), block("b1", 2), running(tpu_job("gang", "4x4x12"), assigned))
    found = repair(scheduler, "b0c0-00", "b0c1-00")
    assert (swaps(found), lost(found)) == ({}, assigned[:32])
    assert found.unreplaceable[0].message == f"no 2 free cubes in {BLOCK_LABEL}=b0"


def test_a_replica_with_nothing_left_may_change_blocks():
    gang = running(tpu_job("gang", "4x4x4", slices=2), hosts("b0c0") + hosts("b0c1"))
    found = repair(scheduler_of(block("b0", 2), block("b1", 1), gang), "b0c1-07")
    assert swaps(found) == dict(zip(hosts("b0c1"), hosts("b1c0"), strict=True))


def test_a_sub_slice_moves_off_its_partition_and_an_idle_slice_is_reused():
    gang, idle = (
        running(tpu_job("gang", "2x2x2"), hosts("c0", 0, 2)),
        slice_on("idle", "2x2x2", hosts("c0", 8, 2)),
    )
    found = repair(scheduler_of(cube(broken=[1]), gang, idle))
    assert swaps(found) == {"c0-00": "c0-08", "c0-01": "c0-09"}
    assert [(each.name, each.reused) for each in found.slices] == [("idle", True)]


def test_a_missing_pod_returns_to_its_host_in_the_slice():
    assigned = hosts("c0", 0, 4)
    gang = running(tpu_job("gang", "2x2x4"), [*assigned[:2], "", assigned[3]])
    found = repair(scheduler_of(cube(), gang, slice_on("s", "2x2x4", assigned, owner="gang")))
    assert ([(each.rank, each.new_node) for each in found.replacements], found.slices) == ([(2, "c0-02")], ())


def test_a_leader_goes_with_its_workers():
    workers = tpu_pods("2x2x2", name="workers", group="g")
    tolerant = NodeFilter(tolerations=(Toleration(operator="Exists"),))
    leader = replace(workers, name="leader", count=1, requests=(), node_filter=tolerant)
    gang = running(job("gang", leader, workers), ["c0-00", "c0-00", "c0-01"])
    first, *rest = repair(scheduler_of(cube(broken=[1]), gang)).replacements
    assert first.pod_set == "leader" and first.new_node in {each.new_node for each in rest}


REFUSED = {
    "no workload default/other": ("default/other", ()),
    "not running": ("default/pending", ()),
    "nowhere does not exist": ("default/gang", ["nowhere"]),
}


@pytest.mark.parametrize(("message", "asked"), REFUSED.items())
def test_a_request_that_makes_no_sense_is_refused(message, asked):
    scheduler = scheduler_of(node("n"), running(job("gang"), ["n"]), job("pending"))
    with pytest.raises(InputError, match=message):
        advice.repair(scheduler, asked[0], NOW, failed=asked[1])


def test_no_repair_replaces_more():
    outcomes = Counter()
    for seed in seeds(150):
        nodes, gang, failed = _damaged(Random(seed))
        found = repair(scheduler_of(nodes, gang), *failed)
        assigned = {
            (each.pod_set, rank): name
            for each in gang.admission.assignments
            for rank, name in enumerate(each.nodes)
        }
        broken = [pod for pod, name in assigned.items() if name in failed]
        chosen = {(each.pod_set, each.rank): each.new_node for each in found.replacements}
        assert chosen.keys() <= set(broken) and _is_sound(
            gang, assigned | dict.fromkeys(broken) | chosen, broken
        )
        spares = [None, *(each.name for each in nodes if each.name not in failed)]
        most = max(
            sum(map(bool, choice))
            for choice in product(spares, repeat=len(broken))
            if _is_sound(gang, assigned | dict(zip(broken, choice, strict=True)), broken)
        )
        assert len(chosen) == most, seed
        outcomes[most == len(broken), most > 0] += 1
    assert outcomes.keys() == {(True, True), (False, True), (False, False)}


def _damaged(rng):
    """Return a gang of two or three pod sets in racks a and b, with at most four pods on failed nodes."""
    nodes = flatten(rack("a", 3), rack("b", 3))
    while True:
        pod_sets, assigned = [], []
        for at in range(rng.randint(2, 3)):
            count, home = rng.choice([2, 2, 4]), rng.choice("ab")
            asked = rng.choice([{}, {"required": RACK}, {"layers": [(RACK, 2)]}])
            pod_sets.append(pods(count, name=f"s{at}", gpus=rng.choice([2, 3, 4, 5, 8]), **asked))
            assigned += [f"{home if asked else rng.choice('ab')}{rng.randint(1, 3)}" for _ in range(count)]
        gang, failed = running(job("gang", *pod_sets), assigned), rng.sample(sorted(set(assigned)), 1)
        failed += rng.sample([each.name for each in nodes], 1)
        placed = {
            (each.pod_set, rank): name
            for each in gang.admission.assignments
            for rank, name in enumerate(each.nodes)
        }
        if _is_sound(gang, placed, []) and sum(name in failed for name in assigned) <= 4:
            return nodes, gang, failed


def _is_sound(gang, assigned, broken):
    """Check that no node is overfull, and that ranks which must share a rack do and are replaced whole."""
    load = Counter()
    for pod_set in gang.pod_sets:
        asked = pod_set.topology
        size = pod_set.count if asked.required else asked.layers[0].size if asked.layers else 1
        for start in range(0, pod_set.count, size):
            run = [(pod_set.name, rank) for rank in range(start, start + size)]
            names = [assigned[pod] for pod in run if assigned[pod]]
            if len({name[0] for name in names}) > 1 or (set(run) <= set(broken) and 0 < len(names) < size):
                return False
            for name in names:
                load[name] += dict(pod_set.requests)[GPU]
    return all(taken <= 8 for taken in load.values())


@pytest.mark.parametrize("family", FAMILIES)
def test_on_any_cluster_no_healthy_pod_moves_and_no_node_is_overbooked(family):
    for seed in seeds(12):
        scenario = FAMILIES[family](Random(seed))
        scheduler = Scheduler(scenario.policy, scenario.entities)
        cluster = scheduler.cluster
        for gang in [each for each in cluster.workloads.values() if each.admission]:
            failed = [pod.node for pod in pods_of(gang)][:1]
            found = advice.repair(scheduler, gang.name, NOW, failed=failed, budget_ms=60_000)
            assert found.optimal and (found.replacements or found.unreplaceable or not failed), seed
            if not any(each.slice for each in gang.pod_sets):
                old = [cluster.nodes.get(each.old_node) for each in found.replacements]
                assert not any(each and each.ready and each.name not in failed for each in old), seed
            new = list(replacement_pods(gang, found.replacements))
            load = load_of([*all_pods(cluster, NOW), *new])
            for pod in new:
                room = cluster.nodes[pod.node].allocatable
                assert pod.node not in failed, seed
                assert all(load[pod.node][each] <= room[each] for each, _ in pod.requests), seed
