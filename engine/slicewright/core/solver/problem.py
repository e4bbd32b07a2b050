"""What the solver is asked and what it answers: plain values that can cross to a worker process.

Integers are exact and may exceed 64 bits. A `Vector` has one entry for each resource that the workload asks
for, and a `Row` one for each flavor-resource that matters to its quota.
"""

from collections.abc import Callable, Hashable
from fractions import Fraction
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from slicewright.model.policy import Strategy

Vector: TypeAlias = tuple[int, ...]
QuotaVector: TypeAlias = tuple[int, ...]


class Host(Struct, frozen=True):
    name: str
    free: Vector
    """Negative where the node is overbooked. Only what a pod asks for has to be there for it."""
    freed_by: tuple[tuple[int, Vector], ...] = ()
    """(candidate, what its leaving adds to `free`), each candidate once."""


class Pods(Struct, frozen=True):
    count: int
    requests: Vector
    hosts: tuple[int, ...]
    """Those that its selectors and tolerations allow."""
    layers: tuple[tuple[int, int], ...] = ()
    """(level, size): every domain of that level takes a multiple of `size` of these pods."""


class NodeGangSpec(Struct, frozen=True):
    """Pod sets that are placed node by node."""

    members: tuple[Pods, ...]
    paths: dict[int, tuple[int, ...]]
    """For each host of a member, its domain at each level, widest first. Ids are unique within a level."""
    required: int | None = None
    """The level at which all members share one domain."""
    counted_levels: int = 0
    """Fewer domains are better at this many levels, widest first."""


class Partition(Struct, frozen=True):
    id: str
    hosts: tuple[int, ...]
    block: int
    scope: int = 0
    """All partitions of a gang have the same scope: it stands for the required domain."""
    degraded: bool = False
    """Counts as a DEGRADED cube."""
    breaks_cube: int | None = None
    """The whole free cube that taking it breaks."""
    idle_slices: tuple[int, ...] = ()
    """The idle slices that it overlaps. Each is torn down unless it is reused."""


class Leader(Struct, frozen=True):
    """One more pod, on any of `hosts` that lies in the gang's only slice."""

    requests: Vector
    hosts: tuple[int, ...]
    replaces_worker: bool


class SliceGangSpec(Struct, frozen=True):
    """TPU slices of one shape. Each takes `size` partitions of one block, and fills their hosts."""

    slices: int
    size: int
    partitions: tuple[Partition, ...]
    workers_per_host: int
    requests: Vector
    """Of one worker. The chips are in it, so two slices never share a host."""
    leader: Leader | None = None
    reusable: tuple[tuple[int, tuple[int, ...]], ...] = ()
    """(idle slice, its partitions): taking exactly these as one slice reuses it."""


class Candidate(Struct, frozen=True):
    name: str
    tier: int
    """Position in the cost vector: 0 is the most protected."""
    cost: int
    account: int
    """Its queue."""
    usage: QuotaVector = ()
    forbids_borrowing: bool = False
    """With it among the victims, the preemptor's queue must end within its nominal quota."""
    is_forced: bool = False
    """Every answer takes it."""


class AccountSpec(Struct, frozen=True):
    """A queue or a cohort, with the terms of Kueue's quota arithmetic."""

    parent: int | None
    quota: QuotaVector
    """Of its whole subtree."""
    kept: QuotaVector
    """The part of `quota` that is never lent."""
    borrowing_limit: tuple[int | None, ...]
    usage: QuotaVector
    """Now. A cohort's is the sum over its children of max(0, usage - kept)."""
    weight: Fraction = Fraction(1)


class FairSharingRules(Struct, frozen=True):
    """The fair-sharing test, on the final set of victims."""

    strategies: tuple[Strategy, ...]
    resources: tuple[tuple[int, ...], ...]
    """For each resource, the positions of its flavors in a Row."""
    lendable: tuple[tuple[int, ...], ...]
    """By account, then by resource."""


class QuotaRules(Struct, frozen=True):
    accounts: tuple[AccountSpec, ...]
    queue: int
    request: QuotaVector
    """With the victims gone, each entry above zero must be available to `queue`."""
    contested: tuple[int, ...]
    """Positions in a Row. Victims of other queues must have an order in which, just before each goes, every
    account from its queue up to, but not including, the lowest ancestor of `queue` borrows one of these."""
    fair_sharing: FairSharingRules | None = None


class Problem(Struct, frozen=True):
    """With candidates: find the victims of least cost that leave room, and any placement in that room.

    Without: find the placement of least cost. That cost is, over all slice gangs together, (DEGRADED cubes,
    slices not reused, idle slices torn down, whole cubes broken, blocks), followed by the domains spanned at
    each level, summed over the node gangs that count that level. Costs compare lexicographically.
    """

    key: Hashable
    """Names the question, whatever the state of the cluster."""
    budget_ms: int
    hosts: tuple[Host, ...]
    gangs: tuple[NodeGangSpec | SliceGangSpec, ...]
    candidates: tuple[Candidate, ...] = ()
    tiers: int = 0
    quota: QuotaRules | None = None
    to_beat: tuple[int, ...] | None = None
    """The cost of an answer that the caller has already. Only a cheaper one is of use."""


class NodeAnswer(Struct, frozen=True):
    members: tuple[tuple[tuple[str, int], ...], ...]
    """For each member, (host name, pods)."""


class SliceAnswer(Struct, frozen=True):
    slices: tuple[tuple[str, ...], ...]
    """The partition ids of each slice."""
    leader_host: str = ""


class Solution(Struct, frozen=True):
    gangs: tuple[NodeAnswer | SliceAnswer, ...] | None = None
    """None if nothing was found that beats `to_beat`."""
    victims: tuple[str, ...] = ()
    proved: bool = False
    """Nothing is cheaper than this answer; with no answer, nothing beats `to_beat`, or nothing exists."""
    bound: tuple[int, ...] = ()
    """When not proved, the leading entries of a lower bound on the cost of every answer."""
    spent_ms: int = 0

    def stale(self) -> "Solution":
        """The same answer for a cluster that has changed since: worth checking, but proof of nothing."""
        return replace(self, proved=False, bound=())


Solve: TypeAlias = Callable[[Problem], Solution]
