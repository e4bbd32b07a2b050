"""The solver's input and output, as plain values that can be sent to a worker process.

Integers are exact and may exceed 64 bits. Hosts, candidates and accounts are referred to by position. A
`Vector` has one entry for each resource that the workload asks for. A `QuotaVector` has one for each
flavor-resource that matters to its quota.
"""

from collections.abc import Callable, Hashable
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

Vector: TypeAlias = tuple[int, ...]
QuotaVector: TypeAlias = tuple[int, ...]
RuleKind: TypeAlias = Literal["apart", "runs", "near", "spread"]


class Host(Struct, frozen=True):
    """A node, with what is free on it and what evicting each candidate would free."""

    name: str
    free: Vector
    """Negative where the node is overcommitted. That matters only to a pod that asks for the resource."""
    freed_by: tuple[tuple[int, Vector], ...] = ()
    """(candidate, what its eviction adds to `free`) pairs, with each candidate at most once."""
    domains: tuple[int, ...] = ()
    """Its domain under each key that a PodRule names, or -1 if it is in none."""


class Pods(Struct, frozen=True):
    """A number of identical pods."""

    count: int
    requests: Vector
    hosts: tuple[int, ...]
    """The hosts that their selectors and tolerations allow."""
    layers: tuple[tuple[int, int], ...] = ()
    """(level, size): every domain of that level takes a multiple of `size` of these pods."""
    pod_class: int = -1
    """The number by which a PodRule knows these pods."""


class NodeGangSpec(Struct, frozen=True):
    """A gang of pod sets that are placed on ordinary nodes."""

    members: tuple[Pods, ...]
    paths: dict[int, tuple[int, ...]]
    """For each host of a member, its domain at each level, widest first. Ids are unique within a level."""
    required: int | None = None
    """The level at which all members share one domain."""
    counted_levels: int = 0
    """Fewer domains are better at this many levels, widest first."""


class Partition(Struct, frozen=True):
    """A set of TPU hosts that a slice takes whole."""

    id: str
    hosts: tuple[int, ...]
    block: int
    scope: int = 0
    """Its domain at the gang's required topology level. All partitions that a gang takes share one scope."""
    degraded: bool = False
    """True if taking it counts as using a DEGRADED cube."""
    breaks_cube: int | None = None
    """The whole free cube that it is a part of, if any."""
    idle_slices: tuple[int, ...] = ()
    """The idle Slices that it overlaps. Taking it deletes each one that is not reused."""
    reservation: int = 0
    """The partitions of one slice share their block and their reservation."""


class Leader(Struct, frozen=True):
    """A gang's leader pod. It runs on one of `hosts` that lies in the gang's only slice."""

    requests: Vector
    hosts: tuple[int, ...]
    replaces_worker: bool
    pod_class: int = -1


class SliceGangSpec(Struct, frozen=True):
    """A gang of TPU slices of one shape. Each takes `size` partitions of one block, and fills their hosts."""

    slices: int
    size: int
    partitions: tuple[Partition, ...]
    workers_per_host: int
    requests: Vector
    """The requests of one worker. They include its chips, so two slices never share a host."""
    leader: Leader | None = None
    reusable: tuple[tuple[int, tuple[int, ...]], ...] = ()
    """(idle Slice, its partitions) pairs. Taking exactly those partitions as one slice reuses the Slice."""
    pod_class: int = -1


class PodCount(Struct, frozen=True):
    """The running pods that a PodRule counts in one domain."""

    pods: int = 0
    evictable: tuple[tuple[int, int], ...] = ()
    """(candidate, how many of the pods are its) pairs."""


class PodRule(Struct, frozen=True):
    """A bound on the pods in each domain. `core.constraints.rules` says what each kind means."""

    kind: RuleKind
    keys: tuple[int, ...]
    """Positions in `Host.domains`."""
    subjects: frozenset[int]
    """The classes of the pods that it binds."""
    counted: frozenset[int]
    running: tuple[dict[int, PodCount], ...]
    """The running pods by key and then by domain. A spread lists every domain that could be the emptiest."""
    limit: int = 0
    """The size of a run, or the greatest skew."""


