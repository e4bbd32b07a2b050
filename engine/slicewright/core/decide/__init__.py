"""One workload's decision: its hold if that stands, else the best answer in any flavor, or why it waits."""

from slicewright.core.decide.flavor_scan import scan
from slicewright.core.decide.keep_hold import kept_hold
from slicewright.core.decide.partial_admission import largest_start
from slicewright.core.placement.context import Question
from slicewright.core.placement.flavor_options import Menus
from slicewright.core.placement.slice_plans import claim_own_slices
from slicewright.model import Decision, InputError, Invalid, Proof, Wait, Workload

_PROVED = Proof(optimal=True)


def decide(question: Question, menus: Menus, explain: bool) -> Decision:
    """Leaves the index as it was."""
    workload, index = question.workload, question.index
    if workload.error:
        return _invalid(workload, workload.error)
    index.move_to(question.now)
    try:
        if workload.name in index.holds.in_force or workload.name in index.residents.tenant_of:
            return _beside_itself(question, menus, explain)
        return _afresh(question, menus, explain)
    except InputError as error:
        return _invalid(workload, str(error))


def _beside_itself(question: Question, menus: Menus, explain: bool) -> Decision:
    """Its own hold does not count against it, and a running namesake is not its victim."""
    index, name = question.index, question.workload.name
    hold = index.holds.in_force.get(name)
    index.holds.suspend(name)
    index.residents.claim([name], 1)
    try:
        index.settle()
        kept = hold and kept_hold(question, menus, hold)
        return kept or _afresh(question, menus, explain)
    finally:
        index.residents.claim([name], -1)
        index.holds.refresh(name)
        index.settle()


def _afresh(question: Question, menus: Menus, explain: bool) -> Decision:
    workload, fleet = question.workload, question.index.fleet
    menu = menus.of(workload)
    if isinstance(menu, Wait):
        return Decision(workload.name, menu, _PROVED, workload.warnings)
    if menu.names_slices or workload.name in fleet.wiring.owned:
        with fleet.tenants.lifted(claim_own_slices(question)):
            outcome, proof = largest_start(question, menus, menu, explain)
    elif menu.may_shrink:
        outcome, proof = largest_start(question, menus, menu, explain)
    else:
        outcome, proof = scan(question, menu, explain)
    return Decision(workload.name, outcome, proof, workload.warnings + menu.warnings)


def _invalid(workload: Workload, message: str) -> Decision:
    return Decision(workload.name, Invalid(message), _PROVED, workload.warnings)
