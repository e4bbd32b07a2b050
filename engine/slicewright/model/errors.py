"""The exceptions. "Does not fit" is a decision, not an error."""


class SlicewrightError(Exception):
    """The base of every error that Slicewright raises on purpose."""


class InputError(SlicewrightError):
    """Input that cannot be used. The message says where, what, and what to try."""


class LimitError(InputError):
    """Input that exceeds one of the documented limits."""


class AuditError(SlicewrightError):
    """A decision that failed the independent audit. It is a bug in the engine, never the caller's fault."""


class UnavailableError(SlicewrightError):
    """A request that this replica cannot answer now. Another replica may, or this one may later."""
