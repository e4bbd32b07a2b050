"""Quota usage as expressions over the victims, following Kueue's arithmetic."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TypeAlias

from slicewright.core.solver.linear import Linear, total, weighted
from slicewright.core.solver.problem import Problem, QuotaRules, QuotaVector
from slicewright.core.solver.program import Program

VictimKind: TypeAlias = tuple[int, QuotaVector]
"""A (queue, usage) pair. Candidates of one kind are interchangeable as far as quota is concerned."""


class QuotaExpressions:
    """The usage of every account after some changes, as linear expressions.

    `changes` gives, for each (queue, usage), how many times that usage is added to the queue.
    """

    def __init__(self, program: Program, rules: QuotaRules, changes: Mapping[VictimKind, Linear]) -> None:
        self._program, self._accounts = program, rules.accounts
        self._changes: dict[int, list[tuple[QuotaVector, Linear]]] = defaultdict(list)
        self._children: dict[int, dict[int, None]] = defaultdict(dict)
        for (queue, row), times in changes.items():
            self._changes[queue].append((row, times))
            for account in ancestry(rules, queue):
                if (parent := rules.accounts[account].parent) is not None:
                    self._children[parent][account] = None
        self._above: dict[tuple[int, int, int], Linear] = {}

    def usage(self, account: int, column: int) -> Linear:
        parts = [(row[column], times) for row, times in self._changes.get(account, ())]
        for child in self._children.get(account, ()):
            before = self._accounts[child]
            lent_before = max(0, before.usage[column] - before.kept[column])
            parts.append((1, self.above(child, column, before.kept[column]) - lent_before))
        return weighted(parts) + self._accounts[account].usage[column]

    def above(self, account: int, column: int, level: int) -> Linear:
        """Return max(0, usage - level)."""
        key = (account, column, level)
        if key not in self._above:
            self._above[key] = self._program.positive_part(self.usage(account, column) - level)
        return self._above[key]


class QuotaVariables:
    """The variables of the quota constraints: how many victims of each kind go, and which goes last."""

    def __init__(self, program: Program, problem: Problem, rules: QuotaRules, evicted: list[Linear]) -> None:
        self.rules, self.evicted = rules, evicted
        self.preemptor_ancestry = ancestry(rules, rules.queue)
        flags = defaultdict(list)
        for candidate, flag in zip(problem.candidates, evicted, strict=True):
            flags[candidate.account, candidate.usage or (0,) * len(rules.request)].append(flag)
        self.gone: dict[VictimKind, Linear] = {kind: _count(program, each) for kind, each in flags.items()}

        self.last: dict[int, dict[VictimKind, Linear]] = defaultdict(dict)
        """Flags by account and then by kind, set for the kind of the account's last victim.

        The preemptor's queue and its ancestors have none.
        """
        for kind in self.gone:
            for account in self.path(kind[0]):
                self.last[account][kind] = program.flag()
        self.loses = {account: program.flag() for account in self.last}
        """For each of those accounts, a flag that is set if it loses any victim."""

        leaving = {kind: count * -1 for kind, count in self.gone.items()}
        self.after = QuotaExpressions(program, rules, leaving)
        """The usage with the victims gone."""
        self.before_last = {
            account: QuotaExpressions(
                program, rules, {kind: flag - self.gone[kind] for kind, flag in last.items()}
            )
            for account, last in self.last.items()
        }
        """For each account, the usage just before its last victim goes."""

    def path(self, queue: int) -> list[int]:
        """Return a victim's queue and its ancestors, without those that it shares with the preemptor."""
        return [account for account in ancestry(self.rules, queue) if account not in self.preemptor_ancestry]


def ancestry(rules: QuotaRules, account: int) -> list[int]:
    """Return the account, its parent, and so on up to the root."""
    line = [account]
    while (parent := rules.accounts[line[-1]].parent) is not None:
        line.append(parent)
    return line


def _count(program: Program, flags: list[Linear]) -> Linear:
    """Return the number of flags that are set.

    A variable of its own keeps the quota rows short, and is good for the search to branch on.
    """
    if len(flags) == 1:
        return flags[0]
    count = program.integer(len(flags))
    program.require_equal(count, total(flags))
    return count
