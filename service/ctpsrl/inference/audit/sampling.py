"""Bounded samples of a log, and sums over all its rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctpsrl.domain.problem import ProblemSpec, Reward
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.segments.sample import cluster_hashes, mix_bits, to_uniform
from ctpsrl.jit import Flags, Floats, Integers

# Limits on a sample's rows, and on its rows times features.
_MAX_ROWS, _MAX_VALUES = 300_000, 12_000_000


@dataclass(frozen=True)
class SampledLog:
    """A log's `batches`, and a random `sample` of its decisions, which is all of a small log.

    Only the sample's contexts and actions are meaningful: its totals of rewards are not thinned.
    """

    batches: Iterable[RowBatch]
    sample: RowBatch

    @classmethod
    def of(cls, problem: ProblemSpec, batches: Iterable[RowBatch]) -> Self:
        limit = min(_MAX_ROWS, _MAX_VALUES // max(len(problem.features), 1))
        generator, share, parts = np.random.default_rng(0), 1.0, list[RowBatch]()

        def thinned(batch: RowBatch, share: float) -> RowBatch:
            if share < 1:
                kept = generator.binomial(batch.weights.astype(np.int64), share)
                batch = replace(batch, weights=kept.astype(np.float64))
            return batch if batch.weights.all() else batch[batch.weights > 0]

        size = 0
        for batch in batches:
            parts.append(thinned(batch, share))
            size += len(parts[-1])
            while size > limit:
                share, parts = share * 2 / 3, [thinned(RowBatch.join(parts), 2 / 3)]
                size = len(parts[0])
        sample = RowBatch.join(parts)
        return cls(batches if share < 1 else [sample], sample)


def cluster_keys(batch: RowBatch) -> Integers:
    """Return the hashes of the rows' clusters as signed integers, which can key a `Tally`."""
    return cluster_hashes(batch).view(np.int64)


@dataclass(frozen=True)
class Holdout:
    """A log without a random `share` of its clusters, at the observations that `where` marks.

    A row without a cluster is divided decision by decision. Every pass makes the same choice.
    """

    batches: Iterable[RowBatch]
    reward: Reward
    share: float
    where: Flags

    def _choices(self) -> Iterator[tuple[RowBatch, Floats]]:
        generator = np.random.default_rng(0)
        for batch in self.batches:
            keys = cluster_keys(batch)
            is_chosen = to_uniform(mix_bits(keys.view(np.uint64))) < self.share
            for part in batch.split_totals(self.reward):
                alone = generator.binomial(part.weights.astype(np.int64), self.share)
                chosen = np.where(keys == 0, alone, part.weights * is_chosen)
                yield part, chosen * self.where[part.observations]

    def __iter__(self) -> Iterator[RowBatch]:
        for batch, chosen in self._choices():
            yield replace(batch, weights=batch.weights - chosen)[batch.weights > chosen]

    def left_out(self) -> RowBatch:
        return RowBatch.join([replace(b, weights=own)[own > 0] for b, own in self._choices()])


class Tally:
    """Sums by key of values that arrive a batch at a time. Memory grows with the distinct keys."""

    def __init__(self, columns: int, reduce: np.ufunc = np.add) -> None:
        self._reduce, self._waiting = reduce, 0
        self._parts: list[tuple[Integers, Floats]] = [
            (np.empty(0, np.int64), np.empty((0, columns)))
        ]

    def add(self, keys: Integers, *columns: Floats | Integers) -> None:
        self._parts.append((keys, np.column_stack(columns)))
        self._waiting += len(keys)
        if self._waiting > max(len(self._parts[0][0]), _MAX_ROWS):
            self.result()

    def result(self) -> tuple[Integers, Floats]:
        """Return the distinct keys in ascending order, and their values as (keys, columns)."""
        keys, values = (np.concatenate(each) for each in zip(*self._parts, strict=True))
        order = np.argsort(keys, kind="stable")
        keys, starts = np.unique(keys[order], return_index=True)
        reduced = self._reduce.reduceat(values[order], starts) if len(keys) else values
        self._parts, self._waiting = [(keys, reduced)], 0
        return keys, reduced


def places_in(keys: Integers, wanted: Integers) -> Integers:
    """Find keys among ascending ones. A key that an erasure changed meanwhile gets a neighbour."""
    return np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
