"""Draw a random sample of a log that does not depend on the order or the grouping of its rows.

Selecting rows by a hash of their content would put all equal rows, and so their outcome, on the
same side. Instead, the n rows with the same content are counted first, and k of them are taken:

    k ~ Binomial(n, share), drawn by inversion from a hash of the content and n

This has the distribution of a coin toss for each row, so the sample is independent of the rest.
Hashing n too stops a log with few distinct rows from reusing its random numbers as it grows.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.rows import Categories, RowBatch
from ctpsrl.jit import Flags, Floats

Keys = NDArray[np.uint64]

SEARCHED_SHARE = 1 / 3
_KEYS_AT_ONCE = 2**19
_MAX_FILES = 1024
_PARTS_BEFORE_JOINING = 64
_TALLY = np.dtype([("key", "u8"), ("rows", "f8")])


@dataclass(frozen=True)
class Sample:
    """A sample with equal rows merged. `searched` is how many of each the tree search may use."""

    dataset: Dataset
    rows: RowBatch
    searched: Floats

    @property
    def searched_rows(self) -> RowBatch:
        return replace(self.rows, weights=self.searched)[self.searched > 0]


def draw_sample(
    problem: ProblemSpec, dataset: Dataset, batches: Iterable[RowBatch], limit: int
) -> Sample:
    """Sample about `limit` rows, or all of them. At most a third of the log may be searched."""
    size, hasher = dataset.sample_size, RowHasher(problem, dataset.name)
    rows, keys = thinned(problem, batches, hasher, size, limit)
    share, taken = min(limit / size, 1.0), rows.weights
    # The rewards behind a total cannot be divided, and dividing only the other rows would change
    # the actions' shares. So all of such a log goes into the bounds, and none into the search.
    searched_share = 0.0 if rows.has_imputed_rewards else min(SEARCHED_SHARE / share, 1.0)
    return Sample(dataset, rows, _binomial(keys, taken, searched_share, salt=2))


def thinned(
    problem: ProblemSpec,
    batches: Iterable[RowBatch],
    hasher: "RowHasher",
    size: float,
    limit: float,
) -> tuple[RowBatch, Keys]:
    """Take about `limit` of the `size` rows, with equal ones merged. Return them and their keys."""
    parts = [
        (keys[taken > 0], taken[taken > 0])
        for keys, rows in _tallies(hasher, without_totals(problem, batches), size)
        for taken in [_binomial(keys, rows, min(limit / size, 1.0), salt=1)]
    ]
    keys, taken = np.concatenate([k for k, _ in parts]), np.concatenate([n for _, n in parts])
    rows, found = _gather_rows(hasher, without_totals(problem, batches), keys)
    # A row that was erased between the two passes has another key, and is left out.
    return replace(rows, weights=taken[found]), keys[found]


def without_totals(problem: ProblemSpec, batches: Iterable[RowBatch]) -> Iterator[RowBatch]:
    for batch in batches:
        for part in batch.split_totals(problem.reward):
            yield part if part.weights.all() else part[part.weights > 0]


def hash_texts(texts: Iterable[str]) -> Keys:
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def cluster_hashes(batch: RowBatch) -> Keys:
    """Return a hash of each row's cluster, or 0 for a row that has none."""
    if (clusters := batch.clusters) is None:
        return np.zeros(len(batch), np.uint64)
    encoded = clusters.dictionary_encode()
    keys = np.append(hash_texts(map(str, encoded.dictionary.to_pylist())), np.uint64(0))
    return np.asarray(keys[np.asarray(encoded.indices.fill_null(-1))])


def mix_bits(keys: Keys) -> Keys:
    """Apply SplitMix64's finaliser, so that each bit of the result depends on the whole key."""
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> np.uint64(31)


def ranks_among_equals(keys: Keys, *tie_breakers: Floats) -> Keys:
    """Number the copies of each key from 0."""
    order, ranks = np.lexsort((*tie_breakers, keys)), np.empty(len(keys), np.uint64)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks


def to_uniform(keys: Keys) -> Floats:
    """Map well-mixed keys to [0, 1)."""
    return (keys >> np.uint64(11)) / 2.0**53


