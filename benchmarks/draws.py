"""Time a truncated draw and its plan, beside plain NumPy: `python -m benchmarks.draws`.

Times are medians of alternating runs on one thread. The table also gives the share of untruncated
Dirichlet draws that the paper's rejection sampler would accept for the same transitions.
"""

import os
import statistics
from collections.abc import Callable
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measuring import peak_megabytes, print_header, print_row, seconds
from benchmarks.regret.runs import Trial
from ctpsrl.domain.problem import Shape
from ctpsrl.inference.bounds import Dataset, Evidence, weigh_evidence
from ctpsrl.inference.counts import Table, known_outcomes, tables_of
from ctpsrl.learners.tabular import LearnerOptions, TabularLearner
from ctpsrl_sim.domains import FIRST, UNIFORM_COVERAGE, load_domain

PAPER = LearnerOptions("uniform", guard=False)


def plain_draw(shape: Shape, weights: list[np.ndarray], generator: np.random.Generator) -> object:
    """Run textbook PSRL: draw a Dirichlet for each row, and plan by backward induction."""
    rewards, transitions = map(generator.standard_gamma, weights)
    means = rewards @ shape.reward.values / rewards.sum(axis=1)
    transitions /= transitions.sum(axis=1, keepdims=True)
    next_values, policy = np.zeros(shape.observations + 1), []
    for _ in range(shape.horizon):
        values = (means + transitions @ next_values).reshape(-1, shape.actions)
        policy.append(values.argmax(axis=1))
        next_values[:-1] = values.max(axis=1)
    return policy


def median_seconds(functions: list[Callable[[], object]], runs: int) -> list[float]:
    """Call the functions in turn, and return their median times without the first call."""
    times = [[seconds(function) for function in functions] for _ in range(runs + 1)]
    return [statistics.median(column[1:]) for column in zip(*times, strict=True)]


def tightened(evidence: Evidence, slack: float) -> Evidence:
    """Return the bounds of a randomised trial in which a share `slack` of outcomes is unknown."""
    [dataset] = evidence.datasets
    tight = weigh_evidence(evidence.shape, [Dataset("", dataset.counts, confounded=False)], 0)
    for bounds in tight.bounds.values():
        bounds.lower.data *= 1 - slack
    return Evidence(evidence.shape, evidence.datasets, 0, tight.bounds)


def gridworld() -> None:
    trial, generator = Trial(load_domain("gridworld"), 0), np.random.default_rng(0)
    shape = trial.shape
    logs = [Dataset(name, trial.counts_of(name)) for name in (FIRST, UNIFORM_COVERAGE)]
    first = weigh_evidence(shape, logs[:1], 0)
    cases = {
        "None": weigh_evidence(shape, [], 0),
        "The first dataset's": first,
        "With uniform coverage too": weigh_evidence(shape, logs, 0),
        **{f"Slack {slack:g}": tightened(first, slack) for slack in (1e-2, 1e-5, 1e-8)},
    }
    titles = "NumPy, µs", "`uniform`, µs", "Ratio", "`adaptive`, µs", "Ratio"
    print_header("Gridworld's bounds", *titles, "Rejection accepts: median row", "Worst row")
    weights = [known_outcomes(shape, logs[0].counts[:0], t).toarray() + 1 for t in tables_of(shape)]
    for title, evidence in cases.items():
        draws = [
            partial(TabularLearner(evidence, each).draw, generator)
            for each in (PAPER, LearnerOptions())
        ]
        plain, *ours = median_seconds(
            [partial(plain_draw, shape, weights, generator), *draws], 2000
        )
        # Under a flat prior the admissible set is a simplex, scaled by the slack.
        accepted = evidence.bounds[Table.TRANSITIONS].slack ** shape.observations
        cells = [cell for each in ours for cell in (f"{each * 1e6:.0f}", f"{each / plain:.2f}")]
        rates = (f"{rate:.1g}" for rate in (np.median(accepted), accepted.min()))
        print_row(title, f"{plain * 1e6:.0f}", *cells, *rates)


def sepsis() -> None:
    trial, generator = Trial(load_domain("icu-sepsis"), 0), np.random.default_rng(0)
    shape, learner = trial.shape, trial.sampler(LearnerOptions()).learner
    learner.draw(generator)
    memory = peak_megabytes(os.getpid())
    weights = [known_outcomes(shape, trial.counts[0], t).toarray() + 1 for t in tables_of(shape)]
    functions = [partial(plain_draw, shape, weights, generator), partial(learner.draw, generator)]
    plain, ours = median_seconds(functions, 9)
    print_header("Domain", "NumPy, ms", "`adaptive`, ms", "Ratio", "Peak memory, MB")
    print_row(
        "ICU-Sepsis",
        *(f"{x * 1e3:.0f}" for x in (plain, ours)),
        f"{ours / plain:.2f}",
        f"{memory:.0f}",
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        gridworld()
        sepsis()
