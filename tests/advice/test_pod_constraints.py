"""Repairs, moves and kept room obey the rules between pods. Moves obey disruption budgets too."""

from msgspec.structs import replace

from slicewright import advice
from slicewright.core.scheduler import Scheduler
from slicewright.model import (
    DisruptionBudget,
    Fit,
    HostPort,
    Layer,
    Namespace,
    Occupant,
    Phase,
    PodAffinityTerm,
    PodInfo,
    Policy,
    Requirement,
    ResourceQuota,
    SpreadConstraint,
    Wait,
)
from slicewright.model.names import HOSTNAME_LABEL
from tests.builders import (
    HOUR,
    NOW,
    RACK,
    cube,
    flatten,
    hosts,
    job,
    node,
    pods,
    rack,
    running,
    slice_on,
    tpu_pods,
)


def is_app(name):
    return (Requirement("app", "In", (name,)),)


def app(name, *, near="", apart="", key=RACK, spread=False, **fields):
    return PodInfo(
        (("app", name),),
        affinity=(PodAffinityTerm(key, is_app(near)),) if near else (),
        anti_affinity=(PodAffinityTerm(key, is_app(apart)),) if apart else (),
        spread=(SpreadConstraint(key, 1, is_app(name)),) if spread else (),
        **fields,
    )


def made_of(info, count=1, **options):
    return replace(pods(count, **options), pods=(info,))


def scheduler_of(*entities, **policy):
    return Scheduler(Policy(**policy), flatten(*entities))


def repaired(gang, *entities, failed=()):
    found = advice.repair(scheduler_of(gang, *entities), gang.name, NOW, failed=failed)
    return [(each.pod_set, each.rank, each.new_node) for each in found.replacements], found


def test_a_failed_pod_does_not_repel_its_own_replacement():
    gang = running(job("gang", made_of(app("x", apart="x"), 2)), ["a1", "b1"])
    assert repaired(gang, rack("a"), rack("b"), failed=["b1"])[0] == [("main", 1, "b2")]


def test_a_replacement_keeps_away_from_a_pod_that_repels_it():
    gang = running(job("gang", made_of(app("x"), 2)), ["a1", ""])
    guard = Occupant("default/guard", "b1", pod=app("guard", apart="x"))
    assert repaired(gang, rack("a", 1), rack("b"), rack("c", 1), guard)[0] == [("main", 1, "c1")]


def test_leaving_a_node_does_not_take_its_rack_out_of_a_spread():
    gang = running(job("gang", made_of(app("x", spread=True), 2)), ["a1", "b1"])
    replacements, found = repaired(gang, rack("a"), rack("b", 1), failed=["b1"])
    assert (replacements, found.optimal) == ([], True)
    assert found.unreplaceable[0].message == "no room for the pod within its pod constraints"


def test_each_replacement_follows_its_own_volume():
    infos = tuple(PodInfo(node_selectors=(((Requirement(RACK, "In", (name,)),),),)) for name in "ba")
    gang = running(job("gang", replace(pods(2), pods=infos)), ["", ""])
    assert repaired(gang, rack("a", 1), rack("b", 1))[0] == [("main", 0, "b1"), ("main", 1, "a1")]


def test_replacements_are_listed_in_an_order_that_can_be_bound():
    workers, head = made_of(app("worker", near="head"), name="workers"), made_of(app("head"), name="head")
    gang = running(job("gang", workers, head), ["", ""])
    replacements, _ = repaired(gang, rack("a", 1), rack("b"))
    assert [(name, new[0]) for name, _, new in replacements] == [("head", "b"), ("workers", "b")]


def test_a_worker_that_needs_its_head_is_replaced_even_if_another_pod_is_not():
    workers, head = made_of(app("worker", near="head"), 2, name="workers"), made_of(app("head"), name="head")
    replacements, _ = repaired(running(job("gang", workers, head), [""] * 3), rack("a"))
    assert [name for name, _, _ in replacements] == ["head", "workers"]


def test_an_exclusive_group_is_mended_in_its_domain_or_moves_whole_to_an_unused_one():
    pod_set, fleet = replace(pods(4), exclusive=Layer(RACK, 2)), (rack("a", 5), rack("b"), rack("c", 1))
    gang = running(job("gang", pod_set), ["a1", "a2", "b1", "b2"])
    assert repaired(gang, fleet, failed=["b1"])[0] == []
    assert repaired(gang, fleet, failed=["b1", "b2"])[0] == []
    assert {new for *_, new in repaired(gang, fleet, rack("d"), failed=["b1", "b2"])[0]} == {"d1", "d2"}


def test_lost_exclusive_groups_whose_pods_differ_still_get_domains_of_their_own():
    infos = tuple(PodInfo(host_ports=(HostPort(port),)) for port in (80, 81))
    gang = running(job("gang", replace(pods(2), pods=infos, exclusive=Layer(RACK, 1))), ["", ""])
    assert len(repaired(gang, rack("a"))[0]) == 1
    assert {new[0] for *_, new in repaired(gang, rack("a"), rack("b", 1))[0]} == {"a", "b"}


def test_a_pod_returns_to_its_slice_only_if_its_port_is_free():
    info, names = PodInfo(host_ports=(HostPort(8471),)), hosts("c0", 0, 2)
    gang = running(job("gang", replace(tpu_pods("2x2x2"), pods=(info,))), [names[0], ""])
    fleet = (cube(), slice_on("s", "2x2x2", names, owner="gang"))
    assert repaired(gang, fleet)[0] == [("main", 1, names[1])]
    assert repaired(gang, fleet, Occupant("default/squatter", names[1], pod=info))[0] == []


