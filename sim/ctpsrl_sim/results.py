"""Summarise runs over their seeds, and write them as CSV."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from ctpsrl_sim.experiment import Run
from ctpsrl_sim.world import Floats

# The level is high because several differences are tested at once. It is about 3 standard errors.
CONFIDENCE = 0.997


class Estimate(NamedTuple):
    """A mean and its standard error. The error is NaN if there is only one sample."""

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
    """Return the standard error of the mean along the first axis."""
    if len(samples) < 2:
        return np.full(samples.shape[1:], np.nan)
    return np.asarray(samples.std(axis=0, ddof=1) / np.sqrt(len(samples)))


def cumulative_regret(runs: Iterable[Run]) -> dict[str, Floats]:
    """Return each agent's cumulative regret, as an array of shape (seeds, episodes)."""
    curves: dict[str, list[Floats]] = {}
    for run in runs:
        curves.setdefault(run.agent, []).append(run.regret.cumsum())
    return {agent: np.array(rows) for agent, rows in curves.items()}


def regret_reduction(curves: Mapping[str, Floats], agent: str, against: str) -> Estimate:
    """Estimate how much less final regret `agent` has than `against`.

    The runs are paired by seed, so that the noise that they share cancels.
    """
    return Estimate.of(curves[against][:, -1] - curves[agent][:, -1])


def verdict(gap: Estimate, seeds: int) -> str:
    """Test a reduction in regret that the paper reports, with Student's t-test."""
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
    """Write one CSV row for each episode of each run. Episodes are numbered from 1."""
    header = "domain", "agent", "seed", "episode", "reward", "regret", "cumulative_regret"
    rows = (
        (domain, run.agent, run.seed, episode, *numbers)
        for domain, runs in runs_by_domain.items()
        for run in runs
        for episode, numbers in enumerate(np.c_[run.reward, run.regret, run.regret.cumsum()], 1)
    )
    write_csv(path, header, rows)
