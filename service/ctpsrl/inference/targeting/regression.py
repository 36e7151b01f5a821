"""Regress a noisy target, such as a difference of scores, on the features.

Effects are often simple and always noisy, so no one kind of model suits them. An additive model
and boosted trees are each averaged over their strengths of regularisation, by cross-validation, and
then combined by stacking (Breiman,
"Stacked Regressions"). The result is a `Formula`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ctpsrl.inference.rows import Categories
from ctpsrl.inference.segments.rules import Among
from ctpsrl.inference.targeting.cases import Cases, Clause
from ctpsrl.inference.targeting.formulas import Formula, Levels, Slope, Term, Tree
from ctpsrl.inference.targeting.inputs import Number, Summary
from ctpsrl.jit import Flags, Floats, Integers

FOLDS = 4
_MAX_LINEAR_COLUMNS, _MAX_TREE_COLUMNS = 256, 40
_L1_RATIO, _PENALTIES = 0.2, np.geomspace(1, 0.01, 16)
# A piece of a slope, which bends it, is penalised more than the whole slope.
_PIECE_SCALE = 0.55
# A temperature of 2 would give the normal likelihood, which trusts one split of the rows too much.
_TEMPERATURE, _LEAST_PLAUSIBLE = 6, 0.2
_PRIOR_PRECISION = 10
_LEARNING_RATE, _DEPTH, _COLUMN_SHARE, _FIRST_TREES, _MAX_TREES = 0.25, 3, 0.7, 24, 192
# Both are multiplied by the square root of the number of rows.
_LEAF_ROWS, _LEAF_PENALTY = 2, 24


@dataclass(frozen=True)
class Target:
    """Centred `values` with a variance of 1, `weights` with a mean of 1, and each row's fold."""

    values: Floats
    weights: Floats
    folds: Integers

    def splits(self) -> Iterator[tuple[Flags, Flags]]:
        return ((self.folds != k, self.folds == k) for k in np.unique(self.folds))

    def losses(self, predictions: Floats) -> Floats:
        return np.asarray((self.values - predictions) ** 2 @ self.weights)

    def plausibility(self, losses: Floats) -> Floats:
        """Weight some models by their held-out likelihood. Picking one would follow the noise."""
        weights = np.exp((losses.min() - losses) / losses.min() * len(self.values) / _TEMPERATURE)
        weights[weights < _LEAST_PLAUSIBLE] = 0
        return np.asarray(weights / weights.sum())

    def association(self, column: Floats) -> float:
        """Return the absolute correlation with a column."""
        centred = column - np.average(column, weights=self.weights)
        return float(abs(centred @ (self.weights * self.values)) / (centred.std() or 1))


class Candidate(NamedTuple):
    """A model of all the rows, and the predictions of the fits that left each row out."""

    formula: Formula
    held_out: Floats


def regress(
    cases: Cases, inputs: Sequence[Summary], values: Floats, weights: Floats, folds: Integers
) -> Formula:
    """Return a model of the weighted mean of `values`. The rows of a cluster share a fold."""
    from scipy.optimize import nnls

    weights = weights / weights.mean()
    mean = float(np.average(values, weights=weights))
    scale = float(np.sqrt(np.average((values - mean) ** 2, weights=weights)))
    if scale <= 1e-9 * abs(mean) or len(np.unique(folds)) < 2:
        return Formula(mean)
    target = Target((values - mean) / scale, weights, folds)
    candidates = [_additive(cases, inputs, target), _boosted(cases, inputs, target)]
    predictions = np.column_stack([each.held_out for each in candidates])
    # The shares are drawn towards equal ones, so that a faint signal still ranks the cases.
    roots, prior = np.sqrt(weights), _PRIOR_PRECISION**0.5 * np.eye(len(candidates))
    observed = np.append(roots * target.values, prior.mean(axis=1))
    shares = nnls(np.vstack([predictions * roots[:, None], prior]), observed)[0]
    each = zip(candidates, shares.tolist(), strict=True)
    formula = sum((own.formula.scaled(scale * share) for own, share in each), Formula())
    return formula + Formula(mean - float(np.average(formula(cases), weights=weights)))


