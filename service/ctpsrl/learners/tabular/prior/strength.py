"""Prior strength: confounded logs count as a limited number of lines, however many there are.

It is a power prior, with the power set by that limit. So live outcomes win in the end against any
amount of biased log. `hyperprior` learns the limit.
"""

from ctpsrl.jit import subroutine


@subroutine
def prior_strength(level: float, lines: float, scale: float) -> float:
    """S = min(level, lines / phi), for `lines` logged or borrowed, and `scale` = 1 / phi.

    The level does not grow with the scale: a small dispersion makes logs less noisy, and no less
    biased. It is 0 when switched off.
    """
    return min(level, lines * scale)
