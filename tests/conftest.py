"""Fixtures and settings for every test."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from slicewright.core import solver

_SHARED = Path(__file__).resolve().parents[2] / "shared"

# The default draws the same examples on every run. HYPOTHESIS_PROFILE=explore looks for new ones.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("explore", settings.get_profile("seeded"), derandomize=False, max_examples=2000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

# Or the first test that needs the solver would have less time than the others.
solver.load()


@pytest.fixture(scope="session")
def shared() -> Path:
    """The folder of recorded cases and public data beside the repository. Skips the test without it."""
    if not _SHARED.is_dir():
        pytest.skip("needs the folder ../shared beside the repository")
    return _SHARED
