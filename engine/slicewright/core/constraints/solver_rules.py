"""The translation of a workload's rules for the solver."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from slicewright.core.constraints.rules import Apart, Classes, Near, Rule, Runs, Spread
from slicewright.core.constraints.state import Constraints
from slicewright.core.index.node_labels import Domains
from slicewright.core.solver.problem import PodCount, PodRule, RuleKind

_ALWAYS_EMPTY = -2
_KINDS: dict[type[Rule], RuleKind] = {Apart: "apart", Runs: "runs", Near: "near", Spread: "spread"}


def class_number(classes: Classes) -> int:
    """Return the number by which the solver knows pods of these classes."""
    return min([each.number for each in classes], default=-1)


def open_rules(constraints: Constraints, groups: Iterable[Classes]) -> list[Rule]:
    """Return the rules that the nodes on offer and the exclusion columns do not settle already.

    The solver cannot tell apart the pods of one of the `groups`. A rule that does is left to the final check.
    """
    mixed = [group for group in groups if len(group) > 1]
    return [
        rule
        for rule in constraints.rules
        if (_counted(constraints, rule) or constraints.are_undecided(rule.running).any())
        and all(
            each <= side or each.isdisjoint(side) for each in mixed for side in (rule.subjects, rule.counted)
        )
    ]


def solver_rules(
    constraints: Constraints, rules: Iterable[Rule], rows: Sequence[int], candidates: Mapping[int, int]
) -> tuple[tuple[PodRule, ...], list[tuple[int, ...]]]:
    """Return the rules, and the domains of each of the problem's hosts, which are in these rows."""
    specs, columns = [], dict[tuple[int, ...], int]()
    for rule in rules:
        counted, keys, running = _counted(constraints, rule), [], []
        for domains in rule.domains:
            counts, of_host = (
                _running(constraints, rule, domains, candidates),
                domains.of_row[list(rows)].tolist(),
            )
            if isinstance(rule, Apart) and not counted:
                # Hosts that nobody closes stay alike, so that the solver can pool them.
                of_host = [domain if domain in counts else -1 for domain in of_host]
            if isinstance(rule, Spread):
                counts = _with_every_domain(rule, counts, set(of_host))
            keys.append(columns.setdefault(tuple(of_host), len(columns)))
            running.append(counts)
        subjects, own = (frozenset([each.number for each in side]) for side in (rule.subjects, counted))
        limit = rule.size if isinstance(rule, Runs) else rule.max_skew if isinstance(rule, Spread) else 0
        specs.append(PodRule(_KINDS[type(rule)], tuple(keys), subjects, own, tuple(running), limit))
    return tuple(specs), list(zip(*columns, strict=True)) or [()] * len(rows)


def _counted(constraints: Constraints, rule: Rule) -> Classes:
    is_excluded = isinstance(rule, Apart) and any(
        rule.subjects | rule.counted <= each for each in constraints.exclusions
    )
    return Classes() if is_excluded and rule.domains[0].are_nodes else rule.counted


def _running(
    constraints: Constraints, rule: Rule, domains: Domains, candidates: Mapping[int, int]
) -> dict[int, PodCount]:
    holders, rows = rule.running
    counts = constraints.fleet.hosts.are_present(holders) & domains.has_domain[rows]
    by_domain = defaultdict[int, Counter[int]](Counter)
    for holder, domain in zip(holders[counts].tolist(), domains.of_row[rows[counts]].tolist(), strict=True):
        by_domain[domain][candidates.get(holder, -1)] += 1
    return {
        domain: PodCount(pods.total(), tuple(sorted(each for each in pods.items() if each[0] >= 0)))
        for domain, pods in by_domain.items()
    }


def _with_every_domain(
    rule: Spread, counts: dict[int, PodCount], with_hosts: set[int]
) -> dict[int, PodCount]:
    """Return the count of each domain that could hold the minimum."""
    every = {domain: counts.get(domain, PodCount()) for domain in rule.compared.tolist() if domain >= 0}
    if not every:
        return {each: counts.get(each, PodCount()) for each in (*with_hosts, _ALWAYS_EMPTY) if each != -1}
    fixed = {domain for domain, count in every.items() if domain not in with_hosts and not count.evictable}
    fixed.discard(min(sorted(fixed), key=lambda domain: every[domain].pods, default=-1))
    return {domain: count for domain, count in every.items() if domain not in fixed}
