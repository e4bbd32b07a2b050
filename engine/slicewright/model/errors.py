"""What can go wrong. "Does not fit" is a decision, not an error."""


class SlicewrightError(Exception):
    """The base of every error that Slicewright raises on purpose."""


class InputError(SlicewrightError):
    """Input that cannot be used. The message says where, what, and what to try."""


class LimitError(InputError):
    """Input past one of the stated limits."""


class AuditError(SlicewrightError):
    """A decision failed the independent audit: a bug in the engine, never the caller's fault."""


class UnavailableError(SlicewrightError):
    """This replica cannot answer now. Another may, or this one later."""
