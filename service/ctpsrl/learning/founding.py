"""A table's ledger as the logs leave it, before any live outcome."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaln

from ctpsrl.causal.bounds import Evidence
from ctpsrl.causal.counts import UNKNOWN, Sparse, Table, known_outcomes, pair_of, total
from ctpsrl.compiling import Array
from ctpsrl.learning import payoffs, spread, updating
from ctpsrl.learning.layout import ENTRY, HEAD, PAYOFF_SUMMARY, ROW, Ledger, Trust, Usual
from ctpsrl.learning.method import Method, Recipe
from ctpsrl.learning.priors import FIXED_POINT
from ctpsrl.learning.sampler import ZERO_BOUND

_LIKENESSES = (0.25, 1, 4, 16, 64, 256, 1024)


def found_ledger(evidence: Evidence, table: Table, method: Method) -> Ledger:
    shape, recipe = evidence.shape, method.recipe
    lower = evidence.bounds[table].lower
    logged, clean = _logged_and_clean(evidence, table)
    listed = csr_array(logged + clean + lower)
    listed.sort_indices()
    length = np.diff(listed.indptr)
    row, outcome = np.repeat(np.arange(shape.pairs), length), listed.indices
    by_row = logged.tocoo()
    size = (shape.observations, lower.shape[1])
    usual = csr_array((by_row.data, (by_row.row // shape.actions, by_row.col)), shape=size)

    entries = np.zeros(len(row) + 1, ENTRY)
    if len(row):
        filled, bound = entries[:-1], lower[row, outcome]
        filled["outcome"], filled["lower"] = outcome, np.where(bound > ZERO_BOUND, bound, 0)
        filled["logged"], filled["clean"] = logged[row, outcome], clean[row, outcome]
        filled["others"] = np.maximum(usual[row // shape.actions, outcome] - filled["logged"], 0)
    rows = np.zeros(shape.pairs, ROW)
    rows["start"], rows["length"], rows["room"] = listed.indptr[:-1], length, length
    rows["logged"], rows["clean"] = logged.sum(axis=1), clean.sum(axis=1)
    rows["others"] = np.maximum(np.repeat(usual.sum(axis=1), shape.actions) - rows["logged"], 0)
    rows["is_bounded"][row[entries["lower"][:-1] > 0]] = True

    head = np.zeros(1, HEAD)
    head["actions"], head["outcomes"], head["used"] = shape.actions, lower.shape[1], len(row)
    head["is_adaptive"], head["is_guarded"] = method.prior == "adaptive", method.guard
    head["sharpness"] = recipe.sharpness if method.prior == "adaptive" else 1
    if method.prior == "adaptive":
        if table == Table.REWARDS and shape.reward.is_range and recipe.learns_spread:
            head["has_spread"] = True
            _hear_spread(evidence, rows)
        if recipe.borrows_from_other_actions:
            head["alike"] = _likeness(rows, entries[:-1], row, lower.shape[1])

    indices = (usual.indptr.astype(np.int64), usual.indices.astype(np.int64))
    unpaid = np.zeros(usual.nnz), np.zeros(shape.observations, PAYOFF_SUMMARY)
    trust = _trust(recipe, shape.pairs)
    ledger = Ledger(head, rows, entries, Usual(*indices, usual.data, *unpaid), trust)
    if method.prior == "adaptive" and table == Table.TRANSITIONS and recipe.couples_rewards:
        head["has_payoffs"] = True
        payoffs.hear_logs(evidence, ledger)
    # Unconfounded lines already show how far the confounded ones hold.
    updating.review(ledger, entries, np.flatnonzero(rows["clean"]))
    return ledger


def _logged_and_clean(evidence: Evidence, table: Table) -> tuple[Sparse, Sparse]:
    """Counts that may be biased, and those that are as good as live ones."""
    shape, logged, clean = evidence.shape, [], []
    for dataset in evidence.datasets:
        counts = dataset.counts[dataset.counts["table"] == table]
        row = pair_of(shape, counts)
        spoiled = evidence.bounds[table].conflict.copy()
        spoiled[row[counts["outcome"] == UNKNOWN]] = True
        biased = spoiled[row] | dataset.confounded
        logged.append(counts[biased])
        clean.append(counts[~biased])
    return known_outcomes(shape, total(logged), table), known_outcomes(shape, total(clean), table)


def _hear_spread(evidence: Evidence, rows: Array) -> None:
    counts = total(dataset.counts for dataset in evidence.datasets)
    ends = known_outcomes(evidence.shape, counts, Table.REWARDS).toarray()
    squares = known_outcomes(evidence.shape, counts, Table.SQUARES).sum(axis=1)
    spread.testify_for_logs(rows, ends.sum(axis=1), ends[:, 1].copy(), squares)


def _likeness(rows: Array, entries: Array, row: Array, outcomes: int) -> float:
    """The lines that an observation's other actions are worth in predicting one action's logs.

    It is the likeliest of a few values. With nothing to compare, it is the least.
    """
    others, lines = rows["others"], rows["logged"]
    scale = np.exp(-rows["spread_sum"] / np.maximum(rows["spread_weight"], 1), dtype=np.float64)
    counts = entries["logged"] * scale[row]

    def log_likelihood(alike: float) -> float:
        rate = scale * alike / (alike + others)
        unforeseen = 0.01
        weight, whole = rate[row] * entries["others"] + unforeseen / outcomes, rate * others
        by_outcome = gammaln(weight + counts) - gammaln(weight)
        by_row = gammaln(whole + unforeseen) - gammaln(whole + unforeseen + lines * scale)
        return float(by_outcome.sum() + by_row.sum())

    return max(_LIKENESSES, key=log_likelihood)


def _trust(recipe: Recipe, rows: int) -> Trust:
    """A stance gives most rows one level, and a share of dissenters any level."""
    count = len(recipe.trusts)
    stances = [(1 - share) * np.eye(count) + share / count for share in recipe.dissents]
    scores = np.tile(np.log(recipe.trust_odds), len(stances)) * FIXED_POINT
    levels = np.array(recipe.trusts, np.float64)
    return Trust(levels, np.vstack(stances), np.zeros((rows, count)), scores.astype(np.int64))
