"""A row's Dirichlet prior at a level of trust, and how well each level has predicted."""

import math

import numpy as np

from ctpsrl.compiling import Array, Record, compiled
from ctpsrl.learning.layout import Trust

FIXED_POINT = 2.0**20


@compiled
def prior_rates(
    head: Record, row: Record, trust: float, scale: float, heeds_logs: bool
) -> tuple[float, float, float]:
    """The prior weight of a logged line of this action, of one of another action, and of any
    outcome at all. Lines count `scale` times, but trust does not grow with it: a small spread
    makes logs less noisy, and no less biased."""
    if not head.is_adaptive:
        return 0.0, 0.0, 1.0
    borrowed = head.alike * row.others / (head.alike + row.others) if row.others > 0 else 0.0
    strength = min(trust, (row.logged + borrowed) * scale) if heeds_logs else 0.0
    if strength == 0:
        return 0.0, 0.0, (0.5 if heeds_logs and row.is_bounded else 1.0) / head.outcomes
    own = strength / (row.logged + borrowed)
    other = own * borrowed / row.others if row.others > 0 else 0.0
    return own, other, 0.5 / (1 + strength) / head.outcomes


@compiled
def prior_weight(entry: Record, own: float, other: float, base: float, floor: float) -> float:
    """An outcome with a lower bound is known to happen, and gets at least `floor`."""
    weight = own * entry.logged + other * entry.others + base
    return float(max(weight, floor) if entry.lower > 0 else weight)


@compiled
def log_fit(head: Record, row: Record, entries: Array, trust: float, scale: float) -> float:
    """The Dirichlet-multinomial log-likelihood of the row's unconfounded outcomes."""
    own, other, base = prior_rates(head, row, trust, scale, True)
    whole, fit = other * row.others + base * (head.outcomes - row.length), 0.0
    for index in range(row.start, row.start + row.length):
        entry = entries[index]
        weight = prior_weight(entry, own, other, base, 1.0)
        whole += weight - other * entry.others
        count = (entry.live + entry.clean) * scale
        if count > 0:
            fit += math.lgamma(weight + count) - math.lgamma(weight)
    return fit + math.lgamma(whole) - math.lgamma(whole + (row.live + row.clean) * scale)


@compiled
def refit(
    head: Record, row: Record, entries: Array, trust: Trust, index: int, scale: float
) -> None:
    """Brings the row's fits, and with them the stances' scores, up to date."""
    _score(trust, index, -1)
    best = -math.inf
    for level in range(len(trust.levels)):
        trust.fits[index, level] = log_fit(head, row, entries, trust.levels[level], scale)
        best = max(best, trust.fits[index, level])
    for level in range(len(trust.levels)):
        # A floor, so that no one row can speak for the whole table for ever.
        trust.fits[index, level] = max(trust.fits[index, level] - best, -100.0)
    _score(trust, index, 1)


@compiled
def _score(trust: Trust, index: int, sign: int) -> None:
    for stance in range(len(trust.stances)):
        likelihood = 0.0
        for level in range(len(trust.levels)):
            likelihood += trust.stances[stance, level] * math.exp(trust.fits[index, level])
        trust.scores[stance] += sign * round(math.log(likelihood) * FIXED_POINT)


@compiled
def draw_stance(generator: np.random.Generator, scores: Array) -> int:
    best = scores[0]
    for score in scores:
        best = max(best, score)
    chosen, total = 0, 0.0
    for stance in range(len(scores)):
        odds = math.exp((scores[stance] - best) / FIXED_POINT)
        total += odds
        if generator.random() * total < odds:
            chosen = stance
    return chosen


@compiled
def draw_level(
    generator: np.random.Generator, stances: Array, stance: int, fits: Array, row: int
) -> int:
    chosen, total = 0, 0.0
    for level in range(stances.shape[1]):
        if stances[stance, level] > 0:
            odds = stances[stance, level] * math.exp(fits[row, level])
            total += odds
            if odds == total or generator.random() * total < odds:
                chosen = level
    return chosen
