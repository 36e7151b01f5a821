"""The tabular learner: a posterior for each pair, and the policies that are drawn from it."""

import copy
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from ctpsrl.domain import limits
from ctpsrl.domain.problem import ProblemSpec, Reward, Shape
from ctpsrl.inference.bounds import Dataset, Evidence, weigh_evidence
from ctpsrl.inference.counts import END, Counts, Table, tables_of
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.inference.upper_bounds import UpperBounds
from ctpsrl.jit import Flags, Floats, Integers
from ctpsrl.learners import random_streams
from ctpsrl.learners.base import (
    Assessment,
    Case,
    Learner,
    LiveCounts,
    Policy,
    Ranking,
    Release,
    Step,
)
from ctpsrl.learners.tabular import cost, planner
from ctpsrl.learners.tabular.masks import Mask, Masks
from ctpsrl.learners.tabular.options import LearnerOptions
from ctpsrl.learners.tabular.planner import Rankings
from ctpsrl.learners.tabular.posterior.from_logs import posterior_from_logs
from ctpsrl.learners.tabular.posterior.table import TablePosterior
from ctpsrl.learners.tabular.prior import doubt

_MIN_DEFAULT_DRAWS, _MAX_DEFAULT_DRAWS = 3, 200


class Draw(NamedTuple):
    """A drawn policy. `ranking` is (horizon, observations, actions), with the best action first."""

    ranking: Rankings
    doubted: bool


