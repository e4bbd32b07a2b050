"""The decorator that compiles every Numba kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def jit(function: Function) -> Function:
    """Compile on the first call, and keep the machine code on disk where there is a place for it."""
    try:
        return cast(Function, numba.njit(cache=True)(function))
    except RuntimeError:  # A read-only installation with no home directory, as in a container.
        return cast(Function, numba.njit(function))
