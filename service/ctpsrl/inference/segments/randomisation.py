"""Test whether rows fell into classes at random, given the observation label.

The classes are called actions here, and may also be datasets. Suppose that they were random, and
take a set of m of the n rows at a label, chosen by their features. The number X of rows in the set
with a given action is hypergeometric. That is a sum of independent Bernoulli variables, and so is
its sum over labels. Bernstein's inequality then holds for any n:

    P(|X - E X| >= t) <= 2 exp(-t^2 / (2 (Var X + t / 3)))

A union bound over the sets and actions keeps the probability of a false alarm below the level.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.arrays import group_sums
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.segments.cuts import Bins
from ctpsrl.inference.segments.rules import Among, Between, Condition, clause, rule
from ctpsrl.jit import Floats, Integers

FALSE_ALARM_RATE = 0.01
BINS = 16
# The largest labels are also tested alone, because opposite dependences cancel in the total.
_LABELS_ALONE = 10


@dataclass(frozen=True)
class Dependence:
    """`action` has `share` of the rows `where` a rule holds, but should have about `expected`."""

    dataset: str
    feature: str
    where: str
    action: str
    share: float
    expected: float


def find_dependence(
    problem: ProblemSpec, dataset: str, rows: RowBatch, level: float
) -> Dependence | None:
    """Return the strongest dependence of the action on a feature, if significant at `level`."""
    labels, label_of = np.unique(rows.observations, return_inverse=True)
    strata = [np.arange(len(rows))]
    largest = np.argsort(-np.bincount(label_of, rows.weights), kind="stable")[:_LABELS_ALONE]
    strata += [np.flatnonzero(label_of == each) for each in largest if len(labels) > 1]
    tests, strongest, found = 0, 0.0, None
    for (name, _), column in zip(problem.features, rows.features, strict=True):
        bins = Bins.of(column, rows.weights, BINS)
        for stratum, members in enumerate(strata):
            seen, mean, variance = counts_in_sets(bins, rows, label_of, members)
            exponents = bernstein_exponent(seen, mean, variance)
            tests += int((variance > 0).sum())
            if exponents.max() > strongest:
                strongest = float(exponents.max())
                chosen, action = divmod(int(exponents.argmax()), exponents.shape[1])
                where = clause(name, list(conditions_of(bins))[chosen])
                if stratum:
                    where = rule(problem, int(rows.observations[members[0]]), [where])
                shares = (float(each[chosen, action] / seen[chosen].sum()) for each in (seen, mean))
                found = Dependence(dataset, name, where, problem.actions[action], *shares)
    return found if strongest > math.log(2 * max(tests, 1) / level) else None


def bernstein_exponent(seen: Floats, mean: Floats, variance: Floats) -> Floats:
    off = np.abs(seen - mean)
    return np.where(variance > 0, off**2 / (2 * (variance + off / 3) + 1e-300), 0.0)


def conditions_of(bins: Bins) -> Iterator[Condition]:
    """Yield the condition for each of `bins.simple_sets()`."""
    yield from (Between(high=cut) for cut in bins.cuts)
    yield from (Among(frozenset([value])) for value in bins.named)
    yield Among(frozenset[str](), missing=True)


def counts_in_sets(
    bins: Bins, rows: RowBatch, label_of: Integers, members: Integers
) -> tuple[Floats, Floats, Floats]:
    """Return X, E X and Var X for the rows `members`, each of shape (sets, actions)."""
    weights, sets = rows.weights[members], bins.simple_sets()

    def table(first: Integers, height: int, second: Integers, width: int) -> Floats:
        flat = group_sums(first[members] * width + second[members], weights, height * width)
        return flat.reshape(height, width)

    labels, actions = int(label_of.max()) + 1, int(rows.actions.max()) + 1
    taken = table(label_of, labels, rows.actions, actions)
    n = taken.sum(axis=1)
    share = taken / np.maximum(n, 1)[:, None]
    m = sets @ table(bins.of_row, bins.count, label_of, labels)
    variance = (m * (n - m) / np.maximum(n - 1, 1)) @ (share * (1 - share))
    return sets @ table(bins.of_row, bins.count, rows.actions, actions), m @ share, variance
