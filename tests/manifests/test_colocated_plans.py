"""Exclusive topology and static TPU slices, from the manifests to the nodes."""

import pytest

from slicewright import manifests
from slicewright.core.scheduler import Scheduler
from slicewright.model import Fit, Policy, Wait
from slicewright.model.names import SLICE_SHAPE_LABEL, TPU
from tests.builders import NOW
from tests.manifests.documents import QUEUE, job, obj, objects, read_both_ways, sole, template
from tests.manifests.test_colocation import (
    HALVES,
    JOB_SET,
    POOL,
    created,
    job_set,
    jobs,
    lws,
    pytorch,
    ray,
    tpu,
)
from tests.manifests.test_wrappers import app_wrapper

ONE_HOST, NO_CHIPS = template({TPU: 4}), template({"cpu": 1})


def pools(**hosts):
    """Return the nodes of pools of 4x4 slices. Each node's name starts with its pool's."""
    return [
        obj(
            "Node",
            f"{pool}{at}",
            labels={POOL: pool, SLICE_SHAPE_LABEL: "4x4"},
            status={"allocatable": {TPU: 4, "cpu": 8, "pods": 9, "nvidia.com/gpu": 1}},
        )
        for pool, count in hosts.items()
        for at in range(count)
    ]


def plan(*documents):
    """Return the pool of each pod, by workload. A workload that waits has none."""
    scheduler, found = Scheduler(Policy(), read_both_ways(documents)[1]), {}
    for decision in scheduler.plan(scheduler.pending(), NOW):
        assert isinstance(decision.outcome, Fit | Wait)
        assert (decision.proof.optimal, decision.warnings) == (True, ())
        pod_sets = decision.outcome.placement.pod_sets if isinstance(decision.outcome, Fit) else ()
        found[decision.workload.partition("/")[2]] = "".join(
            node[0] for each in pod_sets for node in each.nodes
        )
    return found


@pytest.mark.parametrize(
    "owner",
    [
        job(pods=8, pod_template=tpu()),
        job_set(jobs(2, 4, tpu()), key=""),
        job_set(jobs(2, 4, ONE_HOST), key=POOL),
        job_set(jobs(1, 4, ONE_HOST), jobs(1, 4, ONE_HOST, name="b"), key=POOL),
        job_set(jobs(2, 4, template({TPU: 4}, {f"alpha.{JOB_SET}/exclusive-topology": POOL})), key=""),
        lws(4, tpu(), tpu(), replicas=2),
        lws(4, ONE_HOST, ONE_HOST, replicas=2, whole=POOL),
        lws(8, ONE_HOST, ONE_HOST, parts={"subGroupSize": 4}, part=POOL),
        pytorch(7),
        ray(2, 4),
    ],
)
def test_two_slices_take_two_whole_pools(owner):
    assert "".join(plan(owner, *pools(a=3, b=4, c=3, d=4)).values())[-8:] in ("bbbbdddd", "ddddbbbb")
    assert "" in plan(owner, *pools(a=3, b=4, c=3)).values()


def test_exclusive_groups_do_not_share_a_pool_that_has_room_for_both():
    for owner in (
        job_set(jobs(2, 2, NO_CHIPS), key=POOL),
        lws(4, NO_CHIPS, NO_CHIPS, parts=HALVES, part=POOL),
    ):
        assert list(plan(owner, *pools(a=4, b=1)).values()) in (["aabb"], ["bbaa"])
        assert list(plan(owner, *pools(a=4)).values()) == [""]


def test_a_running_exclusive_job_keeps_out_only_the_pods_of_job_sets():
    owner = job_set(jobs(1, 1), key=POOL)
    others = job_set(jobs(1, 1, NO_CHIPS), name="set", key=""), job("plain", pod_template=NO_CHIPS)
    assert plan(owner, created(owner, 0, 0, "a0", POOL), *others, *pools(a=2)) == {"set": "", "plain": "a"}


def test_each_job_goes_to_the_nodes_that_were_labelled_for_it():
    nodes = pools(a=1, b=1, c=1)
    for node, replica in zip(nodes, (1, 2, 0), strict=True):
        node["metadata"]["labels"][f"alpha.{JOB_SET}/namespaced-job"] = f"default_train-workers-{replica}"
        node["spec"] = {"taints": [{"key": f"alpha.{JOB_SET}/no-schedule", "effect": "NoSchedule"}]}
    owner = job_set(jobs(2, 2, NO_CHIPS), key=POOL, annotations={f"alpha.{JOB_SET}/node-selector": "true"})
    assert plan(owner, *nodes) == {"train": "ccaa"}


