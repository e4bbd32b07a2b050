"""Tests of parsing and formatting quantities, JVM sizes and times."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slicewright.manifests import format_time, parse_time
from slicewright.manifests.quantities import format_quantity, parse_jvm_size, parse_quantity
from slicewright.model import InputError
from slicewright.model.resources import MAX_QUANTITY


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("1.5Gi", 3 * 2**29),
        ("100m", 1),
        (".5k", 500),
        ("1.", 1),
        ("1E3", 1000),
        ("1E", 10**18),
        ("+2", 2),
        (4.0, 4),
        ("9007199254740993", 2**53 + 1),
        ("1e999999999", MAX_QUANTITY),
        ("1e-999999999", 1),
    ],
)
def test_a_quantity_is_exact_and_rounds_up(text, amount):
    assert parse_quantity(text, "memory") == amount


@pytest.mark.parametrize(
    "text", ["1K", "1g", "1GB", "1e3Ki", "1 Gi", "-1", "", ".", "inf", "\u0661", "1\n", "9" * 200]
)
def test_a_malformed_quantity_is_refused(text):
    with pytest.raises(InputError):
        parse_quantity(text)


@given(st.integers(0, MAX_QUANTITY), st.sampled_from(["cpu", "memory", "nvidia.com/gpu"]))
def test_quantities_round_trip(amount, resource):
    assert parse_quantity(format_quantity(amount, resource), resource) == amount


@pytest.mark.parametrize(
    ("text", "size"), [("512m", 2**29), ("4G", 2**32), ("1kb", 1024), ("7b", 7), ("2", 2**21)]
)
def test_a_jvm_size_is_binary(text, size):
    assert parse_jvm_size(text) == size


@given(st.integers(0, 2**37))
def test_times_round_trip(seconds):
    assert parse_time(format_time(seconds)) == seconds


def test_a_time_needs_its_zone():
    assert parse_time("1970-01-01T02:00:01.9+02:00") == 1
    with pytest.raises(InputError, match="RFC 3339"):
        parse_time("2026-12-01T00:00:00")
