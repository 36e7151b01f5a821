"""Measure how often the intervals contain the true values: `python -m benchmarks.coverage`.

Each run simulates a new log from each of a domain's behaviour policies. It counts as covered only
if all intervals are correct at once: the bounds on each mean reward and transition probability, on
the value of each action at each step, and on the value of a random policy. The true values come
from the exact solver.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import binomtest

from benchmarks.biased_worlds import ladder, one_step, with_others
from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference import counts, values
from ctpsrl.inference.bounds import Dataset, Evidence, mean_reward_interval, weigh_evidence
from ctpsrl.inference.counts import Table
from ctpsrl.inference.step_counter import count_steps
from ctpsrl_sim import solver
from ctpsrl_sim.domains import Behaviour, Domain, load_domain
from ctpsrl_sim.domains.domain import by_cause
from ctpsrl_sim.logging_runs import collect
from ctpsrl_sim.world import END, Outcome, World

CONFIDENCES = (0.95, 0.0)
ROUNDING = 1e-9


@dataclass(frozen=True)
class Case:
    """A domain, and what is declared about its logs.

    `propensities` are the values that are logged, with shape (causes, observations, actions).
    """

    name: str
    domain: Domain
    confounded: bool = True
    gamma: float | None = None
    propensities: np.ndarray | None = None

    @property
    def shape(self) -> Shape:
        domain = self.domain
        reward = Reward(domain.reward_range or (), is_range=True)
        if not domain.reward_range:
            reward = Reward(tuple(np.unique(domain.world.reward.round(9))))
        return Shape(len(domain.observations), len(domain.actions), domain.horizon, reward)


@dataclass(frozen=True)
class Score:
    """The results of each run.

    `width` is the median width of the value intervals at step 0, divided by their width with no
    logs.
    """

    covered: np.ndarray
    best_ruled_out: np.ndarray
    width: np.ndarray


def randomised(name: str, domain: Domain) -> Case:
    """Give a domain one randomised log.

    This is the hardest test of the allowance for sampling error, because confounding adds no width.
    """
    world = domain.world
    uniform = np.ones((len(world.causes), world.observations, world.actions))
    return Case(name, replace(domain, datasets={"test": Behaviour(by_cause(uniform))}), False)


def skewed_walk() -> Domain:
    """Build a domain of several steps, with log-normal rewards that often reach their cap."""

    def outcomes(cause: int, observation: int, action: int) -> list[Outcome]:
        move_probability, median = (0.3, 0.5)[action] + 0.4 * cause, 1 + 3 * observation + 2 * cause
        return [
            Outcome(move_probability, 1, median, 1.0),
            Outcome(1 - move_probability, (0, END)[action], 0.2, 1.0),
        ]

    world = World.tabulate((0.6, 0.4), (1, 0), 2, outcomes, cap=10)
    policies = {"one": (0.95, 0.7), "other": (0.02, 0.1)}
    datasets = {
        name: Behaviour(by_cause(np.array([[[share, 1 - share]] * 2 for share in shares])))
        for name, shares in policies.items()
    }
    return Domain("walk", ("low", "high"), ("stay", "push"), 4, world, datasets, 0, (0, 10))


def cases() -> Iterator[Case]:
    worlds = {name: load_domain(name) for name in ("simpson", "revenue", "riverswim", "random")}
    for name, domain in (worlds | {"skewed walk": skewed_walk()}).items():
        yield Case(name, domain)
        yield randomised(f"{name}, randomised", domain)
    # In the next three cases, the true value lies exactly on a bound.
    yield Case("coin, gamma 2", one_step((0.5, 0.5), (0, 1), with_others((2 / 3, 1 / 3))), gamma=2)
    jackpot = one_step((0.9, 0.09, 0.01), (0, 1, 50), with_others((14 / 27, 1 / 3, 1 / 3)))
    yield Case("jackpot, gamma 2", jackpot, gamma=2)
    yield Case("ladder, gamma 2", ladder(), gamma=2)
    # A tenth of the contexts earn all the reward, and get the first action with this probability.
    for probability, actions in ((0.05, 2), (0.002, 3), (0, 3)):
        policy = with_others((0.5, probability), actions)
        world = one_step((0.9, 0.1), (0, 1), policy)
        yield Case(f"propensities of {probability}", world, False, propensities=policy)
    # The logged propensities are 1 / 2 and 1 / 5. The true odds are twice and half theirs.
    world = one_step(
        (1 / 4, 1 / 4, 1 / 5, 3 / 10), (0, 1, 0, 1), with_others((2 / 3, 1 / 3, 1 / 3, 1 / 9))
    )
    yield Case("propensities, gamma 2", world, True, 2, with_others((0.5, 0.5, 0.2, 0.2)))


def simulate_with_propensities(
    case: Case, name: str, rows: int, generator: np.random.Generator
) -> Dataset:
    """Simulate a bandit's log with propensities, which need the cause that `collect` omits."""
    world = case.domain.world
    observation, hidden = world.draw_starts(rows, generator), world.draw_hidden(rows, generator)
    probabilities = case.domain.datasets[name].policy(0, hidden, observation)
    action = (probabilities.cumsum(axis=1)[:, :-1] <= generator.random((rows, 1))).sum(axis=1)
    reward = world.draw_rewards(world.outcome_of(hidden, observation, action), generator)
    stated = case.propensities[hidden.cause, observation, action]
    counted = count_steps(case.shape.reward, observation, action, reward, propensity=stated)
    return Dataset(name, counted, case.confounded, case.gamma)


