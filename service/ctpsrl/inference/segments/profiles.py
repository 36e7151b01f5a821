"""Measure how strongly each column drove the choice of action, and whether datasets are alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctpsrl.domain.problem import Labels, ProblemSpec
from ctpsrl.inference.rows import RowBatch, is_missing
from ctpsrl.inference.segments.cuts import Bins
from ctpsrl.inference.segments.randomisation import (
    BINS,
    FALSE_ALARM_RATE,
    Dependence,
    bernstein_exponent,
    conditions_of,
    counts_in_sets,
    find_dependence,
)
from ctpsrl.inference.segments.rules import clause
from ctpsrl.inference.segments.sample import Sample
from ctpsrl.jit import Floats

# A set with a smaller share of the rows says little about the column as a whole.
_MIN_SHARE_IN_SET = 0.05
# The least exponent of the Bernstein bound (see `randomisation`) that is significant. Sampling
# error alone reaches 8 in about one set of 1,500.
_MIN_EXPONENT = 8.0


@dataclass(frozen=True)
class ColumnStrength:
    """For each action, the greatest factor by which a column changes its odds, and `where`.

    The factor compares the odds in a set of rows with the usual odds. It is 1 if sampling error
    explains the difference.
    """

    dataset: str
    column: str
    gammas: Floats
    where: Sequence[str]


@dataclass(frozen=True)
class Profile:
    """What the features show about the logs.

    `mismatch` describes a dataset that has too many or too few of some contexts. Its `action` field
    holds the dataset's name. `complete_features` have no missing value in the sampled rows.
    """

    strengths: Sequence[ColumnStrength] = ()
    mismatch: Dependence | None = None
    complete_features: Sequence[int] = ()


def profile_features(problem: ProblemSpec, samples: Sequence[Sample]) -> Profile:
    strengths = [
        strength
        for sample in samples
        if sample.dataset.confounded and len(sample.rows)
        for strength in _strengths(problem, sample.dataset.name, sample.rows)
    ]
    columns = zip(*(sample.rows.features for sample in samples), strict=True)
    complete = [k for k, parts in enumerate(columns) if not any(is_missing(p).any() for p in parts)]
    # Above horizon 1, different policies reach different contexts even from the same starts.
    if len(samples) < 2 or problem.horizon > 1:
        return Profile(strengths, None, complete)
    # If the datasets are alike, a row's dataset looks like an action that was randomised.
    rows = RowBatch.join(
        [replace(s.rows, actions=np.full(len(s.rows), k)) for k, s in enumerate(samples)]
    ).with_only(problem.features_in_use)
    named = replace(problem, actions=Labels(sample.dataset.name for sample in samples))
    return Profile(strengths, find_dependence(named, "", rows, FALSE_ALARM_RATE / 2), complete)


def _strengths(problem: ProblemSpec, dataset: str, rows: RowBatch) -> Iterator[ColumnStrength]:
    label_of, everyone = np.unique(rows.observations, return_inverse=True)[1], np.arange(len(rows))
    taken = np.bincount(rows.actions, rows.weights)
    for feature in problem.features_in_use:
        name, bins = (
            problem.features[feature].name,
            Bins.of(rows.features[feature], rows.weights, BINS),
        )
        seen, usual, variance = counts_in_sets(bins, rows, label_of, everyone)
        inside = [clause(name, condition) for condition in conditions_of(bins)]
        sets = [*inside, *(f"not ({each})" for each in inside)]
        both = np.vstack([seen, taken - seen]), np.vstack([usual, taken - usual])
        found = _strongest(sets, *both, np.vstack([variance, variance]), taken.sum())
        yield ColumnStrength(dataset, name, *found)


def label_strength(problem: ProblemSpec, dataset: str, rows: Floats) -> ColumnStrength:
    """Measure the strength of the observation label, from (observations, actions) row counts."""
    where = [f"the observation is {label!r}" for label in problem.observations]
    found = _strongest(where, rows, *_moments_if_independent(rows), rows.sum())
    return ColumnStrength(dataset, "observation", *found)


def label_mismatch(
    problem: ProblemSpec, datasets: Sequence[str], rows: Floats
) -> Dependence | None:
    """Test whether datasets differ in their labels, from (datasets, observations) row counts."""
    seen = rows.T
    usual, variance = _moments_if_independent(seen)
    exponents = bernstein_exponent(seen, usual, variance)
    tests = max(int(np.count_nonzero(variance)), 1)
    if not seen.any() or exponents.max() <= np.log(2 * tests / (FALSE_ALARM_RATE / 2)):
        return None
    at, dataset = divmod(int(exponents.argmax()), len(datasets))
    shares = (float(each[at, dataset] / seen[at].sum()) for each in (seen, usual))
    where = f"the observation is {problem.observations[at]!r}"
    return Dependence("", "observation", where, datasets[dataset], *shares)


def _moments_if_independent(seen: Floats) -> tuple[Floats, Floats]:
    """Return the hypergeometric mean and variance of each cell of a contingency table."""
    n, m = max(seen.sum(), 1), seen.sum(axis=1, keepdims=True)
    share = seen.sum(axis=0) / n
    return m * share, np.maximum(m * (n - m) / max(n - 1, 1) * share * (1 - share), 0)


def _strongest(
    sets: Sequence[str], seen: Floats, usual: Floats, variance: Floats, rows: float
) -> tuple[Floats, list[str]]:
    """Return each action's greatest factor and its set, from arrays of shape (sets, actions).

    Half a row is added to each side of the odds, to keep them finite.
    """
    size = seen.sum(axis=1, keepdims=True)
    odds, usual_odds = ((each + 0.5) / np.maximum(size - each + 0.5, 0.5) for each in (seen, usual))
    is_large = size >= _MIN_SHARE_IN_SET * rows
    is_significant = is_large & (bernstein_exponent(seen, usual, variance) > _MIN_EXPONENT)
    factors = np.where(is_significant, np.maximum(odds / usual_odds, usual_odds / odds), 1.0)
    return factors.max(axis=0), [sets[k] for k in factors.argmax(axis=0)]
