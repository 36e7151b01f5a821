"""Hillstrom's e-mail experiment, replayed: a line counts when the agent picks its action.

The actions were drawn evenly at random, so the lines that count are a fair run of the agent.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.features.ours import Ours
from benchmarks.features.tasks import Player
from benchmarks.measuring import print_header, print_row
from ctpsrl.learners.linear.cases import Contexts, TrainingRows

NUMBERS = ["recency", "history", "mens", "womens", "newbie"]
CATEGORIES = ["history_segment", "zip_code", "channel"]
BATCH = 100


def replay(player: Player, lines: TrainingRows) -> float:
    """The mean reward of the lines that count."""
    rewards = []
    for batch in lines.batches(BATCH):
        counts = player.choose(batch.contexts) == batch.actions
        player.learn(replace(batch, rewards=np.where(counts, batch.rewards, np.nan)))
        rewards.append(batch.rewards[counts])
    return float(np.concatenate(rewards).mean())


def with_error(values: np.ndarray) -> str:
    return f"{values.mean():.4f} ± {values.std(ddof=1) / np.sqrt(len(values)):.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path)
    parser.add_argument("--action", default="treatment", help="the column of the e-mail sent")
    parser.add_argument("--rewards", nargs="+", default=["visit", "conversion", "spend"])
    parser.add_argument("--orders", type=int, default=20, help="shuffles of the lines")
    options = parser.parse_args()
    table = pd.read_csv(options.csv)
    cases = Contexts.of(table[NUMBERS], table[CATEGORIES])
    names, actions = np.unique(table[options.action], return_inverse=True)
    print_header("Reward", "At random", "Best action", "No features", "Features", "Difference")
    for reward in options.rewards:
        highest, is_range = table[reward].max(), table[reward].nunique() > 2
        lines, means = TrainingRows.of(cases, actions, table[reward] / highest), []
        for seed in range(options.orders):
            shuffled = lines[np.random.default_rng(seed).permutation(len(lines))]
            runs = replace(shuffled, contexts=shuffled.contexts.resized(0, 0)), shuffled
            players = (Ours(len(names), run.contexts, None, seed, is_range) for run in runs)
            means.append([highest * mean for mean in map(replay, players, runs)])
        plain, featured = np.transpose(means)
        fixed = table[reward].mean(), table.groupby(options.action)[reward].mean().max()
        figures = map(with_error, (plain, featured, featured - plain))
        print_row(reward, *(f"{mean:.4f}" for mean in fixed), *figures)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
