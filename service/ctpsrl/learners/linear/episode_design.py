"""Fitting the design above horizon 1: a basis of the states, and each log's values on it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctpsrl.inference.counts import END
from ctpsrl.jit import Floats
from ctpsrl.learners.linear.basis import fit_state_basis
from ctpsrl.learners.linear.carry_over import Remnant
from ctpsrl.learners.linear.cases import TrainingRows
from ctpsrl.learners.linear.design import Design
from ctpsrl.learners.linear.encoder import Encoder, fit_encoder
from ctpsrl.learners.linear.fit import (
    MAX_LOG_MODELS,
    MIN_LOG_ROWS,
    MIN_LOG_SHARE,
    SCALING_ROWS,
    basis_size,
)
from ctpsrl.learners.linear.forest import Forest, Singles, add_to_leaves, average_leaves
from ctpsrl.learners.linear.prior import lay_out
from ctpsrl.learners.linear.relevance import Relevance
from ctpsrl.learners.linear.signals import SIGNALS, LogModel
from ctpsrl.learners.linear.synthetic import synthesise
from ctpsrl.learners.linear.transitions import Returns, Transitions, sample_episodes
from ctpsrl.learners.linear.tuning import EPISODES, TUNING
from ctpsrl.learners.linear.value_iteration import Regression, targets_of

# The rows that are sampled from all the logs together, and a limit on those rows x features.
LOG_ROWS, LOG_CELLS = 40_000, 4_000_000
# The encoder and the basis are fitted to this many rows of each source at most.
_BASIS_ROWS = 8_000
# A forest is grown on this many rows, and the whole sample then fills its leaves.
_FOREST_ROWS = 10_000


class EpisodeLog(NamedTuple):
    """A dataset. Its `batches` are read once."""

    name: str
    batches: Iterable[Transitions]
    confounded: bool
    rows: int


class LogSample(NamedTuple):
    """Episodes from the logs with these `names`, which are modelled together."""

    names: tuple[str, ...]
    transitions: Transitions
    confounded: bool


def sample_logs(logs: Sequence[EpisodeLog], features: int) -> list[LogSample]:
    """Sample each confounded log by itself, the smallest of many together, and the others too."""
    least = min(MIN_LOG_ROWS, MIN_LOG_SHARE * max((log.rows for log in logs), default=0))
    confounded = [log for log in logs if log.confounded and log.rows >= least]
    confounded.sort(key=lambda log: (-log.rows, log.name))
    apart = MAX_LOG_MODELS - 1
    groups = [[log] for log in confounded[:apart]] + [confounded[apart:]]
    groups.append(sorted((log for log in logs if not log.confounded), key=lambda log: log.name))
    groups, generator, samples = [*filter(None, groups)], np.random.default_rng(0), []
    for group in groups:
        most = min(LOG_ROWS, LOG_CELLS // features) // len(groups)
        batches = (batch for log in group for batch in log.batches)
        if (sample := sample_episodes(batches, most, generator)) and sample.weights.any():
            samples.append(LogSample(tuple(log.name for log in group), sample, group[0].confounded))
    return samples


def fit_design(
    actions: int,
    returns: Returns,
    logs: Sequence[LogSample],
    live: Transitions,
    simulated: TrainingRows | None,
    saved: Remnant | None,
    unchanged: Remnant | None,
    is_anonymous: bool,
) -> Design:
    """Fit a design to samples of the logs and of the `live` transitions.

    `simulated` rows stand in for those that no longer exist, and `saved` has the models of such
    logs. `unchanged` has earlier models of the `logs`, whose forests need not be grown again.
    """
    plain, typical = _plain_design(actions, returns, logs, live, simulated, is_anonymous)
    earlier = {log.names: log for log in unchanged.logs_under(plain)} if unchanged else {}
    models = [_fit_log(log, plain, returns, earlier.get(log.names)) for log in logs]
    models += saved.logs_under(plain) if saved else []
    scaled = (model.scaled_to(typical, plain.basis.evaluate(typical)) for model in models)
    return replace(plain, logs=tuple(scaled), summary=np.empty((actions * len(models), 0)))


def _plain_design(
    actions: int,
    returns: Returns,
    logs: Sequence[LogSample],
    live: Transitions,
    simulated: TrainingRows | None,
    is_anonymous: bool,
) -> tuple[Design, Floats]:
    """Fit the encoder and the basis. Return a design without logs, and some encoded states."""
    generator, horizon = np.random.default_rng(0), len(returns.least) - 1

    def some_rows(transitions: Transitions, most: int) -> TrainingRows:
        rows = transitions.as_rows(targets_of(transitions, returns))
        return rows[generator.permutation(len(rows))[:most]]

    # Live states count for more than logged ones, since the agent will keep meeting them.
    logged = [some_rows(log.transitions, _BASIS_ROWS // 4 // len(logs) + len(live)) for log in logs]
    logged = [each[:_BASIS_ROWS] for each in logged]
    sources = [*zip(logged, (log.confounded for log in logs), strict=True)]
    sources = [(simulated, False), *sources] if simulated else sources
    sources += [(some_rows(live, _BASIS_ROWS), False)] * bool(len(live))
    if not sources:
        return Design.blank(actions, horizon), np.empty((0, 0))
    samples, are_confounded = zip(*sources, strict=True)
    rows, relevance = TrainingRows.join(samples), Relevance(samples, are_confounded)
    encoder = _with_step(fit_encoder(rows, relevance, [each.contexts for each in logged]), horizon)
    matrix = encoder.encode(rows.contexts)
    weights = relevance.weights(matrix)
    if is_anonymous:
        matrix = encoder.encode(synthesise(encoder, matrix, generator))
    # Episodes may go on to steps that none has reached yet.
    moved = generator.random(len(matrix)) < EPISODES.other_steps
    steps = generator.integers(horizon, size=int(moved.sum()))
    matrix[moved, 0] = (steps - encoder.means[0]) / encoder.deviations[0]
    basis = fit_state_basis(matrix, weights, basis_size(TUNING.basis_size, actions), generator)
    design = Design(actions, encoder, basis, (), np.empty((0, 0)), np.empty(0), horizon)
    return design, matrix[generator.permutation(len(matrix))[:SCALING_ROWS]]


def _with_step(encoder: Encoder, horizon: int) -> Encoder:
    """Make the step the first column, on a scale that covers the whole horizon."""
    others = encoder.scaled != 0
    return replace(
        encoder,
        scaled=np.r_[0, encoder.scaled[others]],
        means=np.r_[(horizon - 1) / 2, encoder.means[others]],
        deviations=np.r_[np.sqrt((horizon**2 - 1) / 12), encoder.deviations[others]],
    )


def _fit_log(log: LogSample, plain: Design, returns: Returns, earlier: LogModel | None) -> LogModel:
    """Fit Q to a log as if it were unconfounded and, if it is not, bound Q from below."""
    transitions, layout = log.transitions, lay_out(plain)
    regression = Regression(plain, transitions, returns)
    fitted = regression.iterate(None, layout.medians, EPISODES.log_sweeps, True, np.zeros(()))
    if earlier:
        forest, leaf_values = earlier.forest, earlier.leaf_values
    elif log.confounded:
        # Imported here, so that a process that fits no log never loads scikit-learn.
        from ctpsrl.learners.linear.forest_fit import grow_forest

        matrix, rows = plain.encoder.encode(transitions.states), transitions.as_rows(fitted.targets)
        generator = np.random.default_rng(0)
        some = generator.permutation(len(rows))[:_FOREST_ROWS]
        forest = grow_forest(matrix[some], rows[some], plain.actions, generator)
        leaf_values = _shares_and_lower_bounds(forest, matrix, transitions, returns)
    else:
        forest = Forest.single_leaf(plain.encoder.width)
        leaf_values = np.zeros((1, 2 * plain.actions), np.float32)
    coefficients, units = np.ascontiguousarray(fitted.weights.T), np.ones(SIGNALS)
    trust = EPISODES.trust if log.confounded else 1.0
    return LogModel(log.names, forest, leaf_values, coefficients, units, 0.0, fitted.noise, trust)


def _shares_and_lower_bounds(
    forest: Forest, matrix: Floats, transitions: Transitions, returns: Returns
) -> Singles:
    """Return the leaves' values: each action's share e, and its bound L above the least return.

    Where the log took another action, a's return is only known to be at least the least possible
    (Manski, 1990). So L(s, a) = E[1{A = a} (g + V(s') - least(s)) | s], V = least + max L.
    """
    leaves, actions = forest.find_leaves(matrix), transitions.allowed.shape[1]
    least, weights = returns.least[transitions.steps], transitions.weights
    above, gains = (
        np.zeros(len(transitions)),
        transitions.gains - returns.costs[transitions.actions],
    )
    for _ in range(EPISODES.log_sweeps):
        later = np.where(transitions.successors == END, 0, (least + above)[transitions.successors])
        gained = np.maximum(gains + later - least, 0)
        totals, amounts = np.zeros((forest.leaves, actions, 2)), np.c_[weights, weights * gained]
        add_to_leaves(totals, leaves, transitions.actions, amounts)
        rows = np.maximum(totals[:, :, :1].sum(axis=1), np.finfo(float).tiny)
        values: Singles = (np.hstack([totals[:, :, 0], totals[:, :, 1]]) / rows).astype(np.float32)
        above = (average_leaves(leaves, values)[:, actions:] * transitions.allowed).max(axis=1)
    return values
