"""Output helpers for the commands. Results go to standard output, and all else to standard error."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from slicewright.cli.options import Format
from slicewright.model import InputError
from slicewright.render.text import printable

if TYPE_CHECKING:
    from google.protobuf.message import Message
    from rich.console import Console, RenderableType

_UNBOUNDED_WIDTH = 120


def console(stream: TextIO) -> Console:
    """Return a console that prints strings as they are, with no markup, emoji codes or highlighting."""
    from rich.console import Console

    class PipeAwareConsole(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError

    width = None if stream.isatty() or "COLUMNS" in os.environ else _UNBOUNDED_WIDTH
    return PipeAwareConsole(file=stream, width=width, markup=False, emoji=False, highlight=False)


def show(*results: RenderableType) -> None:
    out = console(sys.stdout)
    for result in results:
        out.print(result, crop=False)


def warn(message: str) -> None:
    print_diagnostic("warning", message)


def print_diagnostic(severity: str, message: str) -> None:
    """Print an error or a warning to standard error, with control characters escaped."""
    # Further lines are indented, so that a name with a line break cannot pass for a message of ours.
    lines = "\n  ".join(map(printable, message.split("\n")))
    print(f"{severity}: {lines}", file=sys.stderr)


def print_document(document: Any, form: Format) -> None:
    """Print plain data as YAML if that is asked for, else as JSON. Both are ASCII, with escapes."""
    if form is Format.YAML:
        from slicewright.manifests import dump_yaml

        sys.stdout.write(b"".join(dump_yaml([document])).decode())
    else:
        print(json.dumps(document, indent=2))


def print_message(message: Message, form: Format) -> None:
    """Print a message in its proto3 JSON mapping, with empty lists and false flags spelt out."""
    from google.protobuf.json_format import MessageToDict

    print_document(MessageToDict(message, always_print_fields_with_no_presence=True), form)


def write_file(path: Path, text: str) -> None:
    """Write a file whole or not at all."""
    target = path.resolve()
    partial = target.parent / f".{target.name}.{os.getpid()}.partial"
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            path.write_text(text, encoding="utf-8")
            return
        try:
            partial.write_text(text, encoding="utf-8")
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error
