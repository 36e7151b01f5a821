"""Measure coverage and false rejections: `python -m benchmarks.lasting_traits`."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from benchmarks.lasting_traits import cases
from benchmarks.lasting_traits.measure import data_of, dataset_of, run, simulate, true_difference
from benchmarks.measuring import print_header, print_row
from ctpsrl.domain.problem import Labels, ProblemSpec, Reward
from ctpsrl.inference.counts import END, NO_TRANSITION
from ctpsrl.inference.rows import RowBatch
from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl_sim import world as simulated
from ctpsrl_sim.domains import Domain, load_domain
from ctpsrl_sim.logging_runs import collect

# Fitting the models of features takes a second, so those cases get this share of the runs.
SHARE_WITH_FEATURES = 0.2
PAPER_ROWS = 10_000

Simulation = Callable[[np.random.Generator], ComparisonData]


def coverage(case: cases.Case, runs: int, generator: np.random.Generator) -> None:
    runs = round(runs * (1 if case.world.scores is None else SHARE_WITH_FEATURES))
    truth = true_difference(case)
    lower, upper, *markov, is_rejected, is_whole, evaluated = np.array(
        [run(case, generator) for _ in range(runs)]
    ).T
    held, markov_held = ((a <= truth) & (truth <= b) for a, b in ((lower, upper), markov))
    is_found = lower > 0 if truth > 0 else upper < 0
    shares = (f"{each.mean():.1%}" for each in (held, markov_held))
    others = (f"{each.mean():.0%}" for each in (is_found, is_rejected, is_whole))
    width = np.median((upper - lower) / (markov[1] - markov[0]))
    print_row(
        case.name,
        str(runs),
        f"{truth:.3f}",
        *shares,
        *others,
        f"{width:.2f}",
        f"{evaluated.mean():.1%}",
    )


def paper_logs(domain: Domain, generator: np.random.Generator) -> ComparisonData:
    logs = {name: collect(domain, name, generator, PAPER_ROWS) for name in domain.datasets}
    rewards = np.concatenate([log.reward for log in logs.values()])
    labels = Labels(domain.observations), Labels(domain.actions)
    problem = ProblemSpec(*labels, domain.horizon, Reward((rewards.min(), rewards.max()), True))
    batches = {}
    for name, log in logs.items():
        following = np.where(log.following == simulated.END, END, log.following)
        rows = RowBatch(
            *(log.observation, log.action, log.reward, np.ones(len(log.step))),
            episodes=pa.array(log.episode).cast(pa.string()),
            steps=log.step * 1.0,
            following=np.where(log.step + 1 < domain.horizon, following, NO_TRANSITION),
        )
        batches[dataset_of(problem, name, rows)] = rows
    return data_of(problem, batches)


def markov_simulations() -> Iterator[tuple[str, Simulation]]:
    for case in cases.markov():
        yield case.name, partial(simulate, case.world)
    for name in ("riverswim", "modelwin", "gridworld"):
        yield f"The paper's {name}, three logs", partial(paper_logs, load_domain(name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the rows whose name has this in it")
    parser.add_argument("--part", choices=["tuned", "held-out", "test"], action="append")
    options = parser.parse_args()
    parts = options.part or ["tuned", "held-out", "test"]
    for part in (each for each in parts if each != "test"):
        columns = "Held", "Held by single steps", "Found", "Rejected", "Whole episodes", "Width"
        print_header(f"World ({part})", "Runs", "Truth", *columns, "Evaluation held")
        for case in cases.tuned() if part == "tuned" else cases.held_out():
            if options.only in case.name:
                coverage(case, options.runs, np.random.default_rng(options.seed))
    if "test" in parts:
        print_header("Markov world", "Runs", "Rejected")
        for name, simulation in (each for each in markov_simulations() if options.only in each[0]):
            generator = np.random.default_rng(options.seed)
            found = [simulation(generator).violation is not None for _ in range(options.runs)]
            print_row(name, str(options.runs), f"{np.mean(found):.1%}")


if __name__ == "__main__":
    main()
