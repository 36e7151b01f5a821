"""What `uses_baseline` gains on the `desk` domain, and costs where picks tell nothing."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import ctpsrl
from benchmarks.measuring import print_header, print_row
from benchmarks.regret.tables import mean_of
from ctpsrl_sim import desk

WORLDS = {"The staff see 70% of causes": 0.7, "They see 30%": 0.3, "They pick at random": 0.0}


def play(seen: float, episodes: int, seed: int) -> list[float]:
    """Mean rewards of the staff, the best rule and the best use of picks; then the regrets."""
    world, problem = desk.Desk.of(seed, seen), ctpsrl.Problem(**desk.DECLARATION)
    problem.upload(world.log(seed), dataset="staff")
    regrets = [
        world.run(name, problem.agent(seed=seed, **settings), episodes, seed).regret.sum()
        for name, settings in desk.AGENTS.items()
    ]
    return [world.staff, world.best_without_picks, world.optimum, *regrets]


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
        for name, seen in WORLDS.items():
            staff, rule, best, *regrets = np.array(
                [*pool.map(partial(play, seen, desk.EPISODES), seeds)]
            ).T
            means = (
                f"{each.mean():.3f}"
                for each in (staff, rule, *(best - r / desk.EPISODES for r in regrets))
            )
            print_row(name, *means, *map(mean_of, regrets))


if __name__ == "__main__":
    main()
