"""One agent's posterior, and the policies drawn from it."""

import copy
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.bounds import Dataset, Evidence, weigh_evidence
from ctpsrl.inference.counts import END, Counts, Table, tables_of
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.inference.upper_bounds import UpperBounds
from ctpsrl.jit import Flags, Floats, Integers
from ctpsrl.learners import random_streams
from ctpsrl.learners.tabular import cost, planner
from ctpsrl.learners.tabular.masks import Mask, Masks
from ctpsrl.learners.tabular.options import LearnerOptions
from ctpsrl.learners.tabular.planner import Rankings
from ctpsrl.learners.tabular.posterior.from_logs import posterior_from_logs
from ctpsrl.learners.tabular.posterior.table import TablePosterior
from ctpsrl.learners.tabular.prior import doubt
from ctpsrl.pacing import checkpoint


class Release(NamedTuple):
    """A pair that, in one table, no longer uses the logs."""

    table: Table
    observation: int
    action: int


class Draw(NamedTuple):
    """`ranking` is (horizon, observations, actions), best first."""

    ranking: Rankings
    doubted: bool


class TabularLearner:
    """Draws depend on the totals of the live counts and on the pairs released, never on the order
    in which counts came. It is not for two threads at once."""

    def __init__(
        self, evidence: Evidence, method: LearnerOptions, released: Iterable[Release] = ()
    ) -> None:
        self._shape = shape = evidence.shape
        self._sign = shape.sign
        self._values = np.array(shape.reward.values, np.float64)
        self._is_served = True
        self._doubt = float(method.doubt) if method.guard else 0.0
        self._doubt_adapts = method.adaptive_doubt
        if method.adaptive_doubt and not any(len(each.counts) for each in evidence.datasets):
            self._doubt = 0.0
        self._doubts_locally = method.parts.doubts_locally
        evidence = evidence.as_plain()
        self._tables = {
            table: TablePosterior(posterior_from_logs(evidence, table, method))
            for table in tables_of(shape)
        }
        self._rewards = self._tables[Table.REWARDS]
        self._masks = Masks(shape.available)
        self.released: frozenset[Release] = frozenset()
        self._release(frozenset(released))

    def set_live(self, counts: Counts) -> None:
        """Replaces the totals of these cells."""
        for posterior in self._tables.values():
            posterior.update(counts, adds=False)

    def add_live(self, counts: Counts) -> None:
        for posterior in self._tables.values():
            posterior.update(counts, adds=True)

    def add_steps(self, steps: Sequence[tuple[int, int, float, int]]) -> None:
        """Each is (observation, action, reward, following), as `step_cells` takes them."""
        if steps:
            columns = np.array(steps, np.float64)
            for posterior in self._tables.values():
                posterior.add_steps(self._values, self._shape.reward.is_range, columns)

    def set_masks(self, observation: int, masks: Sequence[Mask]) -> None:
        self._masks.replace(observation, masks)

    def retire(self, actions: Collection[int]) -> None:
        """Plans no longer count on them."""
        self._masks.retire(actions)

    def refuted(self) -> frozenset[Release]:
        """The pairs that `apply_guard` would release now."""
        return frozenset(
            Release(table, *divmod(index, self._shape.actions))
            for table, posterior in self._tables.items()
            for index in posterior.refuted()
        )

    def apply_guard(self) -> frozenset[Release]:
        """Releases the pairs whose live outcomes refute their bounds, and returns them."""
        for posterior in self._tables.values():
            if posterior.may_be_refuted:
                self._release(refuted := self.refuted())
                return refuted
        return frozenset()

    def _release(self, releases: frozenset[Release]) -> None:
        self.released |= releases
        for table, posterior in self._tables.items():
            posterior.release([o * self._shape.actions + a for t, o, a in releases if t == table])

    def draw(self, generator: np.random.Generator) -> Draw:
        """A policy for a whole episode."""
        shape = self._shape
        if shape.horizon == 1:
            # One doubt for the whole policy, which episodes share.
            is_doubted = doubt.draw_is_doubted(generator, self._doubt_probabilities().sum())
            everywhere, seed = np.arange(shape.observations), random_streams.draw_seed(generator)
            rankings = self._plan_single_steps(everywhere, float(is_doubted), seed, 0)[0]
            return Draw(rankings[None], is_doubted)
        doubted = self._draw_doubted(generator)
        return Draw(self._plan_episode(doubted, shape.horizon, generator)[0], bool(doubted.any()))

    def rank(
        self, observations: Sequence[int], seed: int, first: int
    ) -> tuple[list[list[int]], list[bool]]:
        """At horizon 1: each observation's actions, best first, and whether its draw doubted.

        Item k has a random stream of its own, which depends only on (seed, first + k).
        """
        rankings, doubted, _ = self._plan_single_steps(
            observations, self._doubt_share(), seed, first
        )
        return rankings.tolist(), doubted.tolist()

    def draw_values(
        self, step: int, observations: Integers, generator: np.random.Generator
    ) -> Floats:
        """(n, actions) drawn Q at `step`, in the rewards' own sign."""
        if self._shape.horizon == 1:
            seed = random_streams.draw_seed(generator)
            return self._plan_single_steps(observations, self._doubt_share(), seed, 0)[2]
        doubted = self._draw_doubted(generator)
        return self._plan_episode(doubted, self._shape.horizon - step, generator)[1][observations]

    def draw_cost(self, observations: int) -> float:
        """Seconds for a draw that covers so many observations, reckoned from sizes."""
        tables = [posterior.handle.value for posterior in self._tables.values()]
        return cost.draw_seconds(self._shape, tables, observations)

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def posterior(self) -> Self:
        """A view of the same counts whose draws are never sharpened and never doubt."""
        plain = copy.copy(self)
        plain._is_served, plain._doubt = False, 0.0
        return plain

    def _doubt_share(self) -> float:
        """A release shows that the world has changed, and then nothing counts as confirmed."""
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
        checkpoint()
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
        checkpoint()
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
    """Compiles everything, or loads it from the cache, so that no request waits for that."""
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
