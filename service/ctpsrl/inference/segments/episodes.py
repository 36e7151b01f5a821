"""Learn segments above horizon 1, where they take the place of the observations.

One step's features are an outcome of the step before, so the search samples whole episodes. It
selects them by a hash of their id, so that they can be recognised in any later upload and kept out
of the bounds.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.arrays import group_sums
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.rows import RowBatch, RowsByDataset
from ctpsrl.inference.segments.partition import MIN_ROWS_TO_SEARCH, labels_to_search, sample_size
from ctpsrl.inference.segments.sample import SEARCHED_SHARE
from ctpsrl.inference.segments.steps import SegmentedCounts, count_by_segment, episode_draws
from ctpsrl.inference.segments.tree_search import FALSE_SPLIT_RATE, FutureRewards, grow
from ctpsrl.inference.segments.trees import Segmentation, Split
from ctpsrl.jit import Flags, Floats


@dataclass(frozen=True)
class EpisodeSegments:
    """Trees that were grown on `searched` rows, from the episodes whose id hashes below `share`."""

    trees: Segmentation
    share: float = 0.0
    searched: int = 0

    @classmethod
    def none(cls, problem: ProblemSpec) -> Self:
        return cls(Segmentation((None,) * len(problem.observations)))

    def covering(self, problem: ProblemSpec) -> Self:
        """Add one segment for each new observation. Existing segments keep their indices."""
        appended = (None,) * (len(problem.observations) - len(self.trees.trees))
        return replace(self, trees=Segmentation((*self.trees.trees, *appended)))

    def count(self, problem: ProblemSpec, batches: Iterable[RowBatch]) -> SegmentedCounts:
        """Count rows by segment, leaving out the episodes that the search may have seen."""
        trees = self.covering(problem).trees
        return count_by_segment(
            problem.reward, batches, trees.segment_of, trees.undivided, self.share
        )

    def as_data(self) -> dict[str, Any]:
        """Convert the segments to JSON values."""
        return {"trees": self.trees.as_data(), "share": self.share, "searched": self.searched}

    @classmethod
    def of_data(cls, data: object, problem: ProblemSpec) -> Self:
        """Load the result of `as_data`. Raise ValueError if it does not fit the problem."""
        match data:
            case {"trees": trees, "share": float() | 0 as share, "searched": int(searched)}:
                return cls(Segmentation.of_data(trees, problem), float(share), searched)
        raise ValueError("Segments need their trees, and the share of episodes that shaped them.")


def search_episodes(
    problem: ProblemSpec,
    datasets: Sequence[Dataset],
    logged: RowsByDataset,
    false_split_rate: float = FALSE_SPLIT_RATE,
) -> EpisodeSegments:
    """Learn segments from a sample of episodes. `false_split_rate` is as for `learn_segments`."""
    used = sorted((dataset for dataset in datasets if dataset.size), key=lambda d: d.name)
    if not used:
        return EpisodeSegments.none(problem)
    limit = sample_size(problem) / len(used)
    shares = [float(min(SEARCHED_SHARE, limit / dataset.sample_size)) for dataset in used]
    samples = [_sample(problem, logged[d.name], s) for d, s in zip(used, shares, strict=True)]
    rows = RowBatch.join([rows for rows, _ in samples]).with_only(problem.features_in_use)
    future = np.concatenate([future for _, future in samples], axis=1)
    owners = np.repeat(np.arange(len(used)), [len(rows) for rows, _ in samples])
    at_label = group_sums(rows.observations, rows.weights, len(problem.observations))
    labels = labels_to_search(problem, at_label, MIN_ROWS_TO_SEARCH * SEARCHED_SHARE)
    if not labels:
        return EpisodeSegments.none(problem)
    confounded, level = [dataset.confounded for dataset in used], false_split_rate / len(labels)
    trees: list[Split | None] = [None] * len(problem.observations)
    for label in labels:
        members = rows.observations == label
        own = FutureRewards(*future[:, members])
        trees[label] = grow(problem.reward, rows[members], owners[members], confounded, level, own)
    return EpisodeSegments(Segmentation(tuple(trees)), max(shares), round(rows.weights.sum()))


def _sample(
    problem: ProblemSpec, batches: Iterable[RowBatch], share: float
) -> tuple[RowBatch, Floats]:
    """Return the steps of the episodes whose id hashes below `share`, and their `FutureRewards`.

    They are sorted by hash and step, so that the order of the uploads does not matter.
    """
    parts, columns = [], []
    for batch in batches:
        draws = episode_draws(batch)
        positions = np.full(len(batch), np.nan) if batch.steps is None else batch.steps
        taken = (draws < share) & (positions < problem.horizon)
        rewards = problem.reward.position(batch.rewards[taken])
        future = _future_rewards(rewards, batch.continues[taken])
        parts.append(batch[taken])
        columns.append([draws[taken], positions[taken], future])
    draws, positions, future = np.concatenate(columns, axis=1)
    order, step = np.lexsort((positions, draws)), positions.astype(np.int64)
    rows = RowBatch.join(parts)
    # Subtract each step's mean, because early steps have more future reward whatever their
    # features.
    future -= (np.bincount(step, future) / np.maximum(np.bincount(step), 1))[step]
    # An episode's steps share their later rewards, so together they get the weight of one row.
    _, episode, length = np.unique(draws, return_inverse=True, return_counts=True)
    weights = rows.weights / length[episode] * (step < problem.horizon - 1)
    return rows[order], np.array([future, weights])[:, order]


def _future_rewards(rewards: Floats, continues: Flags) -> Floats:
    """Sum the known rewards of each row's later steps."""
    so_far, ends = np.cumsum(np.nan_to_num(rewards)), np.flatnonzero(~continues)
    return so_far[ends[np.searchsorted(ends, np.arange(len(rewards)))]] - so_far
