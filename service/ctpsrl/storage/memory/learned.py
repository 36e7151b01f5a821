"""One agent's experience in memory: its totals, and a log of the latest changes.

Summing counts takes longer than a decision. So outcomes are only appended to the log, from which a
cache reads them as they are, and the log is added to the totals from time to time.
"""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from ctpsrl.agent.count_updates import CountDelta
from ctpsrl.agent.masks import MaskCounts
from ctpsrl.agent.outcomes import counts_of
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import CELL, Counts, total
from ctpsrl.inference.reward_range import not_below_zero, rescaled
from ctpsrl.learners.base import Release
from ctpsrl.learners.change_detection import ChangeDetectors
from ctpsrl.storage.records import Experience

_LONGEST_LOG = 10_000


class Learned:
    """An agent's totals, and its log of the changes that have not been summed yet.

    The totals are scaled to the problem's first reward range, and the log to its current one.
    """

    def __init__(self, problem: ProblemSpec) -> None:
        self.problem = problem
        self.detectors = ChangeDetectors(problem.shape).configure(problem)
        self.masks: MaskCounts = {}
        self.releases: dict[int, set[Release]] = {}
        self._totals: Counts = np.empty(0, CELL)
        self._summed_up_to = 0
        self._log: list[Experience] = []
        self._revisions: list[int] = []

    def since(self, problem: ProblemSpec, revision: int) -> Sequence[Experience]:
        """Return the log after `revision` if it reaches back that far, and else the totals."""
        if revision and revision >= self._summed_up_to:
            return self._log[bisect_right(self._revisions, revision) :]
        totals, masks = self.counts(problem), list(self.masks.values())
        return [Experience(self.detectors.by_key, (), None, totals, masks, self.releases)]

    def counts(self, problem: ProblemSpec) -> Counts:
        """Return all the counts, in the units of the problem's present reward range."""
        return not_below_zero(rescaled(self._summed(), problem.stored_reward, problem.reward))

    def append(self, revision: int, change: Experience) -> None:
        self._log.append(change)
        self._revisions.append(revision)
        if len(self._log) > _LONGEST_LOG or len(change.steps) > _LONGEST_LOG:
            self.sum_log(revision)

    def sum_log(self, revision: int) -> None:
        """Move the log into the totals, which every cache older than `revision` must then read."""
        self._totals, self._summed_up_to = self._summed(), revision
        self._log, self._revisions = [], []

    def reduce(self, revision: int, delta: CountDelta) -> None:
        """Age and clear the totals as `delta` says. Cleared cells stay, so that caches see them."""
        self.sum_log(revision)
        totals = self._totals
        totals["weight"] *= delta.ageing
        for observation, action in delta.forgotten:
            totals["weight"][
                (totals["observation"] == observation) & (totals["action"] == action)
            ] = 0

    def _summed(self) -> Counts:
        problem = self.problem
        parts = [change.added for change in self._log if change.added is not None]
        if steps := [step for change in self._log for step in change.steps]:
            parts.append(counts_of(problem, steps))
        logged = rescaled(total(parts), problem.reward, problem.stored_reward)
        return total([self._totals, logged], keeps_zeros=True)
