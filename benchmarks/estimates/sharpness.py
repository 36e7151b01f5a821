"""Intervals under a limit on hidden bias: `python -m benchmarks.estimates.sharpness`.

Each world fixes the distribution of the log. Its sharp bounds are then known, and each of them is
the true effect under some hidden bias that lies exactly on the limit (Dorn and Guo, 2023).
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from benchmarks.estimates.ours import load, width
from benchmarks.measuring import print_header, print_row

FEATURES, GAMMAS = ["x0", "x1", "x2", "x3"], (2, 5)


def propensity(x):
    return expit(0.7 * x[:, 0] - 0.4 * x[:, 1])


# A world gives the quantile `u` of the reward, for features `x` and an action.
def normal(x, action, u):
    return x[:, 0] + np.abs(x[:, 1]) + 0.5 * action + ndtri(u)


def unequal_spread(x, action, u):
    return x[:, 0] + 0.5 * action + np.exp(0.6 * x[:, 2]) * ndtri(u)


def binary(x, action, u):
    return 1.0 * (u > 1 - expit(x[:, 0] + x[:, 3] - 0.5 + 0.5 * action))


def spend(x, action, u):
    above = (u - 1) / expit(0.7 * x[:, 0] - 1 + 0.3 * action) + 1
    return (above > 0) * np.exp(0.3 * x[:, 2] + 0.7 * ndtri(np.maximum(above, 1e-9)))


def sharp_bounds(world, gamma, cases=40_000, points=600):
    """Integrate the rewards, weighted by gamma in one tail and by 1 / gamma elsewhere."""
    half = np.random.default_rng(2**31).normal(size=(cases // 2, len(FEATURES)))
    x, ends = np.vstack([half, -half]), np.zeros((2, 2))
    for u in (np.arange(points) + 0.5) / points:
        tails = np.array([[u < 1 / (1 + gamma)], [u > gamma / (1 + gamma)]])
        for action, taken in enumerate((1 - propensity(x), propensity(x))):
            weights = taken + (1 - taken) * np.where(tails, gamma, 1 / gamma)
            ends[action] += (weights * world(x, action, u)).mean(axis=1) / points
    return ends[1, 0] - ends[0, 1], ends[1, 1] - ends[0, 0]


def logged(world, rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, len(FEATURES)))
    action = (rng.random(rows) < propensity(x)) * 1
    log = pd.DataFrame(x, columns=FEATURES).assign(action=np.where(action, "new", "old"))
    return load(log.assign(reward=world(x, action, rng.random(rows))), FEATURES)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    titles = "Gamma", "Holds the lower bound", "Holds the upper bound", "Width over the sharp width"
    print_header("Reward", *titles)
    for world in (normal, unequal_spread, binary, spend):
        problems = (logged(world, 2_000, seed) for seed in range(runs))
        found = [[each.compare("new", "old", gamma=g) for g in GAMMAS] for each in problems]
        large = logged(world, 100_000, runs)
        for gamma, own in zip(GAMMAS, zip(*found, strict=True), strict=True):
            ends = sharp_bounds(world, gamma)
            holds = [np.mean([f["lower"] <= end <= f["upper"] for f in own]) for end in ends]
            ratio = width(large.compare("new", "old", gamma=gamma)) / (ends[1] - ends[0])
            name = world.__name__.replace("_", " ")
            print_row(name, gamma, *(f"{each:.0%}" for each in holds), f"{ratio:.2f}")


if __name__ == "__main__":
    main()