def _linear_terms(inputs: Sequence[Summary]) -> Iterator[tuple[Term, float]]:
    for each in inputs:
        yield from ((Tree(clause, 1.0, 0.0), 1.0) for clause in each.indicators())
        if isinstance(each, Number) and len(knots := each.knots) > 1:
            pieces = pairwise(knots) if len(knots) > 2 else ()
            for k, (low, high) in enumerate([(knots[0], knots[-1]), *pieces]):
                slope = Slope(each.name, low, high, min(max(each.median, low), high), 1.0)
                yield slope, _PIECE_SCALE if k else 1.0


def _additive(cases: Cases, inputs: Sequence[Summary], target: Target) -> Candidate:
    """Fit an elastic net to slopes, their pieces, and the indicators of categories."""
    terms = [each for each in _linear_terms(inputs) if np.ptp(each[0](cases))]
    if len(terms) > _MAX_LINEAR_COLUMNS:
        terms.sort(key=lambda each: -each[1] * target.association(each[0](cases)))
        del terms[_MAX_LINEAR_COLUMNS:]
    design, scales = np.empty((cases.size, len(terms)), np.float32, "F"), np.empty(len(terms))
    for k, (term, scale) in enumerate(terms):
        column = term(cases)
        scales[k] = scale / column.std()
        design[:, k] = (column - np.average(column, weights=target.weights)) * scales[k]
    grams, products = [], []
    for _, own in target.splits():
        weighted = design[own].T * target.weights[own].astype(np.float32)
        grams.append((weighted @ design[own]).astype(np.float64))
        products.append(weighted @ target.values[own])
    gram, product = np.sum(grams, axis=0), np.sum(products, axis=0)
    if not (largest := np.abs(product).max(initial=0) / cases.size / _L1_RATIO):
        return Candidate(Formula(), np.zeros(cases.size))
    predictions = np.empty((len(_PENALTIES), cases.size))
    for (rest, own), own_gram, own_product in zip(target.splits(), grams, products, strict=True):
        path = _path(gram - own_gram, product - own_product, int(rest.sum()), largest * _PENALTIES)
        predictions[:, own] = (design[own] @ path).T
    shares = target.plausibility(target.losses(predictions))
    weights = _path(gram, product, cases.size, largest * _PENALTIES) @ shares * scales
    used = [term.scaled(w) for (term, _), w in zip(terms, weights.tolist(), strict=True) if w]
    return Candidate(Formula(0.0, _with_levels(used)), shares @ predictions)


def _path(gram: Floats, product: Floats, rows: int, penalties: Floats) -> Floats:
    """Return the elastic net's weights, as (columns, penalties), from the sums of products."""
    # Importing scikit-learn takes a second, which most uses of the package need not wait for.
    from sklearn.linear_model import enet_path  # type: ignore[import-untyped]

    values, vectors = np.linalg.eigh(gram / rows)
    is_used = values > 1e-6
    # This small problem has the same loss as the rows themselves, up to a constant.
    roots, size = np.sqrt(values[is_used]), np.sqrt(max(int(is_used.sum()), 1))
    design = (vectors[:, is_used] * roots).T * size
    target = product / rows @ vectors[:, is_used] / roots * size
    if not is_used.any():
        return np.zeros((len(gram), len(penalties)))
    return np.asarray(enet_path(design, target, l1_ratio=_L1_RATIO, alphas=penalties, tol=1e-3)[1])


def _with_levels(terms: Sequence[Term]) -> tuple[Term, ...]:
    """Join the indicators of each column's categories into one term."""
    levels, others = dict[str, list[tuple[str, float]]](), []
    for term in terms:
        if (
            isinstance(term, Tree)
            and isinstance(own := term.clause.condition, Among)
            and own.values
        ):
            levels.setdefault(term.clause.column, []).append((*own.values, float(term.leaves[0])))  # type: ignore[arg-type]
        else:
            others.append(term)
    return *others, *(Levels(column, tuple(amounts)) for column, amounts in levels.items())


