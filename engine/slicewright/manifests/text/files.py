"""Reads files, folders and standard input as streams of UTF-8, whatever their compression and encoding."""

import codecs
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from slicewright.manifests.limits import MAX_INPUT_BYTES, MIB
from slicewright.model import InputError, LimitError

STDIN = "-"

_CHUNK_BYTES = MIB
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_FORMAT = 16 + zlib.MAX_WBITS
_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl")
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class ByteBudget:
    """The number of bytes that one command or call may still read."""

    def __init__(self, size: int = MAX_INPUT_BYTES) -> None:
        self._size = self._left = size

    def check(self, size: int, name: str) -> None:
        if size > self._left:
            raise LimitError(
                f"{name}: the input is larger than the limit of {self._size // MIB} MiB after decompression"
            )

    def spend(self, chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
        for chunk in chunks:
            self.check(len(chunk), name)
            self._left -= len(chunk)
            yield chunk


def expand(paths: Iterable[str | os.PathLike[str]]) -> Iterator[str]:
    """Yield the files that the paths name. A folder gives the manifests at any depth, sorted by name."""
    for path in (os.fspath(each) for each in paths):
        if path == STDIN or not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a name too long.
            yield path
        elif found := sorted(_manifests_under(path)):
            yield from found
        else:
            raise InputError(f"{path}: this folder holds no YAML or JSON file")


def display_name(path: str) -> str:
    return "standard input" if path == STDIN else path


def file_chunks(path: str, budget: ByteBudget) -> Iterator[bytes]:
    name = display_name(path)
    try:
        if path == STDIN:
            yield from text_chunks(_chunks_of(sys.stdin.buffer), name, budget)
        else:
            with Path(path).open("rb") as file:
                budget.check(os.fstat(file.fileno()).st_size, name)
                yield from text_chunks(_chunks_of(file), name, budget)
    except OSError as error:
        raise _unreadable(error, name) from None


def text_chunks(chunks: Iterator[bytes], name: str, budget: ByteBudget) -> Iterator[bytes]:
    """Decompress a stream and convert it to UTF-8 where needed, and count it against the budget."""
    first = next(chunks, b"")
    if first.startswith(_GZIP_MAGIC):
        chunks = _decompressed(chain([first], chunks), name)
        first = next(chunks, b"")
    chunks = budget.spend(chain([first.removeprefix(codecs.BOM_UTF8)], chunks), name)
    encoding = wide_encoding(first)
    return _transcoded(chunks, encoding, name) if encoding else chunks


def _chunks_of(file: BinaryIO) -> Iterator[bytes]:
    return iter(partial(file.read, _CHUNK_BYTES), b"")


def _unreadable(error: OSError, name: str = "") -> InputError:
    return InputError(f"{name or error.filename}: cannot be read: {error.strerror or error}")


def _manifests_under(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise _unreadable(error)

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            if not name.startswith(".") and _is_manifest(path := Path(parent, name)):
                yield str(path)


def _is_manifest(path: Path) -> bool:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix or not path.is_file():
        return suffix in _SUFFIXES
    # A file with no extension could be a Makefile or a licence, so its content decides.
    start = next(file_chunks(str(path), ByteBudget()), b"")
    return b"\napiVersion:" in b"\n" + start or (start.lstrip()[:1] in b"{[" and b'"apiVersion"' in start)


def _decompressed(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    member = zlib.decompressobj(_GZIP_FORMAT)
    try:
        for chunk in chunks:
            while chunk:
                if member.eof:
                    member = zlib.decompressobj(_GZIP_FORMAT)
                if inflated := member.decompress(chunk, _CHUNK_BYTES):
                    yield inflated
                chunk = member.unused_data if member.eof else member.unconsumed_tail
        yield member.flush()
    except zlib.error:
        raise InputError(f"{name}: its gzip data is damaged; copy the file again") from None
    if not member.eof:
        raise InputError(f"{name}: its gzip data is cut short; copy the file again")


def wide_encoding(start: bytes) -> str:
    """Return the UTF-16 or UTF-32 encoding that a text starts in, or "" for neither."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return encoding
    match [byte == 0 for byte in start[:4]]:
        case [False, True, False, True]:
            return "utf-16-le"
        case [True, False, True, False]:
            return "utf-16-be"
    return ""


def _transcoded(chunks: Iterator[bytes], encoding: str, name: str) -> Iterator[bytes]:
    try:
        for text in codecs.iterdecode(chunks, encoding):
            yield text.encode()
    except UnicodeError:
        raise InputError(f"{name}: it starts as {encoding.upper()} but is not; save it as UTF-8") from None
