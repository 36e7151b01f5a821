"""Wrong choices in 4,000 live decisions, after each kind of log, beside the rivals' best."""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from benchmarks.features.contest import RIVALS, rival_results
from benchmarks.features.ours import Ours
from benchmarks.features.tasks import HELD_OUT, LOGS, TUNED_ON, make_task, wrong_choices
from benchmarks.measuring import print_header, print_row


def ours(name: str, log: str, seed: int) -> int:
    task = make_task(name, log, seed)
    return wrong_choices(task, lambda task: Ours(task.actions, task.cases, task.log, task.seed))


def best_variant(rival: str, name: str, log: str, options: argparse.Namespace) -> tuple[float, str]:
    runs = [rival_results(rival, name, log, seed, options.out) for seed in options.seeds]
    return min((np.mean([run[variant] for run in runs]), variant) for variant in runs[0])


def print_table(names: list[str], options: argparse.Namespace) -> None:
    print_header("Set", "Log", "ctpsrl", *RIVALS, *(f"Over {rival}" for rival in RIVALS), labels=2)
    wrong, ratios = (
        np.empty((len(names), len(LOGS))),
        np.empty((len(names), len(LOGS), len(RIVALS))),
    )
    for i, j in np.ndindex(wrong.shape):
        wrong[i, j] = np.mean([ours(names[i], LOGS[j], seed) for seed in options.seeds])
        best = [best_variant(rival, names[i], LOGS[j], options) for rival in RIVALS]
        ratios[i, j] = [wrong[i, j] / count for count, _ in best]
        print_row(
            names[i],
            LOGS[j],
            f"{wrong[i, j]:,.0f}",
            *(f"{count:,.0f} ({variant})" for count, variant in best),
            *(f"**{ratio:.2f}**" if ratio > 1 else f"{ratio:.2f}" for ratio in ratios[i, j]),
        )
    print()
    for k, rival in enumerate(RIVALS):
        with_logs, without = gmean(ratios[:, 1:, k], axis=None), gmean(ratios[:, 0, k])
        print(f"Over {rival}, geometric mean: {with_logs:.2f} with logs, {without:.2f} with none.")
    print(f"The worst log costs {(wrong[:, 1:] / wrong[:, :1]).max():.2f} times having none.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", help="default: those tuned on, then those held out")
    parser.add_argument(
        "--seeds", nargs="+", type=int, default=[1, 2, 3], help="100 up were tuned on"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("results/features"), help="rivals' results"
    )
    options = parser.parse_args()
    with threadpool_limits(1):
        for names in [options.sets] if options.sets else [TUNED_ON, HELD_OUT]:
            print_table(list(names), options)


if __name__ == "__main__":
    main()
