import numpy as np
import pytest
from scipy.special import betainc
from scipy.stats import binom

from ctpsrl.inference.confidence import lower_limits

COUNTS = [1, 2, 3, 10, 99, 100, 998, 999, 1000, 1001, 9090, 10**4, 10**6, 2 * 10**8, 10**12, 10**15]
LEVELS = [0.4, 0.05, 0.0125, 1e-4, 1e-8, 1e-12, 1e-18]


@pytest.mark.parametrize("level", LEVELS)
def test_limits_agree_with_the_forward_beta_function(level):
    fractions = [1e-9, 0.01, 0.3, 999.5, 1000.5]
    k, rest = (each.ravel() for each in np.meshgrid(COUNTS + fractions, [0, *COUNTS, *fractions]))
    n = k + rest
    limits = lower_limits(k, n, level)
    assert (limits <= k / n).all()
    assert (betainc(k, n - k + 1, limits) <= level * (1 + 1e-6)).all()
    above = np.clip(limits * (1 + 1e-5), 1e-300, 1)
    assert (betainc(k, n - k + 1, above) >= level).all()


@pytest.mark.parametrize(("k", "n"), [(9090, 10089), (1000, 200_000_000), (1000, 1999), (5, 20)])
def test_at_its_limit_so_many_successes_have_the_stated_chance(k, n):
    [limit] = lower_limits(np.array([float(k)]), np.array([float(n)]), 0.0125)
    assert binom.sf(k - 1, n, limit) == pytest.approx(0.0125, rel=1e-5)
