"""Works out what a claim that is not yet allocated asks of a node."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from zlib import crc32

from msgspec import Struct

from slicewright.manifests.devices.index import ALLOCATIONS, NODE_LABELS, POOLS, DeviceIndex
from slicewright.manifests.devices.inventory import selector
from slicewright.manifests.devices.shares import Room, Share
from slicewright.manifests.objects import Key
from slicewright.manifests.schema.device_claims import (
    MAX_DEVICES,
    Alternative,
    AttributeConstraint,
    ClaimSpec,
    DeviceId,
    Selection,
    selection_of,
)
from slicewright.manifests.schema.matching import named_nodes
from slicewright.model import InputError, NodeFilter
from slicewright.model.matching import NODE_NAME_FIELD, Term, term_accepts
from slicewright.model.names import DEVICE_CLAIM_PREFIX
from slicewright.model.resources import WHOLE

_LACKING = repr(None)


class _Option(Struct, frozen=True):
    """One way to meet a request, as a count of devices."""

    alternatives: tuple[Alternative, ...]
    count: int
    nodes: tuple[str, ...] | None = None
    """The only nodes on which that count is right."""

    @property
    def selection(self) -> Selection:
        return selection_of(self.alternatives)


class Demand:
    """What each of `copies` alike claims asks of a node that passes `node_filter`. Raises InputError."""

    def __init__(
        self,
        index: DeviceIndex,
        spec: ClaimSpec,
        copies: int,
        node_filter: NodeFilter,
        is_queued: bool,
        is_running: bool,
    ) -> None:
        self.amounts = Counter[str]()
        self.shares: list[Share | Room] = []
        self.node_selectors: list[tuple[Term, ...]] = []
        self.options: list[_Option] = []
        """The counted devices of each request."""
        self.unevaluated: list[str] = []
        self.obstacle = ""
        """Why it cannot be allocated, whoever leaves."""
        self.reads: set[Key] = {POOLS}
        self._index, self._copies, self._node_filter = index, copies, node_filter
        self._is_queued, self._is_running, self._is_constrained = (
            is_queued,
            is_running,
            bool(spec.constraints),
        )
        if spec.error:
            raise InputError(spec.error)
        for request in spec.requests:
            for alternative in request:
                self._check(alternative)
        if index.classes and not self.obstacle:
            for request in spec.requests:
                self._add(request)
            for constraint in spec.constraints:
                self._constrain(constraint)

    @property
    def selections(self) -> set[Selection]:
        return {each.selection for each in self.options}

    def nodes_with_room(self) -> tuple[Term, ...]:
        """Return a selector for the nodes that now have the free devices for one such claim."""
        rooms = [set(self._rooms(each)) for each in self.options]
        return named_nodes(set.intersection(*rooms))

    def _check(self, alternative: Alternative) -> None:
        name, field = alternative.devices.device_class, alternative.field
        found = self._index.classes.get(name)
        if found is None and self._index.classes:
            self.obstacle = f"DeviceClass {name} does not exist"
        if found and found.error:
            raise InputError(f"{field}: DeviceClass {name}: {found.error}")
        fields = {
            expression: f"{owner}.selectors[{at}].cel.expression"
            for owner, expressions in (
                (f"{field}: DeviceClass {name}: spec", found.selectors if found else ()),
                (field, alternative.devices.selectors),
            )
            for at, expression in enumerate(expressions)
        }
        for expression, where in fields.items():
            if error := selector(expression).error:
                raise InputError(f"{where}: {error}")
            if what := selector(expression).unevaluated:
                self.unevaluated.append(f"a device selector with {what}")
        for expression, device, message in self._index.supply((alternative.devices,)).failures:
            if not device.node or self._may_use(device.node):
                raise InputError(
                    f"{fields[expression]}: it fails on device {device.name} of "
                    f"{device.node or device.driver} ({message}); guard an optional attribute with has()"
                )

    def _add(self, request: tuple[Alternative, ...]) -> None:
        selection = selection_of(request)
        supply = self._index.supply(selection)
        if any(each.asks_capacity for each in request):
            self.unevaluated.append("the capacity that a device request asks for")
        self.unevaluated += caveats(self._index, selection)
        if "" in supply.by_node or supply.has_shareable:
            self._add_uncounted(request)
            return
        options = list(self._options(request))
        if len(options) > 1:
            option = self._choose(request, options)
        else:
            # With no option left, no node will do. An empty supply already says so, and by name.
            option = options[0] if options else _Option(request[:1], 1, () if supply.by_node else None)
        if option.alternatives[0].is_admin:
            # It takes nothing, even of devices that are in use. They only have to be there.
            enough = (node for node, own in supply.by_node.items() if len(own) >= option.count)
            self.node_selectors.append(named_nodes(enough if option.nodes is None else option.nodes))
            return
        self.options.append(option)
        self.amounts.update(dict.fromkeys(self._index.counted.of_request(option.selection), option.count))
        if option.nodes is not None:
            self.node_selectors.append(named_nodes(option.nodes))
        larger = (node for node, count in supply.tpu_hosts.items() if count > option.count)
        if option.alternatives[0].count and any(map(self._may_use, larger)):
            self.unevaluated.append("a claim for part of a TPU host, which the driver refuses on the node")
        if why := self._index.counted.why_inexact(option.selection):
            self.unevaluated.append(why)

    def _add_uncounted(self, request: tuple[Alternative, ...]) -> None:
        """Keep the pods to the nodes that reach the devices, which no node's count can stand for."""
        supply = self._index.supply(selection_of(request))
        self.reads.add(ALLOCATIONS)
        is_shared = supply.has_shareable or request[0].is_admin
        free = [
            device
            for own in supply.by_node.values()
            for name, device in own.items()
            if is_shared or self._index.is_free(name)
        ]
        needed = self._copies * min(each.count or 1 for each in request)
        if not is_shared and len(free) < needed:
            self.obstacle = (
                f"its pods claim {needed} of {request[0].devices.device_class}, with {len(free)} free"
            )
        reaches = dict.fromkeys(each.reach for each in free if not each.node)
        if None not in reaches:
            local = named_nodes({each.node for each in free} - {""})
            self.node_selectors.append((*local, *(term for each in reaches for term in each or ())))

    def _options(self, request: tuple[Alternative, ...]) -> Iterator[_Option]:
        if len(request) == 1 and request[0].count:
            yield _Option(request, request[0].count)
        elif (count := request[0].count) and self._are_interchangeable(request):
            yield _Option(request, count)
        else:
            for each in request:
                counts = self._counts(each)
                if each.count is None:
                    yield from self._all_of(each, counts)
                elif any(count >= each.count and self._may_use(node) for node, count in counts.items()):
                    yield _Option((each,), each.count)

    def _are_interchangeable(self, request: tuple[Alternative, ...]) -> bool:
        """Whether any of the alternatives' devices will do, in the same number."""
        if len({each.count for each in request}) > 1:
            return False
        counts = [self._counts(each) for each in request]
        return request[0].count == 1 or all(
            any(each.get(node) == len(own) for each in counts)
            for node, own in self._index.supply(selection_of(request)).by_node.items()
        )

    def _all_of(self, alternative: Alternative, counts: dict[str, int]) -> Iterator[_Option]:
        """Yield an option for each number of devices that a node has."""
        incomplete = self._index.supply((alternative.devices,)).incomplete
        by_count: dict[int, list[str]] = {}
        is_uniform = len(set(counts.values())) == 1
        for node, count in counts.items():
            if node not in incomplete and count <= MAX_DEVICES and (is_uniform or self._may_use(node)):
                by_count.setdefault(count, []).append(node)
        for count, nodes in sorted(by_count.items()):
            yield _Option((alternative,), count, None if len(nodes) == len(counts) else tuple(nodes))

    def _choose(self, request: tuple[Alternative, ...], options: Sequence[_Option]) -> _Option:
        """Return one option that stands for these. It is exact if each node decides between them."""
        counts = None if self._is_constrained else self._count_on_each_node(request, options)
        # A queue is charged before the nodes are known, so it is charged rightly only for a single option.
        if counts is None or self._is_queued:
            self.unevaluated.append(
                "the choice between the alternatives of firstAvailable"
                if len(request) > 1
                else "allocationMode All, on nodes with different numbers of devices"
            )
            for each in options:
                if sum(self._rooms(each).values()) >= self._copies:
                    return each
            if self._is_constrained or request[0].is_admin:
                return options[0]
        least = min(each.count for each in options)
        if counts is None:
            self._add_room("firstAvailable", options, self._rooms_in_turn(options))
            return _Option(request, least)
        for count in sorted(set(counts.values()) - {least}) if not request[0].is_admin else ():
            nodes = sorted(node for node, own in counts.items() if own == count)
            for resource in self._index.counted.of_request(selection_of(request)):
                name = _name(f"{resource} where a claim takes {count}", nodes)
                self.shares.append(Share(name, resource, frozenset(nodes)))
                self.amounts[name] += WHOLE * (count - least)
        return _Option(request, least, tuple(counts))

    def _count_on_each_node(
        self, request: tuple[Alternative, ...], options: Sequence[_Option]
    ) -> dict[str, int] | None:
        """Return what the request takes on each node, unless that depends on which devices are free."""
        everything, counts = self._index.supply(selection_of(request)).by_node, dict[str, int]()
        for option in options:
            for node, own in self._devices(option).items():
                if len(own) < option.count or not self._may_use(node):
                    continue
                if counts.setdefault(node, option.count) != option.count or len(own) < len(everything[node]):
                    return None
        return counts

    def _rooms_in_turn(self, options: Sequence[_Option]) -> Counter[str]:
        """Return how many claims each node can meet, if each takes the first option that is left."""
        rooms, taken = Counter[str](), set[DeviceId]()
        for option in options:
            for node, own in self._devices(option).items():
                free = [each for each in own if each not in taken and self._index.is_free(each)]
                rooms[node] += len(free) // option.count
                taken.update(free[: len(free) - len(free) % option.count])
        return rooms

    def _add_room(self, what: str, identity: object, rooms: Mapping[str, int]) -> None:
        """Keep the pods within what the free devices allow. Those of a running gang are no longer free."""
        if not self._is_running:
            self.reads.add(ALLOCATIONS)
            room = Room(_name(f"devices that meet {what}", identity), tuple(sorted(rooms.items())))
            self.shares.append(room)
            self.amounts[room.name] += WHOLE

    def _devices(self, option: _Option) -> Mapping[str, Collection[DeviceId]]:
        by_node = self._index.supply(option.selection).by_node
        return by_node if option.nodes is None else {node: by_node[node] for node in option.nodes}

    def _rooms(self, option: _Option) -> dict[str, int]:
        """Return how many times each node can meet the option from its free devices, if at all."""
        self.reads.add(ALLOCATIONS)
        usable = ((node, own) for node, own in self._devices(option).items() if self._may_use(node))
        rooms = {node: sum(map(self._index.is_free, own)) // option.count for node, own in usable}
        return {node: room for node, room in rooms.items() if room}

    def _constrain(self, constraint: AttributeConstraint) -> None:
        """Rule out the nodes that can never meet it. It is evaluated if any choice on the others meets it."""
        options = [each for each in self.options if any(map(constraint.covers, each.alternatives))]
        if not options:
            return
        name = f"{'distinct' if constraint.is_distinct else 'match'}Attribute {constraint.attribute}"
        if not all(constraint.covers(each) for option in options for each in option.alternatives):
            self.unevaluated.append(name)
            return
        supplies = [self._index.supply(each.selection).by_node for each in options]
        counts, candidates = [each.count for each in options], set(supplies[0]).intersection(*supplies)
        possible: dict[str, list[dict[DeviceId, str]]] = {}
        is_exact = True
        for node in candidates:
            values = [
                {key: repr(each.attributes.get(constraint.attribute)) for key, each in own[node].items()}
                for own in supplies
            ]
            if _times_met(constraint, counts, values):
                possible[node], merged = values, _tally(values)
                always_holds = len(merged) == (merged.total() if constraint.is_distinct else 1)
                is_exact &= _LACKING not in merged and (always_holds or sum(counts) == 1)
        if len(possible) < len(candidates):
            self.node_selectors.append(named_nodes(possible))
        if not is_exact:
            self.unevaluated.append(name)
            rooms = {
                node: _times_met(constraint, counts, list(map(self._only_free, values)))
                for node, values in possible.items()
            }
            self._add_room(name, (constraint, options), rooms)

    def _only_free(self, values: dict[DeviceId, str]) -> dict[DeviceId, str]:
        return {device: value for device, value in values.items() if self._index.is_free(device)}

    def _counts(self, alternative: Alternative) -> dict[str, int]:
        return {node: len(own) for node, own in self._index.supply((alternative.devices,)).by_node.items()}

    def _may_use(self, name: str) -> bool:
        self.reads.add(NODE_LABELS)
        if (found := self._index.objects.get(Key("", "Node", "", name))) is None:
            return False
        wanted, labels = self._node_filter, found.body.labels
        if any(labels.get(key) != value for key, value in wanted.selector):
            return False
        terms = wanted.affinity
        return terms is None or any(
            each and term_accepts(each, labels | {NODE_NAME_FIELD: name}) for each in terms
        )


def _tally(values: Sequence[dict[DeviceId, str]]) -> Counter[str]:
    return Counter({device: value for own in values for device, value in own.items()}.values())


def _times_met(
    constraint: AttributeConstraint, counts: Sequence[int], values: Sequence[dict[DeviceId, str]]
) -> int:
    """Return at most how many claims can meet a constraint, given the attribute of each request's devices."""
    merged, total = _tally(values), sum(counts)
    del merged[_LACKING]
    tallies = [(Counter(own.values()), count) for own, count in zip(values, counts, strict=True)]
    if constraint.is_distinct:
        most = merged.total() // total
        return max(n for n in range(most + 1) if sum(min(n, each) for each in merged.values()) >= n * total)
    return sum(
        min(each // total, *(own[value] // count for own, count in tallies)) for value, each in merged.items()
    )


def _name(what: str, identity: object) -> str:
    return f"{DEVICE_CLAIM_PREFIX}{what} ({crc32(repr(identity).encode()):08x})"


def caveats(index: DeviceIndex, selection: Selection) -> Iterator[str]:
    """Yield the kinds of device among those selected that cannot be counted exactly."""
    supply = index.supply(selection)
    if "" in supply.by_node:
        yield "network-attached devices"
    if supply.has_shareable:
        yield "devices that allow multiple allocations"
    if supply.has_partitions:
        yield "the shared counters of partitionable devices"


def depends_on_order(index: DeviceIndex, selections: Collection[Selection]) -> bool:
    """Whether one of these could take a device that another needs, although a different one would do.

    The scheduler gives each pod the first devices that suit it, with no thought for the pods to come.
    """
    supplies = [index.supply(each).by_node for each in selections]
    return any(
        own.keys() != other[node].keys() and not own.keys().isdisjoint(other[node])
        for at, one in enumerate(supplies)
        for other in supplies[:at]
        for node, own in one.items()
        if node in other
    )
