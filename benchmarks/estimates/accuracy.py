"""Coverage, error and width beside DoubleML: `python -m benchmarks.estimates.accuracy`.

Both get the same logs. Where ctpsrl gives no estimate, its error is that of the interval's middle.
"""

import argparse

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.estimates.ours import load
from benchmarks.estimates.rival import Answer, double_ml
from benchmarks.estimates.worlds import HELD_OUT, TUNED, features_of
from benchmarks.measuring import print_header, print_row

LARGE = 20_000


def ours(log):
    found = load(log, features_of(log)).compare("a1", "a0")["without_bias"]
    ends = found["lower"], found["upper"]
    return Answer(np.mean(ends) if found["estimate"] is None else found["estimate"], *ends)


def theirs(log, seed):
    actions = log["action"].str[1:].astype(int)
    return double_ml(log[features_of(log)], actions, log["reward"], log.get("unit"), seed=seed)


def summary(answers, truth):
    """Return the coverage, the root mean squared error and the median width."""
    estimate, lower, upper = np.transpose(answers)
    holds = np.mean((lower <= truth) & (truth <= upper))
    return holds, np.sqrt(np.mean((estimate - truth) ** 2)), np.median(upper - lower)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="a quarter as many for a large world")
    parser.add_argument("--paired", type=float, default=0.3, help="the share that DoubleML gets")
    parser.add_argument("--only", nargs="*", help="the first words of the worlds to run")
    arguments = parser.parse_args()
    titles = "Rows", "Runs", "Coverage", "DoubleML's", "Error ratio", "Width ratio"
    print_header("World", "Tuned on", *titles, labels=2)
    for world in (*TUNED, *HELD_OUT):
        if arguments.only and world.name.split()[0] not in arguments.only:
            continue
        runs = arguments.runs // (4 if world.rows > LARGE else 1)
        paired = round(runs * arguments.paired)
        own = [ours(world.log(seed)) for seed in range(runs)]
        rival = summary([theirs(world.log(seed), seed) for seed in range(paired)], world.truth)
        ratios = np.divide(summary(own[:paired], world.truth)[1:], rival[1:])
        coverages = summary(own, world.truth)[0], rival[0]
        figures = [f"{each:.0%}" for each in coverages] + [f"{each:.2f}" for each in ratios]
        is_tuned = "Yes" if world in TUNED else "No"
        print_row(world.name, is_tuned, f"{world.rows:,}", f"{runs} / {paired}", *figures)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
