"""Compares each Numba kernel with a plain Python equivalent."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slicewright.kernels.availability import sample_slices
from slicewright.kernels.timeseries import step_means, stranded_shares

UNITS, UNIT_SIZE = 3, 4


def plain_step_means(times, levels, edges):
    def level_at(second):
        return next(
            (level for time, level in zip(times[::-1], levels[::-1], strict=True) if time <= second), 0
        )

    return [
        np.mean([level_at(second) for second in range(*edges[at : at + 2])]) for at in range(len(edges) - 1)
    ]


def plain_stranded_share(used):
    free = [UNIT_SIZE - each for each in used]
    return sum(each for each in free if each < UNIT_SIZE) / sum(free) if sum(free) else 0


def plain_failed_hosts(hosts, failure_rate, rng):
    """Draw the failed hosts in the way that the kernel does, so that both see the same failures."""
    failed, host = set(), -1
    while (host := host + 1 + int(math.log1p(-rng.random()) / math.log1p(-failure_rate))) < hosts:
        failed.add(host)
    return failed


def plain_slices(hosts, failed, level, partitions):
    size = 2**level
    return sum(failed.isdisjoint(range(first, first + size)) for first in range(0, hosts, size)) // partitions


@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 9))),
    st.lists(st.integers(0, 40), min_size=2, unique=True).map(sorted),
)
def test_step_means(events, edges):
    events.sort(key=lambda event: event[0])
    times, levels = [time for time, _ in events], [level for _, level in events]
    means = step_means(np.array(times, np.int64), np.array(levels, float), np.array(edges, float))
    assert means.tolist() == pytest.approx(plain_step_means(times, levels, edges))


@given(st.lists(st.tuples(st.integers(0, UNITS - 1), st.integers(0, UNIT_SIZE))))
def test_stranded_shares(targets):
    used, taken, expected = [0] * UNITS, [], []
    for unit, target in targets:
        taken.append(target - used[unit])
        used[unit] = target
        expected.append(plain_stranded_share(used))
    units = np.array([unit for unit, _ in targets], np.int64)
    assert stranded_shares(units, np.array(taken, np.int64), UNITS, UNIT_SIZE).tolist() == pytest.approx(
        expected
    )


@given(st.integers(1, 3), st.integers(1, 6), st.floats(0.001, 0.9), st.integers(0, 1000))
def test_sample_slices(blocks, cubes, failure_rate, seed):
    shapes, trials = [(0, 1), (1, 1), (2, 1), (3, 1), (4, 1), (4, 2), (4, 5)], 4
    levels, partitions = (np.array(column, np.int64) for column in zip(*shapes, strict=True))
    samples = sample_slices(
        blocks, cubes, failure_rate, levels, partitions, trials, np.random.default_rng(seed)
    )
    rng = np.random.default_rng(seed)
    for sample in samples.tolist():
        failures = [plain_failed_hosts(16 * cubes, failure_rate, rng) for _ in range(blocks)]
        assert sample == [
            sum(plain_slices(16 * cubes, each, *shape) for each in failures) for shape in shapes
        ]
