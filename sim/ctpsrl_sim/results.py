"""Means over seeds with their standard errors, and results as CSV."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from ctpsrl_sim.experiment import Run
from ctpsrl_sim.world import Floats

# High, because several gaps are judged at once. With many seeds it is three standard errors.
CONFIDENCE = 0.997


class Estimate(NamedTuple):
    """`error` is the standard error of `mean`, or NaN from a single seed."""

    mean: float
    error: float

    @classmethod
    def of(cls, samples: Floats) -> Self:
        return cls(float(samples.mean()), float(standard_error(samples)))

    def __str__(self) -> str:
        decimals = 0 if abs(self.mean) >= 1000 else 1 if abs(self.mean) >= 10 else 2
        mean = f"{self.mean:z,.{decimals}f}"
        return mean if np.isnan(self.error) else f"{mean} ± {self.error:,.{decimals}f}"


def standard_error(samples: Floats) -> Floats:
    """Over the first axis."""
    if len(samples) < 2:
        return np.full(samples.shape[1:], np.nan)
    return np.asarray(samples.std(axis=0, ddof=1) / np.sqrt(len(samples)))


def cumulative_regret(runs: Iterable[Run]) -> dict[str, Floats]:
    """For each agent, (seeds, episodes)."""
    curves: dict[str, list[Floats]] = {}
    for run in runs:
        curves.setdefault(run.agent, []).append(run.regret.cumsum())
    return {agent: np.array(rows) for agent, rows in curves.items()}


def saving(curves: Mapping[str, Floats], agent: str, against: str) -> Estimate:
    """How much less regret `agent` ends with. Paired by seed, so that common luck cancels."""
    return Estimate.of(curves[against][:, -1] - curves[agent][:, -1])


def verdict(gap: Estimate, seeds: int) -> str:
    """Whether a `saving` that the paper reports is there, by Student's t."""
    if not abs(gap.mean) > stdtrit(seeds - 1, (1 + CONFIDENCE) / 2) * gap.error:
        return "cannot tell"
    return "appears" if gap.mean > 0 else "reversed"


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for row in rows:
            writer.writerow(f"{cell:z.10g}" if isinstance(cell, float) else cell for cell in row)


def write_runs(path: Path, runs_by_domain: Mapping[str, Sequence[Run]]) -> None:
    """One line for each episode, counted from 1."""
    header = "domain", "agent", "seed", "episode", "reward", "regret", "cumulative_regret"
    rows = (
        (domain, run.agent, run.seed, episode, *numbers)
        for domain, runs in runs_by_domain.items()
        for run in runs
        for episode, numbers in enumerate(np.c_[run.reward, run.regret, run.regret.cumsum()], 1)
    )
    write_csv(path, header, rows)
