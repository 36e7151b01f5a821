"""Measure pooling across 200 observations: `python -m benchmarks.regret.labels`.

It shows what many observations cost when they are uninformative, and what pooling costs when they
matter.
"""

import argparse
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.measuring import print_header, print_row
from benchmarks.regret.players import Choose, Sampler, Step
from benchmarks.regret.runs import Trial
from benchmarks.regret.tables import mean_of
from benchmarks.regret.worlds import LABEL_RATES, load
from ctpsrl.learners.tabular import LearnerOptions, PriorOptions


class IgnoringLabels:
    """The default agent, treating all observations as one."""

    def __init__(self, trial: Trial) -> None:
        self._player = Sampler(
            replace(trial.shape, observations=1), [], trial.seed, LearnerOptions(), 0
        )

    def begin(self, observation: int) -> Choose:
        return self._player.begin(0)

    def learn(self, steps: Sequence[Step]) -> None:
        self._player.learn([step._replace(observation=0) for step in steps])


def play(name: str, seed: int) -> list[float]:
    trial, separate = (
        Trial(load(name, seed), seed),
        LearnerOptions(recipe=PriorOptions(pooling_levels=())),
    )
    players = [
        trial.sampler(LearnerOptions(), logs=False),
        trial.sampler(separate, logs=False),
        IgnoringLabels(trial),
        trial.sampler(LearnerOptions()),
        trial.sampler(separate),
    ]
    return [trial.regret(player)[-1] for player in players]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print_header(
        "Environment", "Pooled", "Separate", "Ignored", "Pooled, with a log", "Separate, with a log"
    )
    with ProcessPoolExecutor() as pool:
        for name in LABEL_RATES:
            print_row(name, *map(mean_of, np.array(list(pool.map(partial(play, name), seeds))).T))


if __name__ == "__main__":
    main()
