"""The counts of a log, summed a batch of lines at a time."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.counts import END, NO_TRANSITION, UNKNOWN, Counts, StepCounter
from ctpsrl.ingest.parser.rewards import highs_in
from ctpsrl.ingest.parser.rows import Rows


class Tally:
    """The counts of one dataset's lines. `totals` holds what the warnings report."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._counter = StepCounter(shape.reward)
        self.totals = Counter[str]()

    def add(self, lines: Rows) -> None:
        declared, pair = self._shape.reward, (lines.observation, lines.action)
        following = self._following(lines) if self._shape.horizon > 1 else NO_TRANSITION
        rewards, weights = lines.reward, lines.count
        propensity = lines.propensity if lines.has("propensity") else None
        if lines.has("reward_sum"):
            summed = ~np.isnan(lines.reward_sum)
            highs = np.clip(highs_in(lines.reward_sum, lines.count, declared), 0, lines.count)
            highs = np.where(summed, highs if declared.is_range else np.rint(highs), 0.0)
            self._counter.add(*pair, declared.high, highs, following, propensity)
            rewards, weights = np.where(summed, declared.low, rewards), weights - highs
            self._note("summed", lines, summed)
        self._counter.add(*pair, rewards, weights, following, propensity)
        self.totals["rows"] += lines.decisions()
        self._note("unknown_rewards", lines, np.isnan(rewards))
        self._note("ends", lines, lines.terminated | lines.truncated)
        self._note("past_horizon", lines, lines.episode_position >= self._shape.horizon)

    def _following(self, lines: Rows) -> NDArray[np.int16]:
        following = np.where(lines.next_observation < 0, UNKNOWN, lines.next_observation)
        following[lines.terminated] = END
        # NaN, a line with no position, compares false and so informs both tables.
        following[lines.episode_position >= self._shape.horizon - 1] = NO_TRANSITION
        self._note("unknown_transitions", lines, following == UNKNOWN)
        return following

    def _note(self, what: str, lines: Rows, chosen: NDArray[np.bool_]) -> None:
        self.totals[what] += lines.decisions(chosen)

    def counts(self) -> Counts:
        return self._counter.counts()
