"""Reads a stream of JSON values. A long List is read item by item."""

import re
from collections.abc import Iterator
from itertools import count

import msgspec

from slicewright.manifests.limits import MAX_DEPTH
from slicewright.manifests.text.window import BATCH_BYTES, Document, Window
from slicewright.model import LimitError

# YAML's flow style opens with the same brackets, but seldom quotes its first key.
_START = re.compile(rb'[ \t\r\n]*+(\[[ \t\r\n]*+)?(\{[ \t\r\n]*+["}]|\])')
_DECODE_ERROR = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")
_RAW_DECODER = msgspec.json.Decoder(msgspec.Raw)


def starts_json(window: Window) -> bool:
    window.fill(BATCH_BYTES)
    return _START.match(window.data, window.at) is not None


def json_documents(window: Window) -> Iterator[Document]:
    """Yield the next value, or its items if it is an array or a long List."""
    opening, source = window.peek(), window.location()
    if opening == b"[":
        yield from _items(window, source, b"")
    elif (end := _end_of_value(window)) is not None:
        yield Document(window.take(end), source)
    else:
        yield from _long_object(window, source)


def too_deep(source: str) -> LimitError:
    return LimitError(f"{source}: values are nested deeper than the limit of {MAX_DEPTH} levels")


def _long_object(window: Window, source: str) -> Iterator[Document]:
    fields: list[bytes] = []
    has_items = False
    for _ in _elements(window, b"}"):
        if window.peek() != b'"':
            raise window.error_at("malformed JSON: expected a key in double quotes")
        key = _take_value(window)
        if window.peek() != b":":
            raise window.error_at("malformed JSON: expected ':'")
        window.at += 1
        if key == b'"items"' and not has_items and window.peek() == b"[":
            has_items = True
            yield from _items(window, source, b"{%b}" % b",".join(fields))
        else:
            fields.append(key + b":" + _take_value(window))
    if not has_items:
        yield Document(b"{%b}" % b",".join(fields), source)


def _items(window: Window, source: str, header: bytes) -> Iterator[Document]:
    for index in _elements(window, b"]"):
        yield Document(_take_value(window), f"{source}, items[{index}]", header)


def _elements(window: Window, closing: bytes) -> Iterator[int]:
    """Step over the brackets and commas of an array or object. The caller consumes each element."""
    window.at += 1
    if window.peek() != closing:
        for index in count():
            yield index
            following = window.peek()
            if following == closing:
                break
            if following != b",":
                raise window.error_at(
                    f"malformed JSON: expected ',' or '{closing.decode()}'; is it cut short?"
                )
            window.at += 1
    window.at += 1


def _take_value(window: Window) -> bytes:
    window.peek()
    while (end := _end_of_value(window)) is None:
        window.widen()
    return window.take(end)


def _end_of_value(window: Window) -> int | None:
    """Return the offset where the next value ends, or None if it may continue beyond the window.

    msgspec cannot decode just the first of several values, but its error says where the trailing characters
    start.
    """
    try:
        _RAW_DECODER.decode(memoryview(window.data)[window.at :])
    except msgspec.DecodeError as error:
        match = _DECODE_ERROR.match(str(error))
        problem, ahead = (match[1], int(match[2])) if match else ("it is cut short", len(window))
        if problem == "trailing characters":
            return window.at + ahead - 1
        if ahead < len(window) or window.is_exhausted:
            raise window.error_at(f"malformed JSON: {problem}", ahead) from None
    except RecursionError:
        raise too_deep(window.location()) from None
    return len(window.data) if window.is_exhausted else None
