"""Fit a policy to the rows that are not held out.

Each action's effect is a regression of a difference of scores on the features, which is the
DR-learner of Kennedy, "Towards Optimal Doubly Robust Estimation of Heterogeneous Causal Effects".
Under a limit on hidden bias, the scores are the least gain over today's decisions instead, as in
Kallus and Zhou, "Confounding-Robust Policy Improvement".
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ctpsrl.domain.action_limit import Budget
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.comparison.policies import Placed
from ctpsrl.inference.estimators.rows.sources import Cases as SourceCases
from ctpsrl.inference.estimators.rows.sources import Source
from ctpsrl.inference.nuisance.fit import Fit
from ctpsrl.inference.segments.rules import Among
from ctpsrl.inference.segments.sample import Keys
from ctpsrl.inference.targeting.cases import OBSERVATION, UNIT, Cases, Clause
from ctpsrl.inference.targeting.distil import Teacher, distil
from ctpsrl.inference.targeting.formulas import Formula, Tree, rounded
from ctpsrl.inference.targeting.inputs import summarise
from ctpsrl.inference.targeting.policy import Alternative, Input, Ranking, Rules, Targeting
from ctpsrl.inference.targeting.pricing import Market, draw_lots
from ctpsrl.inference.targeting.regression import FOLDS, regress
from ctpsrl.inference.targeting.scores import Scores, net_rewards
from ctpsrl.jit import Flags, Floats

# To overrule today's decision, a gain must exceed the error of a model with this many parameters.
_PARAMETERS = 10


@dataclass(frozen=True)
class Task:
    """What to learn, and from which of a fit's rows.

    Attributes:
        keys: A random key for each row, which the rows of a cluster share.
        gammas: The hidden bias to assume of each dataset, for the expected rewards.
        depth: The most levels of the rules, or None for a model.
        today: The dataset whose decisions stand unless an action gains at `robust_gammas`.
    """

    problem: ProblemSpec
    fit: Fit
    is_training: Flags
    keys: Keys
    gammas: Sequence[float]
    budget: Budget | None
    depth: int | None
    today: int | None = None
    robust_gammas: Sequence[float] = ()


class Learned(NamedTuple):
    """A policy, with arrays of shape (rows, actions) for all the sampled rows.

    `gains` are the model's predictions, and `scores` are what the rows themselves show.
    """

    policy: Targeting
    gains: Floats
    scores: Floats


def learn(task: Task) -> Learned:
    """Fit a policy. Raise `Unreachable` if none can meet the limit."""
    with threadpool_limits(1):
        return _Learner(task).learn()


def logged_amounts(task: Task, dataset: int, by_action: Floats) -> Floats:
    """Return a score for each row, for what a dataset's policy spends on such a case."""
    weights = task.fit.weights
    cases = SourceCases(task.fit, task.problem.shape, np.arange(len(weights)), weights, None)
    return -Source(cases, dataset).scores_of(-by_action)