class _TreeColumn(NamedTuple):
    """Each row's `bins`, and for each k the clause that holds in the bins up to k."""

    bins: Floats
    clauses: Sequence[Clause]

    def relevance(self, target: Target) -> float:
        """Return the z-score of the best single split."""
        bins, weights = self.bins.astype(np.intp), target.weights
        rows, sums = (np.cumsum(np.bincount(bins, x)) for x in (weights, weights * target.values))
        return float(np.max(np.abs(sums) / np.sqrt(np.abs(rows * (1 - rows / len(bins))) + 1)))


def _tree_columns(cases: Cases, inputs: Sequence[Summary]) -> Iterator[_TreeColumn]:
    for each in inputs:
        for clause in each.indicators():
            yield _TreeColumn((~cases.holds(clause)).astype(np.float32), [clause])
        if isinstance(each, Number) and each.cuts:
            column = cases.columns[each.name]
            assert not isinstance(column, Categories)
            bins = np.searchsorted(each.cuts, np.nan_to_num(column, nan=each.median), "right")
            yield _TreeColumn(bins.astype(np.float32), [*map(each.below, each.cuts)])


def _boosted(cases: Cases, inputs: Sequence[Summary], target: Target) -> Candidate:
    """Boost shallow trees, doubling their number for as long as the held-out loss falls."""
    columns = list[_TreeColumn]()
    for column in _tree_columns(cases, inputs):
        columns += [column] * bool(np.ptp(column.bins))
        if len(columns) > _MAX_TREE_COLUMNS:
            columns.pop(int(np.argmin([each.relevance(target) for each in columns])))
    if not columns:
        return Candidate(Formula(), np.zeros(cases.size))
    design = np.column_stack([each.bins for each in columns])
    weights = target.weights if np.ptp(target.weights) > 1e-3 else None

    def fit(model: Any, rows: Flags | slice, trees: int) -> Any:
        own = None if weights is None else weights[rows]
        return model.set_params(max_iter=trees).fit(design[rows], target.values[rows], own)

    models, trees = [_new_trees(cases.size) for _ in target.splits()], _FIRST_TREES
    while True:
        staged = np.empty((trees, cases.size), np.float32)
        for model, (rest, own) in zip(models, target.splits(), strict=True):
            start = np.average(target.values[rest], weights=target.weights[rest])
            staged[:, own] = (
                np.array([*fit(model, rest, trees).staged_predict(design[own])]) - start
            )
        losses = np.array([target.losses(each.astype(float)) for each in staged])
        if losses.argmin() < 0.75 * trees or trees >= _MAX_TREES:
            break
        trees *= 2
    shares = target.plausibility(losses)
    # A tree counts in every model that has at least as many.
    factors = np.trim_zeros(np.cumsum(shares[::-1])[::-1], "b")
    final = fit(_new_trees(cases.size), slice(None), len(factors))
    grown = zip(exported(final, [each.clauses for each in columns]), factors.tolist(), strict=True)
    terms = tuple(tree.scaled(factor) for tree, factor in grown if isinstance(tree, Tree))
    return Candidate(Formula(0.0, terms), shares @ staged)


def _new_trees(rows: int) -> Any:
    from sklearn.ensemble import HistGradientBoostingRegressor  # type: ignore[import-untyped]

    return HistGradientBoostingRegressor(
        learning_rate=_LEARNING_RATE,
        max_depth=_DEPTH,
        min_samples_leaf=max(10, int(_LEAF_ROWS * rows**0.5)),
        l2_regularization=_LEAF_PENALTY * rows**0.5,
        max_features=_COLUMN_SHARE,
        early_stopping=False,
        warm_start=True,
        random_state=0,
    )


def exported(model: Any, clauses: Sequence[Sequence[Clause]]) -> list[Tree | float]:
    """Convert boosted trees on columns of bins, for which scikit-learn has no public call."""

    def branch(nodes: Any, index: int) -> Tree | float:
        if (node := nodes[index])["is_leaf"]:
            return float(node["value"])
        clause = clauses[node["feature_idx"]][int(node["num_threshold"])]
        return Tree(clause, branch(nodes, node["left"]), branch(nodes, node["right"]))

    return [branch(tree.nodes, 0) for [tree] in model._predictors]
