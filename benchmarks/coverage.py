"""How often the intervals hold the truth: `python -m benchmarks.coverage`.

A run logs each of a world's behaviour policies afresh. It counts as held only if every interval
holds at once: the bounds on each mean reward and transition probability, the value of each action
at each step, and the value of a policy drawn at random. The truth comes from the exact solver.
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
    """`propensities` are those that get logged, by cause, observation and action."""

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
    """For each run: whether all held, whether a best action was ruled out, and the median width
    of the value intervals at step 0 as a share of their width with no logs."""

    held: np.ndarray
    misled: np.ndarray
    width: np.ndarray


def randomised(name: str, domain: Domain) -> Case:
    """The hardest case for the margin: with no slack from confounding, it alone gives width."""
    world = domain.world
    even = np.ones((len(world.causes), world.observations, world.actions))
    return Case(name, replace(domain, datasets={"test": Behaviour(by_cause(even))}), False)


def skewed_walk() -> Domain:
    """Log-normal rewards that often reach their cap, over several steps."""

    def outcomes(cause: int, observation: int, action: int) -> list[Outcome]:
        onward, median = (0.3, 0.5)[action] + 0.4 * cause, 1 + 3 * observation + 2 * cause
        return [Outcome(onward, 1, median, 1.0), Outcome(1 - onward, (0, END)[action], 0.2, 1.0)]

    world = World.tabulate((0.6, 0.4), (1, 0), 2, outcomes, cap=10)
    habits = {"one": (0.95, 0.7), "other": (0.02, 0.1)}
    datasets = {
        name: Behaviour(by_cause(np.array([[[share, 1 - share]] * 2 for share in shares])))
        for name, shares in habits.items()
    }
    return Domain("walk", ("low", "high"), ("stay", "push"), 4, world, datasets, 0, (0, 10))


def cases() -> Iterator[Case]:
    worlds = {name: load_domain(name) for name in ("simpson", "revenue", "riverswim", "random")}
    for name, domain in (worlds | {"skewed walk": skewed_walk()}).items():
        yield Case(name, domain)
        yield randomised(f"{name}, randomised", domain)
    # In these three, the truth lies on the bounds.
    yield Case("coin, gamma 2", one_step((0.5, 0.5), (0, 1), with_others((2 / 3, 1 / 3))), gamma=2)
    jackpot = one_step((0.9, 0.09, 0.01), (0, 1, 50), with_others((14 / 27, 1 / 3, 1 / 3)))
    yield Case("jackpot, gamma 2", jackpot, gamma=2)
    yield Case("ladder, gamma 2", ladder(), gamma=2)
    # A tenth of the cases earn all the reward, and get the first action with this chance.
    for chance, actions in ((0.05, 2), (0.002, 3), (0, 3)):
        policy = with_others((0.5, chance), actions)
        world = one_step((0.9, 0.1), (0, 1), policy)
        yield Case(f"propensities of {chance}", world, False, propensities=policy)
    # The logged propensities are 1 / 2 and 1 / 5. The true odds are twice and half theirs.
    world = one_step(
        (1 / 4, 1 / 4, 1 / 5, 3 / 10), (0, 1, 0, 1), with_others((2 / 3, 1 / 3, 1 / 3, 1 / 9))
    )
    yield Case("propensities, gamma 2", world, True, 2, with_others((0.5, 0.5, 0.2, 0.2)))


def with_propensities(case: Case, name: str, lines: int, generator: np.random.Generator) -> Dataset:
    """Of a world of one step. The simulator's own logs do not tell the cause."""
    world = case.domain.world
    observation, hidden = world.draw_starts(lines, generator), world.draw_hidden(lines, generator)
    chances = case.domain.datasets[name].policy(0, hidden, observation)
    action = (chances.cumsum(axis=1)[:, :-1] <= generator.random((lines, 1))).sum(axis=1)
    reward = world.draw_rewards(world.outcome_of(hidden, observation, action), generator)
    stated = case.propensities[hidden.cause, observation, action]
    counted = count_steps(case.shape.reward, observation, action, reward, propensity=stated)
    return Dataset(name, counted, case.confounded, case.gamma)


