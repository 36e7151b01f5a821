"""Learn from features in long episodes, beside three rivals: `python -m benchmarks.episodes`.

The rivals are the policy that wrote the log, the default agent of release 0.2.0, and fitted Q
iteration with epsilon-greedy updates. All meet the same episodes, with the same random numbers.
Regret is measured against the best policy that sees only the observed history.
"""

import argparse
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.episodes.runs import LOGGER, NO_LOG, PLAYERS, WORLDS, Run, results_of
from benchmarks.episodes.tables import print_tables
from benchmarks.episodes.worlds import TUNED
from ctpsrl_sim.episodic import LOGS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--world", nargs="+", choices=[*WORLDS, "all"], default=[*TUNED], help="default: the tuned")
    add("--log", nargs="+", choices=[NO_LOG, *LOGS], default=[NO_LOG, *LOGS])
    add("--players", nargs="+", choices=PLAYERS, default=PLAYERS)
    add("--seeds", type=int, default=5)
    add("--first-seed", type=int, default=0, help="seeds from 100 were used for tuning")
    add("--episodes", type=int, help="default: depends on the world")
    add("--output", type=Path, help="a folder for each run's result; those in it are reused")
    add("--rerun", nargs="+", choices=PLAYERS, default=[], help="players not to reuse results of")
    options = parser.parse_args()
    worlds = WORLDS if "all" in options.world else options.world
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    runs = [
        Run(world, log, player, seed, options.episodes or WORLDS[world].episodes)
        for world, log, player, seed in product(worlds, options.log, options.players, seeds)
        if (log, player) != (NO_LOG, LOGGER)
    ]
    with TemporaryDirectory() as temporary:
        folder = (options.output or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for run in runs:
            if run.player in options.rerun:
                run.file(folder).unlink(missing_ok=True)
        if reused := sum(run.file(folder).exists() for run in runs):
            print(f"{reused} of the {len(runs)} runs are reused from {folder}.")
        print_tables(results_of(runs, folder), options.players)


if __name__ == "__main__":
    main()
