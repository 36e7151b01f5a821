"""Carrying what was learned from rows that no longer exist over to a new design.

The sums S of an action's rows are sufficient for the old regressors z. On synthetic contexts, least
squares gives the matrix B for which z B best predicts the new regressors. The sums

    B' S B

are then those of the same rows, with each new regressor replaced by its prediction. This is known
as regression calibration. It is exact for a regressor that both designs have, and it claims to know
nothing about what the old design could not express, such as the effect of a new feature.
"""

from dataclasses import dataclass, replace

import numpy as np

from ctpsrl.jit import Floats
from ctpsrl.learners.linear.cases import Contexts
from ctpsrl.learners.linear.design import Design
from ctpsrl.learners.linear.encoder import Encoder
from ctpsrl.learners.linear.forest import Forest
from ctpsrl.learners.linear.signals import SIGNALS, LogModel
from ctpsrl.learners.linear.sums import Sums
from ctpsrl.learners.linear.synthetic import typical_contexts

# This limits contexts x actions x signals, so fewer contexts are used with very many actions.
_MAX_SIGNAL_CELLS = 16_000_000
# Regressors vary by about 1 at most. A direction with a variance far below this is not used.
_RIDGE = 1e-7


@dataclass(frozen=True)
class Remnant:
    """What remains of some rows: their sums' `products` under a design, and models of `logs`.

    `rows` is the number of logged rows among them that have every feature.
    """

    design: Design
    products: Floats
    logs: tuple[LogModel, ...] = ()
    rows: int = 0

    def with_leading_category(self) -> "Remnant":
        """Adapt to contexts that have a new first category."""
        old = self.design.encoder
        encoder = replace(old, categories=old.categories + 1, leveled=old.leveled + 1)
        return replace(self, design=replace(self.design, encoder=encoder))

    def rescaled(self, offset: float, slope: float) -> "Remnant":
        """Replace each reward r with offset + slope r. Only a log's fitted Q has a scale too."""
        change = np.eye(self.products.shape[-1])
        change[-1, [0, -1]] = offset, slope
        logs = tuple(
            replace(log, coefficients=slope * log.coefficients, deviation=slope * log.deviation)
            if log.trust
            else log
            for log in self.logs
        )
        return replace(self, products=change @ self.products @ change.T, logs=logs)

    def sums_under(self, design: Design) -> Sums:
        sums = Sums.zero(design, design.actions)
        most = _MAX_SIGNAL_CELLS // (design.actions * max(design.signals, self.design.signals, 1))
        contexts = typical_contexts(design)[:most]
        old, new = (each.regressors(contexts, design.actions) for each in (self.design, design))
        for action in np.flatnonzero(self.products[:, 0, 0] > 0):
            inputs, outputs = (np.hstack([own, signals[:, action]]) for own, signals in (old, new))
            change = np.zeros((inputs.shape[1] + 1, outputs.shape[1] + 1))
            change[:-1, :-1], change[-1, -1] = _regress(inputs, outputs), 1
            # These sums may be a difference, which rounding can leave with negative eigenvalues.
            values, vectors = np.linalg.eigh(self.products[action])
            root = change.T @ vectors * np.sqrt(values.clip(0))
            sums.products[action] = root @ root.T
        return sums

    def logs_under(self, plain: Design) -> list[LogModel]:
        """Express the logs' models in the encoder, the basis and the actions of another design."""
        contexts = typical_contexts(plain)
        change = _regress(_basis_of(plain, contexts), _basis_of(self.design, contexts))
        added, logs = plain.actions - self.design.actions, []
        for log in self.logs:
            # The logs never took an action that was declared later.
            halves = log.leaf_values.reshape(log.forest.leaves, 2, -1)
            leaf_values = np.pad(halves, [(0, 0), (0, 0), (0, added)]).reshape(len(halves), -1)
            coefficients = np.pad(change @ log.coefficients, [(0, 0), (0, added)], "mean")
            forest = _forest_under(log.forest, self.design.encoder, plain.encoder)
            changes = forest, leaf_values, coefficients, np.ones(SIGNALS)
            logs.append(LogModel(log.names, *changes, log.mean, log.deviation, log.trust))
        return logs


def column_names(encoder: Encoder) -> list[tuple[int, ...] | tuple[int, str]]:
    """Identify each column in a way that does not depend on the encoder."""
    return [
        *((feature,) for feature in encoder.scaled.tolist()),
        *((feature, -1) for feature in encoder.flagged.tolist()),
        *zip(encoder.leveled.tolist(), encoder.levels, strict=True),
    ]


def _basis_of(design: Design, contexts: Contexts) -> Floats:
    return design.regressors(contexts, design.actions).own[:, : 1 + design.basis.size]


def _regress(inputs: Floats, outputs: Floats) -> Floats:
    """Return B for which inputs @ B is nearest to the outputs. The first input is the constant."""
    penalty = np.diag(np.r_[0, np.full(inputs.shape[1] - 1, _RIDGE * len(inputs))])
    return np.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ outputs)


def _forest_under(forest: Forest, old: Encoder, new: Encoder) -> Forest:
    """Return the same splits for another encoder. A column that it lacks counts as 0."""
    places = {name: place for place, name in enumerate(column_names(new))}
    columns = np.array([places.get(name, -1) for name in column_names(old)], np.int32)
    columns, is_number = columns[forest.columns], forest.columns < len(old.scaled)
    thresholds, moved = forest.thresholds.copy(), is_number & (columns >= 0)
    before, after = forest.columns[moved], columns[moved]
    values = old.means[before] + old.deviations[before] * thresholds[moved]
    thresholds[moved] = (values - new.means[after]) / new.deviations[after]
    thresholds[columns < 0] = np.copysign(np.finfo(float).max, thresholds[columns < 0])
    return replace(forest, width=new.width, columns=columns.clip(0), thresholds=thresholds)
