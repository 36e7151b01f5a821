"""Test whether a column predicts the action in a log whose actions should be random.

Without varying propensities, rows are compared within blocks: about 16 rows of one stratum that
are next to each other in time. So a split that changed while a feature drifted raises no alarm.
For a score g of the column, between 0 and 1, and blocks b with n rows and the action's share e,

    X = sum of g over the rows with the action
    E X = sum over b of e sum(g)          Var X = sum over b of e (1 - e) n var(g)

With propensities p, the rows with an action and a weight of 1 / p stand for at most all the rows of
any set. They stand for fewer if the action was sometimes impossible, so only an excess counts.

Each deviation t becomes z = t / sqrt(Var X + t / 3), where the last term is that of Bernstein's
inequality and protects small counts. A union bound covers the scores and the actions.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.rows import Column, RowBatch
from ctpsrl.inference.segments.cuts import Bins
from ctpsrl.inference.segments.randomisation import BINS, bernstein_exponent, conditions_of
from ctpsrl.inference.segments.rules import Among, Between, Condition, clause, rule
from ctpsrl.jit import Floats, Integers

_BLOCK_ROWS = 16
# The largest labels are also tested alone, because opposite dependences cancel in the total.
_LABELS_ALONE = 10
# How the false-alarm rate is shared among a number's trend, its sets, and sets within one label.
_OF_TREND, _OF_SETS, _OF_LABELS = 0.4, 0.45, 0.15
# An action is absent from a set by more than chance if this many of its rows were expected there.
_EXPECTED_IF_ABSENT = 12
# Rounded propensities are slightly wrong, which would be significant in a long log.
_ROUNDING = 1.01


@dataclass(frozen=True)
class Dependence:
    """The strongest sign that a column predicts the action, and the logarithm of its p-value.

    `excludes_action` means that some action never occurs with some of the column's values.
    """

    log_p: float
    evidence: str
    excludes_action: bool


class _Moments(NamedTuple):
    """X, E X and Var X, each of shape (scores, actions)."""

    seen: Floats
    mean: Floats
    variance: Floats

    @property
    def exponents(self) -> Floats:
        return bernstein_exponent(*self)


def log_p_value(exponents: Floats, tests: float) -> float:
    """Return the two-sided log p-value of the greatest z^2 / 2, corrected for this many tests."""
    z = math.sqrt(2 * exponents.max(initial=0))
    return float(log_ndtr(-z)) + math.log(2 * max(tests, 1))


def distinct_tests(actions: int) -> int:
    """With two actions, a test of one is a test of the other."""
    return actions if actions > 2 else 1


class DependenceTests:
    """Tests on some rows, within the `strata` that they belong to. Strata lie within labels."""

    def __init__(
        self, problem: ProblemSpec, rows: RowBatch, strata: Integers, is_weighted: bool = False
    ) -> None:
        self._problem, self._rows, self._is_weighted = problem, rows, is_weighted
        self._actions, self._action = np.unique(rows.actions, return_inverse=True)
        self._block = _blocks(strata, rows)
        self._blocks = int(self._block.max()) + 1
        taken = self._table(self._block, self._blocks, self._action, len(self._actions))
        self._sizes = taken.sum(axis=1, keepdims=True)
        self._shares = ratio(taken, self._sizes)
        by_label = np.bincount(rows.observations, rows.weights)
        self._labels = np.argsort(-by_label, kind="stable")[:_LABELS_ALONE]
        self._labels = self._labels[(by_label[self._labels] > 0) & (np.count_nonzero(by_label) > 1)]
        places = np.full(len(by_label), len(self._labels))
        places[self._labels] = np.arange(len(self._labels))
        self._place, self._place_of_block = places[rows.observations], np.zeros(self._blocks, int)
        self._place_of_block[self._block] = self._place

    def _table(
        self, first: Integers, height: int, second: Integers, width: int, times: Floats | float = 1
    ) -> Floats:
        flat = group_sums(first * width + second, self._rows.weights * times, height * width)
        return flat.reshape(height, width)

    def of_feature(self, feature: int) -> Dependence:
        return self.of_column(self._problem.features[feature].name, self._rows.features[feature])

    def of_column(self, name: str, column: Column) -> Dependence:
        bins = Bins.of(column, self._rows.weights, BINS)
        conditions = list(conditions_of(bins))
        sets = np.vstack([bins.simple_sets(), ~bins.simple_sets()]).astype(np.float64)
        clauses = [clause(name, each) for each in (*conditions, *map(_opposite, conditions))]
        if not bins.named and (sets[len(conditions) - 1, bins.of_row] == 0).all():
            clauses = [each.removesuffix(" or missing") for each in clauses]
        if self._is_weighted:
            return self._beyond_propensities(bins, sets, clauses)
        return self._within_blocks(bins, sets, clauses)

    def _within_blocks(self, bins: Bins, sets: Floats, clauses: list[str]) -> Dependence:
        sizes = np.bincount(bins.of_row, self._rows.weights, bins.count)
        ranks = np.append(ratio(sizes.cumsum() - sizes / 2, sizes[:-1].sum())[:-1], 0.5)
        by_place = list(self._moments(bins, np.vstack([sets, ranks * bool(bins.cuts)])))
        whole = _Moments(*np.sum(by_place, axis=0))
        each = distinct_tests(len(self._actions))

        def log_p(found: _Moments, budget: float) -> float:
            # A set and its complement make one test.
            tests = np.count_nonzero(found.variance[:-1].any(axis=1)) / 2 * each
            return log_p_value(found.exponents[:-1], tests / budget)

        pooled = min(log_p(whole, _OF_SETS), log_p_value(whole.exponents[-1], each / _OF_TREND))
        alone = [log_p(found, _OF_LABELS / len(self._labels)) for found in by_place[:-1]]
        least, found = min([pooled, *alone]), whole
        if least < pooled:
            found, label = by_place[alone.index(least)], int(self._labels[alone.index(least)])
            clauses = [rule(self._problem, label, [text]) for text in clauses]
        seen, mean, exponents = found.seen[:-1], found.mean[:-1], found.exponents[:-1]
        is_absent = (seen == 0) & (mean >= _EXPECTED_IF_ABSENT)
        # A set ties with its complement, and the one whose shares are further off says more.
        off = exponents * np.abs(ratio(seen - mean, seen.sum(axis=1, keepdims=True)))
        strength = np.where(is_absent, mean, 0) if is_absent.any() else off.round(9)
        chosen, action = divmod(int(strength.argmax()), len(self._actions))
        share, expected = (ratio(k[chosen], seen[chosen].sum())[action] for k in (seen, mean))
        evidence = (
            f"Where {clauses[chosen]}, {self._name(action)!r} has {share:.1%} of the rows, instead "
            f"of about {expected:.1%}."
        )
        return Dependence(least, evidence, bool(is_absent.any()))

    def _moments(self, bins: Bins, scores: Floats) -> Iterator[_Moments]:
        """Yield the moments at each of the largest labels, and last at all the others."""
        places, actions, n = len(self._labels) + 1, len(self._actions), self._sizes
        cells = self._place * bins.count + bins.of_row
        seen = self._table(cells, places * bins.count, self._action, actions)
        by_block = self._table(self._block, self._blocks, bins.of_row, bins.count)
        sums, squares = by_block @ scores.T, by_block @ (scores**2).T
        spread = (n * squares - sums**2) / np.maximum(n - 1, 1)
        # What is left of a score that is constant in a block is rounding error.
        spread[spread < 1e-9 * n] = 0
        for place, own in enumerate(seen.reshape(places, bins.count, actions)):
            at = self._place_of_block == place
            shares = self._shares[at]
            variance = spread[at].T @ (shares * (1 - shares))
            yield _Moments(scores @ own, sums[at].T @ shares, variance)

    def _beyond_propensities(self, bins: Bins, sets: Floats, clauses: list[str]) -> Dependence:
        assert self._rows.propensities is not None
        inverse = 1 / np.maximum(self._rows.propensities, 1e-100)
        taken, weight, squares = (
            self._table(bins.of_row, bins.count, self._action, len(self._actions), inverse**power)
            for power in range(3)
        )
        # An excess in the whole log means that other actions' rows are missing, whatever the set.
        scale = _ROUNDING * np.maximum(weight.sum(axis=0) / taken.sum(), 1)
        rows, weight = sets @ taken.sum(axis=1, keepdims=True), sets @ weight / scale
        variance = np.maximum(sets @ squares / scale**2 - 2 * weight + rows, 0)
        exponents = bernstein_exponent(weight, rows, variance) * (weight > rows)
        chosen, action = divmod(int(exponents.argmax()), len(self._actions))
        evidence = (
            f"Where {clauses[chosen]}, {self._name(action)!r} was taken "
            f"{ratio(weight * scale, rows)[chosen, action]:.3g} times as often as the logged "
            "propensities imply."
        )
        tests = np.count_nonzero(variance) / 2
        return Dependence(log_p_value(exponents, tests), evidence, False)

    def _name(self, action: int) -> str:
        return self._problem.actions[int(self._actions[action])]


def _opposite(condition: Condition) -> Condition:
    if isinstance(condition, Between):
        return Between(low=condition.high, missing=True)
    return Among(condition.values, negated=True, missing=not condition.missing)


def _blocks(strata: Integers, rows: RowBatch) -> Integers:
    """Number the blocks. Rows of one stratum with the same time are always in the same block."""
    if rows.times is None:
        return np.unique(strata, return_inverse=True)[1]
    moments, moment = np.unique(rows.times, return_inverse=True)
    keys, tie = np.unique(strata * len(moments) + moment, return_inverse=True)
    sizes, stratum = np.bincount(tie, rows.weights), keys // len(moments)
    before = sizes.cumsum() - sizes
    # A tie that fills a block has one of its own, since the split may have changed just before it.
    begins = np.diff(before // _BLOCK_ROWS, prepend=-1) > 0
    begins |= (np.diff(stratum, prepend=-1) > 0) | (sizes >= _BLOCK_ROWS)
    return np.asarray(begins.cumsum()[tie] - 1)
