"""Fitting a model. Samples of bounded size shape it, and then every line is counted in."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctpsrl.jit import Floats
from ctpsrl.learners.linear.basis import fit_basis, principal_components
from ctpsrl.learners.linear.cases import Lines, Log
from ctpsrl.learners.linear.design import Design
from ctpsrl.learners.linear.encoder import fit_encoder
from ctpsrl.learners.linear.forest import add_to_leaves
from ctpsrl.learners.linear.hyperparameters import tune_spreads
from ctpsrl.learners.linear.model import FeatureModel
from ctpsrl.learners.linear.posterior import factorise
from ctpsrl.learners.linear.prior import USUAL_SPREADS, Spreads, lay_out
from ctpsrl.learners.linear.relevance import Relevance
from ctpsrl.learners.linear.signals import SIGNALS, LogModel, Signal
from ctpsrl.learners.linear.sums import Sums, add_rows, reward_moments

BASIS_SIZE = 96
SUMMARY_SIZE = 32
MOST_SUM_CELLS = 4_000_000
"""Of actions x (basis + summary)^2. Past 244 actions, both shrink to keep within it."""
MOST_LOG_MODELS = 6
"""With more confounded datasets, the smallest are taken together as the last one."""
SAMPLE_LINES = 60_000
SAMPLE_CELLS = 6_000_000
"""Of lines x features, over all samples."""
SCALING_LINES = 1_024
"""The signals' units and their summary are measured on so many."""
SMALLEST_SIGNAL = 0.01
"""A signal that varies less than this part of its natural size is not scaled up in full."""
MOST_SUMMARISED = 1_024
"""Of actions x logs. Past it there is no summary, as finding one would take too long."""


class _Source(NamedTuple):
    """Logs that are modelled as one, how many lines they have, and a sample of those."""

    logs: tuple[Log, ...]
    lines: int
    sample: Lines

    @property
    def is_confounded(self) -> bool:
        return self.logs[0].confounded


def fit_model(actions: int, logs: Sequence[Log] = (), live: Lines | None = None) -> FeatureModel:
    """`live` are live outcomes, which shape the design and the spreads. They are not counted in:
    a learner of the new model must be given them."""
    live = Lines.join([]) if live is None else live
    live.check(actions)
    generator = np.random.default_rng(0)
    sources = _sources(logs, actions, generator)
    sampled = [*sources, _sampled((Log("", [live], False),), 1, actions, generator)]
    sampled = [source for source in sampled if source.lines]
    if not sampled:
        return replace(FeatureModel.starting(actions), live_lines=len(live))

    design = _plain_design(sampled, actions, generator)
    confounded = [source for source in sources if source.is_confounded]
    if confounded:
        models = tuple(_fit_log(source, design, generator) for source in confounded)
        design = _with_logs(
            design, models, Lines.join([each.sample for each in sampled]), generator
        )

    logged, live_sums = Sums.zero(design, actions), Sums.zero(design, actions)
    for chunk in _chunks([log for log in logs if not log.confounded]):
        logged.add_lines(design, chunk)
    live_sums.add_lines(design, live)
    whole = _lines_with_every_feature(sources, design)
    model = FeatureModel(design, logged, Spreads(USUAL_SPREADS, 0), len(live), whole)
    return model.tuned(live_sums, len(live))


def _chunks(logs: Sequence[Log]) -> Iterator[Lines]:
    return (chunk for log in logs for chunk in log.chunks)


def _sources(logs: Sequence[Log], actions: int, generator: np.random.Generator) -> list[_Source]:
    confounded = sorted((log for log in logs if log.confounded), key=lambda log: log.name)
    groups: list[tuple[Log, ...]] = [(log,) for log in confounded]
    if len(confounded) > MOST_LOG_MODELS:
        confounded.sort(key=lambda log: -sum(chunk.weights.sum() for chunk in log.chunks))
        apart = MOST_LOG_MODELS - 1
        groups = [*((log,) for log in confounded[:apart]), tuple(confounded[apart:])]
    if randomised := sorted((log for log in logs if not log.confounded), key=lambda log: log.name):
        groups.append(tuple(randomised))
    sources = [_sampled(group, len(groups), actions, generator) for group in groups]
    return [source for source in sources if source.lines]


