"""What the search does with pod constraints that brute force cannot show: its size, and its reasons."""

from collections import Counter

import pytest
from msgspec.structs import replace

from slicewright.core.placement.context import DecisionContext
from slicewright.core.solver import Solution, solve
from slicewright.model import (
    HostPort,
    Invalid,
    Layer,
    Method,
    Occupant,
    PodAffinityTerm,
    PodInfo,
    Requirement,
    SpreadConstraint,
    WaitCode,
)
from slicewright.model.names import HOSTNAME_LABEL
from tests.builders import (
    NOW,
    RACK,
    SPINE,
    block,
    hosts,
    job,
    node,
    nodes_of,
    pods,
    rack,
    running,
    tpu_pods,
    victims_of,
)
from tests.scheduling import decide, proved, reasons, scheduler_of

POOL = "example.com/pool"


def app(name):
    return (Requirement("app", "In", (name,)),)


def to(name, *keys):
    return tuple(PodAffinityTerm(key, app(name)) for key in keys)


def having(pod_set, name="new", **constraints):
    return replace(pod_set, pods=(PodInfo((("app", name),), **constraints),))


def racks(count, nodes):
    return [rack(f"r{at:02}-", nodes, spine=f"s{at // 4}", labels={POOL: f"p{at}"}) for at in range(count)]


def by_rack(decision):
    return Counter(name.partition("-")[0] for name in nodes_of(decision))


def by_kernels(entities, workload):
    """Return a decision that is proved without the solver."""
    return proved(scheduler_of(entities), workload, solve=lambda _: Solution())


def full(cluster, **options):
    """Return a job on every node, the later ones younger and so cheaper to evict."""
    names = [each.name for one_rack in cluster for each in one_rack]
    return [
        running(job(f"on-{name}", pods(**options)), [name], age=100_000 - at) for at, name in enumerate(names)
    ]


def one_rack_apart(count):
    return having(pods(count, gpus=1), affinity=to("new", RACK), anti_affinity=to("new", HOSTNAME_LABEL))


def test_a_large_gang_gets_one_rack_and_a_host_for_each_pod():
    decision = by_kernels([racks(8, 60), rack("wide-", 64)], job("new", one_rack_apart(64)))
    assert by_rack(decision) == {"wide": 64} and len(set(nodes_of(decision))) == 64
    assert decision.outcome.placement.bind_order == ()


def test_its_cheapest_victims_are_proved_by_the_kernels():
    cluster = racks(8, 70)
    decision = by_kernels([cluster, full(cluster)], job("new", one_rack_apart(64), priority=1))
    assert victims_of(decision) == {f"on-r07-{at}" for at in range(7, 71)}


def test_the_kernels_evict_a_pod_that_only_closes_a_rack():
    cluster = racks(20, 8)
    shy = having(pods(gpus=0, cpu=1000), "shy", anti_affinity=to("new", RACK))
    others = [running(job(f"shy{at}", shy), [each[0].name], age=1000 - at) for at, each in enumerate(cluster)]
    decision = by_kernels([cluster, others], job("new", having(pods(8)), priority=1))
    assert (victims_of(decision), by_rack(decision)) == ({"shy19"}, {"r19": 8})


@pytest.mark.parametrize("topology", [{}, {"preferred": SPINE}, {"required": SPINE}])
def test_exclusive_runs_of_small_pods_get_a_pool_each(topology):
    cluster, workers = racks(12, 4), replace(pods(12, gpus=1, **topology), exclusive=Layer(POOL, 4))
    for entities in (cluster, [cluster, full(cluster)]):
        decision = by_kernels(entities, job("new", workers, priority=1))
        assert list(by_rack(decision).values()) == [4, 4, 4]


@pytest.mark.parametrize("count", [64, 65, 70])
def test_a_large_gang_is_spread_over_spines_and_racks(count):
    spread = tuple(SpreadConstraint(key, 1, app("new")) for key in (SPINE, RACK))
    decision = by_kernels(racks(16, 8), job("new", having(pods(count, gpus=1), spread=spread)))
    assert len(by_rack(decision)) == 16 and set(by_rack(decision).values()) <= {4, 5}
    assert len(decision.outcome.placement.bind_order) == count


