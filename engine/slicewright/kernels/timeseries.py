"""Numba kernels that turn a simulation's events into time series."""

import numpy as np
from numpy.typing import NDArray

from slicewright.kernels.jit import jit


@jit
def step_means(
    times: NDArray[np.int64], levels: NDArray[np.float64], edges: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the mean of a step function between each two consecutive `edges`.

    The function is 0 at first, and `levels[i]` from `times[i]` on. `times` are sorted, and `edges` rise
    strictly.
    """
    means = np.zeros(len(edges) - 1)
    level, event = 0.0, 0
    for step in range(len(means)):
        area, since = 0.0, edges[step]
        while event < len(times) and times[event] < edges[step + 1]:
            if times[event] > since:
                area += level * (times[event] - since)
                since = times[event]
            level = levels[event]
            event += 1
        area += level * (edges[step + 1] - since)
        means[step] = area / (edges[step + 1] - edges[step])
    return means


@jit
def stranded_shares(
    units: NDArray[np.int64], taken: NDArray[np.int64], unit_count: int, unit_size: int
) -> NDArray[np.float64]:
    """Return, after each event, the share of the free accelerators that lie in partly used units.

    Event i takes `taken[i]` accelerators of unit `units[i]`, or gives them back if that is negative.
    """
    used = np.zeros(unit_count, np.int64)
    shares = np.zeros(len(units))
    free, untouched = unit_count * unit_size, unit_count
    for event in range(len(units)):
        unit = units[event]
        if used[unit] == 0:
            untouched -= 1
        used[unit] += taken[event]
        if used[unit] == 0:
            untouched += 1
        free -= taken[event]
        if free > 0:
            shares[event] = (free - untouched * unit_size) / free
    return shares