def simulate_dataset(case: Case, name: str, rows: int, generator: np.random.Generator) -> Dataset:
    if case.propensities is not None:
        return simulate_with_propensities(case, name, rows, generator)
    log = collect(case.domain, name, generator, rows)
    following = np.where(log.following == END, counts.END, log.following)
    following[log.step >= case.domain.horizon - 1] = counts.NO_TRANSITION
    steps = log.observation, log.action, log.reward
    counted = count_steps(case.shape.reward, *steps, following=following)
    return Dataset(name, counted, case.confounded, case.gamma)


def covers(lower: np.ndarray, upper: np.ndarray, truth: np.ndarray) -> bool:
    return bool(np.all((lower - ROUNDING <= truth) & (truth <= upper + ROUNDING)))


def coverage_checks(domain: Domain, evidence: Evidence, policy: np.ndarray) -> Iterator[bool]:
    world, shape = domain.world, evidence.shape
    rewards = mean_reward_interval(shape.reward, evidence.bounds[Table.REWARDS])
    yield covers(*rewards, solver.mean_rewards(world).ravel())
    if transitions := evidence.bounds.get(Table.TRANSITIONS):
        upper = transitions.upper(np.arange(shape.pairs))
        yield covers(transitions.lower.toarray(), upper, solver.transitions(world).toarray())
    for step, truth in enumerate(domain.solution.values):
        yield covers(*values.action_values(evidence, step), truth)
    followed = solver.solve(world, shape.horizon, np.eye(shape.actions)[policy]).values[0]
    yield covers(*values.policy_values(evidence, policy), followed[np.arange(len(policy)), policy])


def measure(case: Case, rows: int, runs: int, seed: int = 0) -> dict[float, Score]:
    """Return the score at each confidence level. All levels are applied to the same logs."""
    generator, domain, shape = np.random.default_rng([seed, rows]), case.domain, case.shape
    lower, upper = values.action_values(weigh_evidence(shape, [], 0))
    widest, is_best = np.median(upper - lower), domain.solution.regret[0] < ROUNDING
    results = {confidence: [] for confidence in CONFIDENCES}
    for _ in range(runs):
        datasets = [simulate_dataset(case, name, rows, generator) for name in domain.datasets]
        policy = generator.integers(shape.actions, size=shape.observations)
        for confidence, found in results.items():
            evidence = weigh_evidence(shape, datasets, confidence)
            first = values.action_values(evidence)
            best_ruled_out = (values.ruled_out(first) & is_best).any()
            width = np.median(first.upper - first.lower) / widest
            found.append((all(coverage_checks(domain, evidence, policy)), best_ruled_out, width))
    return {confidence: Score(*np.array(found).T) for confidence, found in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", "--lines", type=int, nargs="+", default=[30, 1_000, 30_000])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--world", nargs="+", choices=[case.name for case in cases()])
    arguments = parser.parse_args()
    print(
        "| Environment | Reward | Horizon | Rows per dataset | Coverage | Best ruled out | Width |"
    )
    print("|---|---|--:|--:|--:|--:|--:|")
    worst = arguments.runs
    for case in (each for each in cases() if not arguments.world or each.name in arguments.world):
        reward = "continuous" if case.shape.reward.is_range else "discrete"
        for rows in arguments.rows:
            scores = measure(case, rows, arguments.runs, arguments.seed).values()
            cells = [
                " / ".join(f"{getattr(score, figure).mean():{form}}" for score in scores)
                for figure, form in (
                    ("covered", ".1%"),
                    ("best_ruled_out", ".1%"),
                    ("width", ".2f"),
                )
            ]
            row = [case.name, reward, str(case.domain.horizon), f"{rows:,}", *cells]
            print(f"| {' | '.join(row)} |", flush=True)
            worst = min(worst, int(next(iter(scores)).covered.sum()))
    interval = binomtest(worst, arguments.runs).proportion_ci()
    print(
        "\nEach cell gives the figure at confidence 0.95, and then at 0 as in the paper. "
        f"At 0.95, the worst row was covered in {worst} of {arguments.runs} runs "
        f"(95% interval: {interval.low:.1%} to {interval.high:.1%})."
    )


if __name__ == "__main__":
    main()
