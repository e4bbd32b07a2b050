"""Exact parsing and formatting of Kubernetes quantities and JVM sizes."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

from slicewright.model import InputError
from slicewright.model.names import CPU
from slicewright.model.resources import MAX_QUANTITY

Quantity: TypeAlias = str | int | float
Exact: TypeAlias = int | Fraction

_BINARY = {f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTPE", 1)}
_DECIMAL = {prefix: Fraction(1000) ** power for power, prefix in enumerate([*"num", "", *"kMGTPE"], -3)}
_FACTORS: dict[str, Exact] = {**_BINARY, **_DECIMAL}
_NUMBER = r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)"
_QUANTITY = re.compile(rf"({_NUMBER})(?:[eE]([-+]?[0-9]++)|([KMGTPE]i|[numkMGTPE]?))")
_NEAR_MISS = re.compile(rf"\s*({_NUMBER})\s*(?:([kKmMgGtTpP])([iI]?)[bB]?)?\s*")
_JVM_SIZE = re.compile(r"([0-9]{1,30})(b|[kmgtp]b?)?", re.IGNORECASE | re.ASCII)
_LONGEST = 100
# With at most _LONGEST digits, any exponent beyond this gives more than the cap or less than a nano.
_WIDEST_EXPONENT = 2 * _LONGEST
_NANO = 10**9


def parse_quantity(value: Quantity, resource: str = "") -> int:
    """Parse a quantity and round it up to the model's unit: millicores for cpu, otherwise whole units."""
    return rounded(exact_quantity(value), resource)


def rounded(amount: Exact, resource: str) -> int:
    return min(math.ceil(amount * 1000 if resource == CPU else amount), MAX_QUANTITY)


def exact_quantity(value: Quantity) -> Exact:
    text = str(value)
    if len(text) > _LONGEST:
        raise InputError(f"{text[:20]!r}... is too long for a quantity; write at most {_LONGEST} characters")
    return _exact(text)


def exact_quantities(values: Mapping[str, Quantity], field: str) -> dict[str, Exact]:
    parsed = {}
    for resource, value in values.items():
        try:
            parsed[resource] = exact_quantity(value)
        except InputError as error:
            raise InputError(f"{field}[{resource}]: {error}") from None
    return parsed


def parse_quantities(values: Mapping[str, Quantity], field: str) -> dict[str, int]:
    return {resource: rounded(each, resource) for resource, each in exact_quantities(values, field).items()}


def format_quantity(amount: int, resource: str) -> str:
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if resource.endswith(("memory", "storage")):
        for suffix, factor in reversed(_BINARY.items()):
            if amount and amount % factor == 0:
                return f"{amount // factor}{suffix}"
    return str(amount)


def parse_jvm_size(value: str | int, bare_unit: int = 2**20) -> int:
    """Parse a JVM size into bytes. Every suffix is binary, and a bare number is in units of `bare_unit`."""
    text = str(value).strip()
    match = _JVM_SIZE.fullmatch(text)
    if match is None:
        raise InputError(
            f"{text[:40]!r} is not a JVM size; write a whole number and k, m, g or t, such as 1536m or 4g"
        )
    unit = 1024 ** "bkmgtp".index(match[2][0].lower()) if match[2] else bare_unit
    return min(int(match[1]) * int(unit), MAX_QUANTITY)


@lru_cache(maxsize=4096)
def _exact(text: str) -> Exact:
    match = _QUANTITY.fullmatch(text)
    if match is None:
        raise InputError(f"{text[:40]!r} is not a quantity; {_advice(text)}")
    number, exponent, suffix = match.groups()
    if exponent is None:
        amount = Fraction(number) * _FACTORS[suffix]
    else:
        amount = Fraction(number) * Fraction(10) ** max(
            -_WIDEST_EXPONENT, min(int(exponent), _WIDEST_EXPONENT)
        )
    if amount < 0:
        raise InputError(f"{text[:40]} is negative; write 0 or more")
    amount = Fraction(min(math.ceil(amount * _NANO), MAX_QUANTITY * _NANO), _NANO)
    return amount.numerator if amount.denominator == 1 else amount


def _advice(text: str) -> str:
    if "{{" in text or "${" in text:
        return "render the template first"
    if near := _NEAR_MISS.fullmatch(text):
        number, prefix = near[1], (near[2] or "").upper()
        return f"try {number}{prefix}i" if prefix else f"try {number}"
    return "write a number and at most one suffix, such as 4, 500m or 16Gi"
