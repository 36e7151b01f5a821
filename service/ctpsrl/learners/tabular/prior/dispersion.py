"""Dispersion: the real variance of rewards that are declared by a range.

Splitting a reward between the range's ends keeps its mean, but gives it the greatest variance
there is. As in quasi-likelihood, counts are therefore divided by the dispersion of its position x,

    phi = Var(x) / (E[x] (1 - E[x])),    0 < phi <= 1

which gives the posterior of the mean its real width. Switched off, phi = 1.

Where nearly all rewards are 0, only the others tell of phi. So evidence on it is measured in
informative rewards, of which there are about `greatest / phi` (see `Variation`). Other pairs'
rewards weigh no more than a pair's own: what one action pays does not show that another's zeros are
all that it has.
"""

import math
from typing import NamedTuple

import numpy as np

from ctpsrl.inference.bounds import Evidence
from ctpsrl.inference.counts import Table, known_outcomes, total
from ctpsrl.jit import Floats, Records, compiled, subroutine
from ctpsrl.learners.tabular.posterior.statistics import Entry, Pair

# Equal rewards would give 0, and counts cannot be divided by that.
_LEAST_DISPERSION = 1e-9
# The rest are in informative rewards. The weight of phi = 1, the safe value, in a pair's prior:
_CAUTION = 2.0
# The weight of that prior against the pair's own rewards, which soon outweigh it:
_PRIOR_REWARDS = 4.0
# The most that one source adds to the prior, so that long logs do not drown live rewards:
_MOST_REWARDS = 200.0


class Sample(NamedTuple):
    """Of some rewards' positions: n, sum x and sum x^2."""

    lines: float
    total: float
    squares: float


class Variation(NamedTuple):
    """Of n positions with mean m: sum (x - m)^2, (n - 1) m (1 - m), and n - 1."""

    seen: float
    greatest: float
    degrees: float


class Estimate(NamedTuple):
    """A weight w, and w log phi. Sources are pooled by adding these: a weighted geometric mean."""

    weight: float
    log_sum: float


@subroutine
def variation(lines: float, total: float, squares: float) -> Variation:
    """From n, sum x and sum x^2."""
    if lines <= 1:
        return Variation(0.0, 0.0, 0.0)
    mean = total / lines
    greatest = (lines - 1) * mean * (1 - mean)
    return Variation(max(squares - total * mean, 0.0), max(greatest, 0.0), lines - 1)


@subroutine
def estimate(of: Variation) -> Estimate:
    """phi = seen / greatest, Pearson's estimate, with w = min(greatest / phi, degrees, 200)."""
    if of.greatest <= 0:
        return Estimate(0.0, 0.0)
    dispersion = _clipped(of.seen / of.greatest)
    weight = min(of.greatest / dispersion, of.degrees, _MOST_REWARDS)
    return Estimate(weight, weight * math.log(dispersion))


@subroutine
def dispersion_of(sample: Sample) -> float:
    """Var(x) / (E[x] (1 - E[x])) as they are in the sample, or 1 if all lie at one end."""
    explained = sample.total**2 / sample.lines
    greatest = sample.total - explained
    return _clipped((sample.squares - explained) / greatest) if greatest > 0 else 1.0


def estimate_from_logs(evidence: Evidence, pairs: Records[Pair]) -> None:
    """Gives each pair the estimate from its own logged rewards, pooled with the whole table's."""
    counts = total(dataset.counts for dataset in evidence.datasets)
    ends = known_outcomes(evidence.shape, counts, Table.REWARDS).toarray()
    squares = known_outcomes(evidence.shape, counts, Table.SQUARES).sum(axis=1)
    _store_estimates(pairs, ends.sum(axis=1), ends[:, 1].copy(), squares)