class Candidate(Struct, frozen=True):
    """A running workload that may be evicted."""

    name: str
    tier: int
    """Its position in the cost vector, where 0 is the most protected."""
    cost: int
    account: int
    """The position of its queue in `QuotaRules.accounts`."""
    usage: QuotaVector = ()
    forbids_borrowing: bool = False
    """True if evicting it requires the preemptor's queue to end within its nominal quota."""
    is_forced: bool = False
    """True if every answer must evict it."""


class Budget(Struct, frozen=True):
    """A disruption budget."""

    left: int
    pods: tuple[tuple[int, int], ...]
    """(candidate, the pods that its eviction takes from `left`) pairs."""


class AccountSpec(Struct, frozen=True):
    """A queue or a cohort, with the terms of Kueue's quota arithmetic."""

    parent: int | None
    quota: QuotaVector
    """The quota of its whole subtree."""
    kept: QuotaVector
    """The part of `quota` that is never lent."""
    borrowing_limit: tuple[int | None, ...]
    usage: QuotaVector
    """The current usage. A cohort's is the sum over its children of max(0, usage - kept)."""


class ShareLimit(Struct, frozen=True):
    """The fair-sharing test of an account that loses victims. It passes if it borrows any of these amounts.

    Each amount comes with the positions in a QuotaVector of all the flavors of its resource.
    """

    account: int
    after_last: tuple[tuple[tuple[int, ...], int], ...]
    """The amounts that pass once its last victim has gone."""
    before_last: tuple[tuple[tuple[int, ...], int], ...]
    """The amounts that pass just before that."""


class QuotaRules(Struct, frozen=True):
    """The preemptor's cohort tree and its request, which decide the sets of victims that are permitted."""

    accounts: tuple[AccountSpec, ...]
    queue: int
    request: QuotaVector
    """With the victims gone, each entry above zero must be available to `queue`."""
    contested: tuple[int, ...]
    """The positions in a QuotaVector that the preemptor may reclaim from other queues.

    The victims of other queues must have an order in which each is still borrowing just before it goes. That
    is, every account from its queue up to, but not including, the lowest cohort that it shares with `queue`
    borrows at one of these positions.
    """
    share_limits: tuple[ShareLimit, ...] = ()


class Problem(Struct, frozen=True):
    """A request for the cheapest victims, or for the cheapest placement.

    With candidates, the solver finds the cheapest victims that leave room, and any placement in that room.

    Without candidates, it finds the cheapest placement. That cost starts with (DEGRADED cubes, slices not
    reused, idle Slices deleted, whole cubes broken, blocks), over all slice gangs together. The domains
    spanned at each level follow, summed over the node gangs that count that level. Costs compare
    lexicographically.
    """

    key: Hashable
    """The problem's identity, which stays the same when the state of the cluster changes."""
    budget_ms: int
    hosts: tuple[Host, ...]
    gangs: tuple[NodeGangSpec | SliceGangSpec, ...]
    candidates: tuple[Candidate, ...] = ()
    tiers: int = 0
    quota: QuotaRules | None = None
    to_beat: tuple[int, ...] | None = None
    """The cost of an answer that the caller already has. Only a cheaper answer is returned."""
    budgets: tuple[Budget, ...] = ()
    pod_rules: tuple[PodRule, ...] = ()


class NodeAnswer(Struct, frozen=True):
    """The hosts chosen for a NodeGangSpec."""

    members: tuple[tuple[tuple[str, int], ...], ...]
    """For each member, (host name, number of pods) pairs."""


class SliceAnswer(Struct, frozen=True):
    """The partitions and the leader's host chosen for a SliceGangSpec."""

    slices: tuple[tuple[str, ...], ...]
    """The partition ids of each slice."""
    leader_host: str = ""


class Solution(Struct, frozen=True):
    """The solver's answer to a Problem. The default value means that nothing was found or proved."""

    gangs: tuple[NodeAnswer | SliceAnswer, ...] | None = None
    """The answer for each gang, or None if nothing was found that beats `to_beat`."""
    victims: tuple[str, ...] = ()
    proved: bool = False
    """True if no answer is cheaper. Without an answer, true if none exists or none beats `to_beat`."""
    bound: tuple[int, ...] = ()
    """If not proved, the leading entries of a lower bound on the cost of every answer."""
    spent_ms: int = 0

    def stale(self) -> "Solution":
        """Return this answer without its proof, for use on a cluster that has changed since."""
        return replace(self, proved=False, bound=())


Solve: TypeAlias = Callable[[Problem], Solution]
