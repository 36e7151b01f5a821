"""Start an agent's first model above horizon 1 from what it had learned as counts."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import orjson

from ctpsrl.agent.feature_model import FittedModel
from ctpsrl.agent.model_from_counts import model_from_counts
from ctpsrl.agent.segmented_problem import SegmentedProblem
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import CELL
from ctpsrl.inference.reward_range import not_below_zero, rescaled
from ctpsrl.inference.segments.episodes import EpisodeSegments
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import AgentRow

COUNTS_BY_SEGMENT = "counts_by_segment"
"""The part of a model in which migration 0016 leaves an agent's counts, until its first fit."""


def fit_to_earlier_counts(
    tx: Transaction, row: AgentRow, problem: ProblemSpec, stored: Mapping[str, bytes]
) -> Callable[[], FittedModel] | None:
    """Return a fit to run after `tx`, if an agent without a model has only counts of outcomes."""
    if row.model.version or problem.horizon == 1:
        return None
    first = tx.models.first_outcome(row.id)
    if first == 1 or not row.learned:
        return None
    if COUNTS_BY_SEGMENT in stored:
        data = orjson.loads(stored[COUNTS_BY_SEGMENT])
        segments = EpisodeSegments.of_data(data["segments"], problem)
        cells = np.array([*map(tuple, data["cells"])], CELL)
        counts = not_below_zero(rescaled(cells, problem.stored_reward, problem.reward))
    else:
        [experience] = tx.experience.since(row, problem, 0)
        assert experience.totals is not None
        segments, counts = EpisodeSegments.none(problem), experience.totals
    segmented = SegmentedProblem.of(problem, segments)
    return partial(model_from_counts, segmented, counts, (), row, first, row.settings)
