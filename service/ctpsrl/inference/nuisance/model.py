"""One cross-fitted model: a linear part, effects of categories, and boosted trees on what is left.

There is one fit for each split, which leaves out one fold of the rows. Predictions are on the scale
of the link, and have the shape (splits, rows).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ctpsrl.inference.arrays import group_sums
from ctpsrl.inference.nuisance.design import Design
from ctpsrl.inference.nuisance.linear import Target, best_penalty, partialled, regress
from ctpsrl.inference.nuisance.terms import WEAK_PENALTY, Term, input_terms, term_columns
from ctpsrl.jit import Flags, Floats, Integers

_BACKFITS = 3
# Effects are shrunk less than would predict best, because shrinkage leaves some of their bias in.
_UNDERSMOOTHING = 3
_MAX_STAGES, _TREES_PER_STAGE, _LEARNING_RATE = 10, 6, 0.4
_MIN_RELEVANCE = 3.5
_STAGE_WEIGHTS = (0.25, 0.5, 0.75, 1.0)
_MIN_LEAF_ROWS, _MAX_LEAVES, _LEAF_PENALTY = 20, 16, 3.0
_LINK_BINS, _MAX_TREE_COLUMNS, _MAX_TREE_PRODUCTS = 64, 20, 6


@dataclass(frozen=True)
class Splits:
    """The rows that each split leaves out. Each run of `folds` splits leaves out every row once."""

    held_out: NDArray[Any]
    folds: int

    def __getitem__(self, rows: Integers | Flags) -> "Splits":
        return Splits(self.held_out[:, rows], self.folds)

    def out_of_fold(self, predictions: Floats) -> Floats:
        """Average each row's predictions over the splits that did not see it."""
        if len(predictions) == 1:
            return np.asarray(predictions[0])
        held_out = self.held_out[: len(predictions)]
        return np.asarray((predictions * held_out).sum(axis=0) * self.folds / len(predictions))


@dataclass(eq=False)
class Model:
    """A fitted model. `effects` has the shape (splits, categories) for each group it uses."""

    terms: list[Term]
    coefficients: Floats
    effects: dict[int, Floats] = field(default_factory=dict)
    tree_columns: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    link_edges: Floats = field(default_factory=lambda: np.empty(0))
    stages: list[tuple[float, list[Any]]] = field(default_factory=list)

    @property
    def is_constant(self) -> bool:
        return not (self.terms or self.effects or self.stages)

    def __call__(self, design: Design, offset: Floats | float = 0.0) -> Floats:
        link = offset + self._linear(design)
        inputs = (self._tree_inputs(design, each) for each in link.copy())
        for split, own in enumerate(inputs if self.stages else ()):
            link[split] += sum(weight * trees[split].predict(own) for weight, trees in self.stages)
        return link

    def _linear(self, design: Design) -> Floats:
        link = self.coefficients[:, 1:] @ term_columns(self.terms, design).T
        link += self.coefficients[:, :1]
        for group, effects in self.effects.items():
            link += effects[:, design.groups[group]]
        return np.asarray(link)

    def _tree_inputs(self, design: Design, link: Floats) -> Floats:
        """The trees also see the linear prediction and its products, to correct their shapes."""
        products = (term for term in self.terms if len(term) > 1 and term[-1].kind == "input")
        rounded = np.rint(8 * term_columns(list(products)[:_MAX_TREE_PRODUCTS], design))
        columns = design.binned[:, self.tree_columns], np.clip(rounded, -40, 40)
        return np.column_stack([*columns, np.searchsorted(self.link_edges, link)])

    @classmethod
    def fit(
        cls,
        design: Design,
        target: Target,
        splits: Splits,
        group_sizes: Sequence[int],
        selected: Sequence[Term],
        shrunk: Sequence[Term] = (),
        offset: Floats | float = 0.0,
        controls: Floats | None = None,
        is_minor: bool = False,
    ) -> Self:
        """Fit the `selected` terms freely, and the other inputs and `shrunk` terms with a penalty.

        `controls` are columns that take part in the fit, but not in predictions. To save time, a
        model that `is_minor`, as one of many, gets trees only if some split looks significant.
        """
        offset = np.broadcast_to(offset, splits.held_out.shape)
        controls = np.empty((len(design), 0)) if controls is None else controls
        inputs = input_terms(design)
        others = [term for term in dict.fromkeys([*inputs, *shrunk]) if term not in selected]
        free = np.column_stack([controls, np.ones(len(design)), term_columns(selected, design)])
        columns, penalties = _with_ridge(
            free, term_columns(others, design), target, splits.out_of_fold(offset)
        )
        terms = [*selected, *others][: columns.shape[1] - controls.shape[1] - 1]
        grouped = np.zeros_like(offset)
        effects: dict[int, Floats] = {}
        start = regress(columns, target, penalties, splits.out_of_fold(offset))
        for backfit in range(_BACKFITS):
            each = zip(~splits.held_out, offset + grouped, strict=True)
            coefficients = np.array(
                [regress(columns[own], target[own], penalties, at[own], start) for own, at in each]
            )
            link = offset + coefficients @ columns.T
            grouped = _update_effects(effects, design, target, splits, link, group_sizes, backfit)
            if not effects:
                break
        model = cls(terms, coefficients[:, controls.shape[1] :], effects)
        link = link + grouped
        residuals = target.gradient(splits.out_of_fold(link))[0]
        if not is_minor or _relevance(design, residuals).max(initial=0) > _MIN_RELEVANCE:
            model._add_trees(design, target, splits, link, offset + model._linear(design))
        return model

    def _add_trees(
        self, design: Design, target: Target, splits: Splits, link: Floats, linear: Floats
    ) -> None:
        """Add stages of trees for as long as they improve the held-out predictions."""
        if len(design) < 4 * _MIN_LEAF_ROWS or not design.binned.size:
            return
        residuals = target.gradient(splits.out_of_fold(link))[0]
        relevance = _relevance(design, target.values) + _relevance(design, residuals)
        self.tree_columns = np.sort(np.argsort(-relevance, kind="stable")[:_MAX_TREE_COLUMNS])
        self.link_edges = np.unique(np.quantile(linear[0], np.arange(1, _LINK_BINS) / _LINK_BINS))

        def grow(split: int) -> tuple[Any, Floats]:
            inputs, own = self._tree_inputs(design, linear[split]), ~splits.held_out[split]
            residuals, weights = target[own].gradient(link[split, own])
            trees = _boosted_trees(inputs[own], residuals / weights, weights)
            return trees, trees.predict(inputs)

        def best_weight(steps: Sequence[tuple[Any, Floats]]) -> float:
            before = splits.out_of_fold(link)
            step = splits.out_of_fold(np.array([each for _, each in steps]))
            gains = [target.loss(before) - target.loss(before + w * step) for w in _STAGE_WEIGHTS]
            best = int(np.argmax([each.sum() for each in gains]))
            sums = np.bincount(target.clusters, gains[best])
            # The gain must exceed half of its standard error.
            return _STAGE_WEIGHTS[best] * bool(2 * sums.sum() > np.sqrt(sums @ sums))

        while len(self.stages) < _MAX_STAGES and (~splits.held_out).any(axis=1).all():
            steps = [grow(split) for split in range(splits.folds)]
            if not best_weight(steps):
                return
            steps += [grow(split) for split in range(splits.folds, len(link))]
            if not (weight := best_weight(steps)):
                return
            self.stages.append((weight, [trees for trees, _ in steps]))
            link = link + weight * np.array([each for _, each in steps])


