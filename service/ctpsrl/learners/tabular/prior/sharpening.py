"""Sharpening: a tempered posterior, which explores less than exact posterior sampling does.

Multiplying a Dirichlet's weights by s keeps its mean, and divides its variance by about s.
"""

import numpy as np

from ctpsrl.jit import subroutine
from ctpsrl.learners.tabular.prior.dirichlet import Prior

# This share of draws stays plain, so that an early run of bad outcomes is not final.
_PLAIN_SHARE = 0.1


@subroutine
def draw_factor(
    generator: np.random.Generator, sharpness: float, prior: Prior, lines: float
) -> float:
    """s = `sharpness` nine times in ten, else 1. A pair with no evidence keeps its full width."""
    has_evidence = prior.confounded > 0 or lines > 0
    if sharpness != 1 and has_evidence and generator.random() >= _PLAIN_SHARE:
        return sharpness
    return 1.0
