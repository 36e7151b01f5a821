"""Summarise a parsed log: the mean reward of each label, and what one row represents."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.problem import ProblemSpec, Reward
from ctpsrl.inference.counts import UNKNOWN, Counts, Table
from ctpsrl.ingest.options import Field
from ctpsrl.ingest.parser.episodes import Linker
from ctpsrl.ingest.validation_errors import shown


@dataclass(frozen=True)
class ActionSummary:
    """How often an action was taken, and the mean of its known rewards, if it has any."""

    action: str
    decisions: int
    mean_reward: float | None


@dataclass(frozen=True)
class RewardSums:
    """For each label: its decisions, those with a known reward, and the sum of those rewards."""

    decisions: NDArray[np.float64]
    known: NDArray[np.float64]
    rewards: NDArray[np.float64]

    @classmethod
    def by(cls, label: str, counts: Counts, reward: Reward) -> "RewardSums":
        """Sum the counts by `label`, which is "observation" or "action"."""
        cells = counts[counts["table"] == Table.REWARDS]
        known = cells["weight"] * (cells["outcome"] != UNKNOWN)
        values = np.asarray(reward.values)[np.maximum(cells["outcome"], 0)]
        decisions, known, rewards = (
            np.bincount(cells[label], weights).astype(np.float64)
            for weights in (cells["weight"], known, known * values)
        )
        return cls(np.rint(decisions), np.rint(known), rewards)

    def mean(self, labels: int | slice = slice(None)) -> float | None:
        known = self.known[labels].sum()
        return float(self.rewards[labels].sum() / known) if known else None


def by_action(sums: RewardSums, problem: ProblemSpec) -> list[ActionSummary]:
    """Summarise the actions that were taken, in the problem's order."""
    return [
        ActionSummary(problem.actions[action], int(sums.decisions[action]), sums.mean(action))
        for action in np.flatnonzero(sums.decisions).tolist()
    ]


def row_meaning(linker: Linker) -> str:
    """Return the end of the sentence "One row is ...". The log must have been read."""
    layout, reward = linker.layout, linker.decoder.problem.reward
    columns = {field: shown(name) for field, name in layout.columns.items()}
    if linker.found["links"]:
        order = columns.get(Field.TIME if layout.orders_by_time else Field.STEP, "the log's rows")
        end = f" that ends at {layout.flag_columns}" if layout.splits_at_flags else ""
        return f"one step of an episode{end}, in the order of {order}"
    if Field.COUNT not in columns:
        return "one decision"
    group = f"a group of as many decisions as {columns[Field.COUNT]} says"
    if Field.REWARD_SUM not in columns:
        return f"{group}, each of which earned the row's reward"
    return f"{group}, with rewards that are each {reward} and add up to {columns[Field.REWARD_SUM]}"