class RowHasher:
    """Hash the content of rows.

    Labels are hashed by name, because their indices depend on the order of uploads. A missing value
    adds nothing, so declaring one more feature changes no hash. With `ids`, the content includes
    the row's time and cluster, and with `picks` those of the candidate policies and the reward
    behind a metric.
    """

    def __init__(
        self, problem: ProblemSpec, dataset: str, *, ids: bool = False, picks: bool = False
    ) -> None:
        self._ids, self._picks = ids, picks
        self._observations = hash_texts(f"observation {dataset} {o}" for o in problem.observations)
        self._actions = hash_texts(f"action {action}" for action in problem.actions)
        self._salts = hash_texts(["reward", *(f"feature {name}" for name, _ in problem.features)])

    def keys(self, batch: RowBatch) -> Keys:
        keys = self._observations[batch.observations] + self._actions[batch.actions]
        for salt, column in zip(self._salts, (batch.rewards, *batch.features), strict=True):
            if isinstance(column, Categories):
                hashes = np.append(mix_bits(hash_texts(column.values) ^ salt), np.uint64(0))
                keys += hashes[column.codes]
            else:
                # Adding 0 turns -0 into 0.
                keys += mix_bits((column + 0.0).view(np.uint64) ^ salt) * ~np.isnan(column)
        if (propensities := batch.propensities) is not None:
            keys += mix_bits(propensities.view(np.uint64)) * ~np.isnan(propensities)
        for name, picks in batch.candidates.items() if self._picks else ():
            hashes = mix_bits(self._actions ^ hash_texts([f"candidate {name}"]))
            keys += np.append(hashes, np.uint64(0))[picks]
        if self._picks and (logged := batch.logged_rewards) is not None:
            keys += mix_bits((logged + 0.0).view(np.uint64) ^ ~self._salts[0]) * ~np.isnan(logged)
        if self._ids:
            keys += cluster_hashes(batch)
            if (times := batch.times) is not None:
                keys += mix_bits(~(times + 0.0).view(np.uint64)) * ~np.isnan(times)
        return mix_bits(keys)


def summed(keys: Keys, rows: Floats) -> tuple[Keys, Floats]:
    distinct, group = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(group, rows).astype(np.float64)


def _tallies(
    hasher: RowHasher, batches: Iterable[RowBatch], size: float
) -> Iterator[tuple[Keys, Floats]]:
    """Yield each distinct key with its number of rows, in ascending order of key.

    The keys are spilled to temporary files by range, so that memory does not grow with the log.
    """
    files = min(int(size // _KEYS_AT_ONCE) + 1, _MAX_FILES)
    starts = np.array([2**64 // files * index for index in range(1, files)], np.uint64)
    with TemporaryDirectory(prefix="ctpsrl-segments-") as folder:
        for batch in batches:
            keys, rows = summed(hasher.keys(batch), batch.weights)
            tally = np.empty(len(keys), _TALLY)
            tally["key"], tally["rows"] = keys, rows
            for index, part in enumerate(np.split(tally, np.searchsorted(keys, starts))):
                if len(part):
                    with Path(folder, f"{index:04}").open("ab") as file:
                        file.write(part.tobytes())
        for path in sorted(Path(folder).iterdir()):
            tally = np.fromfile(path, _TALLY)
            yield summed(tally["key"], tally["rows"])


def _binomial(keys: Keys, n: Floats, share: float, salt: int) -> Floats:
    """Return the greatest k with u < P(K >= k) = I_share(k, n - k + 1), for u from the hash."""
    if share >= 1:
        return n
    u = to_uniform(mix_bits(keys ^ mix_bits(n.view(np.uint64) + np.uint64(salt))))
    low = (u < -np.expm1(n * np.log1p(-share))).astype(np.float64)
    high = n * low
    while (at := np.flatnonzero(low < high)).size:
        k = low[at] + np.ceil((high[at] - low[at]) / 2)
        reached = u[at] < betainc(k, n[at] - k + 1, share)
        low[at], high[at] = np.where(reached, k, low[at]), np.where(reached, high[at], k - 1)
    return np.asarray(low)


def _gather_rows(
    hasher: RowHasher, batches: Iterable[RowBatch], wanted: Keys
) -> tuple[RowBatch, Flags]:
    """Find one row for each of the ascending keys `wanted`. Return them, and which were found."""
    lacking, parts, indices = np.ones(len(wanted) + 1, bool), [], []
    lacking[-1], padded = False, np.append(wanted, np.uint64(0))
    for batch in batches:
        keys, first = np.unique(hasher.keys(batch), return_index=True)
        place = np.searchsorted(wanted, keys)
        new = lacking[place] & (padded[place] == keys)
        lacking[place[new]] = False
        parts.append(batch[first[new]])
        indices.append(place[new])
        if len(parts) == _PARTS_BEFORE_JOINING:
            parts = [RowBatch.join(parts)]
    return RowBatch.join(parts)[np.argsort(np.concatenate(indices))], ~lacking[:-1]
