"""Measure the effect of `uses_baseline` on the `desk` domain: `python -m benchmarks.picks`.

In the last row the staff choose at random, which shows its cost when the baseline is uninformative.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import ctpsrl
from benchmarks.measuring import print_header, print_row
from benchmarks.regret.tables import mean_of
from ctpsrl_sim import desk

WORLDS = {"The staff see 70% of causes": 0.7, "They see 30%": 0.3, "They pick at random": 0.0}


def play(informed_share: float, episodes: int, seed: int) -> list[float]:
    """Return the mean rewards of three reference policies, followed by each agent's regret."""
    world, problem = desk.Desk.from_seed(seed, informed_share), ctpsrl.Problem(**desk.DECLARATION)
    problem.upload(world.log(seed), dataset="staff")
    regrets = [
        world.run(name, problem.agent(seed=seed, **settings), episodes, seed).regret.sum()
        for name, settings in desk.AGENTS.items()
    ]
    return [world.staff_value, world.optimum_without_baseline, world.optimum, *regrets]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print_header(
        "World", "Staff", "Best rule", *desk.AGENTS, *(f"Regret, {n}" for n in desk.AGENTS)
    )
    with ProcessPoolExecutor() as pool:
        for name, informed_share in WORLDS.items():
            staff, rule, best, *regrets = np.array(
                [*pool.map(partial(play, informed_share, desk.EPISODES), seeds)]
            ).T
            means = (
                f"{each.mean():.3f}"
                for each in (staff, rule, *(best - r / desk.EPISODES for r in regrets))
            )
            print_row(name, *means, *map(mean_of, regrets))


if __name__ == "__main__":
    main()