def test_workers_follow_their_leader_and_arrive_after_it():
    leader, workers = having(pods(name="leader", gpus=0), "leader"), pods(40, name="workers")
    workload = job("new", having(workers, affinity=to("leader", RACK)), leader)
    decision = by_kernels([racks(6, 30), rack("wide-", 40)], workload)
    assert by_rack(decision) == {"wide": 41}
    assert decision.outcome.placement.bind_order[0] == ("leader", 0)


def test_a_launcher_with_the_same_label_does_not_split_a_gang_over_two_racks():
    launcher, workers = pods(name="launcher", gpus=0), pods(4, name="workers")
    workload = job("new", having(launcher), having(workers, affinity=to("new", RACK)))
    assert "needs 4 pods of workers in one rack" in decide(racks(2, 2), workload).outcome.message


def test_pods_that_differ_only_in_their_index_are_placed_as_one_set():
    (info,) = one_rack_apart(64).pods
    infos = tuple(replace(info, labels=(*info.labels, ("index", str(rank)))) for rank in range(64))
    decision = by_kernels(racks(3, 64), job("new", replace(one_rack_apart(64), pods=infos)))
    assert len(by_rack(decision)) == 1


def test_each_rank_goes_to_its_own_volume():
    cluster = racks(5, 10)
    names = [each.name for one_rack in cluster for each in one_rack][::-1]
    infos = tuple(PodInfo(node_selectors=(((Requirement(HOSTNAME_LABEL, "In", (n,)),),),)) for n in names)
    assert nodes_of(by_kernels(cluster, job("new", replace(pods(50), pods=infos)))) == names


def test_a_slice_avoids_a_host_whose_port_is_taken_or_evicts_its_user():
    port = PodInfo(host_ports=(HostPort(8471),))
    workload = job("new", replace(tpu_pods("4x4x4"), pods=(port,)), priority=1)
    daemon = Occupant("system/agent", "b0c0-03", pod=port)
    assert nodes_of(by_kernels([block(), daemon], workload)) == hosts("b0c1")
    user = running(job("user", replace(pods(gpus=0), pods=(port,))), ["b0c1-09"])
    assert victims_of(by_kernels([block(), daemon, user], workload)) == {"user"}


def test_a_wait_names_the_constraint_and_who_is_in_the_way():
    port = PodInfo(host_ports=(HostPort(80),))
    user = running(job("user", replace(pods(gpus=0), pods=(port,))), ["a1"])
    decision = decide([rack("a"), user], job("new", replace(pods(2, gpus=1), pods=(port,))))
    assert decision.outcome.message == (
        "needs 2 pods; there is room for 1, given host port 80; 1 node is ruled out by host port 80, "
        "and it may not preempt the rest"
    )
    assert decision.outcome.blockers == ("default/user",)
    assert {each.subject for each in reasons(decision, WaitCode.POD_CONSTRAINT)} == {"host port 80"}


def test_a_wait_for_a_pod_to_follow_is_not_blamed_on_preemption():
    decision = decide(rack("a"), job("new", having(pods(), affinity=to("cache", RACK))))
    assert decision.outcome.message.endswith(
        "2 nodes are ruled out by pod affinity by rack, and no preemption would help"
    )
    assert decision.proof.method is Method.KERNEL


def test_too_many_different_pods_are_refused_with_the_limit():
    infos = tuple(PodInfo(host_ports=(HostPort(port),)) for port in range(1, 5001))
    outcome = scheduler_of(rack("a")).decide(job("new", replace(pods(5000), pods=infos)), NOW).outcome
    assert outcome == Invalid("its pods have 5000 different sets of constraints; the limit is 4096")


def cpu_nodes(*names, **labels):
    return [node(name, gpus=0, cpu=128_000, labels=labels) for name in names]


