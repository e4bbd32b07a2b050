"""Chooses the sets of devices that are counted on nodes, and names a resource after each.

A request is charged to every set that contains all the devices that would do for it. By Hall's theorem, the
requests on a node can then each be given their own devices exactly if no set is overdrawn, provided that the
union of any two sets that overlap is a set too.
"""

from collections.abc import Iterable, Mapping
from typing import TypeAlias
from zlib import crc32

from slicewright.manifests.devices.inventory import Traits
from slicewright.manifests.schema.device_claims import DeviceFilter, Selection
from slicewright.manifests.schema.devices import DeviceClass
from slicewright.model.names import DEVICE_CLASS_PREFIX

MAX_SETS = 64
"""How many sets are counted besides the classes. The engine has a limit on resources."""
_LONGEST_NAME = 200

_Set: TypeAlias = frozenset[Traits]


class DeviceResources:
    """The resources for these classes and selections, given the traits that devices have."""

    def __init__(
        self, classes: Mapping[str, DeviceClass], selections: Iterable[Selection], traits: Iterable[Traits]
    ) -> None:
        self._traits, self._selections = frozenset(traits), frozenset(selections)
        self._sets = {
            DEVICE_CLASS_PREFIX + name: self._set((DeviceFilter(name),)) for name in sorted(classes)
        }
        self._left_out: set[_Set] = set()
        self._add_sets(sorted((_name(each), self._set(each)) for each in self._selections))
        # Of several classes with one extended resource, Kubernetes takes the newest, then the first by name.
        ranked = sorted(classes, key=lambda name: (-classes[name].created_at, name), reverse=True)
        self.extended = {each: name for name in ranked if (each := classes[name].extended_resource)}
        """The class that serves each extended resource."""
        self._sets |= {each: self._sets[DEVICE_CLASS_PREFIX + name] for each, name in self.extended.items()}
        self._declared = {name: each.extended_resource for name, each in classes.items()}
        self._of_device = {
            each: [name for name, members in self._sets.items() if each in members] for each in self._traits
        }
        self._of_request: dict[Selection, list[str]] = {}

    def agrees_with(self, earlier: "DeviceResources") -> bool:
        """Whether the requests that were worked out with the earlier resources are still right."""
        return self.extended == earlier.extended and all(
            self.of_request(each) == names
            for each, names in earlier._of_request.items()
            if each in self._selections
        )

    def of_device(self, traits: Traits) -> list[str]:
        """Return the resources that count a device."""
        return self._of_device.get(traits, [])

    def of_request(self, selection: Selection) -> list[str]:
        """Return the resources that are charged for each device of a request."""
        if selection not in self._of_request:
            own = self._set(selection)
            names = {name for name, members in self._sets.items() if own <= members} if own else set()
            # Tolerations can reach beyond the class's set, but must not escape its quota.
            if len(declared := {self._declared.get(each.device_class) for each in selection}) == 1:
                names.update(filter(None, declared))
            if not own:
                names.add(_name(selection))
            self._of_request[selection] = sorted(names)
        return self._of_request[selection]

    def why_inexact(self, selection: Selection) -> str:
        """Return what keeps the counts from being exact for a request, or ""."""
        own = self._set(selection)
        if any(own & each for each in self._left_out):
            return f"overlapping device selectors, beyond {MAX_SETS} sets of devices"
        # A request for an extended resource may go to a device plugin, so it is charged to no wider set.
        wider = (name for name in self.extended if own & self._sets[name] and own - self._sets[name])
        return next((f"devices of which only some also serve {name}" for name in wider), "")

    def _set(self, selection: Selection) -> _Set:
        return frozenset(each for each in self._traits if not each.isdisjoint(selection))

    def _add_sets(self, waiting: list[tuple[str, _Set]]) -> None:
        """Add these sets, and then the unions of those that overlap."""
        known: dict[_Set, str] = {}
        limit = len(self._sets) + MAX_SETS
        waiting[:0] = self._sets.items()
        for name, members in waiting:
            if not members or members in known:
                continue
            if self._sets.get(name) != members and (name in self._sets or len(self._sets) == limit):
                self._left_out.add(members)
                continue
            waiting += (
                (_shortened(f"{other_name} or {name.removeprefix(DEVICE_CLASS_PREFIX)}"), members | other)
                for other, other_name in known.items()
                if members & other and members - other and other - members
            )
            known[members], self._sets[name] = name, members


def _name(selection: Selection) -> str:
    return _shortened(DEVICE_CLASS_PREFIX + " or ".join(map(_described, selection)))


def _described(devices: DeviceFilter) -> str:
    selectors = " and ".join(" ".join(each.split()) for each in devices.selectors)
    tolerated = ", ".join(
        f"{each.key or '*'}{'' if each.operator == 'Exists' else f'={each.value}'}:{each.effect or '*'}"
        for each in devices.tolerations
    )
    return (
        devices.device_class + (selectors and f" where {selectors}") + (tolerated and f" despite {tolerated}")
    )


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}... ({crc32(name.encode()):08x})"
