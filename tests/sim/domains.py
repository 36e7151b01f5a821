from functools import cache
from importlib.util import find_spec

import numpy as np

from ctpsrl_sim.domains import DOMAINS, load_domain
from tests.support import require

EVERY_DOMAIN = [*DOMAINS, "FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"]
# In standard errors. Wide, because thousands of cells are compared.
TOLERANCE = 5


@cache
def domain_named(name):
    if name == "icu-sepsis":
        require(find_spec("icu_sepsis"), "The sepsis extra is not installed.")
    return load_domain(name)


def errors_from(samples, expected):
    """How many standard errors the samples' mean is from what is expected."""
    samples = np.asarray(samples, float)
    return abs(samples.mean() - expected) / max(samples.std(ddof=1) / len(samples) ** 0.5, 1e-9)
