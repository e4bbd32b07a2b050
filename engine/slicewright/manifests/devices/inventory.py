"""The devices that drivers publish, and which filters each of them passes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from msgspec.structs import replace

from slicewright.manifests.schema.device_claims import DeviceFilter, DeviceId
from slicewright.manifests.schema.devices import Device, DeviceClass, DeviceTaintRule, ResourceSlice

if TYPE_CHECKING:
    from slicewright.manifests.devices.selectors import Selector

PoolId: TypeAlias = tuple[str, str]
Traits: TypeAlias = frozenset[DeviceFilter]
"""The filters that a device passes. Devices with equal traits are interchangeable."""
_NONE: Traits = frozenset()
_TPU_DRIVER = "tpu.google.com"


@lru_cache(maxsize=256)
def selector(expression: str) -> "Selector":
    # Loading the CEL runtime takes a while, and most clusters have no selector.
    from slicewright.manifests.devices.selectors import Selector

    return Selector(expression)


class Failure(NamedTuple):
    """An error that a selector gives on a device. It aborts allocation."""

    expression: str
    device: Device
    message: str


class Pool:
    """The devices of the newest generation of a pool."""

    def __init__(self, slices: Sequence[ResourceSlice], rules: Sequence[DeviceTaintRule]) -> None:
        newest = max(each.generation for each in slices)
        current = [each for each in slices if each.generation == newest]
        self.is_complete = len(current) >= current[0].slices_in_pool
        self.devices = {device.name: device for each in current for device in each.devices}
        for rule in rules:
            for name, device in self.devices.items():
                names = zip(rule.names, (*current[0].pool, name), strict=True)
                if all(wanted in ("", own) for wanted, own in names) and all(
                    not selector(each).error and selector(each).evaluate(device) is True
                    for each in rule.selectors
                ):
                    self.devices[name] = replace(device, taints=device.taints + rule.taints)
        self.nodes = {device.node for device in self.devices.values()}
        self.traits: dict[str, Traits] = dict.fromkeys(self.devices, _NONE)
        self.failures: dict[DeviceFilter, list[Failure]] = {}

    def retest(self, dropped: Traits, added: Mapping[DeviceFilter, Sequence[str]]) -> None:
        """Forget some filters, and test others, which come with all their expressions."""
        self.failures = {key: each for key, each in self.failures.items() if key not in dropped}
        shared: dict[Traits, Traits] = {}
        for name, device in self.devices.items():
            passed = (each for each, expressions in added.items() if self._passes(device, each, expressions))
            traits = (self.traits[name] - dropped).union(passed)
            self.traits[name] = shared.setdefault(traits, traits)

    def _passes(self, device: Device, wanted: DeviceFilter, expressions: Sequence[str]) -> bool:
        for expression in expressions:
            if (result := selector(expression).evaluate(device)) is not True:
                if result:
                    self.failures.setdefault(wanted, []).append(Failure(expression, device, result))
                return False
        return all(any(each.tolerates(taint) for each in wanted.tolerations) for taint in device.taints)


class Inventory:
    """The current pools. Changes take effect on `refresh`."""

    def __init__(self) -> None:
        self.pools: dict[PoolId, Pool] = {}
        self.traits = Counter[Traits]()
        """The traits that some device has."""
        self.rules: dict[str, DeviceTaintRule] = {}
        self._applied: list[DeviceTaintRule] = []
        """The rules that the pools were made with, each with the selectors of its class."""
        self._slices: dict[PoolId, dict[str, ResourceSlice]] = {}
        self._pools_on: dict[str, set[PoolId]] = {}
        self._filters: dict[DeviceFilter, tuple[str, ...]] = {}
        self._edited: set[PoolId] = set()

    @property
    def nodes(self) -> Iterable[str]:
        return self._pools_on.keys()

    def record_change(self, name: str, before: ResourceSlice | None, after: ResourceSlice | None) -> None:
        if before:
            del self._slices[before.pool][name]
            self._edited.add(before.pool)
        if after:
            self._slices.setdefault(after.pool, {})[name] = after
            self._edited.add(after.pool)

    def refresh(self, filters: Iterable[DeviceFilter], classes: Mapping[str, DeviceClass]) -> set[str]:
        """Test the devices against these filters, and return the nodes whose devices changed."""
        wanted = {
            each: (*found.selectors, *each.selectors)
            for each in filters
            if (found := classes.get(each.device_class)) and not found.error
        }
        rules = [
            each._replace(selectors=(*found.selectors, *each.selectors))
            for _, each in sorted(self.rules.items())
            if (found := classes.get(each.device_class) if each.device_class else DeviceClass())
            and not found.error
        ]
        if rules != self._applied:
            self._applied = rules
            self._edited.update(self.pools)
        dropped = frozenset(key for key, each in self._filters.items() if wanted.get(key) != each)
        added = {key: each for key, each in wanted.items() if self._filters.get(key) != each}
        self._filters, nodes = wanted, set[str]()
        for key in self.pools.keys() - self._edited if dropped or added else ():
            self._count(self.pools[key], -1)
            self.pools[key].retest(dropped, added)
            self._count(self.pools[key], 1)
            nodes |= self.pools[key].nodes
        while self._edited:
            key = self._edited.pop()
            nodes |= self._remove(key) | self._add(key)
        self.traits = +self.traits
        return nodes

    def find(self, device: DeviceId) -> tuple[str, Traits]:
        """Return a device's node and traits. Both are empty if nobody publishes it."""
        pool, name = self.pools.get(device[0]), device[1]
        return (pool.devices[name].node, pool.traits[name]) if pool and name in pool.devices else ("", _NONE)

    def on(self, node: str) -> Iterator[tuple[DeviceId, Traits]]:
        for key in self._pools_on.get(node, ()):
            pool = self.pools[key]
            yield from (
                ((key, name), pool.traits[name]) for name, each in pool.devices.items() if each.node == node
            )

    def _count(self, pool: Pool, sign: int) -> None:
        for traits in set(pool.traits.values()):
            self.traits[traits] += sign

    def _remove(self, key: PoolId) -> set[str]:
        if (pool := self.pools.pop(key, None)) is None:
            return set()
        self._count(pool, -1)
        for node in pool.nodes:
            self._pools_on[node].remove(key)
            if not self._pools_on[node]:
                del self._pools_on[node]
        return pool.nodes

    def _add(self, key: PoolId) -> set[str]:
        if not (slices := self._slices[key]):
            del self._slices[key]
            return set()
        pool = self.pools[key] = Pool([slices[name] for name in sorted(slices)], self._applied)
        pool.retest(_NONE, self._filters)
        self._count(pool, 1)
        for node in pool.nodes:
            self._pools_on.setdefault(node, set()).add(key)
        return pool.nodes