def queue_of(*shapes):
    """Return the queue `tpu`, with a flavor for each shape that is named after it."""
    quota = [{"name": TPU, "nominalQuota": 64}]
    group = {"coveredResources": [TPU], "flavors": [{"name": each, "resources": quota} for each in shapes]}
    return [
        *(obj("ResourceFlavor", each, {"nodeLabels": {SLICE_SHAPE_LABEL: each}}) for each in shapes),
        obj("ClusterQueue", "tpu", {"namespaceSelector": {}, "resourceGroups": [group]}),
        obj("LocalQueue", "tpu", {"clusterQueue": "tpu"}),
    ]


def test_a_shape_that_only_the_flavor_gives_asks_for_whole_pools_too():
    one, two = (job(pods=pods, pod_template=ONE_HOST, labels={QUEUE: "tpu"}) for pods in (4, 8))
    assert plan(one, *queue_of("4x4"), *pools(a=3, b=4)) == {"train": "bbbb"}
    assert plan(two, *queue_of("4x4"), *pools(a=3, b=4, c=3)) == {"train": ""}
    assert "slices of several sizes" in sole(two, *queue_of("4x4", "4x8")).unevaluated[0]
    single_hosts = sole(two, *queue_of("2x2")).pod_sets[0]
    assert single_hosts.exclusive is None and not single_hosts.pod(0).affinity


@pytest.mark.parametrize("owner", [job(pods=4, pod_template=tpu()), job_set(jobs(1, 4, ONE_HOST), key=POOL)])
def test_a_wait_does_not_blame_an_affinity_that_nobody_wrote(owner):
    scheduler = Scheduler(Policy(), read_both_ways([owner, *pools(a=3)])[1])
    (decision,) = scheduler.plan(scheduler.pending(), NOW)
    assert "given exclusive topology by gke-nodepool" in decision.outcome.message


def test_a_wait_says_when_the_nodes_lack_the_label():
    owner = job_set(jobs(1, 2, ONE_HOST), key="example.com/rack")
    scheduler = Scheduler(Policy(), read_both_ways([owner, *pools(a=3)])[1])
    (decision,) = scheduler.plan(scheduler.pending(), NOW)
    assert "3 nodes lack the label example.com/rack" in decision.outcome.message


def eight_chip_slices(chips, **hosts):
    nodes = pools(**hosts)
    for node in nodes:
        node["metadata"]["labels"][SLICE_SHAPE_LABEL] = "2x4"
        node["status"]["allocatable"][TPU] = chips
    return nodes


@pytest.mark.parametrize("chips", [1, 2, 4])
def test_the_nodes_say_whether_a_2x4_is_one_host_or_two(chips):
    one, two = (job(pods=total // chips, pod_template=tpu("2x4", chips)) for total in (8, 16))
    assert set(plan(two, *eight_chip_slices(8, a=2))["train"]) == {"a"}
    assert plan(one, *eight_chip_slices(4, a=1, b=1)) == {"train": ""}
    assert set(plan(one, *eight_chip_slices(4, a=1, b=2))["train"]) == {"b"}


def test_only_the_nodes_that_the_pods_select_count():
    nodes = [*eight_chip_slices(8, a=2), *eight_chip_slices(4, b=2)]
    assert plan(job(pods=4, pod_template=tpu("2x4", selector={POOL: "a"})), *nodes) == {"train": "aaaa"}
    for known in (nodes, []):
        assert "one host or two" in sole(job(pods=4, pod_template=tpu("2x4")), *known).unevaluated[0]


def test_a_gang_is_divided_again_when_its_nodes_change():
    catalog, small = manifests.Catalog(), objects(*eight_chip_slices(4, b=2))
    catalog.update(objects(job(pods=4, pod_template=tpu("2x4"))))
    for added, deleted, expected in [
        (small, [], (True, 0)),
        (objects(*eight_chip_slices(8, a=1)), [], (True, 1)),
        ([], [each.key for each in small], (False, 0)),
    ]:
        catalog.update(added, deleted)
        workload = catalog.gang("default/train").workload
        assert (bool(workload.pod_sets[0].exclusive), len(workload.unevaluated)) == expected


def test_the_pool_is_not_evaluated_if_no_node_of_the_shape_names_one():
    owner, nodes = job(pods=4, pod_template=tpu()), pools(a=4)
    for node in nodes:
        del node["metadata"]["labels"][POOL]
    scheduler = Scheduler(Policy(), read_both_ways([owner, *nodes, *eight_chip_slices(4, b=2)])[1])
    (decision,) = scheduler.plan(scheduler.pending(), NOW)
    assert isinstance(decision.outcome, Fit)
    assert POOL in decision.unevaluated[0]
    assert plan(owner, *nodes, *pools(b=1)) == {"train": ""}


def test_the_slices_of_replicas_in_one_gang_are_not_evaluated():
    one, two = (sole(app_wrapper(lws(4, tpu(), tpu(), replicas=count))) for count in (1, 2))
    assert one.unevaluated == ()
    assert "slice each replica of LeaderWorkerSet" in two.unevaluated[0]
