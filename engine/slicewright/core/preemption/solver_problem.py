"""A contest as a problem for the solver."""

from slicewright.core.placement.solver_problem import key_of, pose
from slicewright.core.preemption.context import Costs, PreemptionContext
from slicewright.core.quota import Account
from slicewright.core.solver import problem


def problem_of(preemption: PreemptionContext, budget_ms: int, to_beat: Costs | None) -> problem.Problem:
    index, context = preemption.index, preemption.context
    holders = _worth_trying(preemption, to_beat)
    holders.sort(key=lambda holder: index.holder_index.workload_of[holder].name)
    rights, root = preemption.rights, preemption.queue.lineage[-1]
    columns = sorted({column for charge in (rights.request, rights.chained) for column, _ in charge.items()})
    in_tree = [account for account in index.quota.accounts if account.lineage[-1] is root]
    accounts = {account.number: position for position, account in enumerate(in_tree)}

    def candidate(holder: int) -> problem.Candidate:
        standing, usage = preemption.standing(holder), dict(index.fleet.holders.charge(holder)[1].items())
        return problem.Candidate(
            index.holder_index.workload_of[holder].name,
            standing.tier,
            preemption.cost(holder),
            accounts[standing.queue],
            _row(usage, columns),
            standing.forbids_borrowing,
            holder in preemption.forced,
        )

    return problem.Problem(
        key_of(context, preemption.assignment, "victims"),
        budget_ms,
        *pose(context, preemption.assignment, {holder: position for position, holder in enumerate(holders)}),
        tuple(map(candidate, holders)),
        preemption.candidates.tier_count,
        _rules(preemption, in_tree, accounts, columns) if index.quota.has_queues else None,
        to_beat,
    )


def _worth_trying(preemption: PreemptionContext, to_beat: Costs | None) -> list[int]:
    """The candidates that do not by themselves cost more than the answer at hand."""
    holders = preemption.candidates.all_holders()
    if to_beat is None:
        return holders
    return [holder for holder in holders if preemption.costs([holder]) <= to_beat]


def _rules(
    preemption: PreemptionContext, in_tree: list[Account], accounts: dict[int, int], columns: list[int]
) -> problem.QuotaRules:
    ledger, positions = preemption.index.quota.ledger, {column: at for at, column in enumerate(columns)}
    terms = [
        problem.Account(
            accounts[account.parent.number] if account.parent else None,
            _row(account.quota, columns),
            _row(account.kept, columns),
            tuple(map(account.borrowing_limit.get, columns)),
            tuple([ledger.usage(account.number, column) for column in columns]),
            account.weight,
        )
        for account in in_tree
    ]
    return problem.QuotaRules(
        tuple(terms),
        accounts[preemption.queue.number],
        _row(dict(preemption.rights.request.items()), columns),
        tuple([positions[column] for column, _ in preemption.rights.chained.items()]),
        _shares(preemption, in_tree, positions) if preemption.fair_share_check else None,
    )


def _shares(
    preemption: PreemptionContext, in_tree: list[Account], positions: dict[int, int]
) -> problem.Shares:
    resources = preemption.index.quota.resources
    lendable = [
        tuple(account.parent.lendable(resources).values()) if account.parent else (0,) * len(resources)
        for account in in_tree
    ]
    flavors = tuple([tuple([positions[column] for column in columns]) for columns in resources.values()])
    return problem.Shares(preemption.index.policy.fair_sharing_strategies, flavors, tuple(lendable))


def _row(by_column: dict[int, int], columns: list[int]) -> problem.Row:
    return tuple([by_column.get(column, 0) for column in columns])
