"""Logged episodes, held against the problem's `returns`."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.problem import REWARD_TOLERANCE, Shape
from ctpsrl.ingest.parser.rows import Rows
from ctpsrl.ingest.validation_errors import counted, shown


class ReturnCheck:
    """An episode is contradicted only if no unknown reward, missing step or unlogged end could
    bring it within the limits. It takes each episode's lines together, as the linker gives them."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        # Of the episode that the last batch left open: its known rewards' sum, and their number.
        self._open = np.zeros(2)
        self._episodes, self._example = 0, ""

    def add(self, lines: Rows) -> None:
        shape = self._shape
        if shape.returns is None or not len(lines):
            return
        # At horizon 1 each line is a whole episode, whatever its id.
        is_whole = shape.horizon == 1
        is_last = lines.is_last | is_whole
        is_late = (lines.episode_position >= shape.horizon) & (not is_whole)
        known = ~np.isnan(lines.reward) & ~is_late & ~lines.unlabelled
        episode: NDArray[np.intp] = np.cumsum(is_last) - is_last
        weights = np.where(known, lines.reward, 0), known
        sums = np.array([np.bincount(episode, each) for each in weights], np.float64)
        sums[:, 0] += self._open
        self._open = np.zeros(2) if is_last[-1] else sums[:, -1]
        last = np.flatnonzero(is_last)
        earned, steps = sums[:, : len(last)]
        length = np.where(lines.terminated[last], lines.episode_position[last] + 1, shape.horizon)
        unknown = np.fmin(length, shape.horizon) - steps
        least = earned + unknown * min(shape.reward.low, 0)
        most = earned + unknown * max(shape.reward.high, 0)
        slack = REWARD_TOLERANCE * shape.horizon + 1e-12 * np.abs(earned)
        outside = (least > shape.returns[1] + slack) | (most < shape.returns[0] - slack)
        outside &= steps > 0
        if outside.any() and not self._example:
            first = int(outside.argmax())
            name = lines.episode[last[first]].as_py()
            self._example = f"{shown(name) if name else 'one'}, with {earned[first]:.15g}"
        self._episodes += int(lines.count[last][outside].sum())

    def warnings(self) -> Iterator[str]:
        if self._episodes and (returns := self._shape.returns):
            yield (
                f"The problem says that an episode returns between {returns[0]:.15g} and "
                f"{returns[1]:.15g}. That is not so for {counted(self._episodes, 'episode')} of "
                f"this log, such as {self._example}. The report relies on it, and may be wrong: "
                "correct the log, or declare wider `returns=MIN..MAX`."
            )
