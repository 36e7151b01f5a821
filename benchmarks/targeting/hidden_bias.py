"""Policies that are learned from staff who saw something that was not recorded.

    python -m benchmarks.targeting.hidden_bias [RUNS]

A hidden trait is +1 or -1, and is added to the reward. It changes the odds of a
treatment by exactly the world's gamma, upwards or downwards, from those given the features.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import ctpsrl
from benchmarks.measuring import print_header, print_row
from benchmarks.targeting.worlds import ACTIONS, actions_of

GAMMA = 2.0


@dataclass(frozen=True)
class StaffWorld:
    """`effect` takes the features and the hidden trait."""

    effect: Callable[[pd.DataFrame, np.ndarray], np.ndarray]
    rows: int = 3_000

    def cases(self, rows, random):
        """Return the features, the hidden trait and the staff's chance of treating."""
        cases = pd.DataFrame(random.random((rows, 3)), columns=["x0", "x1", "x2"])
        usual = expit(cases.x1 - 0.5).to_numpy()
        high, low = (
            odds / (1 + odds) for odds in np.outer([GAMMA, 1 / GAMMA], usual / (1 - usual))
        )
        is_high = random.random(rows) < (usual - low) / (high - low)
        return cases, np.where(is_high, 1, -1), np.where(is_high, high, low)

    def problem(self, seed):
        random = np.random.default_rng([seed, 2])
        cases, hidden, chances = self.cases(self.rows, random)
        treated = random.random(self.rows) < chances
        means = cases.x2 + hidden + treated * self.effect(cases, hidden)
        rewards = np.clip(random.normal(means, 0.5), -4, 6)
        features = dict.fromkeys(cases, "number")
        problem = ctpsrl.Problem(actions=ACTIONS, reward={"min": -4, "max": 6}, features=features)
        log = cases.assign(action=np.array(ACTIONS)[treated * 1], reward=rewards)
        problem.upload(log, dataset="staff")
        return problem

    def gain_over_staff(self, policy):
        cases, hidden, chances = self.cases(30_000, np.random.default_rng(0))
        actions = actions_of(policy, cases)
        treated = np.where(pd.isna(actions), chances, actions == "treat")
        return float(np.mean((treated - chances) * self.effect(cases, hidden)))


WORLDS = {
    "The treatment harms, but the staff treat those who do well anyway": StaffWorld(
        lambda x, hidden: -0.3 + 0 * hidden
    ),
    "The staff can see who gains, and the features cannot": StaffWorld(
        lambda x, hidden: 0.3 * hidden
    ),
    "A large gain for a third, and harm for the rest": StaffWorld(
        lambda x, hidden: np.where(x.x0 > 2 / 3, 1.5, -0.3)
    ),
}


def main(runs=60):
    titles = "Mean true gain", "Runs worse than the staff", "Runs that change something"
    print_header("World", "Policy", *titles, "Interval holds the gain", labels=2)
    for name, world in WORLDS.items():
        results = {None: [], GAMMA: []}
        for seed in range(runs):
            problem, form = world.problem(seed), ("rules", "model")[seed % 2]
            for gamma, own in results.items():
                policy = problem.policy("policy")
                found = policy.put(form=form, gamma=gamma)
                gain, stated = world.gain_over_staff(policy), found["gain"]["against_logs"]
                holds = stated["lower"] - 1e-9 <= gain <= stated["upper"] + 1e-9
                own.append((gain, gain < -1e-9, found["unchanged"] < 1, holds))
        for gamma, own in results.items():
            gain, *shares = np.mean(own, axis=0)
            label = f"`gamma={gamma:g}`" if gamma else "No `gamma`"
            print_row(name, label, f"{gain:+.3f}", *(f"{each:.0%}" for each in shares))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
