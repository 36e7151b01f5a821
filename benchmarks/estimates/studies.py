"""Textbook studies beside DoubleML: `python -m benchmarks.estimates.studies [--rhc FILE]`.

NHEFS and LaLonde's data come from the package `causaldata`. The catheterisation data are those of
Dorn, Guo and Kallus, and the Open Bandit logs those of Saito and others.
"""

import argparse

import causaldata
import numpy as np
import pandas as pd

from benchmarks.estimates.ours import add, load
from benchmarks.estimates.rival import double_ml
from benchmarks.measuring import print_header, print_row

# The bounds and the 95% limits that Dorn, Guo and Kallus published, by gamma.
PUBLISHED = {
    1: (-0.0548, -0.0548, -0.0786, -0.0311),
    1.1: (-0.0799, -0.0304, -0.1040, -0.0069),
    1.5: (-0.1602, 0.0497, -0.1857, 0.0724),
    2: (-0.2331, 0.1219, -0.2593, 0.1442),
}


def study(features, actions, rewards):
    labels = np.where(np.asarray(actions, bool), "treat", "control")
    return features.assign(action=labels, reward=np.asarray(rewards, float)).reset_index(drop=True)


def nhefs():
    data = causaldata.nhefs_complete.load_pandas().data
    names = "sex race age education smokeintensity smokeyrs exercise active wt71".split()  # noqa: SIM905
    return study(data[names], data["qsmk"], data["wt82_71"])


def lalonde():
    trial = causaldata.nsw_mixtape.load_pandas().data
    data = pd.concat([trial[trial["treat"] == 1], causaldata.cps_mixtape.load_pandas().data])
    return study(data.drop(columns=["data_id", "treat", "re78"]), data["treat"], data["re78"])


def catheterisation(path):
    data = pd.read_csv(path)
    # In this file, the column `survival` is true for a death.
    return study(
        data.drop(columns=["rhc", "survival"]), data["rhc"], ~data["survival"].astype(bool)
    )


def loaded(log):
    return load(log, log.columns[:-2])


def span(lower, upper):
    return f"{lower:.4g} to {upper:.4g}"


def print_study(name, log, among="all"):
    found = loaded(log).compare("treat", "control", among=among)
    own, score = found["without_bias"], "ATE" if among == "all" else "ATTE"
    rival = double_ml(log.iloc[:, :-2], log["action"] == "treat", log["reward"], score=score)
    digits = 1 - int(np.log10(log["reward"].std()))
    changed = [log.sample(frac=1, random_state=0), log.assign(reward=log["reward"] + 100)]
    changed.append(log.assign(reward=log["reward"].round(digits)))
    others = [loaded(each).compare("treat", "control", among=among) for each in changed]
    move = max(abs(each["without_bias"]["estimate"] - own["estimate"]) for each in others)
    ours = f"{own['estimate']:.4g} ({span(own['lower'], own['upper'])})"
    theirs = f"{rival.estimate:.4g} ({span(*rival[1:])})"
    print_row(name, ours, theirs, found["breakdown_gamma"], f"{move / own['standard_error']:.2f}")


def print_sensitivity(problem):
    print_header("Gamma", "Bounds", "Published", "95% interval", "Published")
    for gamma, published in PUBLISHED.items():
        each = (problem.compare("treat", "control", gamma=gamma, confidence=c) for c in (0, 0.95))
        bounds, interval = (f"{found['lower']:.3f} to {found['upper']:.3f}" for found in each)
        theirs = [f"{published[k]:.3f} to {published[k + 1]:.3f}" for k in (0, 2)]
        print_row(gamma, bounds, theirs[0], interval, theirs[1])


def print_second_log(uniform, adaptive):
    columns = {"action": "item_id", "reward": "click", "propensity": "propensity_score"}
    first, second = (pd.read_csv(path)[[*columns.values()]] for path in (uniform, adaptive))
    problem = load(first, randomised=True, columns=columns)
    print_header("Open Bandit logs", "Item 13 minus item 30")
    found = problem.compare("13", "30")
    print_row("Uniform", span(found["lower"], found["upper"]))
    found = add(problem, second, "adaptive", randomised=True, columns=columns).compare("13", "30")
    print_row("Uniform and adaptive", span(found["lower"], found["upper"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rhc", help="the catheterisation data")
    parser.add_argument("--open-bandit", nargs=2, metavar=("UNIFORM", "ADAPTIVE"))
    arguments = parser.parse_args()
    print_header("Study", "ctpsrl", "DoubleML", "Breakdown point", "Largest move")
    print_study("NHEFS", nhefs())
    print_study("LaLonde", lalonde(), {"action": "treat"})
    if arguments.rhc:
        print_study("Catheterisation", log := catheterisation(arguments.rhc))
        print_sensitivity(loaded(log))
    if arguments.open_bandit:
        print_second_log(*arguments.open_bandit)


if __name__ == "__main__":
    main()
