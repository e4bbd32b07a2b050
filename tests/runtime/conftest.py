"""The fixtures of the runtime's tests."""

from functools import partial

import pytest

from slicewright.runtime import state
from tests.runtime.harness import Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def solver_only(monkeypatch):
    """Make engines that are created after this take every decision to the solver."""
    monkeypatch.setattr(state, "SharedScheduler", partial(state.SharedScheduler, kernels=False))
