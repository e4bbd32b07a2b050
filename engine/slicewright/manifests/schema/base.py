"""What all objects have in common, and how JSON becomes a typed document with errors that name the field."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, Any, TypeAlias, TypeVar

import msgspec
from msgspec import Struct

from slicewright.manifests.objects import Meta
from slicewright.model import InputError

_Schema = TypeVar("_Schema")

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
Int32: TypeAlias = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]

_DECODE_ERROR = re.compile(r"(.*?)(?: - at `\$\.?(.*)`)?", re.DOTALL)
_MISMATCH = re.compile(r"Expected `([^`]*)`, got `([^`]*)`")
_STEP = re.compile(r"\[(\d+|\.\.\.)\]|\.?([^.\[]+)")
_TYPE_NAMES = {
    "str": "text",
    "int": "a whole number",
    "float": "a decimal number",
    "bool": "true or false",
    "object": "a mapping",
    "array": "a list",
}
_PYTHON_TYPES = {"str": str, "int": int, "float": float, "bool": bool, "object": dict, "array": list}


class Fields(Struct, rename="camel", kw_only=True, frozen=True, gc=False):
    """The base of every schema. Fields that it does not name are passed over."""


class OwnerReference(Fields, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    controller: bool = False


class Metadata(Fields, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    owner_references: tuple[OwnerReference, ...] = ()


class Manifest(Fields, frozen=True):
    api_version: str = ""
    kind: str = ""
    metadata: Metadata = Metadata()


class Condition(Fields, frozen=True):
    type: str = ""
    status: str | bool = ""
    reason: str = ""
    last_transition_time: str | None = None

    @property
    def is_true(self) -> bool:
        return self.status in ("True", True)


class Conditions(Fields, frozen=True):
    conditions: tuple[Condition, ...] = ()

    def find(self, *types: str) -> Condition | None:
        """The first condition of these types that is true."""
        return next((each for each in self.conditions if each.type in types and each.is_true), None)


@dataclass(frozen=True, kw_only=True)
class Kind:
    group: str
    name: str
    schema: type[Any]
    read: Callable[[Any, Meta], object]
    """From a document of the schema to the object's body."""
    is_namespaced: bool = True
    read_invalid: Callable[[bytes, Meta, str], object] | None = None
    """The body of an object that `read` refused. Without it, the whole input is refused."""


def decode(json: bytes, schema: type[_Schema]) -> _Schema:
    try:
        try:
            return msgspec.json.decode(json, type=schema)
        except msgspec.ValidationError:
            return convert(_without_nulls(msgspec.json.decode(json)), schema)
    except msgspec.DecodeError as error:
        raise InputError(str(error)) from None
    except UnicodeError:
        raise InputError("this is not UTF-8 text; save it as UTF-8") from None


def convert(value: Any, schema: type[_Schema]) -> _Schema:
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        raise InputError(_explained(str(error), value)) from None


@contextmanager
def within(field: str) -> Iterator[None]:
    """Errors raised inside are about this field."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{field}: {error}") from None


def one_of(value: str, choices: Sequence[str], field: str) -> Any:
    if value not in choices:
        raise InputError(f"{field}: {value[:80]!r} is not known; {suggestion(value, choices)}")
    return value


def suggestion(word: str, choices: Sequence[str]) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word[:80].lower(), by_lower, n=1, cutoff=0.7)
    return f"try {by_lower[close[0]]}" if close else f"use one of {', '.join(choices)}"


def whole_number(text: str, field: str, least: int = 0) -> int:
    """A number in a label, an annotation or a setting."""
    number = optional_number(text)
    if number is None or number < least:
        raise InputError(f"{field}: {text[:40]!r} must be a whole number of at least {least}, below 2^31")
    return number


def optional_number(text: str | None) -> int | None:
    is_number = text and len(text) <= 10 and text.isascii() and text.isdigit() and int(text) < 2**31
    return int(text) if text and is_number else None


def _without_nulls(value: Any) -> Any:
    """To Kubernetes, a null field is an absent one."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_without_nulls(each) for each in value if each is not None]
    return value


def _explained(message: str, document: Any) -> str:
    match = _DECODE_ERROR.fullmatch(message)
    assert match is not None
    problem, path = match[1], match[2] or ""
    if mismatch := _MISMATCH.fullmatch(problem):
        wanted, got = [each for each in mismatch[1].split(" | ") if each != "null"], mismatch[2]
        path = _with_keys(path, document, got)
        names = " or ".join(_TYPE_NAMES.get(each, each) for each in wanted)
        problem = f"must be {names}, not {_TYPE_NAMES.get(got, got)}"
        if wanted == ["str"] and got in ("int", "float", "bool"):
            problem += "; put it in quotes"
        elif got == "str" and wanted in (["int"], ["bool"]):
            problem += "; write it without quotes"
    else:
        problem = problem.replace("Expected `int`", "must be a whole number").replace("`", "")
    return f"{path}: {problem}" if path else problem


def _with_keys(path: str, value: Any, got: str) -> str:
    """msgspec writes `[...]` for the key of a map. The first that holds the wrong type is the one."""
    if not path.endswith("[...]") or path.count("[...]") > 1:
        return path
    path = path.removesuffix("[...]")
    for index, name in _STEP.findall(path):
        value = value[int(index)] if index else value[name]
    key = next((key for key, each in value.items() if type(each) is _PYTHON_TYPES.get(got)), "...")
    return f"{path}[{key}]"
