"""A contest as a problem for the solver."""

from slicewright.core.placement.solver_problem import key_of, pose
from slicewright.core.preemption.context import Contest, Costs
from slicewright.core.quota import Account
from slicewright.core.solver import problem


def problem_of(contest: Contest, budget_ms: int, to_beat: Costs | None) -> problem.Problem:
    index, question = contest.index, contest.question
    tenants = _worth_trying(contest, to_beat)
    tenants.sort(key=lambda tenant: index.residents.workload_of[tenant].name)
    claim, root = contest.claim, contest.queue.lineage[-1]
    columns = sorted({column for charge in (claim.request, claim.chained) for column, _ in charge.items()})
    in_tree = [account for account in index.quota.accounts if account.lineage[-1] is root]
    accounts = {account.number: position for position, account in enumerate(in_tree)}

    def candidate(tenant: int) -> problem.Candidate:
        standing, usage = contest.standing(tenant), dict(index.fleet.tenants.charge(tenant)[1].items())
        return problem.Candidate(
            index.residents.workload_of[tenant].name,
            standing.tier,
            contest.cost(tenant),
            accounts[standing.queue],
            _row(usage, columns),
            standing.forbids_borrowing,
            tenant in contest.forced,
        )

    return problem.Problem(
        key_of(question, contest.option, "victims"),
        budget_ms,
        *pose(question, contest.option, {tenant: position for position, tenant in enumerate(tenants)}),
        tuple(map(candidate, tenants)),
        contest.candidates.tier_count,
        _rules(contest, in_tree, accounts, columns) if index.quota.has_queues else None,
        to_beat,
    )


def _worth_trying(contest: Contest, to_beat: Costs | None) -> list[int]:
    """The candidates that do not by themselves cost more than the answer at hand."""
    tenants = contest.candidates.all_tenants()
    if to_beat is None:
        return tenants
    return [tenant for tenant in tenants if contest.costs([tenant]) <= to_beat]


def _rules(
    contest: Contest, in_tree: list[Account], accounts: dict[int, int], columns: list[int]
) -> problem.QuotaRules:
    ledger, positions = contest.index.quota.ledger, {column: at for at, column in enumerate(columns)}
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
        accounts[contest.queue.number],
        _row(dict(contest.claim.request.items()), columns),
        tuple([positions[column] for column, _ in contest.claim.chained.items()]),
        _shares(contest, in_tree, positions) if contest.referee else None,
    )


def _shares(contest: Contest, in_tree: list[Account], positions: dict[int, int]) -> problem.Shares:
    resources = contest.index.quota.resources
    lendable = [
        tuple(account.parent.lendable(resources).values()) if account.parent else (0,) * len(resources)
        for account in in_tree
    ]
    flavors = tuple([tuple([positions[column] for column in columns]) for columns in resources.values()])
    return problem.Shares(contest.index.policy.fair_sharing_strategies, flavors, tuple(lendable))


def _row(by_column: dict[int, int], columns: list[int]) -> problem.Row:
    return tuple([by_column.get(column, 0) for column in columns])
