"""The tabular learner: a posterior for each pair, and the policies that are drawn from it."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np

from ctpsrl.domain import limits
from ctpsrl.domain.problem import ProblemSpec, Reward, Shape
from ctpsrl.inference.bounds import Evidence, weigh_evidence
from ctpsrl.inference.counts import END, Counts, Table, tables_of
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.jit import Flags, Floats, Integers
from ctpsrl.learners import random_streams
from ctpsrl.learners.base import (
    Assessment,
    Case,
    Learner,
    LiveCounts,
    Policy,
    Prices,
    Prospects,
    Ranking,
    Release,
    Step,
)
from ctpsrl.learners.change_detection import NO_PICK, ChangeDetectors
from ctpsrl.learners.doubt import Doubt
from ctpsrl.learners.tabular import cost, planner, prospects
from ctpsrl.learners.tabular.masks import Mask, Masks
from ctpsrl.learners.tabular.options import LearnerOptions
from ctpsrl.learners.tabular.planner import DrawnPlan, Rankings
from ctpsrl.learners.tabular.posterior.from_logs import posterior_from_logs
from ctpsrl.learners.tabular.posterior.table import TablePosterior

_MIN_DEFAULT_DRAWS, _MAX_DEFAULT_DRAWS = 3, 200
_MIN_DRAWS_FOR_MEANS, _MAX_DRAWS_FOR_MEANS, _SECONDS_FOR_MEANS = 30, 4000, 2.0


class TabularLearner(Learner[None]):
    """Posterior sampling with a separate Dirichlet posterior for each pair.

    Draws depend only on the total counts and the released pairs, and not on the order of updates.
    """

    shares_draws = True

    def __init__(
        self, evidence: Evidence, options: LearnerOptions, released: Iterable[Release] = ()
    ) -> None:
        self._shape = shape = evidence.shape
        self._sign, self._shifts = shape.sign, shape.net_shifts
        self._values = np.array(shape.reward.values, np.float64)
        self._is_served = True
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
        if effects := counts.design_effects:
            self.set_design_effects({k[:2]: d for k, d in effects.items() if k[2] == NO_PICK})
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

    def set_design_effects(self, effects: Mapping[tuple[int, int], float]) -> None:
        indices = np.array([o * self._shape.actions + a for o, a in effects], np.int64)
        for posterior in self._tables.values():
            posterior.set_design_effects(indices, np.array([*effects.values()], np.float64))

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
        rankings, q = self._plan_single_steps([case.observation for case in cases], seed, first)
        return [
            Ranking(actions, "posterior", bounds_version, None, q[k])
            for k, actions in enumerate(rankings.tolist())
        ]

    def draw_policy(
        self, generator: np.random.Generator, bounds_version: int, cases: Sequence[Case] = ()
    ) -> Policy:
        if self._shape.horizon == 1:
            rankings, q = self._plan_everywhere(generator)
            return Policy(rankings[None], "posterior", bounds_version, values=q)
        if not cases:
            return Policy(self.draw(generator), "posterior", bounds_version)
        plan = self._plan_episode(self._shape.horizon, generator)
        along = self._prospects_along(plan, cases)
        return Policy(plan.rankings, "posterior", bounds_version, prospects=along)

    def surprise(self, case: Case) -> float:
        if not self._rewards.has_outcomes:
            return 0.0
        horizon, own = self._shape.horizon, case.observation
        first, stop = (own, own + 1) if horizon == 1 else (0, self._shape.observations)
        surprise = 0.0
        for each in self._tables.values():
            surprise += prospects.total_surprise(each.handle, first, stop, horizon)
        return surprise

    def prospects(
        self,
        plan: Ranking | Policy,
        case: Case,
        allowed: Flags,
        seed: int,
        number: int,
        prices: Prices = 0.0,
    ) -> Prospects:
        # Few episodes get this far, so repeating their draw costs less than keeping every model.
        if isinstance(plan, Policy):
            if plan.prospects is not None:
                return plan.prospects
            drawn = self._plan_episode(self._shape.horizon, np.random.default_rng([seed, number]))
            return self._prospects_along(drawn, [case])
        sign, served = self._sign, next(a for a in plan.actions if allowed[a])
        if (values := plan.values) is None:
            values = self._plan_single_steps([case.observation], seed, number)[1][0]
        q = sign * values - prices
        merits, costs = sign * self._values, self._shape.action_costs + prices
        pairs = prospects.of_single_step(
            self._rewards.handle, merits, costs, case.observation, q, served, allowed
        )
        return Prospects.of_single_step(case, pairs)

    def _prospects_along(self, plan: DrawnPlan, cases: Sequence[Case]) -> Prospects:
        starts = np.bincount([c.observation for c in cases], minlength=self._shape.observations)
        return prospects.of_episode(
            self._rewards.handle,
            self._tables[Table.TRANSITIONS].handle,
            self._values,
            self._shape.action_costs,
            self._sign,
            plan,
            self._masks.arrays(),
            starts / len(cases),
        )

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

    def mean_values(self, rows: RowBatch) -> Floats:
        """Average draws, since the prior is a mixture whose mean has no closed form."""
        observations, places = np.unique(rows.observations, return_inverse=True)
        affordable = int(_SECONDS_FOR_MEANS / max(self.draw_cost(len(observations)), 1e-9))
        draws = min(max(affordable, _MIN_DRAWS_FOR_MEANS), _MAX_DRAWS_FOR_MEANS)
        plain, means = self.posterior(), np.empty((len(observations), self._shape.actions))
        for k, observation in enumerate(observations.tolist()):
            means[k] = plain._plan_single_steps(np.full(draws, observation), 0, 0)[1].mean(axis=0)
        return means[places]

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

    def draw(self, generator: np.random.Generator) -> Rankings:
        """Draw the rankings (horizon, observations, actions) for a whole episode."""
        shape = self._shape
        if shape.horizon == 1:
            return self._plan_everywhere(generator)[0][None]
        return self._plan_episode(shape.horizon, generator).rankings

    def draw_values(
        self, step: int, observations: Integers, generator: np.random.Generator
    ) -> Floats:
        """Draw the net Q (observations, actions) at `step`, in the reward's own units and sign."""
        if self._shape.horizon == 1:
            seed = random_streams.draw_seed(generator)
            return self._plan_single_steps(observations, seed, 0)[1]
        return self._plan_episode(self._shape.horizon - step, generator).q[observations]

    def draw_cost(self, cases: int) -> float:
        tables = [posterior.handle.value for posterior in self._tables.values()]
        return cost.draw_seconds(self._shape, tables, cases)

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def posterior(self) -> Self:
        """Return a view that draws from the plain posterior, with no sharpening."""
        plain = copy.copy(self)
        plain._is_served = False
        return plain

    def _plan_everywhere(self, generator: np.random.Generator) -> tuple[Rankings, Floats]:
        everywhere, seed = np.arange(self._shape.observations), random_streams.draw_seed(generator)
        return self._plan_single_steps(everywhere, seed, 0)

    def _plan_single_steps(
        self, observations: Sequence[int] | Integers, seed: int, first: int
    ) -> tuple[Rankings, Floats]:
        size = len(observations), self._shape.actions
        rankings, q = np.empty(size, np.uint16), np.zeros(size)
        planner.plan_single_steps(
            random_streams.this_thread.streams,
            seed,
            first,
            self._rewards.handle,
            self._values,
            self._shifts,
            self._sign,
            self._is_served,
            np.array(observations, np.int64),
            rankings,
            q,
        )
        return rankings, q

    def _plan_episode(self, steps: int, generator: np.random.Generator) -> DrawnPlan:
        return planner.plan_episode(
            generator,
            self._rewards.handle,
            self._tables[Table.TRANSITIONS].handle,
            self._values,
            self._shifts,
            self._sign,
            self._is_served,
            self._masks.arrays(),
            steps,
        )