def logged(case: Case, name: str, lines: int, generator: np.random.Generator) -> Dataset:
    if case.propensities is not None:
        return with_propensities(case, name, lines, generator)
    log = collect(case.domain, name, generator, lines)
    following = np.where(log.following == END, counts.END, log.following)
    following[log.step >= case.domain.horizon - 1] = counts.NO_TRANSITION
    steps = log.observation, log.action, log.reward
    counted = count_steps(case.shape.reward, *steps, following=following)
    return Dataset(name, counted, case.confounded, case.gamma)


def holds(lower: np.ndarray, upper: np.ndarray, truth: np.ndarray) -> bool:
    return bool(np.all((lower - ROUNDING <= truth) & (truth <= upper + ROUNDING)))


def verdicts(domain: Domain, evidence: Evidence, policy: np.ndarray) -> Iterator[bool]:
    world, shape = domain.world, evidence.shape
    rewards = mean_reward_interval(shape.reward, evidence.bounds[Table.REWARDS])
    yield holds(*rewards, solver.mean_rewards(world).ravel())
    if moves := evidence.bounds.get(Table.TRANSITIONS):
        upper = moves.upper(np.arange(shape.pairs))
        yield holds(moves.lower.toarray(), upper, solver.transitions(world).toarray())
    for step, truth in enumerate(domain.solution.values):
        yield holds(*values.action_values(evidence, step), truth)
    followed = solver.solve(world, shape.horizon, np.eye(shape.actions)[policy]).values[0]
    yield holds(*values.policy_values(evidence, policy), followed[np.arange(len(policy)), policy])


def measure(case: Case, lines: int, runs: int, seed: int = 0) -> dict[float, Score]:
    """Both confidences see the same logs."""
    generator, domain, shape = np.random.default_rng([seed, lines]), case.domain, case.shape
    lower, upper = values.action_values(weigh_evidence(shape, [], 0))
    widest, is_best = np.median(upper - lower), domain.solution.regret[0] < ROUNDING
    results = {confidence: [] for confidence in CONFIDENCES}
    for _ in range(runs):
        datasets = [logged(case, name, lines, generator) for name in domain.datasets]
        policy = generator.integers(shape.actions, size=shape.observations)
        for confidence, found in results.items():
            evidence = weigh_evidence(shape, datasets, confidence)
            first = values.action_values(evidence)
            misled = (values.ruled_out(first) & is_best).any()
            width = np.median(first.upper - first.lower) / widest
            found.append((all(verdicts(domain, evidence, policy)), misled, width))
    return {confidence: Score(*np.array(found).T) for confidence, found in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, nargs="+", default=[30, 1_000, 30_000])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--world", nargs="+", choices=[case.name for case in cases()])
    arguments = parser.parse_args()
    print("| World | Reward | Horizon | Lines | All held | Best ruled out | Width |")
    print("|---|---|--:|--:|--:|--:|--:|")
    worst = arguments.runs
    for case in (each for each in cases() if not arguments.world or each.name in arguments.world):
        reward = "continuous" if case.shape.reward.is_range else "discrete"
        for lines in arguments.lines:
            scores = measure(case, lines, arguments.runs, arguments.seed).values()
            cells = [
                " / ".join(f"{getattr(score, figure).mean():{form}}" for score in scores)
                for figure, form in (("held", ".1%"), ("misled", ".1%"), ("width", ".2f"))
            ]
            row = [case.name, reward, str(case.domain.horizon), f"{lines:,}", *cells]
            print(f"| {' | '.join(row)} |", flush=True)
            worst = min(worst, int(next(iter(scores)).held.sum()))
    ends = binomtest(worst, arguments.runs).proportion_ci()
    print(
        "\nEach cell is at confidence 0.95 / at 0, the paper's estimate. The worst row at 0.95 "
        f"held in {worst} of {arguments.runs} runs "
        f"(95% interval: {ends.low:.1%} to {ends.high:.1%})."
    )


if __name__ == "__main__":
    main()