def test_a_replacement_takes_its_pods_place_in_a_resource_quota():
    full = ResourceQuota("default/all", (("pods", 1),), (("pods", 1),))
    assert repaired(running(job("gang"), ["a1"]), rack("a"), full, failed=["a1"])[0] == [("main", 0, "a2")]


def test_the_rack_of_a_missing_pod_is_kept_from_a_workload_that_it_repels():
    gang = running(job("gang", made_of(app("x", apart="y"), selector={RACK: "a"})), [""])
    new = job("new", made_of(app("y")))
    assert isinstance(scheduler_of(gang, rack("a")).plan([new], NOW)[0].outcome, Wait)
    (decision,) = scheduler_of(gang, rack("a"), rack("b", 1)).plan([new], NOW)
    assert decision.outcome.placement.pod_sets[0].nodes == ("b1",)


def test_a_missing_pod_satisfies_nobodys_affinity():
    pod_sets = (made_of(app("x"), name=name, selector={RACK: name}) for name in "ab")
    gang, anchor = running(job("gang", *pod_sets), ["", ""]), Occupant("default/anchor", "a1", pod=app("x"))
    (decision,) = scheduler_of(gang, anchor, rack("a", 1), rack("b")).plan(
        [job("new", made_of(app("y", near="x")))], NOW
    )
    assert "is kept for the missing pods" in decision.outcome.message


def test_backfill_does_not_start_a_lasting_pod_that_would_repel_the_waiting_gang():
    old = running(job("old", max_run_seconds=2 * HOUR), ["a1"])
    big = job("big", made_of(app("x", apart="y"), 2, selector={RACK: "a"}), queued_at=1)
    fleet = (rack("a"), node("small", gpus=1, labels={RACK: "a"}))
    for limit, outcome in ((None, Wait), (60, Fit)):
        small = job("small", made_of(app("y"), gpus=1), queued_at=2, max_run_seconds=limit)
        decisions = scheduler_of(old, fleet, backfill=True).plan([big, small], NOW)
        assert [type(each.outcome) for each in decisions] == [Wait, outcome]


def half(name, host, info=None, **options):
    return running(job(name, made_of(info or PodInfo(), gpus=4)), [host], **options)


def moves(workload, *entities):
    found = advice.defragment(scheduler_of(*entities), workload, NOW)
    return {each.workload: each.placement.pod_sets[0].nodes for each in found.moves}, found


def test_no_move_joins_pods_that_repel_each_other():
    shy = app("x", apart="x", key=HOSTNAME_LABEL)
    _, found = moves(job("new"), rack("a"), half("one", "a1", shy), half("two", "a2", shy))
    assert (found.placement, found.optimal) == (None, True)


def test_a_move_heeds_the_labels_of_namespaces():
    term = PodAffinityTerm(HOSTNAME_LABEL, (), namespace_selector=(Requirement("team", "In", ("b",)),))
    entities = (rack("a"), half("one", "a1", PodInfo(anti_affinity=(term,))), half("other/two", "a2"))
    assert moves(job("new"), entities, Namespace("other", {"team": "a"}))[1].placement
    assert not moves(job("new"), entities, Namespace("other", {"team": "b"}))[1].placement


def test_a_move_takes_a_repelling_pod_out_of_the_way():
    new = job("new", made_of(app("x", apart="y"), selector={RACK: "a"}))
    moved, found = moves(new, rack("a"), rack("b", 1), half("one", "a1", app("y")))
    assert (moved, found.optimal) == ({"default/one": ("b1",)}, True)


def test_it_is_not_called_impossible_if_a_moved_pod_could_satisfy_an_affinity():
    new = job("new", made_of(app("x", near="db"), gpus=4, selector={RACK: "a"}))
    _, found = moves(new, rack("a", 1), rack("b", 1), half("db", "b1", app("db")))
    assert found.placement or not found.optimal


def test_moves_stay_within_a_disruption_budget():
    entities = (rack("a", 4), *(half(f"w{at}", f"a{at}") for at in range(1, 5)))
    covered = tuple((f"default/w{at}", 1) for at in range(1, 5))
    new = job("new", pods(2))
    assert len(moves(new, entities, DisruptionBudget("default/b", 2, covered))[0]) == 2
    _, found = moves(new, entities, DisruptionBudget("default/b", 1, covered))
    assert (found.placement, found.optimal) == (None, True)
    moved, found = moves(new, entities, DisruptionBudget("default/b", 1, covered[:3]))
    assert ("default/w4" in moved, len(moved), found.optimal) == (True, 2, True)
    leaving = half("w4", "a4", phase=Phase.EVICTING)
    assert not moves(new, entities, leaving, DisruptionBudget("default/b", 2, covered))[1].placement


def test_no_move_is_suggested_for_pods_that_cannot_be_created():
    entities = (rack("a"), half("one", "a1"), half("two", "a2"))
    assert moves(job("new"), entities)[1].placement
    _, found = moves(job("new"), entities, ResourceQuota("default/none", (("pods", 0),)))
    assert (found.placement, "ResourceQuota" in found.message) == (None, True)


def test_the_nodes_with_room_leave_out_those_that_a_rule_refuses():
    scheduler = scheduler_of(
        rack("a", 1), rack("b", 1), Occupant("team/guard", "a1", pod=app("y", apart="x"))
    )
    assert scheduler.nodes_with_room(made_of(app("x")), "team") == ["b1"]
    assert scheduler.nodes_with_room(made_of(app("x"))) == ["a1", "b1"]
    assert scheduler.nodes_with_room(made_of(app("z", near="y")), "team") == ["a1"]
