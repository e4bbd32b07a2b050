"""What a host lacks for a load of pods, and which candidates could free it."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from slicewright.core.solver.problem import Host, Vector


class Shortfall(NamedTuple):
    """An amount that the victims among `sources` must free together."""

    amount: int
    sources: tuple[tuple[int, int], ...]
    """(candidate, amount that it frees) pairs."""


Shortfalls: TypeAlias = frozenset[Shortfall]


def shortfalls_of(host: Host, load: Vector) -> Shortfalls | None:
    """Return the host's shortfalls for a load, or None if it does not fit even with every candidate gone.

    A candidate that must go becomes a shortfall by itself, so that the hosts of one workload have equal
    shortfalls and can be pooled.
    """
    shortfalls = set()
    for resource, (asked, free) in enumerate(zip(load, host.free, strict=True)):
        if not asked or (short := asked - free) <= 0:
            continue
        sources = [(candidate, freed[resource]) for candidate, freed in host.freed_by if freed[resource]]
        spare = sum(amount for _, amount in sources) - short
        if spare < 0:
            return None
        for candidate, amount in sources:
            if amount > spare:
                shortfalls.add(Shortfall(1, ((candidate, 1),)))
                short -= amount
        if short > 0:
            shortfalls.add(
                Shortfall(
                    short, tuple((each, min(amount, short)) for each, amount in sources if amount <= spare)
                )
            )
    return frozenset(shortfalls)


def most_pods(host: Host, requests: Vector, wanted: int) -> int:
    """Return how many such pods fit with every candidate gone, up to `wanted`."""
    for resource, asked in enumerate(requests):
        if asked:
            room = host.free[resource] + sum(freed[resource] for _, freed in host.freed_by)
            wanted = min(wanted, max(0, room // asked))
    return wanted


def load_of(pods: Iterable[tuple[int, Vector]]) -> Vector:
    """Return the total requests of (count, requests) pairs."""
    return tuple(
        map(sum, zip(*([count * asked for asked in requests] for count, requests in pods), strict=True))
    )
