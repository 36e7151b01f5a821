"""Answer a case's question on one simulated log, as the service would."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.lasting_traits.cases import Case
from benchmarks.lasting_traits.worlds import World
from ctpsrl.domain.comparison_requests import SideGiven
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Dataset, weigh_evidence
from ctpsrl.inference.episodes.fitting import fit_episodes
from ctpsrl.inference.episodes.placing import place_episodes
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.segments.partition import undivided
from ctpsrl.inference.step_counter import StepCounter
from ctpsrl.reports.comparisons.compare import Comparer
from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl.reports.comparisons.method import with_method
from ctpsrl.reports.comparisons.requests import ComparisonOptions, question_of
from ctpsrl.reports.evaluation import evaluate


class Run(NamedTuple):
    """The interval that a user gets, and the one from single steps alone."""

    lower: float
    upper: float
    markov_lower: float
    markov_upper: float
    is_rejected: bool
    is_whole: bool
    evaluation_holds: bool


def dataset_of(problem: ProblemSpec, name: str, rows: RowBatch, **declared) -> Dataset:
    counter = StepCounter(problem.reward)
    counter.add_batch(rows)
    return Dataset(name, counter.counts(), **declared)


def data_of(problem: ProblemSpec, logs: Mapping[Dataset, RowBatch]) -> ComparisonData:
    datasets, size = list(logs), len(problem.observations)
    starts = {
        dataset.name: np.bincount(rows.observations[rows.steps == 0], minlength=size) * 1.0
        for dataset, rows in logs.items()
    }
    partition = replace(undivided(problem, datasets), starts=starts)
    rows = {dataset.name: [own] for dataset, own in logs.items()}
    episodes = fit_episodes(problem, datasets, rows, [problem.features_in_use])
    return ComparisonData(
        problem, datasets, partition, episodes=place_episodes(episodes, partition)
    )


def simulate(world: World, generator: np.random.Generator) -> ComparisonData:
    problem, logs = world.problem, {}
    for name, logger in world.loggers.items():
        rows, declared = world.log(name, generator), {"gamma": logger.gamma}
        logs[dataset_of(problem, name, rows, confounded=logger.confounded, **declared)] = rows
    return data_of(problem, logs)


def true_difference(case: Case) -> float:
    world = case.world

    def value(side: SideGiven) -> float:
        if isinstance(side, str):
            return world.value(np.eye(world.outcomes.shape[2])[int(side)])
        if "dataset" in side:
            return world.value((own := world.loggers[side["dataset"]]).policy, own.keeps)
        if "shares" in side:
            return world.value(np.array(list(side["shares"].values())))
        return world.value(
            np.eye(world.outcomes.shape[2])[list(map(int, side["actions"].values()))]
        )

    return value(case.policy) - value(case.against)


def evaluation_holds(world: World, data: ComparisonData) -> bool:
    """Return whether the value of always taking the first action holds at every start."""
    problem, starts = data.problem, world.kinds[:, None] * world.starts
    evidence = weigh_evidence(problem.shape, data.datasets, 0.95)
    found = evaluate(problem, evidence, dict.fromkeys(problem.observations, "0"), data.episodes)
    totals = (starts * world.values(np.eye(len(problem.actions))[0])).sum(axis=0)
    return all(
        each.lower <= total / share <= each.upper
        for each, total, share in zip(found, totals, starts.sum(axis=0), strict=True)
        if share
    )


def run(case: Case, generator: np.random.Generator) -> Run:
    data, ends, methods = simulate(case.world, generator), [], []
    for each in (data, replace(data, episodes=None)):
        question = question_of(each, case.policy, case.against)
        question = with_method(each, question, None) if each.episodes else question
        found = Comparer(each, question, ComparisonOptions()).difference(None)
        ends += [found.lower, found.upper]
        methods.append(question.strata.logs.episodes is not None)
    return Run(*ends, data.violation is not None, methods[0], evaluation_holds(case.world, data))
