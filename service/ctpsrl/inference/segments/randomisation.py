"""A test that a log's actions were chosen by the observation label and chance alone.

If they were, then among the n lines at a label, the number X with a given action in a set of m
chosen by their features is hypergeometric. That is a sum of independent coins, and so is its sum
over labels. Bernstein's inequality bounds its tails, however few the lines:

    P(|X - E X| >= t) <= 2 exp(-t^2 / (2 (Var X + t / 3)))

A union bound over the sets and actions keeps the chance of any false alarm under the level.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.segments.cuts import Bins
from ctpsrl.inference.segments.rows import Batch, Floats, Integers
from ctpsrl.inference.segments.rules import Among, Between, Condition, clause, rule

FALSE_ALARMS = 0.01
BINS = 16
# Besides all labels together, where dependences in opposite directions would cancel.
_LABELS_ALONE = 10


@dataclass(frozen=True)
class Dependence:
    """`action` has `share` of the lines `where` a rule holds, and chance would give `expected`."""

    dataset: str
    feature: str
    where: str
    action: str
    share: float
    expected: float


def find_dependence(
    problem: ProblemSpec, dataset: str, lines: Batch, level: float
) -> Dependence | None:
    labels, label_of = np.unique(lines.observations, return_inverse=True)
    strata = [np.arange(len(lines))]
    largest = np.argsort(-np.bincount(label_of, lines.weights), kind="stable")[:_LABELS_ALONE]
    strata += [np.flatnonzero(label_of == each) for each in largest if len(labels) > 1]
    tests, strongest, found = 0, 0.0, None
    for (name, _), column in zip(problem.features, lines.columns, strict=True):
        bins = Bins.of(column, lines.weights, BINS)
        for stratum, here in enumerate(strata):
            seen, mean, variance = counts_in_sets(bins, lines, label_of, here)
            exponent = surprise(seen, mean, variance)
            tests += int((variance > 0).sum())
            if exponent.max() > strongest:
                strongest = float(exponent.max())
                chosen, action = divmod(int(exponent.argmax()), exponent.shape[1])
                where = clause(name, list(conditions_of(bins))[chosen])
                if stratum:
                    where = rule(problem, int(lines.observations[here[0]]), [where])
                shares = (float(each[chosen, action] / seen[chosen].sum()) for each in (seen, mean))
                found = Dependence(dataset, name, where, problem.actions[action], *shares)
    return found if strongest > math.log(2 * max(tests, 1) / level) else None


def surprise(seen: Floats, mean: Floats, variance: Floats) -> Floats:
    """The exponent in Bernstein's inequality."""
    off = np.abs(seen - mean)
    return np.where(variance > 0, off**2 / (2 * (variance + off / 3) + 1e-300), 0.0)


def conditions_of(bins: Bins) -> Iterator[Condition]:
    """Those of `simple_sets`."""
    yield from (Between(high=cut) for cut in bins.cuts)
    yield from (Among(frozenset([value])) for value in bins.named)
    yield Among(frozenset[str](), missing=True)


def counts_in_sets(
    bins: Bins, lines: Batch, label_of: Integers, here: Integers
) -> tuple[Floats, Floats, Floats]:
    """(sets, actions) thrice: X, E X and Var X."""
    weights, sets = lines.weights[here], bins.simple_sets()

    def table(rows: Integers, height: int, columns: Integers, width: int) -> Floats:
        flat = np.bincount(rows[here] * width + columns[here], weights, height * width)
        return flat.reshape(height, width).astype(np.float64)

    labels, actions = int(label_of.max()) + 1, int(lines.actions.max()) + 1
    taken = table(label_of, labels, lines.actions, actions)
    n = taken.sum(axis=1)
    share, m = (
        taken / np.maximum(n, 1)[:, None],
        sets @ table(bins.of_line, bins.count, label_of, labels),
    )
    variance = (m * (n - m) / np.maximum(n - 1, 1)) @ (share * (1 - share))
    return sets @ table(bins.of_line, bins.count, lines.actions, actions), m @ share, variance
