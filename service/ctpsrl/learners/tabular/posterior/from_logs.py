"""Build the posterior of the rewards or the transitions from the logs, before any live outcome."""

import numpy as np
from scipy.sparse import csr_array

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.bounds import Evidence
from ctpsrl.inference.counts import (
    UNKNOWN,
    Counts,
    Sparse,
    Table,
    known_outcomes,
    lines_per_pair,
    pair_of,
    total,
)
from ctpsrl.jit import Floats, Records, records
from ctpsrl.learners.tabular.options import LearnerOptions, PriorOptions
from ctpsrl.learners.tabular.posterior import update
from ctpsrl.learners.tabular.posterior.sampler import ZERO_BOUND
from ctpsrl.learners.tabular.posterior.statistics import (
    Entry,
    Pair,
    Pooled,
    Pooling,
    Posterior,
    RewardSummary,
    Settings,
)
from ctpsrl.learners.tabular.prior import borrowing, coupling, dispersion, hyperprior, pooling
from ctpsrl.learners.tabular.tuning import TUNING


def posterior_from_logs(evidence: Evidence, table: Table, method: LearnerOptions) -> Posterior:
    shape, parts, lower = evidence.shape, method.parts, evidence.bounds[table].lower
    outcomes = int(lower.shape[1])
    biased, unbiased = _split_by_confounding(evidence, table)
    confounded, unconfounded = (known_outcomes(shape, each, table) for each in (biased, unbiased))
    pooled = _pool_actions(confounded, shape.actions)
    pairs, entries = _list_outcomes(lower, confounded, unconfounded, pooled)

    has_range = table == Table.REWARDS and shape.reward.is_range
    if learns_dispersion := has_range and parts.learns_dispersion:
        dispersion.estimate_from_logs(evidence, pairs)
        pairs["unconfounded_squares"] = lines_per_pair(shape, unbiased, Table.SQUARES)
        _measure_sizes(evidence, pairs)
    concentration = 0.0
    if parts.borrows_from_other_actions:
        concentration = borrowing.estimate_concentration(pairs, entries, outcomes)
    is_optimistic = parts.is_optimistic and shape.horizon == 1 and parts.sharpness != 1
    settings = Settings(
        table=int(table),
        actions=int(shape.actions),
        outcomes=outcomes,
        is_sparse=parts.is_sparse,
        concentration=concentration,
        learns_dispersion=learns_dispersion,
        couples_rewards=table == Table.TRANSITIONS and parts.couples_rewards,
        is_guarded=method.guard,
        sharpness=float(
            parts.sharpness * (TUNING.optimistic_sharpness_factor if is_optimistic else 1)
        ),
        optimism=int(shape.sign) if is_optimistic else 0,
    )
    posterior = Posterior(
        settings,
        pairs,
        entries,
        np.array([len(entries)], np.int64),
        Pooled(
            pooled.indptr.astype(np.int64),
            pooled.indices.astype(np.int64),
            pooled.data,
            np.zeros(pooled.nnz),
            records(RewardSummary, shape.observations),
        ),
        hyperprior.initial(parts.strengths, parts.outlier_shares, shape.pairs),
        _pooling_from_logs(shape, table, parts, biased, bool(unconfounded.nnz)),
    )
    if settings.couples_rewards:
        coupling.summarise_logs(evidence, posterior)
    # Unconfounded rows already show how far the confounded ones can be trusted.
    if (tested := np.flatnonzero(pairs["unconfounded"])).size:
        update.refresh(update.hold(posterior), tested, False)
    return posterior


def _split_by_confounding(evidence: Evidence, table: Table) -> tuple[Counts, Counts]:
    """Split the table's counts into those that may be biased and those as good as live ones.

    Even an unconfounded dataset may be biased at a pair, if it lacks many outcomes there or if the
    datasets contradict each other.
    """
    shape = evidence.shape
    biased: list[Counts] = []
    unbiased: list[Counts] = []
    tables = (table, Table.SQUARES) if table == Table.REWARDS else (table,)
    for dataset in evidence.datasets:
        counts = dataset.counts[np.isin(dataset.counts["table"], tables)]
        if dataset.confounded:
            biased.append(counts)
            continue
        share = _unbiased_share(shape, counts, table) * ~evidence.bounds[table].conflict
        for parts, kept in ((unbiased, share), (biased, 1 - share)):
            parts.append(counts.copy())
            parts[-1]["weight"] *= kept[pair_of(shape, counts)]
    return total(biased), total(unbiased)


