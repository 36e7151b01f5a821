"""A table's posterior as the logs leave it, before any live outcome."""

import numpy as np
from scipy.sparse import csr_array

from ctpsrl.causal.bounds import Evidence
from ctpsrl.causal.counts import UNKNOWN, Sparse, Table, known_outcomes, pair_of, total
from ctpsrl.compiling import Records, records
from ctpsrl.learning.method import Method
from ctpsrl.learning.posterior import updating
from ctpsrl.learning.posterior.sampler import ZERO_BOUND
from ctpsrl.learning.posterior.statistics import (
    Entry,
    Pair,
    Pooled,
    Posterior,
    RewardSummary,
    Settings,
)
from ctpsrl.learning.prior import borrowing, coupling, dispersion, hyperprior


def posterior_from_logs(evidence: Evidence, table: Table, method: Method) -> Posterior:
    shape, parts, lower = evidence.shape, method.parts, evidence.bounds[table].lower
    outcomes = int(lower.shape[1])
    confounded, unconfounded = _split_by_confounding(evidence, table)
    pooled = _pool_actions(confounded, shape.actions)
    pairs, entries = _list_outcomes(lower, confounded, unconfounded, pooled)

    has_range = table == Table.REWARDS and shape.reward.is_range
    if learns_dispersion := has_range and parts.learns_dispersion:
        dispersion.estimate_from_logs(evidence, pairs)
    concentration = 0.0
    if parts.borrows_from_other_actions:
        concentration = borrowing.estimate_concentration(pairs, entries, outcomes)
    settings = Settings(
        table=int(table),
        actions=int(shape.actions),
        outcomes=outcomes,
        is_sparse=parts.is_sparse,
        concentration=concentration,
        learns_dispersion=learns_dispersion,
        couples_rewards=table == Table.TRANSITIONS and parts.couples_rewards,
        is_guarded=method.guard,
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
        hyperprior.before_outcomes(parts.strengths, parts.outlier_shares, shape.pairs),
    )
    if settings.couples_rewards:
        coupling.summarise_logs(evidence, posterior)
    # Unconfounded lines already show how far the confounded ones hold.
    if (tested := np.flatnonzero(pairs["unconfounded"])).size:
        updating.refresh(posterior, tested)
    return posterior


def _split_by_confounding(evidence: Evidence, table: Table) -> tuple[Sparse, Sparse]:
    """(pairs, outcomes) twice: counts that may be biased, and those as good as live ones.

    An unconfounded dataset may be biased too, at a pair where it lacks some outcomes or where the
    datasets contradict each other.
    """
    shape, biased, unbiased = evidence.shape, [], []
    for dataset in evidence.datasets:
        counts = dataset.counts[dataset.counts["table"] == table]
        pair = pair_of(shape, counts)
        is_suspect = evidence.bounds[table].conflict.copy()
        is_suspect[pair[counts["outcome"] == UNKNOWN]] = True
        is_biased = is_suspect[pair] | dataset.confounded
        biased.append(counts[is_biased])
        unbiased.append(counts[~is_biased])
    return (
        known_outcomes(shape, total(biased), table),
        known_outcomes(shape, total(unbiased), table),
    )


def _pool_actions(counts: Sparse, actions: int) -> Sparse:
    """(observations, outcomes) from (pairs, outcomes)."""
    cells, size = counts.tocoo(), (counts.shape[0] // actions, counts.shape[1])
    return csr_array((cells.data, (cells.row // actions, cells.col)), shape=size)


def _list_outcomes(
    lower: Sparse, confounded: Sparse, unconfounded: Sparse, pooled: Sparse
) -> tuple[Records[Pair], Records[Entry]]:
    """An entry wherever one of the three (pairs, outcomes) matrices has a value."""
    listed, actions = (
        csr_array(confounded + unconfounded + lower),
        lower.shape[0] // pooled.shape[0],
    )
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