def _sampled(
    logs: tuple[Log, ...], parts: int, actions: int, generator: np.random.Generator
) -> _Source:
    """Each line draws a key, and the smallest keys are kept: one of `parts` equal samples."""
    sample, keys, count, ceiling = Lines.join([]), np.empty(0), 0, 1.0
    for chunk in _chunks(logs):
        chunk.check(actions)
        drawn = generator.random(len(chunk))
        count += int(np.count_nonzero(chunk.weights))
        enters = (drawn < ceiling) & (chunk.weights > 0)
        sample, keys = Lines.join([sample, chunk[enters]]), np.concatenate([keys, drawn[enters]])
        most = min(SAMPLE_LINES, SAMPLE_CELLS // max(sample.cases.features, 1)) // parts
        if len(sample) > most:
            kept = np.argsort(keys)[:most]
            sample, keys, ceiling = sample[kept], keys[kept], keys[kept[-1]]
    return _Source(logs, count, sample)


def _plain_design(
    sources: Sequence[_Source], actions: int, generator: np.random.Generator
) -> Design:
    """With a basis, and no signals yet."""
    samples = [source.sample for source in sources]
    relevance = Relevance(samples, [source.is_confounded for source in sources])
    lines = Lines.join(samples)
    encoder = fit_encoder(lines, relevance)
    matrix = encoder.encode(lines.cases)
    weights = relevance.weights(matrix) if encoder.width else np.empty(0)
    basis = fit_basis(matrix, weights, _size(BASIS_SIZE, actions), generator)
    return Design(actions, encoder, basis, (), np.empty((0, 0)), np.empty(0))


def _size(usual: int, actions: int) -> int:
    room = np.sqrt(MOST_SUM_CELLS / actions) / (BASIS_SIZE + SUMMARY_SIZE)
    return int(usual * min(room, 1))


def _fit_log(source: _Source, plain: Design, generator: np.random.Generator) -> LogModel:
    # Imported here, so that a process that fits no log never loads scikit-learn.
    from ctpsrl.learners.linear.forest_fit import grow_forest

    actions, sample = plain.actions, source.sample
    forest = grow_forest(plain.encoder.encode(sample.cases), sample, actions, generator)
    # For each leaf and action: the weight of its lines, of those with a reward, and of reward.
    totals, products = np.zeros((forest.leaves, actions, 3)), Sums.zero(plain, actions).products
    for chunk in _chunks(source.logs):
        for piece in chunk.pieces(plain.cases_at_once):
            matrix, is_known = plain.encoder.encode(piece.cases), ~np.isnan(piece.rewards)
            rewards, known = np.where(is_known, piece.rewards, 0), piece.weights * is_known
            amounts = np.stack([piece.weights, known, known * rewards], axis=1)
            add_to_leaves(totals, forest.find_leaves(matrix), piece.actions, amounts)
            rows = np.column_stack([plain.regressors_of(matrix, actions).own, rewards])
            add_rows(products, piece.actions, rows * np.sqrt(known)[:, None])

    count, total, squares = reward_moments(products).sum(axis=1)
    # One more line, of reward 0 or 1 alike, keeps both defined when no reward is known.
    mean = float((total + 0.5) / (count + 1))
    deviation = float(np.sqrt((squares + 0.5) / (count + 1) - mean**2))
    lines, known, reward = totals.transpose(2, 0, 1)
    # A line whose reward is unknown is taken to have earned the mean.
    amounts = np.concatenate([lines, reward + np.maximum(lines - known, 0) * mean], axis=1)
    leaf_values = (amounts / lines.sum(axis=1, keepdims=True)).astype(np.float32)
    names, coefficients = tuple(log.name for log in source.logs), _ridge(products, plain)
    return LogModel(names, forest, leaf_values, coefficients, np.ones(SIGNALS), mean, deviation)


def _ridge(products: Floats, plain: Design) -> Floats:
    """(own, actions): each action's own weights, were the log believed."""
    layout = lay_out(plain)
    factor = factorise(products, layout, tune_spreads(products, layout, USUAL_SPREADS))
    return np.ascontiguousarray(factor.own_means().T)


def _with_logs(
    plain: Design, logs: Sequence[LogModel], lines: Lines, generator: np.random.Generator
) -> Design:
    """Sets the units of the signals, and finds their summary."""
    cases = lines.cases[generator.permutation(len(lines))[:SCALING_LINES]]
    matrix = plain.encoder.encode(cases)
    basis, scaled, bounds = plain.basis.evaluate(matrix), [], []
    for log in logs:
        signals = log.signals(matrix, basis)
        natural = np.array([1, log.deviation, log.deviation, log.deviation])
        units = 1 / np.maximum(
            np.sqrt(np.square(signals).mean(axis=(0, 1))), SMALLEST_SIGNAL * natural
        )
        scaled.append(replace(log, units=units))
        bounds.append((signals * units)[:, :, Signal.LOWER_BOUND])
    together = np.stack(bounds, axis=2).reshape(len(cases), -1)
    mean, summary = together.mean(axis=0), np.empty((together.shape[1], 0))
    if together.shape[1] <= MOST_SUMMARISED:
        summary = principal_components(together - mean, _size(SUMMARY_SIZE, plain.actions))
    return replace(plain, logs=tuple(scaled), summary=summary, summary_offset=mean @ summary)


def _lines_with_every_feature(sources: Sequence[_Source], design: Design) -> int:
    """A log that lacks a feature altogether cannot stand in for live cases."""

    def has_every_feature(source: _Source) -> bool:
        cases = source.sample.cases.resized(design.encoder.numbers, design.encoder.categories)
        lacks_category = any(all(text is None for text in texts) for texts in cases.categories.T)
        return not (lacks_category or np.isnan(cases.numbers).all(axis=0).any())

    return sum(source.lines for source in sources if has_every_feature(source))
