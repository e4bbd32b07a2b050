"""Reads a trace file as text, whatever its compression, encoding and line endings."""

import gzip
import io
import sys
import zlib
from pathlib import Path

from slicewright.manifests.text.files import wide_encoding
from slicewright.model import InputError, LimitError

MAX_TRACE_BYTES = 512 * 2**20


def read_bytes(path: str) -> bytes:
    """Read a file, or standard input for `-`. It stops one byte past the limit, which `decode` refuses."""
    try:
        if path == "-":
            return sys.stdin.buffer.read(MAX_TRACE_BYTES + 1)
        with Path(path).open("rb") as file:
            return file.read(MAX_TRACE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error


def decode(data: bytes, source: str) -> str:
    """Decompress and decode the data, and turn every line ending into a line feed."""
    if data.startswith(b"\x1f\x8b") and len(data) <= MAX_TRACE_BYTES:
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_TRACE_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{source}: the gzip data is damaged: {error}") from error
    if len(data) > MAX_TRACE_BYTES:
        raise LimitError(f"{source}: exceeds the limit of {MAX_TRACE_BYTES >> 20} MiB in a trace; split it")
    text = _characters(data, source)
    if "\0" in text:
        raise InputError(f"{source}: is not text; save a spreadsheet as CSV")
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _characters(data: bytes, source: str) -> str:
    encoding = wide_encoding(data)
    try:
        return data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding:
            raise InputError(f"{source}: is not valid {encoding.upper()} at byte {error.start}") from error
    # Only names can hold such bytes. Each byte stays its own character, so names that differ still do.
    return data.decode("cp1252", "backslashreplace")
