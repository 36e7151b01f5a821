"""How often a policy's stated gain holds its true gain, and how often targeting is claimed wrongly.

    python -m benchmarks.targeting.honesty [RUNS]

Runs go through the worlds in turn, with a quarter of their rows, and alternate between the forms.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from itertools import cycle, islice, product

import numpy as np

from benchmarks.measuring import print_header, print_row
from benchmarks.targeting.worlds import FIFTH, WORLDS, actions_of, stated_gains_hold


def with_equal_effects(world, factor):
    """Give every case the same effect, which is `factor` times the world's mean one."""
    effect = factor * np.mean(world.truth(world.population()).effect)
    return replace(world, truth=lambda x: world.truth(x)._replace(effect=np.full(len(x), effect)))


def measure(title, worlds, limit, runs):
    counts = defaultdict(list)
    for seed, (form, world) in enumerate(islice(cycle(product(("rules", "model"), worlds)), runs)):
        policy = world.problem(world.log(1000 + seed, world.rows // 4)).policy("policy")
        found, population = policy.put(form=form, limit=limit), world.population(30_000)
        treated = actions_of(policy, population) == "treat"
        for key, holds in stated_gains_hold(found, world, population, treated).items():
            counts[key].append(holds)
        counts["claims"].append(found["targeting"] != "open")
    keys = "against_logs", "against_best_action", "against_random", "claims"
    print_row(title, *(f"{sum(counts[key])} of {len(counts[key])}" for key in keys))


def main(runs=128):
    held = "Holds `against_logs`", "Holds `against_best_action`", "Holds `against_random`"
    print_header("Effects and limit", *held, "Says that targeting helps")
    varied = list(WORLDS.values())
    measure("Varied, a fifth treated", varied, FIFTH, 2 * runs)
    measure("Equal, a fifth treated", [with_equal_effects(each, 1) for each in varied], FIFTH, runs)
    measure(
        "Equal and small, no limit", [with_equal_effects(each, 0.25) for each in varied], None, runs
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
