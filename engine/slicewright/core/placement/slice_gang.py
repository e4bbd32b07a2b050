"""TPU slices of one shape. The kernel places them exactly, but for a leader or a required partition."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import TypeAlias

from msgspec import Struct

from slicewright.core.index.eligibility import NodeRequirements
from slicewright.core.index.fleet import Fleet
from slicewright.core.index.node_table import CHIPS_COLUMN, Entries
from slicewright.core.index.slice_table import IndexedSlice, shape_number
from slicewright.core.placement.context import DecisionContext
from slicewright.core.placement.flavors import FlavoredPodSet
from slicewright.core.placement.gang import Answer, Cost, Gang, PlacementDraft, common_part, vector
from slicewright.core.placement.slice_plans import new_name, reusable, torn
from slicewright.core.solver import problem
from slicewright.kernels import NONE, OutOfSteps, ResourceVector, SliceDemand
from slicewright.model import PodSetPlacement, Policy, SlicePlan, SliceRequest
from slicewright.model.names import BLOCK_LABEL, CUBE_LEVEL, PARTITION_ID_LABELS, PARTITION_STATE_LABELS
from slicewright.model.resources import MAX_QUANTITY
from slicewright.model.shape import CHIPS_PER_HOST, HOSTS_PER_CUBE

Slot: TypeAlias = tuple[int, int]
"""A partition: its cube and its first position."""

_ANY_WIRING = -2
_WHOLE_CUBE = (1 << HOSTS_PER_CUBE) - 1


class NodeChoice(Struct, frozen=True):
    slices: list[list[Slot]]
    leader: int = NONE
    """Its row."""


class SliceGang(Gang[NodeChoice]):
    """`workers` is one pod set, or several that are alike and have no leader."""

    def __init__(
        self,
        fleet: Fleet,
        policy: Policy,
        request: SliceRequest,
        workers: Sequence[FlavoredPodSet],
        leader: FlavoredPodSet | None,
    ) -> None:
        self._fleet, self.request, self.workers, self.leader = fleet, request, workers, leader
        spec, shape = workers[0].spec, request.shape
        self.level, self.size, self.per_host = (
            shape.level,
            shape.partitions,
            CHIPS_PER_HOST // spec.chips_per_pod,
        )
        self._replaced = int(leader is not None and leader.spec.chips_per_pod > 0)
        self.pods = sum(each.spec.count for each in workers) + self._replaced
        self.slices = self.pods // (shape.hosts * self.per_host)
        self.scope = scope_of(request, spec.topology.required, self.slices) if len(workers) == 1 else ""
        self.accepts_degraded = (
            policy.accept_degraded or PARTITION_STATE_LABELS[self.level] in spec.node_filter.label_keys
        )
        self.asked = [fleet.nodes.entries_asked(each.spec.requests) for each in (workers[0], leader) if each]
        self.need, self.entries = workers[0].need, _sum([(self.asked[0], self.per_host)])
        """What every host of a slice has to meet."""
        self._on_host = self._on_leaders_host = ResourceVector(self.entries)
        if leader:
            beside = _sum([(self.asked[0], self.per_host - self._replaced), (self.asked[1], 1)])
            self._on_leaders_host, self.entries = ResourceVector(beside), common_part([self.entries, beside])
            if self.per_host == self._replaced:
                self.need = NodeRequirements(tuple(dict.fromkeys(self.need.filters + leader.need.filters)))
        one_block = bool(self.scope)
        self.demand = SliceDemand(
            ResourceVector(self.entries), self.level, self.size, self.slices, shape_number(shape), one_block
        )
        self._is_plain = leader is None and self.scope in ("", BLOCK_LABEL)
        self.is_too_large = self.scope in PARTITION_ID_LABELS and (
            self.slices * shape.hosts > 1 << PARTITION_ID_LABELS.index(self.scope)
        )
        self.grain = 0 if leader else self.level
        self.relaxations = [self._lay_out]

    def usable(self, context: DecisionContext) -> "array[int]":
        """By cube, the partitions that it could take if they were free."""
        masks = self._fleet.eligibility.mask(self.need).usable(self.level, self.accepts_degraded)
        if not self.is_too_large and not (context.pins and self.request in context.pins):
            return masks
        narrowed = array("H", bytes(2 * len(masks)))
        for slots in () if self.is_too_large else self._pinned(context) or ():
            for cube, start in slots:
                narrowed[cube] |= masks[cube] & 1 << start
        return narrowed

    def place(self, context: DecisionContext) -> tuple[NodeChoice | None, bool]:
        try:
            slices = self._relaxed(context)
        except OutOfSteps:
            return self._first_free(context), False
        if slices is None:
            return None, True
        if self._is_plain:
            return NodeChoice(slices), True
        node_choice = self._seated(slices)
        return node_choice, node_choice is not None

    def least(self, context: DecisionContext) -> Cost | None:
        try:
            slices = self._relaxed(context)
        except OutOfSteps:
            return Cost(blocks={""})
        if slices is None:
            return None
        cost = self.cost(context, NodeChoice(slices))
        if any(
            name != self.request.name and name in self._fleet.slice_table.named
            for name in context.slice_names
        ):
            # The kernel priced a Slice whose name another pod set takes as if it were free to reuse.
            return Cost(cost.degraded, blocks={""})
        return cost

    def cost(self, context: DecisionContext, node_choice: NodeChoice) -> Cost:
        cost, cubes = Cost(), self._fleet.cubes.at
        for slots in node_choice.slices:
            under = self._fleet.slice_table.under(self._rows(slots))
            kept = reusable(context, self.request, self._ids(slots), under)
            cost.fresh += kept is None
            cost.torn.update(wired.slice.name for wired in torn(context, under) if wired is not kept)
            for cube, _ in slots:
                cost.degraded += self._is_degraded(cube)
                cost.blocks.add(cubes[cube].block)
                if self._breaks(cube):
                    cost.broken.add(cube)
        return cost

    def occupy(self, holder: int, node_choice: NodeChoice) -> None:
        hosts = self._fleet.hosts
        hosts.occupy(
            holder, [row for row in self.rows(node_choice) if row != node_choice.leader], self._on_host
        )
        if node_choice.leader != NONE:
            hosts.occupy(holder, (node_choice.leader,), self._on_leaders_host)

    def rows(self, node_choice: NodeChoice) -> list[int]:
        return [row for slots in node_choice.slices for row in self._rows(slots)]

    def write(self, context: DecisionContext, node_choice: NodeChoice, draft: PlacementDraft) -> None:
        nodes, plans = (
            self._ranks(node_choice),
            [self._plan(context, slots, draft) for slots in node_choice.slices],
        )
        if self.leader:
            name, host = self.leader.spec.name, self._fleet.nodes.names[node_choice.leader]
            draft.pod_sets[name] = PodSetPlacement(name, (host,), (), self.leader.flavors)
        first, per_slice = self._replaced, self.pods // self.slices
        for each in self.workers:
            end = first + each.spec.count
            own = tuple(plans[first // per_slice : end // per_slice])
            draft.pod_sets[each.spec.name] = PodSetPlacement(
                each.spec.name, tuple(nodes[first:end]), own, each.flavors
            )
            first = end

    def pose(
        self,
        context: DecisionContext,
        number: Callable[[Iterable[int]], tuple[int, ...]],
        columns: Sequence[int],
        grain: int,
    ) -> problem.SliceGang:
        fleet, cubes = self._fleet, self._fleet.cubes.at
        blocks = {block: position for position, block in enumerate(fleet.cubes.blocks)}
        slots = context.index.slice_placer.free_slots(self.demand, self.usable(context))
        if self.name_is_in_use(context):
            slots = []
        in_block = Counter(cubes[cube].block for cube, _ in slots)
        enough = self.size * (self.slices if self.scope else 1)
        scopes, partitions, leaders = dict[str, int](), list[problem.Partition](), list[int]()
        inside: dict[IndexedSlice, list[int]] = {}
        for cube, start in slots:
            rows = self._rows([(cube, start)])
            if in_block[cubes[cube].block] < enough or len(self._closed_to_workers(rows)) > 1:
                continue
            under = fleet.slice_table.under(rows)
            for wired in under:
                inside.setdefault(wired, []).append(len(partitions))
            leaders += self._open_to_leader(rows)
            repeats = cubes[cube].continuing(grain) & fleet.cubes.kernel.repeats_in(cube) if grain else 0
            partitions.append(
                problem.Partition(
                    cubes[cube].ids[self.level][start],
                    number([row for at, row in enumerate(rows, start) if not repeats >> at & 1]),
                    blocks[cubes[cube].block],
                    scopes.setdefault(self._scope_at((cube, start)), len(scopes)),
                    self._is_degraded(cube),
                    cube if self._breaks(cube) else None,
                    tuple(sorted(wired.number for wired in torn(context, under))),
                )
            )
        kept = sorted(
            (wired.number, tuple(positions))
            for wired, positions in inside.items()
            if reusable(context, self.request, [partitions[at].id for at in positions], {wired})
        )
        leader = (
            problem.Leader(vector(self.asked[1], columns), number(leaders), bool(self._replaced))
            if self.leader
            else None
        )
        requests = vector(self.asked[0], columns)
        return problem.SliceGang(
            self.slices, self.size, tuple(partitions), self.per_host, requests, leader, tuple(kept)
        )

    def read(self, context: DecisionContext, answer: Answer) -> NodeChoice | None:
        if not isinstance(answer, problem.SliceAnswer) or self.name_is_in_use(context):
            return None
        slices = self._located(answer.slices)
        if slices and self.request in context.pins:
            slices = self._pinned(context)
        if not slices or not self._are_free(context, slices):
            return None
        return self._seated(slices, self._fleet.nodes.rows.get(answer.leader_host, NONE))

    def answer_in(self, pod_sets: Mapping[str, PodSetPlacement]) -> Answer:
        slices = tuple(
            [plan.partition_ids for each in self.workers for plan in pod_sets[each.spec.name].slices]
        )
        return problem.SliceAnswer(slices, pod_sets[self.leader.spec.name].nodes[0] if self.leader else "")

    def is_ranked_in(self, pod_sets: Mapping[str, PodSetPlacement], node_choice: NodeChoice) -> bool:
        listed = [node for each in self.workers for node in pod_sets[each.spec.name].nodes]
        is_led = self.leader is None or pod_sets[self.leader.spec.name].nodes == (
            self._fleet.nodes.names[node_choice.leader],
        )
        return is_led and listed == self._ranks(node_choice)[self._replaced :]

    def _ranks(self, node_choice: NodeChoice) -> list[str]:
        """The node of each pod that takes chips."""
        cubes, width = self._fleet.cubes.at, 1 << self.level
        nodes: list[str] = []
        for slots in node_choice.slices:
            for cube, start in slots:
                nodes += cubes[cube].names[start : start + width]
        if self._replaced:
            nodes.insert(0, nodes.pop(nodes.index(self._fleet.nodes.names[node_choice.leader])))
        return nodes if self.per_host == 1 else [node for node in nodes for _ in range(self.per_host)]

    def _lay_out(self, context: DecisionContext) -> None:
        context.index.sites.lay_out_slices(self.demand, self.usable(context))

    def name_is_in_use(self, context: DecisionContext) -> bool:
        named = self._fleet.slice_table.named.get(self.request.name) if context.must_leave else None
        return named is not None and not self._fleet.hosts.all_assumed_gone(named.users)

    def _relaxed(self, context: DecisionContext) -> list[list[Slot]] | None:
        if context.pins and self.request in context.pins:
            slices = self._pinned(context)
            return slices if slices and self._are_free(context, slices) else None
        reusable_slice = _ANY_WIRING
        if self.request.name:
            if self.name_is_in_use(context):
                return None
            named = self._fleet.slice_table.named.get(self.request.name)
            reusable_slice = named.number if named else NONE
        return context.index.slice_placer.place(self.demand, self.usable(context), reusable_slice)

    def _first_free(self, context: DecisionContext) -> NodeChoice | None:
        """For thousands of slices, which the kernel cannot weigh in time: the roomiest blocks, by name."""
        cubes, slices = self._fleet.cubes.at, list[list[Slot]]()
        free = context.index.slice_placer.free_slots(self.demand, self.usable(context))
        blocks = [list(slots) for _, slots in groupby(free, lambda slot: cubes[slot[0]].block)]
        for slots in sorted(blocks, key=len, reverse=True):
            slices += [slots[end - self.size : end] for end in range(self.size, len(slots) + 1, self.size)]
        return self._seated(slices[: self.slices]) if len(slices) >= self.slices else None

    def _seated(self, slices: list[list[Slot]], leader: int = NONE) -> NodeChoice | None:
        """Checks what the kernel leaves out, and finds the leader a host unless it has one."""
        if len({self._scope_at(slot) for slots in slices for slot in slots}) > 1:
            return None
        if self.leader is None:
            return NodeChoice(slices)
        hosts, rows = self._fleet.hosts, self._rows(slices[0])
        short = {*self._closed_to_workers(rows), *(row for row in rows if not hosts.room(row, self._on_host))}
        for row in self._open_to_leader(rows):
            if leader in (NONE, row) and short <= {row} and hosts.room(row, self._on_leaders_host):
                # The leader's rank is 0, so its partition goes first.
                return NodeChoice([sorted(slices[0], key=lambda slot: row not in self._rows([slot]))], row)
        return None

    def _closed_to_workers(self, rows: list[int]) -> list[int]:
        if self.leader is None:
            return []
        refusals = self._fleet.eligibility.mask(self.workers[0].need).refusals
        return [row for row in rows if refusals[row]]

    def _open_to_leader(self, rows: list[int]) -> list[int]:
        if self.leader is None:
            return []
        refusals = self._fleet.eligibility.mask(self.leader.need).refusals
        return [row for row in self._closed_to_workers(rows) or rows if not refusals[row]]

    def _pinned(self, context: DecisionContext) -> list[list[Slot]] | None:
        pins = [wired.slice for wired in context.pins[self.request]]
        if any(each.shape != self.request.shape for each in pins):
            return None
        return self._located([each.partition_ids for each in pins])

    def _located(self, slices: Sequence[Sequence[str]]) -> list[list[Slot]] | None:
        """None unless these are the right number of different partitions, each slice in one block."""
        table = self._fleet.cubes
        found = [[slot for each in ids if (slot := table.locate(self.level, each))] for ids in slices]
        is_whole = len({slot for slots in found for slot in slots}) == self.slices * self.size
        if not is_whole or [len(slots) for slots in found] != [self.size] * self.slices:
            return None
        return (
            found if all(len({table.at[cube].block for cube, _ in slots}) == 1 for slots in found) else None
        )

    def _are_free(self, context: DecisionContext, slices: list[list[Slot]]) -> bool:
        usable, room, demand = self.usable(context), self._fleet.hosts.room, ResourceVector(self.entries)
        return all(usable[cube] >> start & 1 for slots in slices for cube, start in slots) and all(
            room(row, demand) for row in self.rows(NodeChoice(slices))
        )

    def _plan(self, context: DecisionContext, slots: list[Slot], draft: PlacementDraft) -> SlicePlan:
        slice_table, request, ids, kept = self._fleet.slice_table, self.request, self._ids(slots), None
        if slice_table.named:
            under = slice_table.under(self._rows(slots))
            kept = reusable(context, request, ids, under)
            if request.name in slice_table.named:
                under.add(slice_table.named[request.name])
            draft.deleted.update(
                [wired.slice.name for wired in under if wired.slice.ours and wired is not kept]
            )
        if kept:
            return SlicePlan(kept.slice.name, request.shape, ids, True)
        return SlicePlan(request.name or new_name(context, draft.slice_names), request.shape, ids)

    def _rows(self, slots: list[Slot]) -> list[int]:
        cubes, width = self._fleet.cubes.at, 1 << self.level
        rows: list[int] = []
        for cube, start in slots:
            rows += cubes[cube].rows[start : start + width]
        return rows

    def _ids(self, slots: list[Slot]) -> tuple[str, ...]:
        cubes, level = self._fleet.cubes.at, self.level
        return tuple([cubes[cube].ids[level][start] for cube, start in slots])

    def _scope_at(self, slot: Slot) -> str:
        cube = self._fleet.cubes.at[slot[0]]
        if self.scope in PARTITION_ID_LABELS:
            return cube.ids[PARTITION_ID_LABELS.index(self.scope)][slot[1]]
        return cube.block if self.scope else ""

    def _is_degraded(self, cube: int) -> bool:
        return self.level == CUBE_LEVEL and bool(self._fleet.cubes.at[cube].degraded[CUBE_LEVEL])

    def _breaks(self, cube: int) -> bool:
        is_sound = self.level < CUBE_LEVEL and self._fleet.cubes.at[cube].sound[CUBE_LEVEL]
        return bool(is_sound and self._fleet.hosts.vacant_masks()[cube] == _WHOLE_CUBE)


def scope_of(request: SliceRequest, required: str, slices: int) -> str:
    """The label of the domain that all the slices must share, unless one slice always lies in one."""
    if required == BLOCK_LABEL:
        return required if slices > 1 else ""
    if required not in PARTITION_ID_LABELS:
        return ""
    return "" if slices == 1 and request.shape.hosts <= 1 << PARTITION_ID_LABELS.index(required) else required


def _sum(parts: Iterable[tuple[Entries, int]]) -> Entries:
    amounts = Counter[int]()
    for entries, pods in parts:
        amounts.update({column: amount * pods for column, amount in entries})
    # No host has that many chips, so this stands for a sum that 64 bits cannot hold.
    if max(amounts.values()) > MAX_QUANTITY:
        return ((CHIPS_COLUMN, MAX_QUANTITY),)
    return tuple(sorted((+amounts).items()))
