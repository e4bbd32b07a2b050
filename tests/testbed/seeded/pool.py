"""Running seeds in child processes with fixed string hashes, so that a seed always gives the same run."""

import multiprocessing
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest.mock import patch

from tests.testbed.seeded.run import Outcome, run_seed


def run_seeds(seeds: Iterable[int], *, processes: int = 1, verbose: bool = False) -> Iterator[Outcome]:
    """Yield the outcome of each seed, in order."""
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
    try:
        with patch.dict(os.environ, PYTHONHASHSEED="0"):
            outcomes = pool.map(partial(run_seed, verbose=verbose), seeds)
        yield from outcomes
    finally:
        pool.shutdown(cancel_futures=True)
