"""Compare the cumulative regret of ctpsrl's agent with that of other agents.

For a given seed, all agents get the same logs and the same random numbers.
"""

import argparse
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track
from threadpoolctl import threadpool_limits

from benchmarks.regret.experiments import EXPERIMENTS, Curves, play
from benchmarks.regret.plots import HEADLINE, plot_panels
from benchmarks.regret.tables import print_tables


def run(pool: Executor, domain: str, options: argparse.Namespace) -> Curves:
    saved = options.out / f"{domain}.npz"
    if not (options.resume and saved.exists()):
        experiment = EXPERIMENTS[domain]
        seeds = min(max(experiment.seeds, experiment.reference_seeds), options.most_seeds)
        playing = pool.map(partial(play, domain, first_seed=options.first_seed), range(seeds))
        runs = list(track(playing, domain, seeds, console=Console(stderr=True)))
        curves = {agent: [each[agent] for each in runs if agent in each] for agent in runs[0]}
        np.savez_compressed(saved, **curves)
    return dict(np.load(saved))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--domain", choices=EXPERIMENTS, action="append", help="by default, all")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--most-seeds", type=int, default=1000, help="limit the seeds on each domain"
    )
    parser.add_argument("--out", type=Path, default=Path("results/regret"))
    parser.add_argument("--resume", action="store_true", help="reuse the results in --out")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        results = {domain: run(pool, domain, options) for domain in options.domain or EXPERIMENTS}
    print_tables(results)
    plot_panels(options.out / "regret-all.png", results, {domain: domain for domain in results})
    if HEADLINE.keys() <= results.keys():
        plot_panels(options.out / "regret.png", results, HEADLINE)


if __name__ == "__main__":
    main()
