"""Refusals that depend on the state of a running engine rather than on the input alone."""

from slicewright.model import SlicewrightError


class NotFoundError(SlicewrightError):
    """The call names a workload or a pod that the engine does not know."""


class ConflictError(SlicewrightError):
    """A different workload has a hold under the same name."""


class PreconditionError(SlicewrightError):
    """The call cannot succeed until the state changes."""


class AbortedError(SlicewrightError):
    """The state kept changing under the call. It is safe to repeat."""


class WorkerError(SlicewrightError):
    """A bug that showed in a worker process. The message holds its traceback."""
