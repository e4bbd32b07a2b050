"""The explanation of which disruption budgets keep a workload from its victims."""

from slicewright.core.decide.wait_reasons.builder import WaitExplanation, count_of, join_names
from slicewright.core.index.disruption_budgets import NEVER
from slicewright.core.preemption.context import PreemptionContext
from slicewright.core.preemption.greedy import greedy_answer
from slicewright.model import WaitCode, WaitReason

_BUDGETS_NAMED = 3


def explain_budgets(unlimited: PreemptionContext, explanation: WaitExplanation) -> list[int]:
    """Find victims as if there were no budgets, and name the budgets that they exceed.

    Return the victims under those budgets. There are none if ignoring the budgets would not help.
    """
    budgets, running = unlimited.index.budgets, unlimited.index.holder_index.workload_of
    if not budgets.exceeded_by(unlimited.candidates.all_holders()):
        return []
    victims = sorted(greedy_answer(unlimited).victims or (), key=lambda holder: running[holder].name)
    exceeded, left = budgets.exceeded_by(victims), budgets.left()
    for number in sorted(exceeded, key=budgets.name_of)[:_BUDGETS_NAMED]:
        name, pods = budgets.name_of(number), exceeded[number] % NEVER
        under = [holder for holder in victims if number in budgets.pods(holder)]
        if shared := [running[each].name for each in under if budgets.pods(each)[number] >= NEVER]:
            explanation.start_sentence(
                f"disruption budget {name} and another select the same pod of {shared[0]}, "
                "so Kubernetes would not evict it"
            )
        else:
            explanation.start_sentence(
                f"evicting {join_names([running[each].name for each in under])} would take "
                f"{count_of(pods, 'pod')} from disruption budget {name}, "
                f"which has {left[number] or 'none'} left"
            )
        explanation.reasons.append(
            WaitReason(WaitCode.DISRUPTION_BUDGET, name, pods, left[number], len(under))
        )
    return [holder for holder in victims if not exceeded.keys().isdisjoint(budgets.pods(holder))]
