"""The CEL environment of device selectors, with Kubernetes' functions on quantities and versions.

The runtime cannot hold a Python object, so both are bytes: a letter for the type, then a canonical text.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

from slicewright.manifests.quantities import Exact, exact_quantity
from slicewright.manifests.schema.devices import Attribute, Version
from slicewright.model import InputError

_NUMBER = r"(0|[1-9][0-9]*)"
_SEMVER = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?")
_LOOSE_VERSION = re.compile(r"v?([0-9]+)(?:\.([0-9]+)(?:\.([0-9]+)([-+].*)?)?)?")


def attribute_value(attribute: Attribute) -> object:
    if isinstance(attribute, tuple):
        return [attribute_value(each) for each in attribute]
    return _version_value(attribute.text) if isinstance(attribute, Version) else attribute


def quantity_value(amount: Exact) -> bytes:
    return f"q{amount}".encode()


def _version_value(text: str) -> bytes:
    return f"v{text.partition('+')[0]}".encode()


def _quantity(text: str) -> bytes:
    return quantity_value(-exact_quantity(text[1:]) if text.startswith("-") else exact_quantity(text))


def _amount(value: bytes | int) -> Fraction:
    if isinstance(value, int):
        return Fraction(value)
    if value[:1] != b"q":
        raise ValueError("this is not a quantity")
    return Fraction(value[1:].decode())


def _integer(value: bytes) -> int:
    if (amount := _amount(value)).denominator != 1 or abs(amount) >= 2**63:
        raise ValueError("the quantity is not an integer")
    return amount.numerator


def _semver(text: str, normalize: bool = False) -> bytes:
    if normalize and (loose := _LOOSE_VERSION.fullmatch(text.strip())):
        text = ".".join(str(int(loose[at] or 0)) for at in (1, 2, 3)) + (loose[4] or "")
    if not _SEMVER.fullmatch(text):
        raise ValueError(f"{text[:40]!r} is not a semantic version")
    return _version_value(text)


def _precedence(value: bytes) -> tuple[Any, ...]:
    """Return a version's sort key, which starts with its major, minor and patch."""
    match = _SEMVER.fullmatch(value[1:].decode()) if value[:1] == b"v" else None
    if match is None:
        raise ValueError("this is not a semantic version")
    parts = match[4].split(".") if match[4] else []
    pre_release = [(0, int(each), "") if each.isdigit() else (1, 0, each) for each in parts]
    return int(match[1]), int(match[2]), int(match[3]), not parts, pre_release


def _compare(left: bytes, right: bytes) -> int:
    key: Callable[[bytes], Any] = _amount if left[:1] == b"q" else _precedence
    return int(key(left) > key(right)) - int(key(left) < key(right))


def _succeeds(function: Callable[..., object]) -> Callable[..., bool]:
    def test(*arguments: object) -> bool:
        try:
            function(*arguments)
        except (ValueError, InputError):
            return False
        return True

    return test


@cache
def environment() -> cel.Env:
    kind = cel.Type
    text, number, boolean, value = kind.STRING, kind.INT, kind.BOOL, kind.BYTES
    one, two, with_number = [[value]], [[value, value]], [[value, value], [value, number]]
    functions: dict[str, tuple[Callable[..., object], cel.Type, list[list[cel.Type]]]] = {
        "quantity": (_quantity, value, [[text]]),
        "isQuantity": (_succeeds(_quantity), boolean, [[text]]),
        "semver": (_semver, value, [[text], [text, boolean]]),
        "isSemver": (_succeeds(_semver), boolean, [[text], [text, boolean]]),
        "compareTo": (_compare, number, two),
        "isGreaterThan": (lambda left, right: _compare(left, right) > 0, boolean, two),
        "isLessThan": (lambda left, right: _compare(left, right) < 0, boolean, two),
        "sign": (lambda each: _compare(each, quantity_value(0)), number, one),
        "isInteger": (_succeeds(_integer), boolean, one),
        "asInteger": (_integer, number, one),
        "asApproximateFloat": (lambda each: float(_amount(each)), kind.DOUBLE, one),
        "add": (lambda left, right: quantity_value(_amount(left) + _amount(right)), value, with_number),
        "sub": (lambda left, right: quantity_value(_amount(left) - _amount(right)), value, with_number),
        "major": (lambda each: _precedence(each)[0], number, one),
        "minor": (lambda each: _precedence(each)[1], number, one),
        "patch": (lambda each: _precedence(each)[2], number, one),
    }
    declared = [
        cel.FunctionDecl(
            name,
            [
                cel.Overload(f"{name}_{at}", result, each, is_member=each[0] == value, impl=function)
                for at, each in enumerate(signatures)
            ],
        )
        for name, (function, result, signatures) in functions.items()
    ]
    return cel.NewEnv(
        variables={"device": kind.Map(text, kind.DYN)},
        extensions=[ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()],
        functions=declared,
    )
