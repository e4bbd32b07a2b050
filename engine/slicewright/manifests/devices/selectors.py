"""Evaluates the CEL expression of a device selector."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from slicewright.manifests.devices import cel_library
from slicewright.manifests.schema.devices import Device

_MOST_CACHED = 4096
_TEXT = r"""["']([\w./-]*)["']"""
_DOMAIN = rf"device\s*\.\s*(?:attributes|capacity)\s*\[\s*{_TEXT}\s*\]"
_LOOKUP = re.compile(rf"{_DOMAIN}\s*(?:\.\??\s*(\w++)(?!\s*\()|\[\??\s*{_TEXT}\s*\])")
_MEMBERSHIP = re.compile(rf"(?:^|[(&|])\s*{_TEXT}\s+in\s+{_DOMAIN}(?!\s*[.\[])")
_OTHER_USE = re.compile(r"\bdevice\b(?!\s*\.\s*(?:driver|allowMultipleAllocations)\b)")
_INDEX = re.compile(rf"\[\s*{_TEXT}\s*\]")
_STRING = re.compile(r""""[^"\\\n]*"|'[^'\\\n]*'""")
_NOT_PLAIN = re.compile(r"""\\|//|'''|\"\"\"""")
_BUILDER = re.compile(r"\b(?:replace|format|join|split)\b")
_REPETITION = re.compile(r"\b(?:bind|all|exists|exists_one|map|filter|optMap|optFlatMap)\b")
_UNDECLARED = re.compile(r"undeclared reference to '(\w+)'")
# Kubernetes has these, and we do not.
_OTHER_FUNCTIONS = re.compile(
    r"sets|lists|format|ip|cidr|url|is(?:IP|CIDR|URL|Sorted)|find(?:All)?|sum|min|max|(?:lastI|i)ndexOf"
    r"|includes|slice|flatten|distinct|reverse|sort(?:By)?|first|last|unwrap(?:Opt)?"
    r"|all|exists|existsOne|exists_one|transform(?:List|Map|MapEntry)"
)


class Selector:
    """One expression. It is evaluated once for all the devices that agree in what it reads."""

    def __init__(self, expression: str) -> None:
        self.error = ""
        """Why the API server would refuse it."""
        self.unevaluated = ""
        """What it uses that is not evaluated. It then passes every device."""
        self._names = _names_read(expression)
        self._domains = _INDEX.findall(expression)
        self._results: dict[object, bool | str] = {}
        try:
            self._program = cel_library.environment().compile(expression)
        except RuntimeError as error:
            self._refuse(str(error))
            return
        if (result := self._program.return_type().name()) not in ("BOOL", "DYN"):
            self.error = f"must give true or false, not a value of type {result.lower()}"
        elif _may_outgrow_memory(expression):
            self.unevaluated = "strings or lists that it builds repeatedly"

    def evaluate(self, device: Device) -> bool | str:
        """Return whether the device passes, or else the error that evaluating it gives."""
        if self.error or self.unevaluated:
            return not self.error
        attributes, capacity = device.attributes, device.capacity
        if self._names is not None:
            attributes = {name: attributes[name] for name in self._names if name in attributes}
            capacity = {name: capacity[name] for name in self._names if name in capacity}
        key = (device.driver, device.is_shareable, repr(attributes), *capacity.items())
        if (result := self._results.get(key)) is None:
            if len(self._results) == _MOST_CACHED:
                self._results.clear()
            result = self._results[key] = self._run(
                driver=device.driver,
                allowMultipleAllocations=device.is_shareable,
                attributes=self._by_domain(attributes, cel_library.attribute_value),
                capacity=self._by_domain(capacity, cel_library.quantity_value),
            )
        return result

    def _refuse(self, message: str) -> None:
        if known := next(filter(_OTHER_FUNCTIONS.fullmatch, _UNDECLARED.findall(message)), ""):
            self.unevaluated = f"the CEL function {known}"
        elif "recursion limit" in message:
            self.unevaluated = "nesting so deep"
        else:
            self.error = _plain(message)

    def _by_domain(self, values: Mapping[str, Any], convert: Callable[[Any], object]) -> object:
        # In Kubernetes, a domain in which the device has nothing is an empty map, and no error.
        found: dict[str, dict[str, object]] = {domain: {} for domain in self._domains}
        for qualified, value in values.items():
            domain, _, name = qualified.partition("/")
            found.setdefault(domain, {})[name] = convert(value)
        return found

    def _run(self, **device: object) -> bool | str:
        try:
            result = self._program.eval(data={"device": device})
        except (RuntimeError, OverflowError) as error:  # The runtime stops after 10,000 iterations.
            return _plain(str(error))
        match result.type().name():
            case "BOOL":
                return bool(result.value())
            case "ERROR":
                return _plain(result.value())
        return "it gives neither true nor false"


def _names_read(expression: str) -> list[str] | None:
    """Return the attributes and capacities that the expression can depend on, or None if that is unclear."""
    if _OTHER_USE.search(_LOOKUP.sub("", _MEMBERSHIP.sub("", expression))):
        return None
    looked_up = (f"{domain}/{field or key}" for domain, field, key in _LOOKUP.findall(expression))
    return sorted({*looked_up, *(f"{domain}/{name}" for name, domain in _MEMBERSHIP.findall(expression))})


def _may_outgrow_memory(expression: str) -> bool:
    """Whether it might double a value again and again. The runtime limits steps, but not sizes."""
    code = expression if _NOT_PLAIN.search(expression) else _STRING.sub("", expression)
    builders = len(_BUILDER.findall(code))
    return builders > 1 or bool((builders or "+" in code) and _REPETITION.search(code))


def _plain(message: str) -> str:
    """Return the first line of a message of the runtime, without its status codes."""
    line = re.sub(r"^(?:[A-Z_]+: )+| \[[A-Z_]+\]$| \(in container ''\)", "", message.partition("\n")[0])
    return line.replace("<input>:", "at ")[:200]
