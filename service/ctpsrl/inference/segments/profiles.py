"""What recorded columns say about how logs were made: how strongly each drove the choice of action,
and whether the datasets met the same mix of cases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctpsrl.domain.problem import Labels, ProblemSpec
from ctpsrl.inference.segments.cuts import Bins
from ctpsrl.inference.segments.randomisation import (
    BINS,
    FALSE_ALARMS,
    Dependence,
    conditions_of,
    counts_in_sets,
    find_dependence,
    surprise,
)
from ctpsrl.inference.segments.rows import Batch, Floats, join
from ctpsrl.inference.segments.rules import clause
from ctpsrl.inference.segments.sample import Sample

# A set of fewer lines than this share says little about the column as a whole.
_SMALLEST_SET = 0.05
# Chance alone reaches an exponent of 8 in about one set of 1,500.
_CLEAR = 8.0


@dataclass(frozen=True)
class Strength:
    """For each action: the greatest factor between its odds in a set of cases and its usual odds,
    and that set. The factor is 1 where chance explains the difference."""

    dataset: str
    column: str
    gammas: Floats
    where: Sequence[str]


@dataclass(frozen=True)
class Profile:
    """The `action` of `mismatch` is a dataset, which has more or fewer of some cases."""

    strengths: Sequence[Strength] = ()
    mismatch: Dependence | None = None


def profile_features(problem: ProblemSpec, samples: Sequence[Sample]) -> Profile:
    strengths = [
        strength
        for sample in samples
        if sample.log.confounded and len(sample.lines)
        for strength in _strengths(problem, sample.log.name, sample.lines)
    ]
    # Within episodes, other policies lead to other cases even from the same starts.
    if len(samples) < 2 or problem.horizon > 1:
        return Profile(strengths)
    # Alike datasets are as if each case had been given to one of them at random.
    lines = join(
        [replace(s.lines, actions=np.full(len(s.lines), k)) for k, s in enumerate(samples)]
    )
    named = replace(problem, actions=Labels(sample.log.name for sample in samples))
    return Profile(strengths, find_dependence(named, "", lines, FALSE_ALARMS / 2))


def _strengths(problem: ProblemSpec, dataset: str, lines: Batch) -> Iterator[Strength]:
    label_of, everyone = (
        np.unique(lines.observations, return_inverse=True)[1],
        np.arange(len(lines)),
    )
    taken = np.bincount(lines.actions, lines.weights)
    for (name, _), column in zip(problem.features, lines.columns, strict=True):
        bins = Bins.of(column, lines.weights, BINS)
        seen, usual, variance = counts_in_sets(bins, lines, label_of, everyone)
        inside = [clause(name, condition) for condition in conditions_of(bins)]
        sets = [*inside, *(f"not ({each})" for each in inside)]
        both = np.vstack([seen, taken - seen]), np.vstack([usual, taken - usual])
        found = _strongest(sets, *both, np.vstack([variance, variance]), taken.sum())
        yield Strength(dataset, name, *found)


def label_strength(problem: ProblemSpec, dataset: str, lines: Floats) -> Strength:
    """From (observations, actions) lines."""
    where = [f"the observation is {label!r}" for label in problem.observations]
    found = _strongest(where, lines, *_if_independent(lines), lines.sum())
    return Strength(dataset, "observation", *found)


def label_mismatch(
    problem: ProblemSpec, datasets: Sequence[str], cases: Floats
) -> Dependence | None:
    """From (datasets, observations) cases."""
    seen = cases.T
    usual, variance = _if_independent(seen)
    exponents = surprise(seen, usual, variance)
    tests = max(int(np.count_nonzero(variance)), 1)
    if not seen.any() or exponents.max() <= np.log(2 * tests / (FALSE_ALARMS / 2)):
        return None
    at, dataset = divmod(int(exponents.argmax()), len(datasets))
    shares = (float(each[at, dataset] / seen[at].sum()) for each in (seen, usual))
    where = f"the observation is {problem.observations[at]!r}"
    return Dependence("", "observation", where, datasets[dataset], *shares)


def _if_independent(seen: Floats) -> tuple[Floats, Floats]:
    """The hypergeometric mean and variance of each cell."""
    n, m = max(seen.sum(), 1), seen.sum(axis=1, keepdims=True)
    share = seen.sum(axis=0) / n
    return m * share, np.maximum(m * (n - m) / max(n - 1, 1) * share * (1 - share), 0)


def _strongest(
    sets: Sequence[str], seen: Floats, usual: Floats, variance: Floats, lines: float
) -> tuple[Floats, list[str]]:
    """Arrays are (sets, actions). Half a line each way keeps the odds finite."""
    size = seen.sum(axis=1, keepdims=True)
    odds, usual_odds = ((each + 0.5) / np.maximum(size - each + 0.5, 0.5) for each in (seen, usual))
    counts = (size >= _SMALLEST_SET * lines) & (surprise(seen, usual, variance) > _CLEAR)
    factors = np.where(counts, np.maximum(odds / usual_odds, usual_odds / odds), 1.0)
    return factors.max(axis=0), [sets[k] for k in factors.argmax(axis=0)]
