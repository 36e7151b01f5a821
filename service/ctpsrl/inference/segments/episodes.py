"""Segments above horizon 1, where they stand in for the observations.

One step's features are the outcome of the step before, so the search takes whole episodes. It takes
them by their ids alone. So they are known again in any later upload, and never enter the bounds.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import UNKNOWN, Table, lines_per_pair
from ctpsrl.inference.segments.partition import FEWEST_LINES, labels_to_search, sample_size
from ctpsrl.inference.segments.rows import Batch, Flags, Floats, join
from ctpsrl.inference.segments.sample import SEARCHED_SHARE
from ctpsrl.inference.segments.steps import SegmentedCounts, Steps, count_by_segment
from ctpsrl.inference.segments.tree_search import FALSE_SPLITS, Later, grow
from ctpsrl.inference.segments.trees import Segmentation, Split


@dataclass(frozen=True)
class EpisodeSegments:
    """`trees` came from so many `searched` lines, of episodes whose draw is below `share`."""

    trees: Segmentation
    share: float = 0.0
    searched: int = 0

    @classmethod
    def none(cls, problem: ProblemSpec) -> Self:
        return cls(Segmentation((None,) * len(problem.observations)))

    def covering(self, problem: ProblemSpec) -> Self:
        """A label that was appended since is one more segment, so no segment's index changes."""
        appended = (None,) * (len(problem.observations) - len(self.trees.trees))
        return replace(self, trees=Segmentation((*self.trees.trees, *appended)))

    def count(self, problem: ProblemSpec, logged: Iterable[Steps]) -> SegmentedCounts:
        trees = self.covering(problem).trees
        whole = np.where(trees.divided, UNKNOWN, trees.firsts)
        return count_by_segment(problem.reward, logged, trees.segment_of, whole, self.share)

    def as_data(self) -> dict[str, Any]:
        """As JSON values."""
        return {"trees": self.trees.as_data(), "share": self.share, "searched": self.searched}

    @classmethod
    def of_data(cls, data: object, problem: ProblemSpec) -> Self:
        """Raises ValueError unless `data` is from `as_data`, for the problem as it is or was."""
        match data:
            case {"trees": trees, "share": float() | 0 as share, "searched": int(searched)}:
                return cls(Segmentation.of_data(trees, problem), float(share), searched)
        raise ValueError("Segments need their trees, and the share of episodes that shaped them.")


def search_episodes(
    problem: ProblemSpec,
    datasets: Sequence[Dataset],
    logged: Mapping[str, Iterable[Steps]],
    false_splits: float = FALSE_SPLITS,
) -> EpisodeSegments:
    """`logged` has the steps of each dataset. `false_splits` is as for `learn_segments`."""
    sizes = {d.name: lines_per_pair(problem.shape, d.counts, Table.REWARDS).sum() for d in datasets}
    used = sorted((d for d in datasets if sizes[d.name]), key=lambda dataset: dataset.name)
    if not used:
        return EpisodeSegments.none(problem)
    most = sample_size(problem) / len(used)
    shares = [float(min(SEARCHED_SHARE, most / sizes[dataset.name])) for dataset in used]
    samples = [_sample(problem, logged[d.name], s) for d, s in zip(used, shares, strict=True)]
    lines = join([lines for lines, _ in samples])
    later = np.concatenate([later for _, later in samples], axis=1)
    owners = np.repeat(np.arange(len(used)), [len(lines) for lines, _ in samples])
    at_label = np.bincount(lines.observations, lines.weights, len(problem.observations))
    labels = labels_to_search(problem, at_label.astype(np.float64), FEWEST_LINES * SEARCHED_SHARE)
    if not labels:
        return EpisodeSegments.none(problem)
    confounded, level = [dataset.confounded for dataset in used], false_splits / len(labels)
    trees: list[Split | None] = [None] * len(problem.observations)
    for label in labels:
        here = lines.observations == label
        own = Later(*later[:, here])
        trees[label] = grow(problem.reward, lines[here], owners[here], confounded, level, own)
    return EpisodeSegments(Segmentation(tuple(trees)), max(shares), round(lines.weights.sum()))


def _sample(problem: ProblemSpec, logged: Iterable[Steps], share: float) -> tuple[Batch, Floats]:
    """The steps within the horizon, in an order that the uploads' does not change, and the two rows
    of their `Later`."""
    parts, columns = [], []
    for steps in logged:
        taken = (steps.draws < share) & (steps.positions < problem.horizon)
        rewards = problem.reward.position(steps.lines.rewards[taken])
        parts.append(steps.lines[taken])
        columns.append(
            [steps.draws[taken], steps.positions[taken], _still_to_come(rewards, steps, taken)]
        )
    draws, positions, later = np.concatenate(columns, axis=1)
    lines, order, step = join(parts), np.lexsort((positions, draws)), positions.astype(np.int64)
    # More is to come early in an episode, whatever the features.
    later -= (np.bincount(step, later) / np.maximum(np.bincount(step), 1))[step]
    # An episode's steps share their later rewards, so together they weigh as one line.
    _, episode, length = np.unique(draws, return_inverse=True, return_counts=True)
    weights = lines.weights / length[episode] * (step < problem.horizon - 1)
    return lines[order], np.array([later, weights])[:, order]


def _still_to_come(rewards: Floats, steps: Steps, taken: Flags) -> Floats:
    """The sum of the known rewards of each line's later steps."""
    so_far, ends = np.cumsum(np.nan_to_num(rewards)), np.flatnonzero(~steps.goes_on[taken])
    return so_far[ends[np.searchsorted(ends, np.arange(len(rewards)))]] - so_far
