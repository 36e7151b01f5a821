"""Select the inputs, hinges, steps and products that predict a target.

Both models are then refitted on the terms that predict either the action or the reward. This is the
double selection of Belloni, Chernozhukov and Hansen (2014), with forward selection in place of the
lasso. A term that matters much for one and little for the other is thus never left out.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import ndtri

from ctpsrl.inference.nuisance.design import Design
from ctpsrl.inference.nuisance.linear import Target, partialled, regress
from ctpsrl.jit import Floats, Integers

# The penalty of a selected term, which only keeps its coefficient finite.
WEAK_PENALTY = 0.1
_KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)
_MAX_ROWS, _MAX_EXPANDED, _MAX_TRIPLED = 40_000, 100, 24
_ROUNDS, _SHORTLIST, _MAX_PARENTS = 6, 30, 12
# Trying every threshold of a step is worth about this many independent tests.
_TESTS_PER_STEP, _BINS = 10, 256
_MAX_TERMS, _ROWS_PER_TERM = 60, 10


class Factor(NamedTuple):
    """An input x or its hinge max(x - knot, 0), or a step or a hat function of a column's bins."""

    kind: Literal["input", "hinge", "step", "hat"]
    column: int
    knot: float = 0.0
    width: float = 0.0

    def of(self, design: Design) -> Floats:
        if self.kind == "hat":
            heights = np.maximum(1 - np.abs(np.arange(_BINS) - self.knot) / self.width, 0)
            return np.asarray(heights[design.binned[:, self.column]])
        if self.kind == "step":
            return np.asarray(design.binned[:, self.column] > self.knot, np.float64)
        values = design.linear[:, self.column]
        return values if self.kind == "input" else np.maximum(values - self.knot, 0)


Term = tuple[Factor, ...]
"""A product of factors, in ascending order."""


def input_terms(design: Design) -> list[Term]:
    return [(Factor("input", k),) for k in range(design.linear.shape[1])]


def term_columns(terms: Sequence[Term], design: Design) -> Floats:
    columns = np.ones((len(terms), len(design)))
    for column, term in zip(columns, terms, strict=True):
        for factor in term:
            column *= factor.of(design)
    return columns.T


def select_terms(design: Design, target: Target, given: Floats, level: float) -> list[Term]:
    """Add terms to the columns `given` for as long as one is significant.

    `level` is about the chance of selecting a useless term of each kind. The rows must be in random
    order, because only the first are used if there are many.
    """
    first = np.arange(min(len(design), _MAX_ROWS))
    design, target, given = design[first], target[first], given[first]
    events = min(target.values.sum(), (1 - target.values).sum()) if target.is_binary else len(first)
    room = min(_MAX_TERMS, int(events / _ROWS_PER_TERM)) if design.linear.size else 0
    chosen: list[Term] = []
    screen = None
    for _ in range(_ROUNDS if room else 0):
        inputs = np.hstack([given, term_columns(chosen, design)])
        penalties = np.full(inputs.shape[1], WEAK_PENALTY)
        link = inputs @ regress(inputs, target, penalties, np.zeros(len(inputs)))
        residuals, weights = target.gradient(link)
        screen = screen or _Screen(design, residuals, level)
        shortlist = screen.shortlist(residuals, weights, chosen)
        if not shortlist:
            break
        columns = partialled(term_columns(list(shortlist), design), inputs, weights)
        thresholds = np.array(list(shortlist.values()))
        added = _add_greedily(columns, thresholds, target, residuals, weights)
        for term in (list(shortlist)[k] for k in added):
            if len(chosen) < room:
                chosen = list(dict.fromkeys([*chosen, *_parts(term), term]))
        if not added or len(chosen) >= room:
            break
    return chosen


def _parts(term: Term) -> list[Term]:
    """Return the terms without which this one would depend on the origin of its factors."""
    inputs = [(Factor("input", each.column),) for each in term if each.kind == "hinge"]
    return [*inputs, *((each,) for each in term)]


