"""Fitting a model. A sample of bounded size determines its design, and then every row is added."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctpsrl.jit import Floats
from ctpsrl.learners.linear.basis import fit_basis, principal_components
from ctpsrl.learners.linear.carry_over import Remnant, column_names
from ctpsrl.learners.linear.cases import Log, TrainingRows
from ctpsrl.learners.linear.design import Design
from ctpsrl.learners.linear.encoder import fit_encoder
from ctpsrl.learners.linear.forest import add_to_leaves
from ctpsrl.learners.linear.hyperparameters import tune_spreads
from ctpsrl.learners.linear.model import FeatureModel
from ctpsrl.learners.linear.posterior import factorise
from ctpsrl.learners.linear.prior import INITIAL_SPREADS, Spreads, lay_out
from ctpsrl.learners.linear.relevance import Relevance
from ctpsrl.learners.linear.signals import SIGNALS, LogModel, Signal
from ctpsrl.learners.linear.sums import Sums, add_outer_products, reward_moments
from ctpsrl.learners.linear.synthetic import synthesise
from ctpsrl.learners.linear.tuning import TUNING

# This limits actions x (basis + summary)^2, so both shrink beyond 244 actions.
MAX_SUM_CELLS = 4_000_000
# With more confounded datasets than this, the smallest ones share the last model.
MAX_LOG_MODELS = 6
SAMPLE_ROWS = 60_000
# This limits rows x features over all samples.
SAMPLE_CELLS = 6_000_000
# The signals' scales and their summary are measured on this many rows.
SCALING_ROWS = 1_024
# Beyond this many actions x logs there is no summary, which would take too long to find.
MAX_SUMMARISED = 1_024
# Each confounded log has an equal say until live outcomes arrive. So one with fewer rows than this,
# and with less than this share of the largest one's rows, is left out.
MIN_LOG_ROWS, MIN_LOG_SHARE = 200, 0.05
# A feature that was just declared has this share of the least weight in distances.
MIN_FEATURE_SHARE = 0.1


class Earlier(NamedTuple):
    """What a fit takes from the previous model, when some of that model's rows no longer exist.

    `simulated` rows stand in for them when the encoder and the basis are fitted. Those of `design`
    are kept instead, if it is given and has a column for everything that the real rows contain.
    `saved` is what remains of logs. `shares` has the share of the outcomes that came after each
    feature was declared, with the numbers first and then the categories.
    """

    simulated: TrainingRows
    design: Design | None
    saved: Remnant | None
    shares: Floats


class _Source(NamedTuple):
    """Logs that are modelled together, with their number of rows and a sample of those."""

    logs: tuple[Log, ...]
    rows: int
    sample: TrainingRows

    @property
    def is_confounded(self) -> bool:
        return self.logs[0].confounded

    @property
    def weight(self) -> float:
        """Estimate the rows' total weight."""
        return self.rows * float(self.sample.weights.mean())


def fit_model(
    actions: int,
    logs: Sequence[Log] = (),
    live: TrainingRows | None = None,
    earlier: Earlier | None = None,
    is_anonymous: bool = False,
) -> FeatureModel:
    """Fit a model to the logs and the `live` outcomes.

    Live outcomes shape the design and the spreads, but the caller must add them to the new learner.
    The basis stores some contexts. They are real ones, unless the model `is_anonymous`.
    """
    live = TrainingRows.join([]) if live is None else live
    live.check(actions)
    generator = np.random.default_rng(0)
    sources = _sources(logs, actions, generator)
    sampled = [*sources, _sampled((Log("", [live], False),), 1, actions, generator)]
    sampled = [source for source in sampled if source.rows]
    if earlier:
        # Coming first, and as a log, these rows preserve the spellings of the categories.
        simulated = earlier.simulated
        sampled.insert(0, _Source((Log("simulated", [], False),), len(simulated), simulated))
    if not sampled:
        return replace(FeatureModel.starting(actions), live_lines=len(live))

    design = _plain_design(sampled, actions, generator, earlier, is_anonymous)
    saved = earlier.saved if earlier else None
    confounded = [source for source in sources if source.is_confounded]
    largest = max([saved.rows if saved else 0, *(source.weight for source in confounded)])
    least = min(MIN_LOG_ROWS, MIN_LOG_SHARE * largest)
    models = [_fit_log(each, design, generator) for each in confounded if each.weight >= least]
    models += saved.logs_under(design) if saved else []
    if models:
        design = _with_logs(
            design, models, TrainingRows.join([each.sample for each in sampled]), generator
        )

    live_sums = Sums.zero(design, actions)
    logged = saved.sums_under(design) if saved else Sums.zero(design, actions)
    for chunk in _chunks([log for log in logs if not log.confounded]):
        logged.add_rows(design, chunk)
    live_sums.add_rows(design, live)
    whole = _rows_with_every_feature(sources, design) + (saved.rows if saved else 0)
    model = FeatureModel(design, logged, Spreads(INITIAL_SPREADS, 0), len(live), whole)
    return model.tuned(live_sums, len(live))