class _Learner:
    def __init__(self, task: Task) -> None:
        self._task, self._shape, self._actions = task, task.problem.shape, task.problem.actions
        self._placed = Placed.by_label(task.fit)
        self._weights = self._placed.weights / self._placed.weights.sum()
        self._cases = Cases.of_rows(task.problem, task.fit.sample.rows, task.fit.features)
        self._inputs = summarise(
            self._cases, [*(task.problem.feature_names[k] for k in task.fit.features), OBSERVATION]
        )
        budget = task.budget or Budget.unlimited(task.problem)
        self._usage, self._most = budget.usage, budget.most

    def learn(self) -> Learned:
        task, shape = self._task, self._shape
        scores = Scores.of(self._placed, shape, task.gammas)
        baseline, effects = self._expected_rewards(scores)
        formulas = effects if task.today is None else self._robust_gains(task.today)
        gains = np.column_stack([each(self._cases) for each in formulas])
        options = [
            Alternative(action, Formula(float(used)), None if task.today is None else formula)
            for action, used, formula in zip(self._actions, self._usage, formulas, strict=True)
        ]
        teacher, options = self._teacher(formulas, gains, options)
        if task.depth is None:
            policy = self._policy(self._ranking(teacher, options), baseline, effects)
        else:
            rules, tree = distil(teacher, task.depth)
            values = [self._by_leaf(tree, baseline + each) for each in effects]
            policy = self._policy(rules, Formula(), values)
        return Learned(policy, gains, scores.values)

    def _regress(self, values: Floats, precision: Floats | float = 1.0) -> Formula:
        weights = self._weights * precision
        rows = np.flatnonzero(self._task.is_training & ~np.isnan(values))
        folds = (self._task.keys[rows] % np.uint64(FOLDS)).astype(np.int64)
        inputs = [*self._inputs.values()]
        found = regress(self._cases[rows], inputs, values[rows], weights[rows], folds)
        return replace(found, constant=float(f"{found.constant:.13g}"))

    def _expected_rewards(self, scores: Scores) -> tuple[Formula, list[Formula]]:
        """Model the most common action's net reward, and what each action adds to that."""
        taken, rewards = self._task.fit.sample.rows.actions, net_rewards(self._placed, self._shape)
        usual = int(np.bincount(taken, self._weights).argmax())
        differences = scores.values - scores.values[:, [usual]]
        # A row whose reward is unknown only repeats what the scores' own models predict.
        differences[np.isnan(rewards)] = np.nan
        precisions = 1 / (scores.variances + scores.variances[:, [usual]])
        effects = [*map(self._regress, differences.T, precisions.T)]
        own = sum((taken == action) * each(self._cases) for action, each in enumerate(effects))
        return self._regress(rewards - own), effects

    def _robust_gains(self, today: int) -> list[Formula]:
        scores = Scores.of(self._placed, self._shape, self._task.robust_gammas, today)
        errors = scores.values[self._task.is_training].std(axis=0)
        errors *= math.sqrt(_PARAMETERS / self._task.is_training.sum())
        models = map(self._regress, scores.values.T, 1 / scores.variances.T)
        return [each + Formula(-rounded(error)) for each, error in zip(models, errors, strict=True)]

    def _teacher(
        self, formulas: Sequence[Formula], gains: Floats, options: list[Alternative]
    ) -> tuple[Teacher, list[Alternative]]:
        """Put the options in the order in which they win ties, which begins with the cheapest."""
        order = np.lexsort((self._shape.action_costs, self._usage))
        options = [replace(options[k], clauses=self._where_available(k)) for k in order.tolist()]
        gains, available = gains[:, order], self._shape.available[:, order]
        usage = spent = np.broadcast_to(self._usage[order], gains.shape)
        if (today := self._task.today) is not None:
            logged = logged_amounts(self._task, today, self._usage)
            options.insert(0, Alternative(None, self._regress(logged)))
            gains, available = np.insert(gains, 0, 0, 1), np.insert(available, 0, True, 1)
            spent = np.insert(usage, 0, logged, 1)
            usage = np.insert(usage, 0, options[0].usage(self._cases), 1)
        market, actions = Market(gains, usage, spent, self._weights), [o.action for o in options]
        teacher = Teacher(
            self._cases, self._inputs, formulas, market, actions, available, self._most
        )
        return teacher, options

    def _ranking(self, teacher: Teacher, options: Sequence[Alternative]) -> Ranking:
        market = teacher.open_market()
        low, high = market.prices(self._most)
        won, lost = (market.spending(market.choices(price)) for price in (low, high))
        room = self._most - lost.sum()
        lottery = draw_lots(self._cases, self._inputs, won - lost, room, self._most)
        return Ranking(tuple(options), high, low if lottery else high, lottery)

    def _by_leaf(self, tree: Tree | None, formula: Formula) -> Formula:
        values = formula(self._cases) * self._weights
        if tree is None:
            return Formula(rounded(values.sum()))
        leaf, size = tree.leaf_of(self._cases).astype(np.int64), len(tree.leaves)
        means = ratio(group_sums(leaf, values, size), group_sums(leaf, self._weights, size))
        return Formula(0.0, (tree.with_leaves(iter(means)),))

    def _where_available(self, action: int) -> tuple[Clause, ...]:
        labels, lacks = self._task.problem.observations, ~self._shape.available[:, action]
        lacking = frozenset(labels[k] for k in np.flatnonzero(lacks))
        return (Clause(OBSERVATION, Among(lacking, negated=True)),) if lacking else ()

    def _policy(
        self, choice: Rules | Ranking, baseline: Formula, effects: Sequence[Formula]
    ) -> Targeting:
        inputs = {name: summary.declared for name, summary in self._inputs.items()}
        inputs[OBSERVATION] = Input("category", tuple(self._task.problem.observations))
        inputs.setdefault(UNIT, Input("category", is_id=True))
        each = enumerate(self._actions)
        available = {action: clause for k, action in each for clause in self._where_available(k)}
        by_action = dict(zip(self._actions, effects, strict=True))
        return Targeting(choice, inputs, self._shape.sign, baseline, by_action, available)
