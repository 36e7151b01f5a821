"""Unseen rewards: however alike n rewards were, about one more in n could be anywhere in the range.

`dispersion` cannot know of those. So, as in the Bayesian bootstrap, half a line at each of the
range's ends stands beside the n, and is not divided by the dispersion:

    x' = (n x + g_1) / (n + g_0 + g_1),    g ~ Gamma(1/2)
"""

import numpy as np

from ctpsrl.jit import subroutine
from ctpsrl.learners.tabular.posterior.mixture import Mix, mixed

_LINES_AT_EACH_END = 0.5
# A wide range would otherwise set the pace of exploring again.
_SHARE_OF_SERVED_DRAWS = 0.02


@subroutine
def with_unseen(generator: np.random.Generator, mix: Mix, lines: float, is_served: bool) -> Mix:
    if lines <= 0 or (is_served and generator.random() >= _SHARE_OF_SERVED_DRAWS):
        return mix
    low = generator.standard_gamma(_LINES_AT_EACH_END)
    return mixed(mix, lines, low, generator.standard_gamma(_LINES_AT_EACH_END))
