"""The smallest changes that would admit a waiting workload. Each is found by trying it on the Scheduler."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import combinations
from math import comb
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from slicewright.advice.adjuster_groups import Panel, panels, quota_panel
from slicewright.advice.adjusters import Dial, PriorityDial, QuotaDial, Supposition
from slicewright.advice.results import Explanation, Lever, Remedy
from slicewright.audit import audit
from slicewright.core.scheduler import Scheduler
from slicewright.core.solver.deadline import Deadline, OutOfTime
from slicewright.core.whatif.changes import placement_of, supposing
from slicewright.model import Decision, Fit, InputError, Invalid, Preempt, Wait, WaitCode, Workload

_SEARCH_MS = 30_000
# Up to this many cases are tried one by one, where a short cut could miss the smallest.
_FEW = 64

Setting: TypeAlias = Mapping[Dial, int]
"""The level of each dial that is turned."""


def explain(
    scheduler: Scheduler, workload: Workload, now: int, *, budget_ms: int | None = None
) -> Explanation:
    """The workload takes its turn among the cluster's pending ones, as in a plan.

    `budget_ms` is the time for each decision.
    """
    if scheduler.cluster.workloads.get(workload.name, workload).admission or workload.admission:
        raise InputError(f"{workload.name} is running already")
    search = _Search(scheduler, workload, now, budget_ms)
    decision = search.take_turn({}, final=True).decision
    match decision.outcome:
        case Invalid():
            return Explanation(decision, (), "it is invalid")
        case Fit():
            return Explanation(decision, (), "it fits as things are")
        case Preempt():
            return Explanation(decision, (), "it is admitted as things are, once others have left")
    remedies, finished = list[Remedy](), False
    with suppress(OutOfTime):
        for remedy in search.remedies():
            remedies.append(remedy)
        finished = True
    hint = "" if remedies else _hint(decision)
    return Explanation(decision, tuple(remedies), _summary(remedies, finished) + hint)


def _hint(decision: Decision) -> str:
    """Moves are no lever here, but may be the answer where only running workloads are in the way."""
    assert isinstance(decision.outcome, Wait)
    codes = {reason.code for reason in decision.outcome.reasons}
    is_crowded = WaitCode.NO_ROOM in codes and WaitCode.QUOTA_SHORT not in codes and decision.outcome.blockers
    return "; defrag tells whether moves make room" if is_crowded else ""


def _summary(remedies: Sequence[Remedy], finished: bool) -> str:
    if not remedies and not finished:
        return "the search ran out of time before it found a remedy"
    if not remedies:
        return "no quota, priority, DEGRADED partition, repair or toleration was found to admit it"
    found = (
        "one remedy would admit it"
        if len(remedies) == 1
        else f"any of {len(remedies)} remedies would admit it"
    )
    return found if finished else f"{found}; the search for others ran out of time"


class _Turn(NamedTuple):
    decision: Decision
    started_before: frozenset[str]


class _Search:
    def __init__(self, scheduler: Scheduler, workload: Workload, now: int, budget_ms: int | None) -> None:
        self._scheduler, self._workload, self._now, self._budget_ms = scheduler, workload, now, budget_ms
        self._others = [each for each in scheduler.pending() if each.name != workload.name]
        self._turns: dict[frozenset[tuple[Dial, int]], _Turn] = {}
        self._deadline = Deadline(_SEARCH_MS)
        self._least: Setting = {}

    def take_turn(self, setting: Setting, *, final: bool = False) -> _Turn:
        """A final decision is explained and audited."""
        scheduler, now, supposed = self._scheduler, self._now, Supposition(self._workload)
        for dial, level in setting.items():
            dial.turn(level, supposed)
        line, started = [*self._others, supposed.workload], set()
        with ExitStack() as stack:
            stack.enter_context(supposing(scheduler, supposed.entities.values()))
            for workload, decision in scheduler.cycle(line, now, budget_ms=self._budget_ms, explain=final):
                if workload.name == self._workload.name:
                    break
                if placement_of(decision):
                    started.add(workload.name)
                    changes = scheduler.enact(replace(workload, protected=True), decision, now)
                    stack.enter_context(supposing(scheduler, changes))
            if final:
                audit(scheduler.cluster, scheduler.policy, workload, decision, now)
        return _Turn(decision, frozenset(started))

    def remedies(self) -> Iterator[Remedy]:
        """Levers alone first, then those sets of them that hold no smaller set that works."""
        cluster, workload = self._scheduler.cluster, self._workload
        # More quota may go to those ahead in the queue, or let them take the room; so both amounts are tried.
        generous = panels(cluster, workload, self._now)
        frugal = generous | {Lever.QUOTA: quota_panel(cluster, workload, self._now, ample=False)}
        enough: list[set[Lever]] = []
        for size in range(1, len(generous) + 1):
            for levers in combinations([lever for lever in Lever if lever in generous], size):
                if any(smaller <= set(levers) for smaller in enough):
                    continue
                choices = ([each[lever] for lever in levers] for each in (frugal, generous))
                if chosen := next((each for each in choices if self._admits(_all_the_way(each))), None):
                    setting, minimal = self._smallest(chosen)
                    used = {dial.adjustment(level).lever for dial, level in setting.items()}
                    if used and used not in enough:
                        enough.append(used)
                        yield self._remedy(setting, minimal)

    def _remedy(self, setting: Setting, minimal: bool) -> Remedy:
        decision = self._turn(setting).decision
        audited = self.take_turn(setting, final=True).decision
        # A search that was cut short may end differently a second time.
        decision = audited if placement_of(audited) else decision
        return Remedy(tuple(dial.adjustment(level) for dial, level in setting.items()), decision, minimal)

    def _smallest(self, chosen: Sequence[Panel]) -> tuple[Setting, bool]:
        """If time runs out on the way down, the last setting that worked stands."""
        self._least = _all_the_way(chosen)
        try:
            for panel in chosen:
                self._lower_panel(panel)
            while (lower := self._lowered(self._least, list(self._least))) != self._least:
                self._least = lower
            return self._least, all(self._is_least(self._least, dial) for dial in self._least)
        except OutOfTime:
            return self._least, False

    def _lower_panel(self, panel: Panel) -> None:
        rest = {dial: level for dial, level in self._least.items() if dial not in panel.dials}

        def size(setting: Setting) -> tuple[int, int]:
            return len(setting), sum(setting.values())

        for dials in (panel.dials, *panel.parts):
            if size(self._least) <= (len(rest) + 1, sum(rest.values()) + 1):
                return
            if self._admits(whole := rest | {dial: dial.top for dial in dials}):
                self._least = min(self._least, self._lowered(whole, dials), key=size)
        for count in range(1, len(self._least) - len(rest)):
            subsets = combinations(panel.dials, count) if comb(len(panel.dials), count) <= _FEW else ()
            for dials in subsets:
                if self._admits(whole := rest | {dial: dial.top for dial in dials}):
                    self._least = self._lowered(whole, dials)
                    return

    def _lowered(self, setting: Setting, dials: Sequence[Dial]) -> Setting:
        """Turns off whole runs of dials at once, so that a few needed among many cost few trials."""
        if self._admits(without := {dial: level for dial, level in setting.items() if dial not in dials}):
            return without
        if len(dials) > 1:
            half = len(dials) // 2
            return self._lowered(self._lowered(setting, dials[half:]), dials[:half])
        if not dials or (dial := dials[0]) not in setting:
            return setting
        levels = range(1, setting[dial])

        def admits(level: int) -> bool:
            return self._admits({**setting, dial: level})

        if len(levels) <= _FEW and isinstance(dial, PriorityDial):
            return {**setting, dial: next(filter(admits, levels), setting[dial])}
        if not levels or not admits(levels[-1]):
            return setting
        return {**setting, dial: 1 + bisect_left(levels, True, key=admits)}

    def _is_least(self, setting: Setting, dial: Dial) -> bool:
        """More of a dial never hurts a workload alone, but it may let another start ahead of it."""
        level, rest = setting[dial], {each: level for each, level in setting.items() if each is not dial}
        is_exhaustive = level <= 2 or (level <= _FEW and not isinstance(dial, QuotaDial))
        levels = range(1, level) if is_exhaustive else [level - 1]
        turns = [self._turn(rest), *(self._turn({**rest, dial: lower}) for lower in levels)]
        is_steady = is_exhaustive or turns[0].started_before == turns[1].started_before
        return is_steady and all(
            isinstance(turn.decision.outcome, Wait) and turn.decision.proof.optimal for turn in turns
        )

    def _admits(self, setting: Setting) -> bool:
        return placement_of(self._turn(setting).decision) is not None

    def _turn(self, setting: Setting) -> _Turn:
        if (key := frozenset(setting.items())) not in self._turns:
            self._deadline.seconds_left()
            self._turns[key] = self.take_turn(setting)
        return self._turns[key]


def _all_the_way(chosen: Sequence[Panel]) -> dict[Dial, int]:
    return {dial: dial.top for panel in chosen for dial in panel.dials}
