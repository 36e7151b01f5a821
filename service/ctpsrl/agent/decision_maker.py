"""Choose an agent's learner, and turn its rankings of actions into plans for episodes."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ctpsrl.agent.decision_requests import DecisionContext
from ctpsrl.agent.feature_learner import FeatureLearner
from ctpsrl.agent.masks import MaskCount
from ctpsrl.agent.records import Counters, DecisionKey, Plan, allowed_actions
from ctpsrl.agent.safe_mode import SafeMode
from ctpsrl.domain import limits
from ctpsrl.domain.action_limit import Budget
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Evidence
from ctpsrl.jit import Flags, Floats
from ctpsrl.learners.base import Case, Draw, Learner, Policy, Prices, Ranking, Release, SeenMask
from ctpsrl.learners.change_detection import ChangeDetectors
from ctpsrl.learners.doubt import Doubt
from ctpsrl.learners.random_streams import uniform_for, uniforms_for, unseeded
from ctpsrl.learners.tabular import LearnerOptions, TabularLearner
from ctpsrl.learners.tabular.baseline_learner import BaselineLearner

# The time to pack and store one entry of a policy.
_SECONDS_PER_STORED_ENTRY = 3e-8
# The time that safe mode may spend on the posterior means for one request.
_SECONDS_FOR_MEANS = 0.002
# The `purpose` that gives `doubt` its own stream of random numbers, and that of its rationing.
_DOUBTING, _RATIONING = 2, 3


def learner_options(settings: AgentSettings) -> LearnerOptions:
    return LearnerOptions(settings.prior, settings.guard)


def create_learner(
    problem: ProblemSpec, evidence: Evidence, settings: AgentSettings, released: Iterable[Release]
) -> Learner[Any]:
    """Return the learner for this problem and these settings, before any live outcome."""
    if problem.features:
        return FeatureLearner(problem)
    options, released = learner_options(settings), released if settings.guard else ()
    if settings.uses_baseline:
        return BaselineLearner(evidence, options, released, settings.baseline_dataset)
    return TabularLearner(evidence, options, released)


class DecisionMaker:
    """A learner on one version of the bounds, with safe mode and change detection around it.

    With a limit, `budget` is that limit and `price` is its present price. It is not thread-safe.
    """

    def __init__(
        self,
        learner: Learner[Any],
        evidence: Evidence,
        settings: AgentSettings,
        bounds_version: int = 0,
    ) -> None:
        self.learner, self.evidence = learner, evidence
        self.settings, self.bounds_version = settings, bounds_version
        self.detectors = ChangeDetectors(evidence.shape)
        self.retired: frozenset[int] = frozenset()
        self.budget: Budget | None = None
        self.price = 0.0
        self._masks: dict[int, dict[int, SeenMask]] = defaultdict(dict)
        self._default: int | None = None
        self._has_features = False
        self._safety: SafeMode | None = None

    def configure(self, problem: ProblemSpec, settings: AgentSettings) -> None:
        """Apply the changes to the problem or the settings that do not require a new learner."""
        self.settings, default = settings, settings.default_action
        self._default = None if default is None else problem.actions.find(default)
        self.retired, self._has_features = settings.retired_actions(problem), bool(problem.features)
        self.budget = Budget.of(problem, settings.limit) if settings.limit else None
        self.detectors.configure(problem)
        self.learner.configure(problem, self.retired)

    @property
    def prices(self) -> Prices:
        """What the limit adds to the cost of each action."""
        return self.price * self.budget.usage if self.budget else 0.0

    def merge_masks(self, counts: Sequence[MaskCount]) -> dict[int, list[SeenMask]]:
        """Update the counts of allowed-action masks, and return the changed observations' masks."""
        for each in counts:
            self._masks[each.observation][each.slot] = allowed_actions(each.allowed), each.seen
        return {
            observation: [mask for _, mask in sorted(self._masks[observation].items())]
            for observation in {each.observation for each in counts}
        }

    def plans_for(self, cases: Sequence[Case], counters: Counters) -> Sequence[Plan]:
        """Return a plan for each new episode. With a seed, this advances `counters.draws`."""
        self.learner.apply_guard()
        settings, version = self.settings, self.bounds_version
        if settings.mode == "safe":
            if (shape := self.evidence.shape).horizon > 1 and self._has_features:
                return [Draw(np.empty((shape.actions, 0), np.float32), 0, "safe", version)] * len(
                    cases
                )
            if shape.horizon > 1:
                return [self.safety.policy] * len(cases)
            rankings = self.safe_rankings(cases)
            values = self.safe_values(cases, rankings) if self.budget else [None] * len(cases)
            ranked = zip(rankings.tolist(), values, strict=True)
            return [Ranking(actions, "safe", version, None, own) for actions, own in ranked]
        seed, first = settings.seed, counters.draws
        if seed is None:
            seed = unseeded.getrandbits(63)
        else:
            counters.draws += len(cases)
        plans = self.learner.rank(cases, seed, first, version)
        return self.with_tests(plans, cases, counters.seen(settings.uses_baseline), seed, first)

    def with_tests(
        self, plans: Sequence[Plan], cases: Sequence[Case], learned: int, seed: int, first: int
    ) -> Sequence[Plan]:
        """Let a few of the plans test an action that is ruled out or neglected."""
        settings, detectors, shape = self.settings, self.detectors, self.evidence.shape
        if not (settings.guard and settings.doubt and plans) or isinstance(plans[0], Draw):
            return plans
        doubt = Doubt(settings.doubt, settings.adaptive_doubt, detectors, shape)
        tested, is_single_step = list(plans), isinstance(plans[0], Ranking)
        at_most: dict[int, float] = {}
        for k, uniform in enumerate(uniforms_for(seed, first, len(cases), _DOUBTING)):
            case = cases[k]
            baseline = case.baseline or 0 if settings.uses_baseline else None
            # A longer episode can meet any pair, wherever it begins.
            observation = case.observation if is_single_step else 0
            place = observation * shape.actions + (baseline or 0)
            if place not in at_most:
                surprise = self.learner.surprise(case)
                at_most[place] = doubt.most_likely(
                    surprise, detectors.squared_promises(observation)
                )
            if uniform >= at_most[place] or not isinstance(plan := plans[k], Ranking | Policy):
                continue
            allowed, priced = self._allowed(case), self._priced(plan)
            if allowed.any() and (
                prospects := self.learner.prospects(
                    priced, case, allowed, seed, first + k, self.prices
                )
            ):
                test = doubt.tested(priced, prospects, baseline, learned, uniform)
                ration = uniform_for(seed, first + k, _RATIONING)
                if test is not priced and self._may_afford(test, priced, allowed, ration):
                    tested[k] = test
        return tested

    def _priced(self, plan: Ranking | Policy) -> Ranking | Policy:
        """Return the plan as it would be served at the present price."""
        if not (self.price and isinstance(plan, Ranking) and plan.values is not None):
            return plan
        losses = self.prices - self.evidence.shape.sign * plan.values[: len(plan.actions)]
        return replace(plan, actions=sorted(plan.actions, key=losses.tolist().__getitem__))

    def _may_afford(
        self, test: Ranking | Policy, plan: Ranking | Policy, allowed: Flags, uniform: float
    ) -> bool:
        """Ration the tests, so that they take no more of a binding limit than of the episodes."""
        if not (
            self.price and self.budget and isinstance(test, Ranking) and isinstance(plan, Ranking)
        ):
            return True
        usage, served = self.budget.usage, next(a for a in plan.actions if allowed[a])
        extra = usage[test.actions[0]] - usage[served]
        return bool(extra <= 0 or uniform * extra < self.budget.most - usage.min())

    def _allowed(self, case: Case) -> NDArray[np.bool_]:
        offered, actions = case.offered, range(self.evidence.shape.actions)
        return np.array(
            [(offered is None or a in offered) and a not in self.retired for a in actions]
        )

    def safe_rankings(self, cases: Sequence[Case]) -> NDArray[np.unsignedinteger]:
        """Return the rankings (cases, actions) that safe mode serves."""
        observations = [case.observation for case in cases]
        if (rankings := self.learner.rank_safely(cases)) is None:
            return self.safety.policy.ranking[[case.step for case in cases], observations]
        return self.safety.reordered(rankings, observations)

    def safe_values(self, cases: Sequence[Case], rankings: NDArray[np.unsignedinteger]) -> Floats:
        """Return the values (cases, actions) behind `safe_rankings`, at horizon 1."""
        observations = [case.observation for case in cases]
        return self.safety.values(rankings, observations, self.learner.worst_cases(cases))

    @property
    def safety(self) -> SafeMode:
        basis = self.bounds_version, self.learner.released, self._default
        if self._safety is None or self._safety.basis != basis:
            self._safety = SafeMode(self.evidence, *basis)
        return self._safety

    def rank_unlogged(self, contexts: Sequence[DecisionContext]) -> dict[DecisionKey, Ranking]:
        """Rank actions by posterior mean for the contexts in which safe mode can serve none."""
        servable, rankings = self.safety.servable, {}
        for context in contexts:
            offered = (context.offered or frozenset(range(servable.shape[1]))) - self.retired
            if not servable[context.observation, list(offered)].any():
                found = self.learner.assess([context], context.key[1], None, _SECONDS_FOR_MEANS)
                means = found.values[0, 0]
                order = (-self.evidence.shape.sign * means).argsort(kind="stable").tolist()
                rankings[context.key] = Ranking(order, "safe", self.bounds_version, None, means)
        return rankings

    @property
    def seconds_per_draw(self) -> float:
        """A rough estimate of the time to draw a plan and store it."""
        shape, cost = self.evidence.shape, self.learner.draw_cost(1)
        if shape.horizon > 1 and not self._has_features:
            cost += shape.pairs * shape.horizon * _SECONDS_PER_STORED_ENTRY
        return cost

    def require_affordable(self, episodes: int) -> None:
        seconds = self.seconds_per_draw * episodes
        remedy = "Begin fewer episodes in one batch, or set `max_staleness`."
        limits.require_affordable(f"Drawing for {episodes:,} episodes", seconds, remedy)

    def copy(self) -> Self:
        """Return a copy to draw from, with the guard applied as it will be at the next draw."""
        other = copy.copy(self)
        other.learner = self.learner.copy()
        other.learner.apply_guard()
        return other
