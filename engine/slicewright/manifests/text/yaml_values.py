"""Builds values from libyaml's events as Kubernetes reads YAML, with limits on depth and aliases."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from slicewright.manifests.limits import MAX_ALIAS_BYTES, MAX_DEPTH, MIB
from slicewright.manifests.text.json_stream import too_deep
from slicewright.manifests.text.window import TEMPLATE_ADVICE, syntax_error
from slicewright.model import InputError, LimitError

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)

KEYWORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
"""The unquoted words that mean true, false or null."""
_OCTAL = re.compile(r"[-+]?0[0-7]{1,30}")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,30}|0[oO][0-7]{1,30}|0[bB][01]{1,64}|[1-9][0-9]{0,30}|0)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]++|[0-9]++(\.[0-9]*+)?)([eE][-+]?[0-9]++)?")
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_SUSPECT_LINE = re.compile(rb"(?m)^ *(//|[-\w./]+:\xc2\xa0)")
_MERGE = "<<"
_VALUE_BYTES = 8


def plain_scalar(text: str) -> Any:
    """Return the value of an unquoted scalar. Unlike PyYAML: `y` is true, `1e3` a number, a date a string."""
    if text in KEYWORDS:
        return KEYWORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return text


class _Anchored(NamedTuple):
    value: Any
    size: int
    height: int


class ValueBuilder:
    """A parser that is given one YAML text in pieces. Anchors last across pieces until `forget_anchors`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._anchors: dict[str, _Anchored] = {}
        self._alias_budget = MAX_ALIAS_BYTES
        self._size = 0
        self._deepest = 0
        self._text = b""
        self._first_line = 1

    def forget_anchors(self) -> None:
        self._anchors.clear()

    def documents(self, text: bytes, first_line: int) -> Iterator[tuple[Any, int]]:
        """Yield the value and the first line number of each document that is not empty."""
        self._text, self._first_line = text, first_line
        self._alias_budget += len(text)
        try:
            self._next = _Parser(text).get_event
            while not isinstance(event := self._next(), yaml.StreamEndEvent):
                if isinstance(event, yaml.NodeEvent) and (value := self._value(event, 1)) is not None:
                    yield value, self._line_of(event)
        except yaml.MarkedYAMLError as error:
            raise self._malformed(error) from None
        except yaml.reader.ReaderError as error:
            line = first_line + text.count(b"\n", 0, error.position)
            raise InputError(f"{self._name}:{line}: this is not UTF-8 text: {error.reason}") from None
        except UnicodeError:
            raise InputError(f"{self._name}:{first_line}: a tag or an escape is not valid UTF-8") from None

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event, depth)
        if event.anchor is not None:
            return self._anchored(event, depth)
        if depth > self._deepest:
            self._record_depth(depth, event)
        if kind is yaml.ScalarEvent:
            self._size += _VALUE_BYTES + len(event.value)
            is_typed = not event.style if event.tag is None else event.tag in _TYPED_TAGS
            return plain_scalar(event.value) if is_typed else event.value
        self._size += _VALUE_BYTES
        if kind is yaml.MappingStartEvent:
            return self._mapping(depth + 1)
        values = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            values.append(self._value(event, depth + 1))
        return values

    def _mapping(self, depth: int) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._key(event, depth)
            if key in fields:
                advice = "put `---` between objects" if depth == 2 else "keep one"
                raise self._error(event, f"the key {key[:80]!r} appears twice; {advice}")
            value = self._value(self._next(), depth)
            if key != _MERGE or getattr(event, "style", None):
                fields[key] = value
                continue
            for other in value if isinstance(value, list) else [value]:
                if not isinstance(other, dict):
                    raise self._error(event, "`<<` merges mappings only")
                merged.update((name, each) for name, each in other.items() if name not in merged)
        return merged | fields if merged else fields

    def _key(self, event: Any, depth: int) -> str:
        key = self._value(event, depth)
        if type(event) is yaml.ScalarEvent:
            return str(event.value)
        if isinstance(key, dict | list):
            raise self._error(event, "a key must be plain text")
        return str(key)

    def _anchored(self, event: Any, depth: int) -> Any:
        name, event.anchor = event.anchor, None
        size, deepest, self._deepest = self._size, self._deepest, depth - 1
        value = self._value(event, depth)
        self._anchors[name] = _Anchored(value, self._size - size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        anchored = self._anchors.get(event.anchor)
        if anchored is None:
            raise self._error(event, f"the alias *{event.anchor[:80]} has no anchor before it")
        self._record_depth(depth + anchored.height, event)
        self._size += anchored.size
        self._alias_budget -= anchored.size
        if self._alias_budget < 0:
            raise LimitError(
                f"{self._name}:{self._line_of(event)}: aliases expand the text by more than the limit of "
                f"{MAX_ALIAS_BYTES // MIB} MiB"
            )
        return anchored.value

    def _record_depth(self, depth: int, event: Any) -> None:
        if depth > MAX_DEPTH:
            raise too_deep(f"{self._name}:{self._line_of(event)}")
        self._deepest = max(depth, self._deepest)

    def _line_of(self, event: Any) -> int:
        return self._first_line + int(event.start_mark.line)

    def _error(self, event: Any, problem: str) -> InputError:
        return self._error_at(event.start_mark.line, problem)

    def _error_at(self, index: int, problem: str) -> InputError:
        line = b"".join(self._text.split(b"\n", index + 1)[index : index + 1])
        return syntax_error(self._name, self._first_line + index, problem, line)

    def _malformed(self, error: yaml.MarkedYAMLError) -> InputError:
        index = error.problem_mark.line if error.problem_mark else 0
        if "nesting depth" in str(error.problem):  # Newer libyaml looks ahead, and has a limit of its own.
            return too_deep(f"{self._name}:{self._first_line + index}")
        # libyaml often reports a Helm action that has a line to itself only on the next line.
        if action := re.search(rb"(?m)^[ \t]*\{\{", self._text):
            return self._error_at(self._text.count(b"\n", 0, action.start()), TEMPLATE_ADVICE)
        if suspect := _SUSPECT_LINE.search(self._text):
            index = min(index, self._text.count(b"\n", 0, suspect.start()))
        return self._error_at(index, f"malformed YAML: {error.problem}")