def _relevance(design: Design, values: Floats) -> Floats:
    """Return the z-score of the best single split of each column."""
    centred, n, found = (values - values.mean()) / (values.std() or 1), len(values), []
    for bins in design.binned.T:
        rows, sums = np.cumsum(np.bincount(bins)), np.cumsum(np.bincount(bins, centred))
        found.append(np.max(np.abs(sums) / np.sqrt(rows * (n - rows) / n + 1)))
    return np.array(found)


def _boosted_trees(inputs: Floats, values: Floats, weights: Floats) -> Any:
    # Importing scikit-learn takes a second, which most uses of the package need not wait for.
    from sklearn.ensemble import HistGradientBoostingRegressor  # type: ignore[import-untyped]

    trees = HistGradientBoostingRegressor(
        max_iter=_TREES_PER_STAGE,
        learning_rate=_LEARNING_RATE,
        max_leaf_nodes=int(np.clip(len(values) ** 0.5 / 12, 3, _MAX_LEAVES)),
        min_samples_leaf=_MIN_LEAF_ROWS,
        l2_regularization=_LEAF_PENALTY,
        early_stopping=False,
        random_state=0,
    )
    return trees.fit(inputs, values, None if np.ptp(weights) == 0 else weights)


def _with_ridge(
    free: Floats, others: Floats, target: Target, offset: Floats
) -> tuple[Floats, Floats]:
    """Return the columns to fit and their penalties. `others` are left out if they are noise."""
    penalties = np.full(free.shape[1], WEAK_PENALTY)
    residuals, weights = target.gradient(offset + free @ regress(free, target, penalties, offset))
    left = partialled(others, free, weights)
    information, axes = np.linalg.eigh((left.T * weights) @ left)
    scores = residuals @ left @ axes
    if (penalty := best_penalty(np.maximum(information, 0), scores, target, residuals)) is None:
        return free, penalties
    return np.hstack([free, others]), np.append(penalties, np.full(others.shape[1], penalty))


def _update_effects(
    effects: dict[int, Floats],
    design: Design,
    target: Target,
    splits: Splits,
    link: Floats,
    group_sizes: Sequence[int],
    backfit: int,
) -> Floats:
    """Take a Newton step in the random effects of each long category, and return their sum."""
    grouped = sum((each[:, design.groups[k]] for k, each in effects.items()), np.zeros_like(link))
    for k, (codes, size) in enumerate(zip(design.groups, group_sizes, strict=True)):
        if backfit and k not in effects:
            continue
        old = effects.get(k, np.zeros((len(link), size)))
        residuals, weights = target.gradient(splits.out_of_fold(link + grouped - old[:, codes]))
        information, scores = (group_sums(codes, each, size) for each in (weights, residuals))
        if (penalty := best_penalty(information, scores, target, residuals)) is None:
            continue
        penalty /= _UNDERSMOOTHING
        residuals, weights = (each * ~splits.held_out for each in target.gradient(link + grouped))
        gradient = np.array([group_sums(codes, each, size) for each in residuals]) - penalty * old
        curvature = np.array([group_sums(codes, each, size) for each in weights]) + penalty
        step = gradient / curvature
        effects[k] = old + (np.clip(step, -2, 2) if target.is_binary else step)
        grouped = grouped + (effects[k] - old)[:, codes]
    return grouped
