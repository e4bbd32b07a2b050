"""Tests of how names, numbers and chart axes are formatted."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slicewright.render.charts import round_ticks
from slicewright.render.text import natural_order, node_ranges, percent, printable

RANGES = {
    "a run is folded": (["n-08", "n-09", "n-10"], "n-[08-10]"),
    "a run may grow a digit": (["n9", "n10"], "n[9-10]"),
    "a gap ends a run": (["n1", "n3"], "n1, n3"),
    "rank order is kept": (["n2", "n1"], "n2, n1"),
    "pods that share a node": (["n1", "n1", "n2"], "n[1-2]"),
    "the rest are counted as nodes": (["a", "b", "c", "d", "e1", "e2"], "a, b, c, d and 2 more"),
}


@pytest.mark.parametrize(("names", "text"), RANGES.values(), ids=RANGES)
def test_node_ranges(names, text):
    assert node_ranges(names) == text


@pytest.mark.parametrize(
    ("part", "whole", "text"), [(0, 0, "0%"), (1, 1000, "1%"), (999, 1000, "99%"), (4, 4, "100%")]
)
def test_percent_does_not_round_to_the_ends(part, whole, text):
    assert percent(part, whole) == text


@given(st.text(st.characters()))
def test_any_text_becomes_printable(text):
    assert printable(text).isprintable()


def test_only_control_characters_are_escaped():
    assert printable("équipe/訓練 \x1b[2J\u202e") == "équipe/訓練 \\x1b[2J\\u202e"


def test_numbers_in_names_sort_as_numbers():
    assert sorted(["n10", "n9", "2", "m"], key=natural_order) == ["2", "m", "n9", "n10"]


@given(st.floats(1e-6, 1e15))
def test_an_axis_covers_its_data_in_a_few_steps(largest):
    ticks = round_ticks(largest)
    assert ticks[0] == 0
    assert ticks[-1] >= largest * (1 - 1e-12)
    assert 3 <= len(ticks) <= 7
