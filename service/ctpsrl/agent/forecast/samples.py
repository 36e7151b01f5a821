"""The logged rows and the cases that stand for all the others, in a forecast with features."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import orjson

from ctpsrl.agent.features import live_contexts, without_removed
from ctpsrl.agent.forecast.situation import Situation
from ctpsrl.agent.logged_steps import StoredSteps
from ctpsrl.agent.records import Decision, allowed_actions
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.rows import Categories, RowBatch
from ctpsrl.learners.base import Case
from ctpsrl.learners.linear.cases import Contexts
from ctpsrl.learners.linear.learner import LinearLearner

CASES, _CANDIDATES = 200, 2000
# Of all the logs together, about this many values are decoded and this many rows are kept.
_VALUES_READ, ROWS_KEPT = 4_000_000, 20_000
_CHUNKS_FETCHED = 400


def sample_of(
    situation: Situation, dataset: Dataset, generator: np.random.Generator
) -> RowBatch | None:
    """Sample a log's rows from evenly spaced chunks. Their weights add up to about its size."""
    problem, logs = situation.problem, len(situation.rows)
    chunks = islice(chain.from_iterable(situation.rows[dataset.name]), _CHUNKS_FETCHED // logs + 1)
    step = math.ceil(dataset.sample_size * (len(problem.features) + 5) * logs / _VALUES_READ)
    batches = list(StoredSteps([islice(chunks, 0, None, max(step, 1))], problem))
    if not batches:
        return None
    rate = ROWS_KEPT / logs / sum(each.weights.sum() for each in batches)
    kept = []
    for batch in batches:
        chances = np.minimum(rate * batch.weights, 1)
        is_kept = generator.random(len(batch)) < chances
        sums = None if batch.reward_sums is None else batch.reward_sums / chances
        kept.append(replace(batch, weights=batch.weights / chances, reward_sums=sums)[is_kept])
    rows = RowBatch.join(kept)
    return rows.with_only(problem.features_in_use) if len(rows) else None


def _logged_cases(problem: ProblemSpec, rows: RowBatch) -> list[Case]:
    columns = [
        np.array([*each.values, None], object)[each.codes]
        if isinstance(each, Categories)
        else [None if math.isnan(value) else value for value in each.tolist()]
        for each in rows.features
    ]
    named = (
        zip(problem.feature_names, values, strict=True) for values in zip(*columns, strict=True)
    )
    texts = (orjson.dumps({k: v for k, v in each if v is not None}).decode() for each in named)
    return [Case(*each) for each in zip(rows.observations.tolist(), texts, strict=True)]


def _candidates(
    situation: Situation, samples: Sequence[RowBatch], generator: np.random.Generator
) -> list[Case]:
    """Sample the recent requests, and fill up with logged rows if there are too few."""
    recent = situation.recent
    chosen = [recent[k] for k in generator.permutation(len(recent))[:_CANDIDATES]]
    masks = (allowed_actions(each.allowed) for each in chosen)
    cases = [
        Case(each.observation, each.features, offered=frozenset(mask) if mask else None)
        for each, mask in zip(chosen, masks, strict=True)
    ]
    if samples and len(cases) < CASES:
        rows = RowBatch.join(samples)
        drawn = generator.choice(
            len(rows), _CANDIDATES - len(cases), p=rows.weights / rows.weights.sum()
        )
        cases += _logged_cases(situation.problem, rows[drawn])
    if not cases:
        raise Invalid(
            "needs_rows",
            "A forecast needs examples of the features, and no logged row or decision is stored. "
            "Upload a log, or run the agent in shadow mode.",
        )
    return cases


def contexts_of(problem: ProblemSpec, cases: Sequence[Case | Decision]) -> Contexts:
    labelled = len(problem.observations) > 1
    return without_removed(problem, live_contexts(problem, cases, labelled), labelled)


def typical_cases(
    situation: Situation,
    samples: Sequence[RowBatch],
    learner: LinearLearner,
    generator: np.random.Generator,
) -> list[Case]:
    """Choose cases at even steps of the lead that the agent expects over the baseline.

    Their mean lead is then much closer to that of all cases than a random sample's would be.
    """
    cases = _candidates(situation, samples, generator)
    contexts, design = contexts_of(situation.problem, cases), learner.model.design
    means = design.regressors(contexts, learner.actions).values(learner.weights())
    baseline = situation.baseline.shares[[case.observation for case in cases]]
    usual = (baseline * np.column_stack([means, means.mean(axis=1)])).sum(axis=1)
    order = (means.max(axis=1) - usual).argsort(kind="stable")
    count = min(CASES, len(cases))
    return [cases[k] for k in order[((np.arange(count) + 0.5) * len(cases) / count).astype(int)]]