def _unbiased_share(shape: Shape, counts: Counts, table: Table) -> Floats:
    """Return, for each pair, the share of a randomised log that counts as live outcomes.

    Its u unknown outcomes could move a count by u. The whole log counts while u is within t, which
    is about two standard deviations of the known counts n, and none of it counts from 2 t:

        share = clip(2 - u / t, 0, 1),    t = sqrt(2 (sum n - sum n^2 / sum n)) + 3
    """
    unknown = lines_per_pair(shape, counts[counts["outcome"] == UNKNOWN], table)
    known = known_outcomes(shape, counts, table)
    rows = known.sum(axis=1)
    variance = rows - known.power(2).sum(axis=1) / np.where(rows > 0, rows, 1)
    tolerated = np.sqrt(2 * np.maximum(variance, 0)) + TUNING.tolerated_unknown
    return np.asarray(np.clip(2 - unknown / tolerated, 0, 1))


def _measure_sizes(evidence: Evidence, pairs: Records[Pair]) -> None:
    """Store each pair's typical reward size for the guard, as the maximum over the datasets.

    The size is sum d^2 / sum d, where d is a reward's distance from one end of its range.
    """
    for dataset in evidence.datasets:
        from_high, from_low = (
            known_outcomes(evidence.shape, dataset.counts, Table.REWARDS).toarray().T
        )
        squares = lines_per_pair(evidence.shape, dataset.counts, Table.SQUARES)
        for name, distance, squared in (
            ("size_from_low", from_low, squares),
            ("size_from_high", from_high, from_high - from_low + squares),
        ):
            pairs[name] = np.maximum(
                pairs[name], squared / np.where(distance > 0, distance, np.inf)
            )


def _pooling_from_logs(
    shape: Shape, table: Table, parts: PriorOptions, biased: Counts, has_unconfounded: bool
) -> Pooling:
    applies = shape.horizon == 1 and table == Table.REWARDS and shape.observations > 1
    levels = parts.pooling_levels if applies else ()
    positions = shape.reward.position(np.array(shape.reward.values, np.float64))
    is_range = shape.reward.is_range and parts.learns_dispersion
    mixture = hyperprior.initial(levels, (TUNING.pooling_outlier_share,), shape.actions)
    lends_confounded = bool(levels and parts.strengths and len(biased))
    pools = pooling.initial(mixture, positions, is_range, has_unconfounded, lends_confounded)
    if levels and len(biased):
        counts = known_outcomes(shape, biased, table)
        rows, totals, squares = (counts @ positions**power for power in range(3))
        if is_range:
            squares = lines_per_pair(shape, biased, Table.SQUARES)
        pooling.fit_confounded(
            pools, *(x.reshape(-1, shape.actions) for x in (rows, totals, squares))
        )
    return pools


def _pool_actions(counts: Sparse, actions: int) -> Sparse:
    """Sum (pairs, outcomes) counts over the actions, giving (observations, outcomes)."""
    cells, size = counts.tocoo(), (counts.shape[0] // actions, counts.shape[1])
    return csr_array((cells.data, (cells.row // actions, cells.col)), shape=size)


def _list_outcomes(
    lower: Sparse, confounded: Sparse, unconfounded: Sparse, pooled: Sparse
) -> tuple[Records[Pair], Records[Entry]]:
    """Create the pairs, with an entry wherever a bound or a logged count is positive."""
    listed = csr_array(confounded + unconfounded + lower)
    actions = lower.shape[0] // pooled.shape[0]
    listed.sort_indices()
    pairs, entries = records(Pair, lower.shape[0]), records(Entry, listed.nnz)
    pairs["start"], pairs["stop"] = listed.indptr[:-1], listed.indptr[1:]
    pairs["limit"] = pairs["stop"]
    pairs["confounded"], pairs["unconfounded"] = confounded.sum(axis=1), unconfounded.sum(axis=1)
    all_actions = np.repeat(pooled.sum(axis=1), actions)
    pairs["other_actions"] = np.maximum(all_actions - pairs["confounded"], 0)
    if listed.nnz:
        pair, outcome = np.repeat(np.arange(len(pairs)), np.diff(listed.indptr)), listed.indices
        bound = lower[pair, outcome]
        entries["outcome"], entries["lower"] = outcome, np.where(bound > ZERO_BOUND, bound, 0)
        entries["confounded"] = confounded[pair, outcome]
        entries["unconfounded"] = unconfounded[pair, outcome]
        all_actions = pooled[pair // actions, outcome]
        entries["other_actions"] = np.maximum(all_actions - entries["confounded"], 0)
        pairs["is_bounded"][pair[entries["lower"] > 0]] = True
    return pairs, entries