@compiled
def _store_estimates(pairs: Records[Pair], lines: Floats, totals: Floats, squares: Floats) -> None:
    """Each argument is (pairs,)."""
    within_pairs = Variation(0.0, 0.0, 0.0)
    for index in range(len(pairs)):
        own = variation(lines[index], totals[index], squares[index])
        pairs[index].dispersion_weight, pairs[index].dispersion_log_sum = estimate(own)
        within_pairs = _added(within_pairs, own)
    shared = estimate(within_pairs)
    for pair in pairs:
        borrowed = _at_most(shared, pair.dispersion_weight)
        pair.dispersion_weight += borrowed.weight
        pair.dispersion_log_sum += borrowed.log_sum


@subroutine
def estimate_from_live(pairs: Records[Pair], all_entries: Records[Entry]) -> Estimate:
    """From the variation within each of one observation's (actions,) pairs."""
    within_pairs = Variation(0.0, 0.0, 0.0)
    for pair in pairs:
        own = _live_variation(pair, all_entries[pair.start : pair.stop], Sample(0.0, 0.0, 0.0))
        within_pairs = _added(within_pairs, own)
    return estimate(within_pairs)


@subroutine
def point_estimate(pair: Pair, entries: Records[Entry]) -> float:
    """The scale t of phi's posterior, from the pair alone, so that it changes only with it."""
    own = _live_variation(pair, entries, Sample(0.0, 0.0, 0.0))
    return _clipped(_posterior(own, _with_logs(estimate(own), pair))[0])


@subroutine
def draw(
    generator: np.random.Generator,
    pair: Pair,
    entries: Records[Entry],
    shared: Estimate,
    lent: Sample,
    uses_logs: bool,
) -> float:
    """phi = min(v t / chi^2_v, 1), whose tail keeps a few like rewards from passing for certainty.

    `shared` is the observation's `estimate_from_live`. What pooling has `lent` counts as its own.
    """
    own = _live_variation(pair, entries, lent)
    alone = _with_logs(estimate(own), pair) if uses_logs else estimate(own)
    borrowed = _at_most(shared, alone.weight)
    prior = Estimate(alone.weight + borrowed.weight, alone.log_sum + borrowed.log_sum)
    scale, rewards = _posterior(own, prior)
    return _clipped(scale * rewards / (2 * generator.standard_gamma(rewards / 2)))


@subroutine
def _posterior(own: Variation, prior: Estimate) -> tuple[float, float]:
    """The scale t and the degrees v of a scaled inverse chi-squared, conjugate for a variance.

        t0 = exp(log_sum / (weight + caution)),    u = max(t0, greatest / degrees)
        v = greatest / u + v0,                     t = (seen / u + v0 t0) / v

    u is what one informative reward adds to `greatest`, and v0 is `_PRIOR_REWARDS`.
    """
    centre = math.exp(prior.log_sum / (prior.weight + _CAUTION))
    if own.degrees == 0:
        return centre, _PRIOR_REWARDS
    unit = max(centre, own.greatest / own.degrees)
    rewards = own.greatest / unit + _PRIOR_REWARDS
    return (own.seen / unit + _PRIOR_REWARDS * centre) / rewards, rewards


@subroutine
def _live_variation(pair: Pair, entries: Records[Entry], lent: Sample) -> Variation:
    """The count at the range's upper end, outcome 1, is the sum of the positions."""
    has_upper_end = len(entries) > 0 and entries[-1].outcome == 1
    total = entries[-1].live if has_upper_end else 0.0
    return variation(pair.live + lent.lines, total + lent.total, pair.live_squares + lent.squares)


@subroutine
def _at_most(of: Estimate, weight: float) -> Estimate:
    share = weight / of.weight if weight < of.weight else 1.0
    return Estimate(share * of.weight, share * of.log_sum)


@subroutine
def _with_logs(live: Estimate, pair: Pair) -> Estimate:
    return Estimate(live.weight + pair.dispersion_weight, live.log_sum + pair.dispersion_log_sum)


@subroutine
def _added(a: Variation, b: Variation) -> Variation:
    return Variation(a.seen + b.seen, a.greatest + b.greatest, a.degrees + b.degrees)


@subroutine
def _clipped(dispersion: float) -> float:
    return min(max(dispersion, _LEAST_DISPERSION), 1.0)
