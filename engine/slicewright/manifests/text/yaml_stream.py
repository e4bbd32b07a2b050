"""Reads YAML documents as JSON. A long List in kubectl's layout is read in batches of items."""

import re
from collections.abc import Iterator
from itertools import count

import msgspec

from slicewright.manifests.text.window import BATCH_BYTES, Document, Window
from slicewright.manifests.text.yaml_quick import quick_json
from slicewright.manifests.text.yaml_values import ValueBuilder

_MARKER = re.compile(rb"\n(?=---[ \t\r\n])")
_ITEMS = re.compile(rb"(?m)^items: *\r?\n(?= *- )( *)")
_AFTER_ITEMS = re.compile(rb"\n(?=[^-# \r\n]|-[^ \r\n])")
_DIRECTIVE = re.compile(rb"(?m)^%(YAML|TAG) .*")
_ITEM_LIST = msgspec.json.Decoder(list[msgspec.Raw])


class YamlReader:
    """A reader of the YAML documents in a window. It uses the fast path only for large inputs."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._builder = ValueBuilder(window.name)
        # Small files may be written by hand, so they get libyaml, which also finds repeated keys.
        self._is_quick = len(window) >= BATCH_BYTES

    def documents(self) -> Iterator[Document]:
        """Yield the next document, or its items if it is a long List."""
        window = self._window
        self._builder.forget_anchors()
        while not (marker := _MARKER.search(window.data, window.at)):
            if len(window) >= BATCH_BYTES and _ITEMS.search(window.data, window.at):
                yield from self._long_list()
                return
            if window.is_exhausted:
                break
            window.widen()
        for json, line in self._take(marker.end() if marker else len(window.data)):
            yield Document(json, f"{window.name}:{line}")

    def _long_list(self) -> Iterator[Document]:
        window, source, numbers = self._window, self._window.location(), count()
        items = _ITEMS.search(window.data, window.at)
        assert items is not None
        header = next((json for json, _ in self._take(items.start())), b"")
        window.at = items.start(1)
        is_last = False
        while not is_last:
            end, is_last = self._end_of_batch(b"\n" + items[1] + b"- ")
            for json, _ in self._take(end):
                for item in _ITEM_LIST.decode(json):
                    yield Document(bytes(item), f"{source}, items[{next(numbers)}]", header)
        if not window.data.startswith(b"---", window.at):
            # The text after the items is read to find its errors. An object there is missing its `---`.
            yield from (each for each in self.documents() if b'"apiVersion"' in each.json and header)

    def _end_of_batch(self, item_start: bytes) -> tuple[int, bool]:
        """Return where the last whole item in the window ends, and whether the List ends there."""
        window = self._window
        window.fill(BATCH_BYTES)
        while True:
            if after := _AFTER_ITEMS.search(window.data, window.at):
                return after.end(), True
            if window.is_exhausted:
                return len(window.data), True
            if (last := window.data.rfind(item_start, window.at)) >= 0:
                return last + 1, False
            window.widen()

    def _take(self, end: int) -> list[tuple[bytes, int]]:
        line, text = self._window.line(), self._window.take(end)
        if self._is_quick and (json := quick_json(text)):
            return [(json, line + text.startswith(b"---"))]
        # A directive belongs to the next document, which is not in this text, so it is removed.
        values = self._builder.documents(_DIRECTIVE.sub(b"", text), line)
        return [(msgspec.json.encode(value), first_line) for value, first_line in values]
