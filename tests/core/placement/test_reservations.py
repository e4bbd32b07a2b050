"""A dynamic slice lies in one reservation. Everything else that speaks of a block still means the block."""

from msgspec.structs import replace

from slicewright.advice import repair
from slicewright.audit import violations
from slicewright.core.scheduler import Scheduler
from slicewright.model import Cluster, Fit, Hold, Method, Policy, Wait
from slicewright.model.names import BLOCK_LABEL, RESERVATION_LABEL
from tests.builders import NOW, cube, flatten, hosts, job, relabel, running, slice_on, tpu_job, tpu_pods


def reserved(block, reservations):
    """A cube for each letter, in the reservation of that name."""
    return [
        relabel(host, {RESERVATION_LABEL: name})
        for at, name in enumerate(reservations)
        for host in cube(f"{block}c{at}", block=block)
    ]


def decide(workload, *entities):
    return Scheduler(Policy(), flatten(*entities)).plan([workload], NOW)[0]


def cubes_of(decision):
    return sorted(plan.partition_ids for plan in decision.outcome.placement.pod_sets[0].slices)


def test_a_slice_does_not_span_reservations():
    decision = decide(tpu_job("new", "4x4x8"), reserved("b0", "ab"))
    assert decision.proof.optimal
    assert decision.outcome.message == (
        "needs 2 cubes in one block and one reservation; the best reservation has 1 free, "
        "and no preemption would help"
    )


def test_the_audit_refuses_a_slice_that_spans_reservations():
    workload = tpu_job("new", "4x4x8")
    decision = decide(workload, reserved("b0", "aa"))
    (fault,) = violations(Cluster(reserved("b0", "ab")), Policy(), workload, decision, NOW)
    assert fault.endswith("spans reservations")


def test_slices_in_one_block_may_use_several_of_its_reservations():
    workload = job("new", tpu_pods("4x4x8", slices=2, required=BLOCK_LABEL))
    assert cubes_of(decide(workload, reserved("b0", "abab"))) == [("b0c0", "b0c2"), ("b0c1", "b0c3")]
    assert decide(workload, reserved("b0", "aaab")).outcome.message == (
        "needs 4 cubes in one block, 2 in one reservation for each slice; "
        "the best block has 4 free (enough for 1 slice), and no preemption would help"
    )


def test_two_reservations_of_one_block_cost_less_than_one_reservation_in_two_blocks():
    fleet = (reserved("b0", "aa"), reserved("b1", "aa"), reserved("b2", "abab"))
    decision = decide(tpu_job("new", "4x4x8", slices=2), *fleet)
    assert cubes_of(decision) == [("b2c0", "b2c2"), ("b2c1", "b2c3")]


def test_an_idle_slice_that_spans_reservations_is_not_reused():
    old = slice_on("old", "4x4x8", hosts("b0c0") + hosts("b0c1"))
    decision = decide(tpu_job("new", "4x4x8"), reserved("b0", "aba"), old)
    assert cubes_of(decision) == [("b0c0", "b0c2")]
    assert decision.outcome.placement.delete_slices == ("old",)


def test_a_hold_is_given_up_when_a_cube_changes_its_reservation():
    workload, scheduler = tpu_job("new", "4x4x8"), Scheduler(Policy(), reserved("b0", "aa"))
    scheduler.apply([Hold(workload, scheduler.decide(workload, NOW).outcome, NOW + 10)])
    assert scheduler.decide(workload, NOW).proof.method is Method.HOLD
    scheduler.apply(reserved("b0", "ab"))
    assert isinstance(scheduler.decide(workload, NOW).outcome, Wait)


def test_a_cube_in_two_reservations_offers_only_its_uniform_partitions():
    first, *others = reserved("b0", "a")
    nodes = [relabel(first, {RESERVATION_LABEL: "b"}), *others]
    assert isinstance(decide(tpu_job("new", "4x4x4"), nodes).outcome, Wait)
    assert isinstance(decide(tpu_job("new", "2x4x4"), nodes).outcome, Fit)


def test_a_failed_cube_is_replaced_from_the_same_reservation():
    gang = running(tpu_job("gang", "4x4x8"), hosts("b0c0") + hosts("b0c1"))
    for reservations, replacement in (("aaba", set(hosts("b0c3"))), ("aabb", set())):
        first, *others = reserved("b0", reservations)
        scheduler = Scheduler(Policy(), [replace(first, ready=False), *others, gang])
        assert {each.new_node for each in repair(scheduler, gang.name, NOW).replacements} == replacement
