"""How often a comparison holds the truth: `python -m benchmarks.comparisons.coverage`."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.comparisons.cases import Case, all_cases, logged_by, trial
from benchmarks.comparisons.worlds import Logger, World, coins, leaning
from benchmarks.measuring import print_header, print_row
from ctpsrl.domain.problem import Labels, ProblemSpec
from ctpsrl.inference.comparison.difference import Analysis
from ctpsrl.inference.comparison.policies import Logs
from ctpsrl.inference.comparison.sampling_error import Risk
from ctpsrl.inference.counts import total
from ctpsrl.inference.estimators import estimator_for
from ctpsrl.inference.segments.partition import undivided
from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl.reports.comparisons.headline import lead_of
from ctpsrl.reports.comparisons.requests import ComparisonOptions, question_of

ERROR, LOOKS, ROUNDING = 0.05, 365, 1e-9


class Score(NamedTuple):
    """Whether each run's intervals held the truth, and the width of its last interval."""

    held: np.ndarray
    width: np.ndarray


def interval(case: Case, logs: Logs, risk: Risk) -> tuple[float, float]:
    gammas = [dataset.bias_limit for dataset in logs.datasets]
    return Analysis(estimator_for(logs), gammas, risk).interval(*case.policies)[:2]


def score(truth: float | np.ndarray, ends: np.ndarray) -> Score:
    """Score `ends`, of shape (runs, intervals, 2). A run holds only if all its intervals do."""
    held = (ends[..., 0] - ROUNDING <= truth) & (truth <= ends[..., 1] + ROUNDING)
    return Score(held.all(axis=1), ends[:, -1, 1] - ends[:, -1, 0])


def true_difference(case: Case) -> float:
    policy, against = case.policies
    return case.world.value(policy) - case.world.value(against)


def one_look(case: Case, runs: int, generator: np.random.Generator) -> Score:
    ends = [[interval(case, case.world.log(generator), Risk(ERROR))] for _ in range(runs)]
    return score(true_difference(case), np.array(ends))


def many_looks(
    case: Case, runs: int, generator: np.random.Generator, sequential: bool, looks: int = LOOKS
) -> Score:
    """Score the intervals of one log, to which the world's episodes are added before each look."""

    def run() -> Iterator[tuple[float, float]]:
        days = []
        for _ in range(looks):
            day, _ = case.world.dataset(0, generator)
            days = [total([*days, day.counts])]
            logs = Logs(case.world.shape, [replace(day, counts=days[0])])
            yield interval(case, logs, Risk(ERROR, sequential))

    return score(true_difference(case), np.array([list(run()) for _ in range(runs)]))


def picked(world: World, runs: int, generator: np.random.Generator) -> Score:
    """Score the comparisons that a report chooses from the data."""
    shape, scores = world.shape, []
    labels = (Labels(map(str, range(size))) for size in (shape.observations, shape.actions))
    problem = ProblemSpec(*labels, 1, shape.reward)
    for _ in range(runs):
        datasets = world.log(generator).datasets
        data = ComparisonData(problem, datasets, undivided(problem, datasets))
        found = lead_of(data, ComparisonOptions(1 - ERROR)).comparisons[::-1]
        policies = [question_of(data, c.policy.side, c.against.side).policies for c in found]
        truths = np.array([world.value(first) - world.value(second) for first, second in policies])
        scores.append(score(truths, np.array([[(each.lower, each.upper) for each in found]])))
    return Score(*np.concatenate(scores, axis=1))


def equal_actions(actions: int, observations: int, rows: int) -> World:
    chances = coins(*[0.3] * actions, observations=observations)
    return trial(chances, rows, np.full((2, 1, actions), 1 / actions))


def growing_cases() -> Iterator[Case]:
    yield Case("Randomised, rates 0.5 and 0.4", trial(coins(0.5, 0.4), 100))
    yield Case("Randomised, rates 0.004 and 0.001", trial(coins(0.004, 0.001), 300))
    staff = Logger(leaning(1 / 3, 2 / 3), 30, gamma=2)
    yield Case("Bias exactly gamma 2", logged_by(trial(coins([0, 1], [0, 1]), 0), staff=staff))


def show(name: str, world: World, found: Score, days: int = 1) -> None:
    episodes = days * world.episodes
    print_row(name, f"{episodes:,}", f"{found.held.mean():.1%}", f"{np.median(found.width):.2g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the rows whose name has this in it")
    parser.add_argument("--part", choices=["once", "picked", "looks"], action="append")
    options = parser.parse_args()
    parts, runs = options.part or ["once", "picked", "looks"], options.runs

    def generator() -> np.random.Generator:
        return np.random.default_rng(options.seed)

    print_header("Case", "Episodes", "Held", "Width")
    for case in all_cases(options.seed) if "once" in parts else ():
        if options.only in case.name:
            show(case.name, case.world, one_look(case, runs, generator()))
    for actions, observations in ((2, 1), (20, 1), (3, 5)) if "picked" in parts else ():
        name = f"The best of {actions} equal actions, at {observations} observation(s)"
        world = equal_actions(actions, observations, 20_000)
        if options.only in name:
            show(name, world, picked(world, runs // 2, generator()))
    for case in growing_cases() if "looks" in parts else ():
        for sequential in (True, False):
            name = f"{LOOKS} looks, {'' if sequential else 'not '}sequential: {case.name}"
            if options.only in name:
                looks = many_looks(case, runs // (8 if sequential else 25), generator(), sequential)
                show(name, case.world, looks, LOOKS)


if __name__ == "__main__":
    main()
