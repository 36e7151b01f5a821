"""A decision's features, as stored text and as input to the linear learner."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import orjson

from ctpsrl.agent.corrections import learned_as_of
from ctpsrl.agent.feature_values import Given, checked_features
from ctpsrl.agent.records import Decision
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.learners.base import Case
from ctpsrl.learners.linear.cases import Contexts, TrainingRows
from ctpsrl.learners.linear.transitions import NO_ACTION, with_history

Values = dict[str, float | str]


def features_text(problem: ProblemSpec, given: Given | None) -> str | None:
    """Return the features that are not missing as canonical JSON, or None if there are none."""
    known = checked_features(problem, given)
    return orjson.dumps(known, option=orjson.OPT_SORT_KEYS).decode() if known else None


def values_of(text: str | None) -> Values:
    return {} if text is None else orjson.loads(text)


class Inputs(NamedTuple):
    """The names of the columns of a context. Those in brackets are not features."""

    numbers: list[str]
    categories: list[str]


def inputs_of(problem: ProblemSpec, labelled: bool) -> Inputs:
    has_steps = problem.horizon > 1
    numbers = ["(the step)", "(the previous reward)"] * has_steps
    categories = ["(the observation)"] * labelled + ["(the previous action)"] * has_steps
    for name, kind in problem.features:
        (numbers if kind == "number" else categories).append(name)
    return Inputs(numbers, categories)


def live_contexts(
    problem: ProblemSpec, cases: Sequence[Case | Decision], labelled: bool
) -> Contexts:
    """Decode the stored features. If `labelled`, the observation is added as the first category."""
    rows = [values_of(case.features) for case in cases]
    numeric = [name for name, kind in problem.features if kind == "number"]
    named = [name for name, kind in problem.features if kind == "category"]
    numbers = np.array([[row.get(name, math.nan) for name in numeric] for row in rows], np.float64)
    categories = [
        [*[problem.observations[case.observation]] * labelled, *map(row.get, named)]
        for case, row in zip(cases, rows, strict=True)
    ]
    contexts = Contexts(
        numbers.reshape(len(rows), len(numeric)),
        np.array(categories, object).reshape(len(rows), labelled + len(named)),
    )
    if problem.horizon == 1:
        return contexts
    steps, rewards = np.array([[c.step for c in cases], [c.previous_reward for c in cases]], float)
    actions = [NO_ACTION if c.previous_action is None else c.previous_action for c in cases]
    return with_history(contexts, labelled, steps, np.array(actions, np.int64), rewards)


def without_removed(problem: ProblemSpec, contexts: Contexts, labelled: bool) -> Contexts:
    """Make the removed features missing."""
    if not problem.removed_features:
        return contexts
    inputs = inputs_of(problem, labelled)
    contexts = contexts.resized(len(inputs.numbers), len(inputs.categories))
    numbers, categories = contexts.numbers.copy(), contexts.categories.copy()
    numbers[:, [name in problem.removed_features for name in inputs.numbers]] = np.nan
    categories[:, [name in problem.removed_features for name in inputs.categories]] = None
    return Contexts(numbers, categories)


def live_rows(
    problem: ProblemSpec,
    learned: Sequence[Decision],
    labelled: bool,
    corrected: int,
    weights: Sequence[float] | None = None,
) -> TrainingRows:
    """Convert outcomes to training rows, applying only the first `corrected` reward corrections."""
    rewards = [
        learned_as_of(each, corrected) if each.corrections else each.learned_reward
        for each in learned
    ]
    positions = problem.reward.position(np.array(rewards, float))
    return TrainingRows.of(
        live_contexts(problem, learned, labelled),
        [each.action for each in learned],
        positions if problem.goal == "max" else 1 - positions,
        weights,
    )
