"""The agent of one simulated launch."""

import numpy as np

from ctpsrl.agent.forecast.serving import cases_to_draw, served_shares, with_tests
from ctpsrl.agent.forecast.situation import Situation
from ctpsrl.agent.forecast.worlds import Outcomes, Simulator
from ctpsrl.jit import Floats


class SimulatedAgent:
    """The true `merits` (cases, actions) never affect its learner, only its rate of tests."""

    def __init__(
        self,
        situation: Situation,
        simulator: Simulator,
        learned: int,
        merits: Floats,
        generator: np.random.Generator,
    ) -> None:
        self._situation, self._simulator, self._generator = situation, simulator, generator
        self._merits, self._unlearned, self.updates = merits, list[Outcomes](), 0
        self._player = simulator.player() if simulator.safe_scores is None else None
        self._shares = self._draw()
        self._learned = learned * simulator.audience.shares[:, None] * self._shares

    def _draw(self) -> Floats:
        agent, audience = self._situation.agent, self._simulator.audience
        if self._player:
            cases = cases_to_draw(audience)
            scores = self._player.scores(cases, int(self._generator.integers(2**63)))
        else:
            assert self._simulator.safe_scores is not None
            cases, scores = np.arange(len(audience.shares)), self._simulator.safe_scores
        return served_shares(audience, cases, scores, agent.settings.min_probability, agent.budget)

    def shares(self, days: float) -> Floats:
        """Return the shares of the actions for the next stretch, including the tests of doubt."""
        situation, simulator = self._situation, self._simulator
        settings, audience = situation.agent.settings, simulator.audience
        if not (self._player and settings.guard and settings.doubt):
            return self._shares
        leading = np.take_along_axis(self._merits, self._shares.argmax(axis=1)[:, None], 1)
        gaps = np.where(audience.offered, np.abs(leading - self._merits), np.inf)
        coming = days * situation.per_day * situation.traffic * audience.shares / 2
        visits = (self._learned.sum(axis=1) + coming)[:, None]
        visits = visits.sum(keepdims=True) if situation.problem.features else visits
        reward = situation.problem.reward
        variance = simulator.noise.variance * (reward.high - reward.low) ** 2
        return with_tests(
            settings, self._shares, gaps, variance, simulator.fixed, self._learned, visits
        )

    def predicted(self, baseline: Floats, merits: Floats) -> Floats:
        """Return the part of each case's mean merit that the lift's covariate explains.

        As in `agent.launch.covariates`, that mixes the model's predictions for the two arms. The
        `baseline` and its `merits` have the column of the baseline policy too.
        """
        if not self._player or (expected := self._player.expected) is None:
            return np.zeros(len(merits))
        traffic, weights = self._situation.traffic, self._simulator.audience.shares
        mix = (1 - traffic) * np.pad(self._shares, ((0, 0), (0, 1))) + traffic * baseline
        covariate = (mix * np.column_stack([expected, expected.mean(axis=1)])).sum(axis=1)
        covariate -= weights @ covariate
        slope = weights * covariate @ (mix * merits).sum(axis=1) / (weights @ covariate**2 + 1e-18)
        return np.asarray(slope * covariate)

    def note(self, outcomes: Outcomes) -> None:
        self._unlearned.append(outcomes)
        self._learned = self._learned + outcomes.counts

    def update(self) -> None:
        if self._player and self._unlearned:
            outcomes, self._unlearned = Outcomes(*np.sum(self._unlearned, axis=0)), []
            if outcomes.counts.any():
                self._player.learn(outcomes)
            self._shares, self.updates = self._draw(), self.updates + 1