class _Screen:
    """Rank the candidate terms by their correlation with the residuals.

    The candidates are all inputs, hinges, steps and products of two or three inputs, and each
    selected term times an input or a step.
    """

    def __init__(self, design: Design, residuals: Floats, level: float) -> None:
        self._design, self._level, linear = design, level, design.linear
        expanded = np.argsort(-np.abs(residuals @ linear), kind="stable")[:_MAX_EXPANDED]
        self._hinges: list[Term] = []
        columns = []
        for k in expanded.tolist():
            values = linear[:, k] - linear[:, k].mean()
            low, *knots, high = np.quantile(linear[:, k], (0, *_KNOTS, 1), method="lower").tolist()
            for knot in sorted(set(knots) - {low, high}):
                self._hinges.append((hinge := Factor("hinge", k, knot),))
                column = hinge.of(design) - hinge.of(design).mean()
                columns.append(column - values * (column @ values / (values @ values)))
        self._bent = np.array(columns, np.float32).reshape(len(columns), len(linear))
        self._expanded, self._paired = expanded.tolist(), linear[:, expanded].astype(np.float32)
        rows, width = design.binned.shape
        cells = (design.binned + np.arange(width) * _BINS).ravel()
        parts = np.ones(len(cells)), cells, np.arange(rows + 1) * width
        self._cells = csr_array(parts, shape=(rows, width * _BINS)).T

    def shortlist(
        self, residuals: Floats, weights: Floats, chosen: Sequence[Term]
    ) -> dict[Term, float]:
        """Return the most promising terms, each with the z-score that it needs."""
        ranked = []
        for z, term_at, tests in self._kinds(residuals, weights, chosen):
            threshold = -float(ndtri(self._level / 2 / max(tests * int(np.count_nonzero(z)), 1)))
            for k in np.argsort(-z, axis=None, kind="stable")[:_SHORTLIST].tolist():
                if not z.flat[k]:
                    break
                term = tuple(sorted(term_at(*map(int, np.unravel_index(k, z.shape)))))
                ranked.append((-z.flat[k] / threshold, term, threshold))
        best = [(term, needed) for _, term, needed in sorted(ranked) if term not in chosen]
        return dict(reversed(best[:_SHORTLIST]))

    def _kinds(
        self, residuals: Floats, weights: Floats, chosen: Sequence[Term]
    ) -> Iterator[tuple[Floats, Callable[..., Term], int]]:
        """Yield each kind's unscaled z-scores, the term at an index, and the tests behind each."""
        linear, paired, bent = self._design.linear, self._paired, self._bent
        r, w = residuals.astype(np.float32), weights.astype(np.float32)

        def z(scores: NDArray[Any], norms: NDArray[Any]) -> Floats:
            return np.asarray(np.abs(scores) / np.sqrt(np.maximum(norms, 0) + 1e-3))

        def expanded(k: int) -> Factor:
            return Factor("input", self._expanded[k])

        yield z(residuals @ linear, weights @ linear**2), lambda k: (Factor("input", k),), 1
        yield z(bent @ r, bent**2 @ w), self._hinges.__getitem__, 1
        pairs = np.triu(z((paired.T * r) @ paired, (paired.T**2 * w) @ paired**2))
        yield pairs, lambda j, k: (expanded(j), expanded(k)), 1
        few = np.ascontiguousarray(paired[:, :_MAX_TRIPLED].T)
        triples = np.zeros((len(few),) * 3)
        for k in range(len(few) - 2):
            products, rest = few[k] * few[k + 1 :], few[k + 1 :]
            found = z((products * r) @ rest.T, (products**2 * w) @ rest.T**2)
            triples[k, k + 1 :, k + 1 :] = np.triu(found, 1)
        yield triples, lambda *at: tuple(map(expanded, at)), 1
        constant: list[Term] = [()]
        for parents in (constant, [term for term in chosen if len(term) < 3][:_MAX_PARENTS]):
            factors = term_columns(parents, self._design)
            factors = factors - np.average(factors, 0, weights) * [bool(each) for each in parents]
            parts = factors * residuals[:, None], factors**2 * weights[:, None]
            shape = self._design.binned.shape[1], _BINS, len(parents)
            scores, norms = ((self._cells @ each).reshape(shape).cumsum(axis=1) for each in parts)
            share = norms / (norms[:, -1:] + 1e-9)
            steps = z(scores - share * scores[:, -1:], norms * (1 - share))
            knots = steps.argmax(axis=1)

            def step(
                k: int, j: int, parents: list[Term] = parents, knots: Integers = knots
            ) -> Term:
                return (*parents[j], Factor("step", k, float(knots[k, j])))

            yield steps.max(axis=1), step, _TESTS_PER_STEP
        yield (
            z(paired.T @ parts[0], paired.T**2 @ parts[1]),
            lambda k, j: (*parents[j], expanded(k)),
            1,
        )


def _add_greedily(
    columns: Floats, thresholds: Floats, target: Target, residuals: Floats, weights: Floats
) -> list[int]:
    """Return the columns that are significant, each given the earlier ones."""
    added: list[int] = []
    while True:
        norms, scores = weights @ columns**2, residuals @ columns
        # The usual variance is too low where rewards vary most, and the robust one is too low where
        # a rare reward has not occurred.
        noise = 1.0 if target.is_binary else float(np.mean(residuals**2))
        variances = np.maximum(noise * norms, residuals**2 @ columns**2)
        variances = variances * target.design_effect(residuals) + 1e-9
        is_significant = (scores**2 > thresholds**2 * variances) & (norms > 1e-6 * weights.sum())
        if not is_significant.any():
            return added
        gains = np.where(
            is_significant, scores**2 / (norms + 1e-12) - noise * thresholds**2, -1e300
        )
        added.append(best := int(gains.argmax()))
        column = columns[:, best]
        residuals = residuals - weights * column * (scores[best] / norms[best])
        columns = columns - np.outer(column, (weights * column) @ columns / norms[best])
