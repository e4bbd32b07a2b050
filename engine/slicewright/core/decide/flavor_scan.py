"""Kueue's scan over a queue's flavors, among those in which the workload could start."""

from slicewright.core.decide.attempt import Attempt, Mode
from slicewright.core.decide.wait_reasons import explained
from slicewright.core.placement.context import Question
from slicewright.core.placement.first_fit_flavors import first_fitting
from slicewright.core.placement.flavor_options import Menu, Option
from slicewright.core.placement.search import placement
from slicewright.model import Fit, Fungibility, Outcome, Preempt, Proof, Wait

_OPTIONS_ALWAYS_TRIED = 2
_PROVED = Proof(optimal=True)
_UNEXPLAINED = Wait("it does not fit")


def scan(question: Question, menu: Menu, explain: bool) -> tuple[Outcome, Proof]:
    if menu.first_fit_wins and question.kernels and (fit := _plain_fit(question, menu.options[0])):
        return fit, _PROVED
    attempts: list[Attempt] = []
    best, is_cut_short = _best(question, _options(question, menu), attempts)
    proved = not is_cut_short and (menu.is_complete or len(attempts) == 1)
    for attempt in attempts:
        proved = proved and attempt.proved
    if best is None or best.outcome is None:
        wait = explained(question, menu.options, proved) if explain else _UNEXPLAINED
        return wait, Proof(proved, max(attempts, key=lambda each: not each.proved).method)
    is_bounded = not proved and isinstance(best.outcome, Preempt)
    return best.outcome, Proof(proved, best.method, best.bound if is_bounded else None)


def _plain_fit(question: Question, option: Option) -> Fit | None:
    """The commonest answer, without the bookkeeping of a scan."""
    if len(option.gangs) == 1 and option.has_quota():
        seats, proved = option.gangs[0].place(question)
        if proved and seats is not None:
            return Fit(placement(question, option, [seats]))
    return None


def _options(question: Question, menu: Menu) -> list[Option]:
    first, *others = menu.options
    fitting = None if menu.is_complete else first_fitting(question, menu)
    if fitting is None or fitting.key == first.key:
        return menu.options
    return [first, fitting, *others]


def _best(question: Question, options: list[Option], attempts: list[Attempt]) -> tuple[Attempt | None, bool]:
    """Also says whether time ran out with some untried. Victims are looked for only where they could win."""
    queue = options[0].queue
    rules = queue.spec.fungibility if queue else Fungibility()
    preempts_early = rules.when_can_preempt == "MayStopSearch"
    for option in options:
        if len(attempts) >= _OPTIONS_ALWAYS_TRIED and question.is_overdrawn:
            break
        attempts.append(attempt := Attempt(question, option))
        attempt.without_victims()
        if attempt.outcome is None and preempts_early:
            attempt.with_victims()
        if attempt.outcome and (rules.when_can_borrow == "MayStopSearch" or not attempt.height()):
            return attempt, False
    mode_first, is_cut_short = rules.preference == "BorrowingOverPreemption", len(attempts) < len(options)
    if not preempts_early and not (mode_first and any(attempt.outcome for attempt in attempts)):
        for position, attempt in enumerate(attempts):
            if attempt.outcome is None:
                if position >= _OPTIONS_ALWAYS_TRIED and question.is_overdrawn:
                    is_cut_short = True
                    break
                attempt.with_victims()
                if attempt.mode is Mode.RECLAIM and attempt is not attempts[-1] and not attempt.height():
                    break
    answers = [attempt for attempt in attempts if attempt.outcome]
    if len(answers) > 1:
        answers.sort(
            key=lambda each: (each.mode, each.height()) if mode_first else (each.height(), each.mode)
        )
    return answers[0] if answers else None, is_cut_short
