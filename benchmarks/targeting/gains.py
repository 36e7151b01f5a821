"""The true gain of policies that may treat a fifth of the cases, beside EconML's.

    python -m benchmarks.targeting.gains [SEEDS [WORLD ...]]

A figure is the gain over treating a random fifth, as a share of the best that is possible.
"""

import sys
import warnings

import numpy as np
import pandas as pd

from benchmarks.measuring import print_header, print_row
from benchmarks.targeting.rivals import treated_by_rivals
from benchmarks.targeting.worlds import FIFTH, HELD_OUT, TUNED, WORLDS, actions_of

DEPTH = 3


def run(world, seed):
    log, population, share = world.log(seed), world.population(), FIFTH["share"]
    policy, treated = world.problem(log).policy("policy"), {}
    for form in ("model", "rules"):
        policy.put(form=form, depth=DEPTH, limit=FIFTH)
        treated[f'`"{form}"`'] = actions_of(policy, population) == "treat"
    treated |= treated_by_rivals(world, log, population, share, DEPTH, seed)
    effect = np.asarray(world.truth(population).effect)
    best = np.sort(effect)[-int(share * len(effect)) :].sum() / len(effect)
    at_random = share * effect.mean()
    # The rivals meet the limit exactly on these cases, so exceeding it earns no credit.
    gains = {
        name: np.mean(effect * own) * min(share / (own.mean() or 1), 1)
        for name, own in treated.items()
    }
    return {name: (gain - at_random) / (best - at_random) for name, gain in gains.items()}


def _figures(runs):
    means = runs.groupby(level=0).mean().mean()
    errors = np.sqrt(runs.groupby(level=0).sem().pow(2).sum()) / runs.index.nunique()
    return (f"{mean:.2f} ± {error:.2f}" for mean, error in zip(means, errors, strict=True))


def main(seeds, names):
    warnings.simplefilter("ignore")
    results = []
    for name in names:
        runs = pd.DataFrame([run(WORLDS[name], seed) for seed in range(seeds)], [name] * seeds)
        if not results:
            print_header("World", *runs)
        print_row(name, *_figures(runs))
        results.append(runs)
    everything = pd.concat(results)
    for title, group in (("Tuned", TUNED), ("Held out", HELD_OUT), ("All", WORLDS)):
        if len(own := everything[everything.index.isin(list(group))]):
            print_row(f"**{title}**", *_figures(own))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10, sys.argv[2:] or list(WORLDS))
