"""The service's log, which goes to standard error with one line for each record."""

import logging
import time

from aiohttp.http import HttpProcessingError

from slicewright.render.text import printable


class PlainFormatter(logging.Formatter):
    """A formatter that escapes control characters, so that no name can forge a line or move the cursor."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
        self.converter = time.gmtime

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        """Format a record. Only a traceback takes further lines, and they are indented."""
        return "\n  ".join(map(printable, super().format(record).split("\n")))


def _without_request_bytes(record: logging.LogRecord) -> bool:
    """Replace aiohttp's message about a request that it cannot parse, since it may quote a credential."""
    if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError):
        record.msg, record.args, record.exc_info = "refused a malformed HTTP request", (), None
    return True


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(PlainFormatter())
    handler.addFilter(_without_request_bytes)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("slicewright").setLevel(logging.INFO)
