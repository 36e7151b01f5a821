"""A decision with its reward, beside two bandit libraries: `python -m benchmarks.library`.

100 observations and 10 actions, warm-started from 100,000 logged lines. All take turns on the same
stream of cases, and the time of each is the median over the turns.
"""

import random
import statistics
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from mabwiser.mab import MAB, LearningPolicy
from threadpoolctl import threadpool_limits
from vowpalwabbit import Workspace

import ctpsrl
from benchmarks.measuring import print_header, print_row, seconds

OBSERVATIONS, ACTIONS, LINES = 100, 10, 100_000
BATCH, TURNS = 1000, 41
LABELS = [f"o{index}" for index in range(OBSERVATIONS)]

Case = tuple[int, list[int]]
"""An observation, and what each action would earn."""
Play = Callable[[Sequence[Case]], None]


def library(log: pa.Table, seed: int | None) -> tuple[Play, Play]:
    problem = ctpsrl.Problem(observations=LABELS, actions=ACTIONS, reward={"values": [0, 1]})
    problem.upload(log.set_column(0, "observation", pa.array(LABELS).take(log[0])), dataset="old")
    agent = problem.agent(seed=seed)

    def singly(cases: Sequence[Case]) -> None:
        for observation, rewards in cases:
            episode = agent.episode()
            episode.record(rewards[int(episode.act(LABELS[observation]))])

    def together(cases: Sequence[Case]) -> None:
        decided = agent.decide_batch([{"observation": LABELS[each]} for each, _ in cases])
        agent.record(
            [
                {"episode": decision["episode"], "reward": rewards[decision["action_index"]]}
                for decision, (_, rewards) in zip(decided, cases, strict=True)
            ]
        )

    return singly, together


def vowpal_wabbit(log: pa.Table, workspace: Workspace) -> Play:
    """It has no call for a batch. `predict` gives probabilities, from which the caller draws."""
    for observation, action, reward in zip(*log.to_pydict().values(), strict=True):
        workspace.learn(f"{action + 1}:{-reward}:{1 / ACTIONS} | {LABELS[observation]}")

    def singly(cases: Sequence[Case]) -> None:
        for observation, rewards in cases:
            features = f"| {LABELS[observation]}"
            chances = workspace.predict(features)
            [action] = random.choices(range(ACTIONS), chances)
            workspace.learn(f"{action + 1}:{-rewards[action]}:{chances[action]} {features}")

    return singly


def mabwiser(log: pa.Table) -> tuple[Play, Play]:
    """Thompson sampling, with a bandit for each observation."""
    observations, actions, rewards = map(np.asarray, log.columns)
    bandits = [MAB(list(range(ACTIONS)), LearningPolicy.ThompsonSampling()) for _ in LABELS]
    for index, bandit in enumerate(bandits):
        bandit.fit(actions[observations == index], rewards[observations == index])

    def singly(cases: Sequence[Case]) -> None:
        for observation, earned in cases:
            action = bandits[observation].predict()
            bandits[observation].partial_fit([action], [earned[action]])

    def together(cases: Sequence[Case]) -> None:
        groups: dict[int, list[list[int]]] = {}
        for observation, earned in cases:
            groups.setdefault(observation, []).append(earned)
        for observation, group in groups.items():
            chosen = np.atleast_1d(bandits[observation].predict(np.zeros((len(group), 1))))
            paid = [earned[action] for earned, action in zip(group, chosen, strict=True)]
            bandits[observation].partial_fit(chosen, paid)

    return singly, together


def main() -> None:
    generator = np.random.default_rng(0)
    means = generator.uniform(0.05, 0.5, (OBSERVATIONS, ACTIONS))
    observation, action = generator.integers((OBSERVATIONS, ACTIONS), size=(LINES, 2)).T
    reward = generator.binomial(1, means[observation, action])
    log = pa.table({"observation": observation, "action": action, "reward": reward})
    with Workspace(f"--cb_explore {ACTIONS} --quiet") as workspace:
        plays = {"Vowpal Wabbit, one at a time": vowpal_wabbit(log, workspace)}
        pairs = {
            "ctpsrl": library(log, None),
            "ctpsrl with a seed": library(log, 1),
            "MABWiser": mabwiser(log),
        }
        for name, (singly, together) in pairs.items():
            plays |= {f"{name}, one at a time": singly, f"{name}, batches of {BATCH:,}": together}
        times: dict[str, list[float]] = {name: [] for name in plays}
        for _ in range(TURNS):
            met = generator.integers(OBSERVATIONS, size=BATCH)
            cases = list(zip(met.tolist(), generator.binomial(1, means[met]).tolist(), strict=True))
            for name, play in plays.items():
                times[name].append(seconds(partial(play, cases)) / BATCH)
    print_header("A decision with its reward", "µs", "Of Vowpal Wabbit's")
    medians = {name: statistics.median(each) for name, each in times.items()}
    for name, median in medians.items():
        print_row(name, f"{median * 1e6:.1f}", f"{median / next(iter(medians.values())):.2f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
