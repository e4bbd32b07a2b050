from collections.abc import Callable
from contextvars import ContextVar

on_progress: ContextVar[Callable[[], None] | None]
"""A function that a long search calls every few milliseconds. It ends the search by raising."""

class OutOfSteps(Exception):
    """A kernel has used up its budget of steps."""
