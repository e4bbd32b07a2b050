import pytest

from slicewright.core.placement.context import DecisionContext


@pytest.fixture(autouse=True)
def steps_only(monkeypatch):
    """Count the budget in steps alone, so that a slow machine or build gives the same answers."""
    monkeypatch.setattr(DecisionContext, "_seconds_left", lambda _: 3600.0)
