"""Print the results as Markdown tables, with standard errors over the seeds."""

from collections.abc import Iterable, Mapping

import numpy as np

from benchmarks.measuring import print_header, print_row
from benchmarks.regret.experiments import (
    ABLATIONS,
    MAIN,
    NEVER_CHANGING,
    NO_LOGS,
    ORACLE,
    OURS,
    PAPERS,
    RIVALS,
    Curves,
)
from ctpsrl_sim.domains import load_domain
from ctpsrl_sim.results import standard_error

Results = Mapping[str, Curves]
SEQUENTIAL = ("riverswim", "modelwin", "gridworld", "FrozenLake-v1", "random")
# Each domain, with an agent that the default agent is compared with there.
COMPARISONS = [
    *((domain, PAPERS) for domain in SEQUENTIAL),
    ("simpson", NO_LOGS),
    ("stale-fell", NEVER_CHANGING),
    ("stale-rose", NEVER_CHANGING),
    ("revenue", ORACLE),
    ("icu-sepsis", NO_LOGS),
    ("icu-sepsis", PAPERS),
]
_LAST_EPISODES = 1000


def with_error(value: float, error: float) -> str:
    """Format a value and its error, rounded to the error's second digit or to a whole number."""
    decimals = int(np.clip(1 - np.floor(np.log10(error)), 0, 4)) if error > 1e-9 else 0
    return f"{value:,.{decimals}f} ± {error:,.{decimals}f}"


def mean_of(sample: np.ndarray) -> str:
    return with_error(sample.mean(), float(standard_error(sample)))


def ratio_of(curves: Curves, agent: str, other: str) -> tuple[float, float]:
    """Return the ratio of two agents' mean final regrets, and its delta-method standard error.

    Only the seeds that both agents ran are used.
    """
    seeds = min(len(curves[agent]), len(curves[other]))
    numerator, denominator = curves[agent][:seeds, -1], curves[other][:seeds, -1]
    ratio = numerator.mean() / denominator.mean()
    return ratio, float(standard_error(numerator - ratio * denominator)) / denominator.mean()


def _print_regrets(results: Results, agents: Iterable[str]) -> None:
    agents = list(agents)
    played = {domain: c for domain, c in results.items() if c.keys() >= set(agents)}
    if played:
        print_header("Domain", "Episodes", "Seeds", *agents)
    for domain, curves in played.items():
        seeds = min(len(curves[agent]) for agent in agents)
        cells = (mean_of(curves[agent][:seeds, -1]) for agent in agents)
        print_row(domain, f"{curves[OURS].shape[1]:,}", seeds, *cells)


def _print_ratios(results: Results) -> None:
    def show(where: str, other: str, ratio: float, error: float) -> None:
        print_row(where, other, f"{ratio:.3f} ± {error:.3f}")

    print_header("Domain", "Against", "Ratio of regrets", labels=2)
    if all(domain in results for domain in SEQUENTIAL):
        ratios, errors = np.array([ratio_of(results[d], OURS, PAPERS) for d in SEQUENTIAL]).T
        mean = np.exp(np.log(ratios).mean())
        error = mean * np.linalg.norm(errors / ratios) / len(ratios)
        show("Geometric mean of the next five", PAPERS, mean, error)
    for domain, other in COMPARISONS:
        if domain in results:
            show(domain, other, *ratio_of(results[domain], OURS, other))


def _print_ablations(results: Results) -> None:
    ablated = {domain: c for domain, c in results.items() if ABLATIONS.keys() & c.keys()}
    if not ablated:
        return
    print_header("Without", *ablated)
    for part in ABLATIONS:
        ratios = (ratio_of(c, part, OURS) if part in c else None for c in ablated.values())
        print_row(part, *("{:.2f} ± {:.2f}".format(*each) if each else "" for each in ratios))


def _print_survival(curves: Curves) -> None:
    """Print survival rates, which are the optimal value minus each episode's regret."""
    best = load_domain("icu-sepsis").solution.optimum
    print_header("Survival on ICU-Sepsis", "All episodes", f"The last {_LAST_EPISODES:,}")
    for agent in MAIN:
        survival = best - np.diff(curves[agent], prepend=0)
        print_row(
            agent, *(mean_of(x.mean(axis=1)) for x in (survival, survival[:, -_LAST_EPISODES:]))
        )


def print_tables(results: Results) -> None:
    _print_regrets(results, MAIN)
    _print_ratios(results)
    _print_regrets(results, [OURS, *RIVALS])
    _print_ablations(results)
    if "icu-sepsis" in results:
        _print_survival(results["icu-sepsis"])
