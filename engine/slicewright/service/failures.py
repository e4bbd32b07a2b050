"""How each of our errors reaches a caller, over gRPC and over HTTP."""

import logging
from http import HTTPStatus
from typing import NamedTuple

from grpc import StatusCode

from slicewright.model import AuditError, InputError, LimitError
from slicewright.render.text import printable
from slicewright.runtime import (
    AbortedError,
    ConflictError,
    NotFoundError,
    PreconditionError,
    UnavailableError,
)

_log = logging.getLogger(__name__)

# gRPC carries the message, percent-encoded, in a trailer, and clients drop trailers past 8 KiB.
_MAX_MESSAGE_BYTES = 2000

_STATUSES: tuple[tuple[type[Exception], StatusCode, HTTPStatus], ...] = (
    (LimitError, StatusCode.RESOURCE_EXHAUSTED, HTTPStatus.REQUEST_ENTITY_TOO_LARGE),
    (InputError, StatusCode.INVALID_ARGUMENT, HTTPStatus.BAD_REQUEST),
    (NotFoundError, StatusCode.NOT_FOUND, HTTPStatus.NOT_FOUND),
    (ConflictError, StatusCode.ALREADY_EXISTS, HTTPStatus.CONFLICT),
    (PreconditionError, StatusCode.FAILED_PRECONDITION, HTTPStatus.CONFLICT),
    (AbortedError, StatusCode.ABORTED, HTTPStatus.CONFLICT),
    (UnavailableError, StatusCode.UNAVAILABLE, HTTPStatus.SERVICE_UNAVAILABLE),
)


class Failure(NamedTuple):
    """An error as a caller sees it: a gRPC code, an HTTP status and a message."""

    code: StatusCode
    status: HTTPStatus
    message: str


def describe_failure(error: Exception, call: str) -> Failure:
    """Return the Failure for an error. An unexpected one is logged with its traceback, which is not sent."""
    for kind, code, status in _STATUSES:
        if isinstance(error, kind):
            return Failure(code, status, _shortened(str(error)))
    _log.error("%s failed", call, exc_info=error)
    cause = f"a decision failed its audit: {error}" if isinstance(error, AuditError) else "internal error"
    message = f"{_shortened(cause)}; this is a bug in Slicewright, and the service's log has the details"
    return Failure(StatusCode.INTERNAL, HTTPStatus.INTERNAL_SERVER_ERROR, message)


def _shortened(message: str) -> str:
    encoded = printable(message[: 2 * _MAX_MESSAGE_BYTES].replace("\n", " ")).encode()
    ellipsis = "..." if len(encoded) > _MAX_MESSAGE_BYTES else ""
    return encoded[:_MAX_MESSAGE_BYTES].decode(errors="ignore") + ellipsis