def test_pods_without_accelerators_fill_the_other_hosts_first():
    cluster = [rack("a"), cpu_nodes("cpu")]
    assert nodes_of(decide(cluster, job("new", pods(2, gpus=0, cpu=60_000)))) == ["cpu", "cpu"]
    assert nodes_of(decide(cluster, job("new", pods(3, gpus=0, cpu=60_000)))) == ["a1", "cpu", "cpu"]


def test_failing_that_they_go_where_the_accelerators_are_taken():
    cluster = [node("idle"), node("busy", cpu=256_000), running(job("train"), ["busy"])]
    assert nodes_of(decide(cluster, job("new", pods(gpus=0, cpu=60_000)))) == ["busy"]


def test_they_avoid_accelerators_only_where_their_topology_loses_nothing():
    def workload(count):
        return job("new", pods(count, gpus=0, cpu=64_000, preferred=RACK))

    other_racks = [cpu_nodes(f"cpu{at}", **{SPINE: "s0", RACK: f"c{at}"}) for at in range(2)]
    assert set(nodes_of(decide([rack("a", 2), other_racks], workload(2)))) == {"cpu0"}
    assert set(nodes_of(decide([rack("a", 3), other_racks], workload(3)))) == {"a1", "a2", "a3"}


@pytest.mark.parametrize("skew", [1, 2])
def test_a_large_spread_gets_victims_in_every_domain(skew):
    cluster = racks(10, 12)
    spread = having(pods(64), spread=(SpreadConstraint(RACK, skew, app("new")),))
    scheduler = scheduler_of([cluster, full(cluster)])
    (decision,) = scheduler.plan([job("new", spread, priority=1)], NOW, solve=lambda _: Solution())
    # The cheapest jobs are in the last racks, so the first gets no more than it must.
    assert (len(victims_of(decision)), by_rack(decision)["r00"]) == (64, 7 - skew)
    assert decision.proof.method is Method.KERNEL


def test_victims_for_a_spread_are_kept_when_the_budget_ends(monkeypatch):
    cluster = racks(10, 20)
    leftover = Occupant("default/leftover", cluster[0][0].name, (), PodInfo((("app", "new"),)))
    spread = having(pods(130), spread=(SpreadConstraint(RACK, 1, app("new")),))
    scheduler = scheduler_of([cluster, full(cluster), leftover])
    once_placed = property(lambda context: bool(context.last_one_by_one))
    monkeypatch.setattr(DecisionContext, "is_over_budget", once_placed)
    monkeypatch.setattr(DecisionContext, "is_far_over_budget", once_placed)
    (decision,) = scheduler.plan([job("new", spread, priority=1)], NOW, solve=lambda _: Solution())
    assert len(victims_of(decision)) == 130


def test_the_kernels_find_the_cheapest_victims_for_several_groups_with_leaders():
    def in_group(number):
        own = (Requirement("group", "In", (str(number),)),)
        return PodInfo((("group", str(number)),), affinity=(PodAffinityTerm(RACK, own),))

    cluster = racks(12, 4)
    leaders = replace(pods(5, name="leader"), pods=tuple(map(in_group, range(5))))
    workers = replace(pods(15, name="workers"), pods=tuple(in_group(rank // 3) for rank in range(15)))
    # Each job has a node in each of two racks, so the cheapest way to free one rack also frees a second.
    names = [[each.name for each in one_rack] for one_rack in cluster]
    jobs = [
        running(job(f"on-{first}", pods(2)), [first, second], age=100_000 - at)
        for at in range(0, 12, 2)
        for first, second in zip(names[at], names[at + 1], strict=True)
    ]
    scheduler, new = scheduler_of([cluster, jobs]), job("new", leaders, workers, priority=1)
    (decision,) = scheduler.plan(
        [new], NOW, solve=lambda each: Solution() if each.candidates else solve(each)
    )
    assert (len(victims_of(decision)), decision.proof.optimal) == (12, True)
