"""Splits a text or a file into documents, each converted to JSON."""

import os
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from slicewright.manifests.limits import MAX_OBJECTS
from slicewright.manifests.text.files import ByteBudget, display_name, file_chunks, text_chunks
from slicewright.manifests.text.json_stream import json_documents, starts_json, too_deep
from slicewright.manifests.text.window import BATCH_BYTES, Document, Window
from slicewright.manifests.text.yaml_stream import YamlReader
from slicewright.model import InputError, LimitError

_MARKER_BEFORE_JSON = re.compile(rb'---[ \r]*\n(?=\{\s*")')


def file_documents(path: str, budget: ByteBudget) -> Iterator[Document]:
    return _documents(Window(file_chunks(path, budget), display_name(path)))


def text_documents(text: str | bytes, source: str) -> Iterator[Document]:
    data = text.encode(errors="replace") if isinstance(text, str) else text
    chunks = (data[start : start + BATCH_BYTES] for start in range(0, len(data), BATCH_BYTES))
    return _documents(Window(text_chunks(chunks, source, ByteBudget()), source))


def read_document(path: str | os.PathLike[str]) -> Any:
    """Return the single value in a YAML or JSON file as plain Python, or None if the file is empty."""
    documents = file_documents(os.fspath(path), ByteBudget())
    first = next(documents, None)
    if second := next(documents, None):
        raise InputError(f"{second.source}: a second document starts here; the file must hold one")
    return None if first is None else builtins_of(first.json, first.source)


def builtins_of(json: bytes, source: str) -> Any:
    try:
        return msgspec.json.decode(json)
    except msgspec.DecodeError as error:
        raise InputError(f"{source}: {error}") from None
    except UnicodeError:
        raise InputError(f"{source}: this is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise too_deep(source) from None


def _documents(window: Window) -> Iterator[Document]:
    window.fill(BATCH_BYTES)
    yaml = YamlReader(window)
    for _ in range(MAX_OBJECTS + 1):
        if not len(window):
            return
        if marker := _MARKER_BEFORE_JSON.match(window.data, window.at):
            window.at = marker.end()
        if starts_json(window):
            yield from json_documents(window)
            window.peek()
        else:
            yield from yaml.documents()
        window.fill(BATCH_BYTES)
    raise too_many(window.location())


def too_many(source: str) -> LimitError:
    return LimitError(f"{source}: the input has more than the limit of {MAX_OBJECTS} objects and documents")
