"""A sliding window over a stream of text, so that a file of any size is read in little memory."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from slicewright.manifests.limits import MAX_OBJECT_BYTES, MIB
from slicewright.model import InputError, LimitError

BATCH_BYTES = MIB
"""A List longer than this is read a few items at a time."""

_SPACE = re.compile(rb"[ \t\r\n]*")


class Document(NamedTuple):
    """One document or List item, as JSON."""

    json: bytes
    source: str
    """The file and line, and the index within a List."""
    list_header: bytes = b""
    """For a List's item, the fields that the List gave before its items, as JSON."""


class Window:
    """A buffer over a stream of bytes. `data[at:]` has been read from the stream and not yet consumed."""

    def __init__(self, chunks: Iterator[bytes], name: str) -> None:
        self.name = name
        self.data = b""
        self.at = 0
        self.is_exhausted = False
        """Whether the stream has nothing left beyond `data`."""
        self._chunks = chunks
        self._line = 1
        self._counted_to = 0

    def __len__(self) -> int:
        return len(self.data) - self.at

    def fill(self, size: int) -> None:
        """Read until the window holds at least `size` bytes, or the stream ends."""
        if len(self) >= size or self.is_exhausted:
            return
        self.line()
        parts, missing = [self.data[self.at :]], size - len(self)
        while missing > 0 and not self.is_exhausted:
            chunk = next(self._chunks, None)
            if chunk is None:
                self.is_exhausted = True
            else:
                parts.append(chunk)
                missing -= len(chunk)
        self.data, self.at, self._counted_to = b"".join(parts), 0, 0

    def widen(self) -> None:
        """Read more, for an object that does not end within the window."""
        if len(self) > MAX_OBJECT_BYTES:
            raise LimitError(
                f"{self.location()}: one object or document is larger than the limit of "
                f"{MAX_OBJECT_BYTES // MIB} MiB; save lists as `kubectl get -o json` or `-o yaml` prints them"
            )
        self.fill(min(max(2 * len(self), BATCH_BYTES), MAX_OBJECT_BYTES + 1))

    def take(self, end: int) -> bytes:
        """Consume and return the bytes up to the offset `end`."""
        taken, self.at = self.data[self.at : end], end
        return taken

    def peek(self) -> bytes:
        """Skip white space, and return the next byte without consuming it. At the end, return b""."""
        while True:
            space = _SPACE.match(self.data, self.at)
            assert space is not None
            self.at = space.end()
            if len(self) or self.is_exhausted:
                return self.data[self.at : self.at + 1]
            self.fill(BATCH_BYTES)

    def line(self) -> int:
        self._line += self.data.count(b"\n", self._counted_to, self.at)
        self._counted_to = self.at
        return self._line

    def location(self) -> str:
        return f"{self.name}:{self.line()}"

    def error_at(self, problem: str, ahead: int = 0) -> InputError:
        """Return an error about the text that lies `ahead` bytes into the window."""
        line = self.line() + self.data.count(b"\n", self.at, self.at + ahead)
        start = self.data.rfind(b"\n", 0, self.at + ahead) + 1
        return syntax_error(self.name, line, problem, self.data[start : start + 1000].partition(b"\n")[0])


TEMPLATE_ADVICE = "this is an unrendered Helm template; render it first, with `helm template`"


def syntax_error(name: str, line: int, problem: str, text_of_line: bytes) -> InputError:
    """Return an error that names the likely cause. It never quotes the line, which may hold a secret."""
    if b"{{" in text_of_line:
        problem = TEMPLATE_ADVICE
    elif text_of_line.startswith(b"```"):
        problem = "this is a Markdown fence; keep only the lines between the fences"
    elif text_of_line.lstrip().startswith(b"//"):
        problem += "; JSON has no comments, and those of YAML start with #"
    elif "\N{NO-BREAK SPACE}".encode() in text_of_line:
        problem += "; the line has a no-break space, as text from a web page may; use a plain one"
    elif b"\t" in text_of_line and "JSON" not in problem:
        problem += "; the line has a tab, and YAML is indented with spaces only"
    return InputError(f"{name}:{line}: {problem}")