class Supply:
    """The devices that pass any of some filters, as the inventory is now."""

    def __init__(self, inventory: Inventory, filters: Sequence[DeviceFilter]) -> None:
        self.by_node: dict[str, dict[DeviceId, Device]] = {}
        """The network-attached ones are under the empty name."""
        self.incomplete: set[str] = set()
        """The nodes that have a pool with a ResourceSlice missing."""
        self.failures: list[Failure] = []
        for key, pool in sorted(inventory.pools.items()):
            for name, device in pool.devices.items():
                if not pool.traits[name].isdisjoint(filters):
                    self.by_node.setdefault(device.node, {})[key, name] = device
            if not pool.is_complete:
                self.incomplete |= pool.nodes
            self.failures += (failure for each in filters for failure in pool.failures.get(each, ()))

    @cached_property
    def tpu_hosts(self) -> dict[str, int]:
        """How many chips each node has in Google's TPU driver."""
        counts = {
            node: sum(each.driver == _TPU_DRIVER for each in own.values())
            for node, own in self.by_node.items()
        }
        return {node: count for node, count in counts.items() if count}

    @cached_property
    def has_partitions(self) -> bool:
        return any(each.is_partition for own in self.by_node.values() for each in own.values())

    @cached_property
    def has_shareable(self) -> bool:
        return any(each.is_shareable for own in self.by_node.values() for each in own.values())
