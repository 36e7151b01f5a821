"""A test of coverage that is powerful enough to tell a 95% interval from a 90% one."""

import numpy as np
from scipy.stats import binom

RUNS = 500
# A true 95% interval misses more often than this in less than 1% of simulations.
MAX_MISSES = int(binom.ppf(0.99, RUNS, 0.05))


def assert_covers(held):
    """Assert that the intervals of `RUNS` independent runs held the truth 95% of the time."""
    assert len(held) == RUNS
    assert RUNS - np.count_nonzero(held) <= MAX_MISSES