class TabularLearner(Learner[None]):
    """Posterior sampling with a separate Dirichlet posterior for each pair.

    Draws depend only on the total counts and the released pairs, and not on the order of updates.
    """

    shares_draws = True

    def __init__(
        self, evidence: Evidence, options: LearnerOptions, released: Iterable[Release] = ()
    ) -> None:
        self._shape = shape = evidence.shape
        self._sign = shape.sign
        self._values = np.array(shape.reward.values, np.float64)
        self._is_served = True
        self._doubt = float(options.doubt) if options.guard else 0.0
        self._doubt_adapts = options.adaptive_doubt
        if options.adaptive_doubt and not any(len(each.counts) for each in evidence.datasets):
            self._doubt = 0.0
        self._doubts_locally = options.parts.doubts_locally
        evidence = evidence.as_plain()
        self._tables = {
            table: TablePosterior(posterior_from_logs(evidence, table, options))
            for table in tables_of(shape)
        }
        self._rewards = self._tables[Table.REWARDS]
        self._masks = Masks(shape.available)
        self._release(frozenset(released))

    def configure(self, problem: ProblemSpec, retired: frozenset[int]) -> None:
        self._masks.retire(retired)

    def update(self, counts: LiveCounts) -> None:
        if counts.totals is not None and counts.totals.size:
            self.set_live(counts.totals)
        if counts.added is not None:
            self.add_live(counts.added)
        self.add_steps(counts.steps)
        for observation, masks in counts.masks.items():
            if any(allowed is not None for allowed, _ in masks):
                self._masks.replace(observation, [Mask(*each) for each in masks])

    def set_live(self, counts: Counts) -> None:
        """Replace the live totals of these cells."""
        for posterior in self._tables.values():
            posterior.update(counts, adds=False)

    def add_live(self, counts: Counts) -> None:
        for posterior in self._tables.values():
            posterior.update(counts, adds=True)

    def add_steps(self, steps: Sequence[Step]) -> None:
        if steps:
            columns = np.array(steps, np.float64)
            for posterior in self._tables.values():
                posterior.add_steps(self._values, self._shape.reward.is_range, columns)

    def refuted(self) -> frozenset[Release]:
        return frozenset(
            Release(table, *divmod(index, self._shape.actions))
            for table, posterior in self._tables.items()
            for index in posterior.refuted()
        )

    def apply_guard(self) -> frozenset[Release]:
        for posterior in self._tables.values():
            if posterior.may_be_refuted:
                self._release(refuted := self.refuted())
                return refuted
        return frozenset()

    def _release(self, releases: frozenset[Release]) -> None:
        self.released |= releases
        for table, posterior in self._tables.items():
            posterior.release([o * self._shape.actions + a for t, o, a in releases if t == table])

    def rank(
        self, cases: Sequence[Case], seed: int, first: int, bounds_version: int
    ) -> Sequence[Ranking | Policy]:
        if self._shape.horizon > 1:
            generators = (np.random.default_rng([seed, first + k]) for k in range(len(cases)))
            return [self.draw_policy(each, bounds_version) for each in generators]
        drawn = self.rank_observations([case.observation for case in cases], seed, first)
        return [
            Ranking(actions, "doubt" if is_doubted else "posterior", bounds_version)
            for actions, is_doubted in zip(*drawn, strict=True)
        ]

    def draw_policy(self, generator: np.random.Generator, bounds_version: int) -> Policy:
        ranking, is_doubted = self.draw(generator)
        return Policy(ranking, "doubt" if is_doubted else "posterior", bounds_version)

    def assess(
        self, cases: Sequence[Case], step: int, draws: int | None, seconds: float
    ) -> Assessment:
        cost = 2 * self.draw_cost(len(cases))
        affordable = max(int(seconds / max(cost, 1e-9)), _MIN_DEFAULT_DRAWS)
        draws = draws or min(_MAX_DEFAULT_DRAWS, affordable)
        if self._shape.horizon == 1 or draws > _MIN_DEFAULT_DRAWS:
            remedy = "Ask for fewer `draws` or, at horizon 1, fewer observations."
            limits.require_affordable(f"Making {draws:,} draws", draws * cost, remedy)
        plain, served = self._draw_twice(cases, step, draws)
        values = np.stack([plain.mean(axis=0), *np.quantile(plain, [0.05, 0.95], axis=0)])
        return Assessment(self._sign * served, values)

    def _draw_twice(self, cases: Sequence[Case], step: int, draws: int) -> tuple[Floats, Floats]:
        """Draw Q (draws, cases, actions) from the plain posterior, and as it would be served."""
        observations = np.array([case.observation for case in cases], np.int64)

        def draw_from(source: TabularLearner) -> Floats:
            generator = np.random.default_rng(0)
            return np.stack(
                [source.draw_values(step, observations, generator) for _ in range(draws)]
            )

        with ThreadPoolExecutor(2) as pool:
            plain, served = pool.map(draw_from, (self.posterior(), self))
        return plain, served

    def draw(self, generator: np.random.Generator) -> Draw:
        """Draw a policy for a whole episode."""
        shape = self._shape
        if shape.horizon == 1:
            # Episodes share this policy, so it ignores the logs at all observations or at none.
            is_doubted = doubt.draw_is_doubted(generator, self._doubt_probabilities().sum())
            everywhere, seed = np.arange(shape.observations), random_streams.draw_seed(generator)
            rankings = self._plan_single_steps(everywhere, float(is_doubted), seed, 0)[0]
            return Draw(rankings[None], is_doubted)
        doubted = self._draw_doubted(generator)
        return Draw(self._plan_episode(doubted, shape.horizon, generator)[0], bool(doubted.any()))

    def rank_observations(
        self, observations: Sequence[int], seed: int, first: int
    ) -> tuple[list[list[int]], list[bool]]:
        """At horizon 1, return each observation's ranking, and whether it ignored the logs."""
        rankings, doubted, _ = self._plan_single_steps(
            observations, self._doubt_share(), seed, first
        )
        return rankings.tolist(), doubted.tolist()

    def draw_values(
        self, step: int, observations: Integers, generator: np.random.Generator
    ) -> Floats:
        """Draw Q (observations, actions) at `step`, in the reward's own units and sign."""
        if self._shape.horizon == 1:
            seed = random_streams.draw_seed(generator)
            return self._plan_single_steps(observations, self._doubt_share(), seed, 0)[2]
        doubted = self._draw_doubted(generator)
        return self._plan_episode(doubted, self._shape.horizon - step, generator)[1][observations]

    def draw_cost(self, cases: int) -> float:
        tables = [posterior.handle.value for posterior in self._tables.values()]
        return cost.draw_seconds(self._shape, tables, cases)

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def posterior(self) -> Self:
        """Return a view that draws from the plain posterior, with no sharpening and no doubt."""
        plain = copy.copy(self)
        plain._is_served, plain._doubt = False, 0.0
        return plain

    def _doubt_share(self) -> float:
        # A released pair shows that the environment has changed, so the doubt no longer fades.
        if not self._doubt_adapts or self.released:
            return self._doubt
        confirmed = 0
        for posterior in self._tables.values():
            confirmed += posterior.handle.value.confirmation.item()
        return doubt.faded_share(self._doubt, confirmed)

    def _doubt_probabilities(self) -> Floats:
        rewards, others = self._rewards, self._tables.get(Table.TRANSITIONS, self._rewards)
        return doubt.probabilities(
            self._doubt_share(), self._doubt_adapts, rewards.handle, others.handle
        )

    def _draw_doubted(self, generator: np.random.Generator) -> Flags:
        probabilities = self._doubt_probabilities()
        return doubt.draw_doubted_observations(generator, probabilities, self._doubts_locally)

    def _plan_single_steps(
        self, observations: Sequence[int] | Integers, doubt_share: float, seed: int, first: int
    ) -> tuple[Rankings, Flags, Floats]:
        size = len(observations), self._shape.actions
        rankings, doubted, q = np.empty(size, np.uint16), np.empty(size[0], bool), np.zeros(size)
        planner.plan_single_steps(
            random_streams.this_thread.streams,
            seed,
            first,
            self._rewards.handle,
            self._values,
            self._sign,
            self._is_served,
            doubt_share,
            self._doubt_adapts,
            np.array(observations, np.int64),
            rankings,
            doubted,
            q,
        )
        return rankings, doubted, q

    def _plan_episode(
        self, doubted: Flags, steps: int, generator: np.random.Generator
    ) -> tuple[Rankings, Floats]:
        return planner.plan_episode(
            generator,
            self._rewards.handle,
            self._tables[Table.TRANSITIONS].handle,
            self._values,
            self._sign,
            self._is_served,
            doubted,
            self._masks.arrays(),
            steps,
        )


def warm_up() -> None:
    """Compile the learner, or load it from the cache, so that no request has to wait."""
    generator, reward = np.random.default_rng(0), Reward((0.0, 1.0), is_range=True)
    counts = count_steps(reward, 0, 0, 1.0)
    trial = Dataset("", counts, confounded=False)
    UpperBounds(csr_array((1, 1)), np.ones(1)).loss(np.ones(1), np.ones(1))
    for horizon in (1, 2):
        learner = TabularLearner(
            weigh_evidence(Shape(1, 1, horizon, reward), [trial], 0), LearnerOptions()
        )
        learner.set_live(counts)
        learner.add_steps([(0, 0, 1.0, END)])
        learner.draw(generator)
