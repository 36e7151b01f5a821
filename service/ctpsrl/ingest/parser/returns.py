"""Check logged episodes against the problem's declared range of returns."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.problem import REWARD_TOLERANCE, Shape
from ctpsrl.ingest.parser.rows import Rows
from ctpsrl.ingest.validation_errors import counted, shown
from ctpsrl_client.messages import Message, give


class ReturnCheck:
    """Count the episodes whose return lies outside the declared range.

    An episode counts only if no unknown reward, missing step or unlogged end could bring it within
    the range. The rows of each episode must be adjacent, as the linker yields them.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        # The sum and the number of the known rewards of the episode that the last batch left open.
        self._open = np.zeros(2)
        self._episodes, self._example = 0, ""

    def add(self, rows: Rows) -> None:
        shape = self._shape
        if shape.returns is None or not len(rows):
            return
        # At horizon 1 each row is a whole episode, whatever its id.
        is_whole = shape.horizon == 1
        is_last = rows.is_last | is_whole
        is_late = (rows.episode_position >= shape.horizon) & (not is_whole)
        known = ~np.isnan(rows.reward) & ~is_late & ~rows.unlabelled
        episode: NDArray[np.intp] = np.cumsum(is_last) - is_last
        weights = np.where(known, rows.reward, 0), known
        sums = np.array([np.bincount(episode, each) for each in weights], np.float64)
        sums[:, 0] += self._open
        self._open = np.zeros(2) if is_last[-1] else sums[:, -1]
        last = np.flatnonzero(is_last)
        earned, steps = sums[:, : len(last)]
        length = np.where(rows.terminated[last], rows.episode_position[last] + 1, shape.horizon)
        unknown = np.fmin(length, shape.horizon) - steps
        least = earned + unknown * min(shape.reward.low, 0)
        most = earned + unknown * max(shape.reward.high, 0)
        slack = REWARD_TOLERANCE * shape.horizon + 1e-12 * np.abs(earned)
        outside = (least > shape.returns[1] + slack) | (most < shape.returns[0] - slack)
        outside &= steps > 0
        if outside.any() and not self._example:
            first = int(outside.argmax())
            name = rows.episode[last[first]].as_py()
            self._example = f"{shown(name) if name else 'one'}, with {earned[first]:.15g}"
        self._episodes += int(rows.count[last][outside].sum())

    def warnings(self) -> Iterator[str]:
        if self._episodes and (returns := self._shape.returns):
            yield Message(
                "The problem limits an episode's return to between {low:.15g} and {high:.15g}, "
                "but that is false for {episodes} of this log, such as {example}. The report "
                "relies on the limit and may be wrong: correct the log, or {fix} with a wider "
                "range.",
                code="returns_out_of_range",
                low=returns[0],
                high=returns[1],
                episodes=counted(self._episodes, "episode"),
                example=self._example,
                fix=give("returns", ...),
            )
