"""Dispersion: the real variance of rewards that are declared by a range.

Splitting a reward between the ends of its range keeps its mean, but gives it the greatest possible
variance. So, as in quasi-likelihood, counts are divided by the dispersion of its position x:

    phi = Var(x) / (E[x] (1 - E[x])),    0 < phi <= 1

This gives the posterior of the mean its real width. If it is switched off, phi = 1.

When nearly all rewards are 0, only the rest say anything about phi. So evidence about phi is
measured in informative rewards, of which there are about `Variation.greatest / phi`. Other pairs'
rewards weigh no more than a pair's own, since they cannot show that it pays only zeros.
"""

import math
from typing import NamedTuple

import numpy as np

from ctpsrl.inference.bounds import Evidence
from ctpsrl.inference.counts import Table, known_outcomes, total
from ctpsrl.jit import Floats, Records, compiled, subroutine
from ctpsrl.learners.tabular.posterior.statistics import Entry, Pair
from ctpsrl.learners.tabular.tuning import TUNING

# Equal rewards would give a dispersion of 0, which counts cannot be divided by.
_MIN_DISPERSION = 1e-9


class Sample(NamedTuple):
    """The count, the sum and the sum of squares of some rewards' positions."""

    rows: float
    total: float
    squares: float


class Variation(NamedTuple):
    """For n positions with mean m, these are sum (x - m)^2, (n - 1) m (1 - m), and n - 1."""

    seen: float
    greatest: float
    degrees: float


class Estimate(NamedTuple):
    """A weight w and w log phi. Adding estimates gives their weighted geometric mean."""

    weight: float
    log_sum: float


@subroutine
def variation(rows: float, total: float, squares: float) -> Variation:
    if rows <= 1:
        return Variation(0.0, 0.0, 0.0)
    mean = total / rows
    greatest = (rows - 1) * mean * (1 - mean)
    return Variation(max(squares - total * mean, 0.0), max(greatest, 0.0), rows - 1)


@subroutine
def estimate(of: Variation) -> Estimate:
    """Return Pearson's estimate phi = seen / greatest, weighted by its informative rewards."""
    if of.greatest <= 0:
        return Estimate(0.0, 0.0)
    dispersion = _clipped(of.seen / of.greatest)
    weight = min(of.greatest / dispersion, of.degrees, TUNING.dispersion_max_weight)
    return Estimate(weight, weight * math.log(dispersion))


@subroutine
def dispersion_of(sample: Sample) -> float:
    """Return the sample's own dispersion, or 1 if all its rewards lie at one end of the range."""
    explained = sample.total**2 / sample.rows
    greatest = sample.total - explained
    return _clipped((sample.squares - explained) / greatest) if greatest > 0 else 1.0


def estimate_from_logs(evidence: Evidence, pairs: Records[Pair]) -> None:
    """Store in each pair the estimate from its logged rewards, pooled with the whole table's."""
    counts = total(dataset.counts for dataset in evidence.datasets)
    ends = known_outcomes(evidence.shape, counts, Table.REWARDS).toarray()
    squares = known_outcomes(evidence.shape, counts, Table.SQUARES).sum(axis=1)
    _store_estimates(pairs, ends.sum(axis=1), ends[:, 1].copy(), squares)


@compiled
def _store_estimates(pairs: Records[Pair], rows: Floats, totals: Floats, squares: Floats) -> None:
    within_pairs = Variation(0.0, 0.0, 0.0)
    for index in range(len(pairs)):
        own = variation(rows[index], totals[index], squares[index])
        pairs[index].dispersion_weight, pairs[index].dispersion_log_sum = estimate(own)
        within_pairs = _added(within_pairs, own)
    shared = estimate(within_pairs)
    for pair in pairs:
        borrowed = _at_most(shared, pair.dispersion_weight)
        pair.dispersion_weight += borrowed.weight
        pair.dispersion_log_sum += borrowed.log_sum


@subroutine
def estimate_from_live(pairs: Records[Pair], all_entries: Records[Entry]) -> Estimate:
    """Estimate phi from the live variation within each of one observation's pairs."""
    within_pairs = Variation(0.0, 0.0, 0.0)
    for pair in pairs:
        own = _live_variation(pair, all_entries[pair.start : pair.stop], Sample(0.0, 0.0, 0.0))
        within_pairs = _added(within_pairs, own)
    return estimate(within_pairs)


@subroutine
def point_estimate(pair: Pair, entries: Records[Entry]) -> float:
    """Return the scale of phi's posterior, using this pair alone so that no other changes it."""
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
    """Draw phi = min(v t / chi^2_v, 1), whose heavy tail keeps a few equal rewards uncertain.

    `shared` is the observation's `estimate_from_live`. The rows that `pooling` has `lent` from
    other observations count as the pair's own.
    """
    own = _live_variation(pair, entries, lent)
    alone = _with_logs(estimate(own), pair) if uses_logs else estimate(own)
    borrowed = _at_most(shared, alone.weight)
    prior = Estimate(alone.weight + borrowed.weight, alone.log_sum + borrowed.log_sum)
    scale, rewards = _posterior(own, prior)
    return _clipped(scale * rewards / (2 * generator.standard_gamma(rewards / 2)))


@subroutine
def _posterior(own: Variation, prior: Estimate) -> tuple[float, float]:
    """Return the scale t and the degrees of freedom v of the scaled inverse chi-squared posterior.

        t0 = exp(log_sum / (weight + caution)),    u = max(t0, greatest / degrees)
        v = greatest / u + v0,                     t = (seen / u + v0 t0) / v

    u is what one informative reward adds to `greatest`, and v0 is the weight of the prior.
    """
    centre = math.exp(prior.log_sum / (prior.weight + TUNING.dispersion_caution))
    if own.degrees == 0:
        return centre, TUNING.dispersion_prior_weight
    unit = max(centre, own.greatest / own.degrees)
    rewards = own.greatest / unit + TUNING.dispersion_prior_weight
    return (own.seen / unit + TUNING.dispersion_prior_weight * centre) / rewards, rewards


@subroutine
def _live_variation(pair: Pair, entries: Records[Entry], lent: Sample) -> Variation:
    """Use the count of outcome 1, the range's upper end, as the sum of the positions."""
    has_upper_end = len(entries) > 0 and entries[-1].outcome == 1
    total = entries[-1].live if has_upper_end else 0.0
    return variation(pair.live + lent.rows, total + lent.total, pair.live_squares + lent.squares)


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
    return min(max(dispersion, _MIN_DISPERSION), 1.0)
