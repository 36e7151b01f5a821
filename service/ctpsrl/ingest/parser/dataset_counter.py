"""Accumulate the counts of a log, one batch of rows at a time."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.counts import END, NO_TRANSITION, UNKNOWN, Counts
from ctpsrl.inference.step_counter import StepCounter
from ctpsrl.ingest.parser.rewards import highs_in
from ctpsrl.ingest.parser.rows import Rows


class DatasetCounter:
    """The counts of one dataset's rows, without those that are too recent.

    `totals` holds the figures that warnings report. Its "rows" are all the decisions.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._counter = StepCounter(shape.reward)
        self.totals = Counter[str]()

    def add(self, rows: Rows) -> None:
        self.totals["rows"] += rows.decisions()
        if rows.has("too_recent"):
            self._note("too_recent", rows, rows.too_recent)
            if not len(rows := rows[np.flatnonzero(~rows.too_recent)]):
                return
        declared, pair = self._shape.reward, (rows.observation, rows.action)
        following = self._following(rows) if self._shape.horizon > 1 else NO_TRANSITION
        rewards, weights = rows.reward, rows.count
        propensity = rows.propensity if rows.has("propensity") else None
        if rows.has("reward_sum"):
            summed = ~np.isnan(rows.reward_sum)
            highs = np.clip(highs_in(rows.reward_sum, rows.count, declared), 0, rows.count)
            highs = np.where(summed, highs if declared.is_range else np.rint(highs), 0.0)
            self._counter.add(*pair, declared.high, highs, following, propensity)
            rewards, weights = np.where(summed, declared.low, rewards), weights - highs
            self._note("summed", rows, summed)
        self._counter.add(*pair, rewards, weights, following, propensity)
        self._note("unknown_rewards", rows, np.isnan(rewards))
        self._note("ends", rows, rows.terminated | rows.truncated)
        self._note("past_horizon", rows, rows.episode_position >= self._shape.horizon)

    def _following(self, rows: Rows) -> NDArray[np.int16]:
        following = np.where(rows.next_observation < 0, UNKNOWN, rows.next_observation)
        following[rows.terminated] = END
        # A missing position is NaN and compares false, so such a row counts for transitions too.
        following[rows.episode_position >= self._shape.horizon - 1] = NO_TRANSITION
        self._note("unknown_transitions", rows, following == UNKNOWN)
        return following

    def _note(self, what: str, rows: Rows, chosen: NDArray[np.bool_]) -> None:
        self.totals[what] += rows.decisions(chosen)

    def counts(self) -> Counts:
        return self._counter.counts()
