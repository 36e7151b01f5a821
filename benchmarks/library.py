"""Time a decision with its reward, beside two bandit libraries: `python -m benchmarks.library`.

The problem has 100 observations and 10 actions, and a log of 100,000 rows. The libraries take
turns on the same contexts, and each one's time is the median over the turns.
"""

import os
import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

import ctpsrl
from benchmarks.measuring import Sample, megabytes, print_header, print_row, seconds

OBSERVATIONS, ACTIONS, LOGGED_ROWS = 100, 10, 100_000
BATCH, TURNS = 1000, 41
LABELS = [f"o{index}" for index in range(OBSERVATIONS)]

Context = tuple[int, list[int]]
"""An observation, and the reward that each action would earn there."""
Play = Callable[[Sequence[Context]], None]


def library(log: pa.Table, seed: int | None) -> tuple[Play, Play]:
    problem = ctpsrl.Problem(observations=LABELS, actions=ACTIONS, reward={"values": [0, 1]})
    problem.upload(log.set_column(0, "observation", pa.array(LABELS).take(log[0])), dataset="old")
    agent = problem.agent(seed=seed)

    def singly(contexts: Sequence[Context]) -> None:
        for observation, rewards in contexts:
            episode = agent.episode()
            episode.record(rewards[int(episode.act(LABELS[observation]))])

    def together(contexts: Sequence[Context]) -> None:
        decided = agent.decide_batch([{"observation": LABELS[each]} for each, _ in contexts])
        agent.record(
            [
                {"episode": decision["episode"], "reward": rewards[decision["action_index"]]}
                for decision, (_, rewards) in zip(decided, contexts, strict=True)
            ]
        )

    return singly, together


def vowpal_wabbit(log: pa.Table) -> Play:
    """Play one decision at a time, since Vowpal Wabbit has no call for a batch."""
    from vowpalwabbit import Workspace

    workspace = Workspace(f"--cb_explore {ACTIONS} --quiet")
    for observation, action, reward in zip(*log.to_pydict().values(), strict=True):
        workspace.learn(f"{action + 1}:{-reward}:{1 / ACTIONS} | {LABELS[observation]}")

    def singly(contexts: Sequence[Context]) -> None:
        for observation, rewards in contexts:
            features = f"| {LABELS[observation]}"
            probabilities = workspace.predict(features)
            [action] = random.choices(range(ACTIONS), probabilities)
            label = f"{action + 1}:{-rewards[action]}:{probabilities[action]}"
            workspace.learn(f"{label} {features}")

    return singly


def mabwiser(log: pa.Table) -> tuple[Play, Play]:
    """Play Thompson sampling, with a separate bandit for each observation."""
    from mabwiser.mab import MAB, LearningPolicy

    observations, actions, rewards = map(np.asarray, log.columns)
    bandits = [MAB(list(range(ACTIONS)), LearningPolicy.ThompsonSampling()) for _ in LABELS]
    for index, bandit in enumerate(bandits):
        bandit.fit(actions[observations == index], rewards[observations == index])

    def singly(contexts: Sequence[Context]) -> None:
        for observation, earned in contexts:
            action = bandits[observation].predict()
            bandits[observation].partial_fit([action], [earned[action]])

    def together(contexts: Sequence[Context]) -> None:
        groups: dict[int, list[list[int]]] = {}
        for observation, earned in contexts:
            groups.setdefault(observation, []).append(earned)
        for observation, group in groups.items():
            chosen = np.atleast_1d(bandits[observation].predict(np.zeros((len(group), 1))))
            paid = [earned[action] for earned, action in zip(group, chosen, strict=True)]
            bandits[observation].partial_fit(chosen, paid)

    return singly, together


def make_problem(generator: np.random.Generator, rows: int) -> tuple[np.ndarray, pa.Table]:
    """Return the mean reward of each observation and action, and a randomised log."""
    means = generator.uniform(0.05, 0.5, (OBSERVATIONS, ACTIONS))
    observation, action = generator.integers((OBSERVATIONS, ACTIONS), size=(rows, 2)).T
    reward = generator.binomial(1, means[observation, action])
    return means, pa.table({"observation": observation, "action": action, "reward": reward})


def titled(name: str, singly: Play, together: Play) -> dict[str, Play]:
    return {f"{name}, one at a time": singly, f"{name}, batches of {BATCH:,}": together}


def our_plays(log: pa.Table) -> dict[str, Play]:
    return titled("ctpsrl", *library(log, None)) | titled("ctpsrl with a seed", *library(log, 1))


def time_turn(
    plays: dict[str, Play], means: np.ndarray, generator: np.random.Generator
) -> dict[str, float]:
    """Give every player the same new contexts, and return its seconds for each decision."""
    observations = generator.integers(OBSERVATIONS, size=BATCH)
    rewards = generator.binomial(1, means[observations])
    contexts = list(zip(observations.tolist(), rewards.tolist(), strict=True))
    return {name: seconds(partial(play, contexts)) / BATCH for name, play in plays.items()}


def samples(rounds: int, scale: float) -> Iterator[Sample]:
    """Yield ctpsrl's figures for `benchmarks.against_release`."""
    generator = np.random.default_rng(0)
    means, log = make_problem(generator, round(LOGGED_ROWS * scale))
    with threadpool_limits(1):
        plays = our_plays(log)
        time_turn(plays, means, generator)  # The first turn loads compiled code.
        for _ in range(rounds):
            times = time_turn(plays, means, generator)
            yield {f"{name}, µs": each * 1e6 for name, each in times.items()}
    yield {"Memory at the end, MB": megabytes(os.getpid())}


def main() -> None:
    generator = np.random.default_rng(0)
    means, log = make_problem(generator, LOGGED_ROWS)
    plays = {"Vowpal Wabbit, one at a time": vowpal_wabbit(log)}
    plays |= our_plays(log) | titled("MABWiser", *mabwiser(log))
    turns = [time_turn(plays, means, generator) for _ in range(TURNS)]
    print_header("A decision with its reward", "µs", "Of Vowpal Wabbit's")
    medians = {name: statistics.median(turn[name] for turn in turns) for name in plays}
    for name, median in medians.items():
        print_row(name, f"{median * 1e6:.1f}", f"{median / next(iter(medians.values())):.2f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