def _tiny_learners() -> Iterator[TabularLearner]:
    for horizon in (1, 2):
        shape = Shape(1, 1, horizon, Reward((0.0, 1.0), is_range=True))
        yield TabularLearner(weigh_evidence(shape, [], 0), LearnerOptions())


def warm_up() -> None:
    """Compile the learner, or load it from the cache, so that no request has to wait.

    The two halves share little code and take about equally long, so two processes can do one each.
    """
    warm_up_draws()
    warm_up_updates()


def warm_up_draws() -> None:
    for learner in _tiny_learners():
        learner.rank([Case(0)], 0, 0, 0)


def warm_up_updates() -> None:
    one, allowed = np.ones(1), np.ones(1, bool)
    for learner in _tiny_learners():
        shape, handle = learner._shape, learner._rewards.handle
        learner.set_live(count_steps(shape.reward, 0, 0, 1.0))
        learner.add_steps([(0, 0, 1.0, END)])
        learner.set_design_effects({(0, 0): 1.0})
        learner._rewards.release([0])
        learner.surprise(Case(0))
        if shape.horizon == 1:
            pairs = prospects.of_single_step(handle, learner._values, one, 0, one, 0, allowed)
            doubt = Doubt(1.0, True, ChangeDetectors(shape), shape)
            doubt.tested(
                Ranking([0], "posterior", 0), Prospects.of_single_step(Case(0), pairs), None, 0, 0.0
            )
        else:
            learner._prospects_along(planner.blank_plan(handle.value), [Case(0)])
