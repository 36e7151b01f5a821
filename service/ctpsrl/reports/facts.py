"""The arrays that a report and its charts are made from."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference import values
from ctpsrl.inference.bounds import Evidence
from ctpsrl.inference.counts import Table
from ctpsrl.inference.episodes.markov import Violation
from ctpsrl.inference.episodes.placing import PlacedEpisodes
from ctpsrl.inference.estimators.episodes.values import EpisodeValues
from ctpsrl.inference.values import Interval
from ctpsrl.jit import Flags, Floats
from ctpsrl_client.display.naming import Naming

# A shortfall below this share of the reward's range is rounding error.
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True)
class Facts:
    """The bounds at one step, as arrays by observation and, where relevant, by action.

    All rewards and values are net of costs.

    `noun` is the word that sentences use for an observation, such as "segment". If the `episodes`
    do not support the Markov assumption, values come from them and not from single steps.
    """

    problem: ProblemSpec
    evidence: Evidence
    step: int
    noun: str = "observation"
    naming: Naming = field(default_factory=Naming)
    episodes: PlacedEpisodes | None = None

    @property
    def violation(self) -> Violation | None:
        return self.episodes.check.violation if self.episodes else None

    @cached_property
    def whole_episodes(self) -> EpisodeValues | None:
        if not self.episodes or self.episodes.check.trusts_values:
            return None
        return EpisodeValues(self.episodes, self.evidence, self.step)

    @cached_property
    def by_dataset(self) -> dict[str, "Facts"]:
        """The facts from each dataset alone, by its name."""
        evidence = self.evidence
        if len(evidence.datasets) == 1:
            return {evidence.datasets[0].name: self}
        alone = (((d,), evidence.bounds_from(d)) for d in evidence.datasets)
        own = (replace(evidence, datasets=one, bounds=bounds) for one, bounds in alone)
        return {each.datasets[0].name: replace(self, evidence=each) for each in own}

    @cached_property
    def values(self) -> Interval:
        if self.whole_episodes:
            return self.whole_episodes.of_actions()
        evidence = (
            self.episodes.allowing_for_units(self.evidence) if self.episodes else self.evidence
        )
        return values.action_values(evidence, self.step)

    @cached_property
    def rewards(self) -> Interval:
        return values.net_rewards(self.evidence)

    def transitions(self, observation: int) -> Interval:
        """Bound the probability of each next observation, by action. The episode's end is last."""
        actions, bounds = self.evidence.shape.actions, self.evidence.bounds[Table.TRANSITIONS]
        pairs = np.arange(observation * actions, (observation + 1) * actions)
        return Interval(bounds.lower[pairs].toarray(), bounds.upper(pairs))

    @cached_property
    def gains(self) -> Interval:
        """The values for ranking: higher is better, and an unavailable action has -inf."""
        return self.values.as_gains(self.problem.shape.sign).among(self.available)

    @property
    def available(self) -> Flags:
        return self.problem.shape.available

    @cached_property
    def assured(self) -> Floats:
        """The worst-case value of the safe action at each observation."""
        return np.asarray(self.problem.shape.sign * self.gains.lower.max(axis=1) + 0.0)

    @cached_property
    def shortfall(self) -> Floats:
        """How much worse `assured` is than `earned`, by dataset and observation."""
        return self.problem.shape.sign * (self.earned - self.assured)

    @cached_property
    def ruled_out(self) -> Flags:
        return values.ruled_out(self.gains) & self.available

    @cached_property
    def decided(self) -> Flags:
        return np.asarray((self.available & ~self.ruled_out).sum(axis=1) == 1)

    @cached_property
    def safe(self) -> NDArray[np.intp]:
        if not self.whole_episodes:
            return values.safest_first(self.gains)[:, 0]
        # Where no episode gives the values, the single step's reward still breaks the tie.
        lower, upper = self.gains
        at_once = self.rewards.as_gains(self.problem.shape.sign).lower
        return np.lexsort((-at_once, -upper, -lower))[:, 0]

    @cached_property
    def conflict(self) -> Flags:
        tables = [bounds.conflict for bounds in self.evidence.bounds.values()]
        return np.asarray(np.any(tables, axis=0)).reshape(self.available.shape)

    @cached_property
    def rows(self) -> Floats:
        """The number of logged rows in all datasets together."""
        each = (dataset.rows(self.problem.shape) for dataset in self.evidence.datasets)
        return sum(each, np.zeros(self.available.shape))

    @cached_property
    def visits(self) -> Floats:
        """The number of logged rows, by dataset and observation."""
        each = [dataset.rows(self.problem.shape).sum(axis=1) for dataset in self.evidence.datasets]
        return np.array(each).reshape(-1, len(self.available))

    @cached_property
    def earned(self) -> Floats:
        """What each dataset's own policy earned from each observation, or NaN if unknown."""
        if self.whole_episodes:
            return self.whole_episodes.logged()
        shape = self.problem.shape
        each = [values.logged_values(shape, d, self.step) for d in self.evidence.datasets]
        return np.array(each).reshape(self.visits.shape)

    @cached_property
    def safe_below_logged(self) -> Flags:
        tolerance = _NEGLIGIBLE * (self.problem.reward.high - self.problem.reward.low)
        return np.asarray((self.shortfall > tolerance).any(axis=0))