def _chunks(logs: Sequence[Log]) -> Iterator[TrainingRows]:
    return (chunk for log in logs for chunk in log.chunks)


def _sources(logs: Sequence[Log], actions: int, generator: np.random.Generator) -> list[_Source]:
    confounded = sorted((log for log in logs if log.confounded), key=lambda log: log.name)
    groups: list[tuple[Log, ...]] = [(log,) for log in confounded]
    if len(confounded) > MAX_LOG_MODELS:
        confounded.sort(key=lambda log: -sum(chunk.weights.sum() for chunk in log.chunks))
        apart = MAX_LOG_MODELS - 1
        groups = [*((log,) for log in confounded[:apart]), tuple(confounded[apart:])]
    if randomised := sorted((log for log in logs if not log.confounded), key=lambda log: log.name):
        groups.append(tuple(randomised))
    sources = [_sampled(group, len(groups), actions, generator) for group in groups]
    return [source for source in sources if source.rows]


def _sampled(
    logs: tuple[Log, ...], parts: int, actions: int, generator: np.random.Generator
) -> _Source:
    """Draw one of `parts` equal samples, by keeping the rows with the smallest random keys."""
    sample, keys, count, ceiling = TrainingRows.join([]), np.empty(0), 0, 1.0
    for chunk in _chunks(logs):
        chunk.check(actions)
        drawn = generator.random(len(chunk))
        count += int(np.count_nonzero(chunk.weights))
        enters = (drawn < ceiling) & (chunk.weights > 0)
        sample, keys = (
            TrainingRows.join([sample, chunk[enters]]),
            np.concatenate([keys, drawn[enters]]),
        )
        most = min(SAMPLE_ROWS, SAMPLE_CELLS // max(sample.contexts.features, 1)) // parts
        if len(sample) > most:
            kept = np.argsort(keys)[:most]
            sample, keys, ceiling = sample[kept], keys[kept], keys[kept[-1]]
    return _Source(logs, count, sample)


def _plain_design(
    sources: Sequence[_Source],
    actions: int,
    generator: np.random.Generator,
    earlier: Earlier | None,
    is_anonymous: bool,
) -> Design:
    """Fit the encoder and the basis, giving a design without signals."""
    samples = [source.sample for source in sources]
    relevance = Relevance(samples, [source.is_confounded for source in sources])
    rows = TrainingRows.join(samples)
    logged = [source.sample.contexts for source in sources if source.logs[0].name]
    encoder, size = fit_encoder(rows, relevance, logged), basis_size(TUNING.basis_size, actions)
    kept, columns = earlier.design if earlier else None, {*column_names(encoder)}
    if kept and kept.basis.size <= size and columns <= {*column_names(kept.encoder)}:
        return Design(actions, kept.encoder, kept.basis, (), np.empty((0, 0)), np.empty(0))
    matrix = encoder.encode(rows.contexts)
    if earlier and (simulated := len(earlier.simulated)) < len(rows):
        # A feature that the previous model ignored is missing in all of its simulated rows.
        is_ignored = np.ptp(matrix[:simulated], axis=0) == 0
        donors = generator.integers(simulated, len(rows), size=simulated)
        matrix[:simulated, is_ignored] = matrix[donors][:, is_ignored]
    weights = relevance.weights(matrix) if encoder.width else np.empty(0)
    if earlier:
        # A new feature takes basis functions from the others only as it gains relevance or data.
        shares = np.maximum(earlier.shares[encoder.sources], MIN_FEATURE_SHARE)
        weights -= TUNING.min_column_weight * (1 - shares)
    if is_anonymous:
        matrix = encoder.encode(synthesise(encoder, matrix, generator))
    basis = fit_basis(matrix, weights, size, generator)
    return Design(actions, encoder, basis, (), np.empty((0, 0)), np.empty(0))


def basis_size(usual: int, actions: int) -> int:
    """Return a number of regressors, which is smaller than `usual` with very many actions."""
    room = np.sqrt(MAX_SUM_CELLS / actions) / (TUNING.basis_size + TUNING.summary_size)
    return int(usual * min(room, 1))


def _fit_log(source: _Source, plain: Design, generator: np.random.Generator) -> LogModel:
    # Imported here, so that a process that fits no log never loads scikit-learn.
    from ctpsrl.learners.linear.forest_fit import grow_forest

    actions, sample = plain.actions, source.sample
    forest = grow_forest(plain.encoder.encode(sample.contexts), sample, actions, generator)
    # For each leaf and action, the total weight of rows, of rows with a reward, and of reward.
    totals, products = np.zeros((forest.leaves, actions, 3)), Sums.zero(plain, actions).products
    for chunk in _chunks(source.logs):
        for batch in chunk.batches(plain.batch_size):
            matrix, is_known = plain.encoder.encode(batch.contexts), ~np.isnan(batch.rewards)
            rewards, known = np.where(is_known, batch.rewards, 0), batch.weights * is_known
            amounts = np.stack([batch.weights, known, known * rewards], axis=1)
            add_to_leaves(totals, forest.find_leaves(matrix), batch.actions, amounts)
            vectors = np.column_stack([plain.regressors_of(matrix, actions).own, rewards])
            add_outer_products(products, batch.actions, vectors * np.sqrt(known)[:, None])

    count, total, squares = reward_moments(products).sum(axis=1)
    # One extra row, equally likely to be 0 or 1, keeps both defined when no reward is known.
    mean = float((total + 0.5) / (count + 1))
    deviation = float(np.sqrt((squares + 0.5) / (count + 1) - mean**2))
    rows, known, reward = totals.transpose(2, 0, 1)
    # A row whose reward is unknown is assumed to have earned the mean.
    amounts = np.concatenate([rows, reward + np.maximum(rows - known, 0) * mean], axis=1)
    leaf_values = (amounts / rows.sum(axis=1, keepdims=True)).astype(np.float32)
    names, coefficients = tuple(log.name for log in source.logs), _ridge(products, plain)
    return LogModel(names, forest, leaf_values, coefficients, np.ones(SIGNALS), mean, deviation)


def _ridge(products: Floats, plain: Design) -> Floats:
    """Regress the logged rewards on the basis, and return the weights (own, actions)."""
    layout = lay_out(plain)
    factor = factorise(products, layout, tune_spreads(products, layout, INITIAL_SPREADS))
    return np.ascontiguousarray(factor.own_means().T)


def _with_logs(
    plain: Design, logs: Sequence[LogModel], rows: TrainingRows, generator: np.random.Generator
) -> Design:
    """Add the logs' models to the design, scaling their signals and fitting the summary."""
    contexts = rows.contexts[generator.permutation(len(rows))[:SCALING_ROWS]]
    matrix = plain.encoder.encode(contexts)
    basis, scaled, bounds = plain.basis.evaluate(matrix), [], []
    for log in logs:
        scaled.append(log.scaled_to(matrix, basis))
        bounds.append((log.signals(matrix, basis) * scaled[-1].units)[:, :, Signal.LOWER_BOUND])
    together = np.stack(bounds, axis=2).reshape(len(contexts), -1)
    mean, summary = together.mean(axis=0), np.empty((together.shape[1], 0))
    if together.shape[1] <= MAX_SUMMARISED:
        summary = principal_components(
            together - mean, basis_size(TUNING.summary_size, plain.actions)
        )
    return replace(plain, logs=tuple(scaled), summary=summary, summary_offset=mean @ summary)


def _rows_with_every_feature(sources: Sequence[_Source], design: Design) -> int:
    """Count the rows of logs that have every feature, since only those resemble live contexts."""

    def has_every_feature(source: _Source) -> bool:
        contexts = source.sample.contexts.resized(design.encoder.numbers, design.encoder.categories)
        lacks_category = any(all(text is None for text in texts) for texts in contexts.categories.T)
        return not (lacks_category or np.isnan(contexts.numbers).all(axis=0).any())

    return sum(source.rows for source in sources if has_every_feature(source))
