"""Draw the rows that the models are fitted on, and assign them to folds.

Neither depends on the order of the rows or on how they were uploaded. A cluster's rows usually
share a fold. Any other row gets its fold from a hash of all but its reward, and of its rank among
the rows that differ only in reward. So rounding or shifting the rewards changes no fold.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.nuisance.model import Splits
from ctpsrl.inference.rows import Categories, RowBatch, is_missing
from ctpsrl.inference.segments.sample import (
    Keys,
    RowHasher,
    cluster_hashes,
    mix_bits,
    ranks_among_equals,
    thinned,
    without_totals,
)
from ctpsrl.jit import Flags, Integers

# A feature that is missing from this many rows in a run was absent from their upload.
_MIN_ROWS_ABSENT = 50
# Actions vary within clusters if more than this share of the rows are in one that has several.
_MIN_MIXED_SHARE = 0.2


@dataclass(frozen=True)
class Sample:
    """Single decisions from all the logs, in random order.

    Attributes:
        datasets: The index of each row's dataset.
        clusters: A hash of each row's cluster, or 0 if the row is independent of all others.
        keys: The hash that decides each row's fold.
        sizes: The number of rows in each whole dataset.
        absent: For each dataset, the features that all or some of its uploads lack.
        lone_clusters: If no two sampled rows share a cluster, the hashes that `clusters` omits.
    """

    rows: RowBatch
    datasets: Integers
    clusters: Keys
    keys: Keys
    sizes: Sequence[float]
    absent: Sequence[set[int]]
    lone_clusters: Keys | None = None


def draw(
    problem: ProblemSpec, logs: Sequence[tuple[str, Iterable[RowBatch]]], limit: int
) -> Sample | None:
    """Sample about `limit` rows in all, or return None if there are none.

    The logs share the limit equally, so that a small experiment is not lost beside a large log.
    """
    read = [_read(without_totals(problem, batches), limit // len(logs)) for _, batches in logs]
    sizes = [size for size, _, _ in read]
    quota, parts, owners = equal_share(sizes, limit), [], []
    for k, ((name, batches), (size, kept, _)) in enumerate(zip(logs, read, strict=True)):
        if size > quota:
            # Rows with the same hash are merged, so it must cover all that the sample keeps.
            hasher = RowHasher(problem, name, ids=True, picks=True)
            kept = [thinned(problem, batches, hasher, size, quota)[0]]
        elif kept is None:
            kept = list(without_totals(problem, batches))
        parts += kept
        owners += [np.full(len(each), k) for each in kept]
    if not sum(map(len, parts)):
        return None
    rows = RowBatch.join(parts)
    copies = np.repeat(np.arange(len(rows)), np.rint(rows.weights).astype(np.int64))
    clusters, datasets = cluster_hashes(rows)[copies], np.concatenate(owners)[copies]
    lone = None
    if len(np.unique(clusters[clusters > 0])) == np.count_nonzero(clusters) > 0:
        lone, clusters = clusters, np.zeros_like(clusters)
    # Ids are left behind, so that a cached fit identifies nobody.
    rows = RowBatch(
        *(rows.observations, rows.actions, rows.rewards, np.ones(len(rows)), rows.features),
        propensities=rows.propensities,
        times=rows.times,
        candidates=rows.candidates,
        logged_rewards=rows.logged_rewards,
    )[copies]
    own = _own_keys(problem, rows, datasets, clusters)
    order = np.argsort(own, kind="stable")
    keys = own if _is_stratified(rows, clusters) else np.where(clusters > 0, clusters, own)
    absent = [each for _, _, each in read]
    lone = None if lone is None else lone[order]
    return Sample(rows[order], datasets[order], clusters[order], keys[order], sizes, absent, lone)


def _read(batches: Iterator[RowBatch], limit: int) -> tuple[float, list[RowBatch] | None, set[int]]:
    """Return the number of rows, the rows if they are at most `limit`, and the absent features."""
    size, kept, absent = 0.0, [], set[int]()
    for batch in batches:
        size += float(batch.weights.sum())
        absent |= absent_from(batch)
        if size <= limit:
            kept.append(batch)
    return size, kept if size <= limit else None, absent


def absent_from(batch: RowBatch) -> set[int]:
    """Return the features that a batch's upload seems to have lacked."""
    if batch.weights.sum() < _MIN_ROWS_ABSENT:
        return set()
    return {k for k, each in enumerate(batch.features) if is_missing(each).all()}


def _is_stratified(rows: RowBatch, clusters: Keys) -> bool:
    """Return whether actions vary within clusters that a category names, as with a store.

    The effect of such a category can be learned only from other rows of the same cluster.
    """
    if not clusters.any():
        return False
    numbers = np.unique(clusters, return_inverse=True)[1]

    def mixed_share(groups: Integers, values: Integers) -> float:
        first = np.zeros(groups.max() + 1, np.int64)
        first[groups] = values
        is_mixed = np.bincount(groups, first[groups] != values) > 0
        return float(np.mean(is_mixed[groups][clusters > 0]))

    codes = [each.codes + 1 for each in rows.features if isinstance(each, Categories)]
    is_named = any(mixed_share(each, numbers) < 0.5 for each in (*codes, rows.observations))
    return is_named and mixed_share(numbers, rows.actions) > _MIN_MIXED_SHARE


def equal_share(sizes: Sequence[float], limit: int) -> float:
    """Return the most rows that each log may have, if the small ones leave theirs to the rest."""
    left = float(limit)
    for k, size in enumerate(sorted(sizes)):
        if size > (share := left / (len(sizes) - k)):
            return share
        left -= size
    return limit


def _own_keys(problem: ProblemSpec, rows: RowBatch, datasets: Integers, clusters: Keys) -> Keys:
    blind = replace(rows, rewards=np.full(len(rows), np.nan))
    keys = RowHasher(problem, "", ids=True).keys(blind) + clusters + datasets.astype(np.uint64)
    return mix_bits(mix_bits(keys) + ranks_among_equals(keys, rows.rewards))


def held_out(keys: Keys, folds: int, repeats: int) -> Flags:
    fold_of = [mix_bits(keys + np.uint64(k + 1)) % np.uint64(folds) for k in range(repeats)]
    return np.array([each == fold for each in fold_of for fold in range(folds)])


def splits_of(keys: Keys) -> Splits:
    """Use five folds, repeated for a small log. A large log needs only three."""
    folds = 3 if len(keys) > 50_000 else 5
    repeats = int(np.clip(12_000 // len(keys), 1, 3))
    return Splits(held_out(keys, folds, repeats), folds)
