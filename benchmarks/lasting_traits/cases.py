"""The worlds, logs and questions that are measured."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.comparisons.worlds import leaning
from benchmarks.lasting_traits.worlds import Logger, World, at_random, dunning, habits
from ctpsrl.domain.comparison_requests import SideGiven

EVEN = np.array([0.5, 0.5])
PAYS = [[0.95, 0.42], [0.0, 0.28]]
STAFF: SideGiven = {"dataset": "staff"}


class Case(NamedTuple):
    name: str
    world: World
    policy: SideGiven = "0"
    against: SideGiven = "1"


def logged(world: World, **loggers: Logger) -> World:
    return replace(world, loggers=loggers)


def trial(world: World, episodes: int, **more) -> World:
    actions = world.outcomes.shape[2]
    return logged(world, trial=Logger(np.full(actions, 1 / actions), episodes, **more))


def at_true_gamma(world: World, policy: np.ndarray, episodes: int) -> World:
    return logged(world, staff=Logger(policy, episodes, True, world.bias_of(policy)))


def with_scores(horizon: int) -> World:
    """Four scores, each with a hidden trait. A higher score makes payment more likely."""
    scores = np.repeat(np.arange(4.0), 2)
    pays = np.tile([[0.5, 0.2], [0.0, 0.2]], (4, 1)) * (0.4 + 0.45 * scores[:, None])
    return dunning(pays, horizon, scores=scores)


def on_the_bound() -> World:
    """Half of the customers pay at the third step, whatever is done. The staff see which do."""
    outcomes = np.zeros((2, 3, 2, 2, 4))
    outcomes[:, 0, :, 0, 1] = outcomes[:, 1, :, 0, 2] = 1
    outcomes[0, 2, :, 1, 3] = outcomes[1, 2, :, 0, 3] = 1
    policy = np.concatenate([leaning(2 / 3, 1 / 3), np.tile([1.0, 0.0], (2, 2, 1))], axis=1)
    return World(EVEN, np.eye(3)[0], outcomes, 3, {"staff": Logger(policy, 2_000, True, 2.0)})


def by_score(world: World, gamma: float = 1.0) -> np.ndarray:
    """Prefer the first action at high scores, and by a factor `gamma` for every other kind."""
    odds = 0.4 * 2**world.scores * gamma ** (np.arange(len(world.scores)) % 2 == 0)
    return leaning(*(odds / (1 + odds)))


def tuned() -> Iterator[Case]:
    two, four, staff = dunning(PAYS, 2), dunning(PAYS, 4), leaning(0.6, 0.4)
    yield Case("Dunning, 2 steps", trial(two, 4_000))
    yield Case("Dunning, 2 steps, few episodes", trial(two, 100))
    yield Case("Dunning, 4 steps, one action for each episode", trial(four, 2_000, keeps=1.0))
    yield Case("Dunning, 4 steps, 10 episodes for each customer", trial(four, 4_000, repeats=10))
    yield Case(
        "Dunning, 3% of steps cut and rewards lost", trial(two, 8_000, drops=0.03, hides=0.03)
    )
    weighted = Logger(leaning(0.85, 0.3), 4_000, logs_propensities=True)
    yield Case("Dunning, propensities that follow the trait", logged(four, trial=weighted))
    unlimited = logged(four, staff=Logger(leaning(0.9, 0.2), 4_000, confounded=True))
    yield Case("Dunning, confounded, no gamma", unlimited, "0", STAFF)
    yield Case("Dunning, confounded, true gamma", at_true_gamma(two, staff, 4_000), "0", STAFF)
    slight = at_true_gamma(four, leaning(0.52, 0.48), 4_000)
    yield Case("Dunning, 4 steps, slightly confounded, true gamma", slight)
    both = logged(four, **unlimited.loggers, trial=Logger(EVEN, 2_000))
    yield Case("Dunning, confounded log and a trial", both, "0", STAFF)
    faint = dunning([[0.65, 0.4], [0.35, 0.4]], 2)
    yield Case("Dunning, 2 steps, weak trait", trial(faint, 10_000))
    switching: SideGiven = {"actions": {"0": "0", "1": "1"}}
    sticky = trial(two, 4_000, keeps=1.0)
    yield Case("Dunning, a switch that the log never makes", sticky, switching)
    for horizon, trait in ((4, 0.0), (4, 0.15), (12, 0.04)):
        name = f"Habits, {horizon} steps, trait {trait:g}"
        yield Case(name, trial(habits(trait, horizon), 2_000))
    for trait in (0.0, 0.06, 0.08):
        slow = dunning([[0.08 + trait, 0.04], [0.08 - trait, 0.04]], 12)
        yield Case(f"Slow dunning, 12 steps, trait {trait:g}", trial(slow, 3_000))
    yield Case("The truth on the bound, gamma 2", on_the_bound(), "0", STAFF)
    scored = with_scores(3)
    yield Case("Features, randomised", trial(scored, 2_000))
    explained = Logger(by_score(scored), 2_000, True, 1.0)
    yield Case("Features that explain the actions", logged(scored, staff=explained))
    limited = Logger(by_score(scored, 1.3), 2_000, True, 1.3)
    yield Case("Features, confounded, gamma 1.3", logged(scored, staff=limited))


def held_out() -> Iterator[Case]:
    """Yield worlds that were first run after the method and its constants were fixed."""
    mixed: SideGiven = {"shares": {"0": 0.8, "1": 0.2}}
    by_observation: SideGiven = {"actions": {"0": "2", "1": "0", "2": "1", "3": "0"}}
    world = at_random(11, (3, 4, 3), 3, 0.7)
    yield Case("Random world, 3 kinds and 3 actions", trial(world, 5_000), by_observation)
    spending = at_random(12, (2, 3, 2), 4, 0.6, payouts=(-1.0, 0.0, 5.0, 200.0))
    yield Case("Random world, heavy tails, a mixed policy", trial(spending, 5_000), mixed)
    long = at_random(13, (2, 5, 2), 20, 0.15, 0.05)
    yield Case("Random world, 20 steps, weak trait", trial(long, 1_500))
    yield Case("The same, 30 customers", trial(long, 1_500, repeats=50))
    world, staff = at_random(14, (2, 2, 2), 3, 0.8), leaning(0.56, 0.44)
    yield Case("Random world, confounded, true gamma", at_true_gamma(world, staff, 10_000))
    habitual = Logger(leaning(0.6, 0.5), 10_000, True, 1.5)
    yield Case(
        "The same, a generous gamma and a trial",
        logged(world, staff=habitual, trial=Logger(EVEN, 500)),
    )
    arms = {name: Logger(np.eye(2)[k], 1_000) for k, name in enumerate("ab")}
    yield Case("Each arm in its own log", logged(dunning([[0.5, 0.3], [0.02, 0.15]], 8), **arms))
    scores = np.repeat(np.arange(3.0), 2)
    scored = at_random(15, (6, 3, 2), 3, 0.9, scores=scores, payouts=(0.0, 1.0, 4.0))
    known = Logger(by_score(scored, 3.0), 3_000, logs_propensities=True)
    yield Case("Random world, features, propensities", logged(scored, trial=known))
    limited = Logger(by_score(scored, 1.2), 3_000, True, 1.2)
    yield Case("Random world, features, gamma 1.2", logged(scored, staff=limited), "0", STAFF)


def markov() -> Iterator[Case]:
    """Yield worlds in which the Markov assumption is true."""
    plain, fresh = habits(0.0, 6), habits(0.15, 6, lasts=False)
    yield Case("Randomised", trial(plain, 1_000))
    yield Case("Randomised, 50 episodes", trial(plain, 50))
    yield Case("One action for each episode", trial(plain, 1_000, keeps=1.0))
    staff = Logger(leaning(0.85, 0.2), 1_000, confounded=True)
    yield Case("A hidden cause that is new at each step", logged(fresh, staff=staff))
    returning = replace(plain, starts=np.eye(2))
    yield Case("Customers who return to their own start", trial(returning, 1_000, repeats=20))
    yield Case("Rare rewards", trial(dunning([[0.004, 0.002]], 5), 2_000))
    yield Case("200 observations", trial(at_random(1, (1, 200, 2), 10, 0.0), 1_000))
    heavy = at_random(2, (1, 5, 3), 8, 0.0, payouts=(0.0, 1.0, 10.0, 300.0))
    yield Case("Heavy tails", trial(heavy, 1_000))
    yield Case("50 steps", trial(at_random(3, (1, 10, 2), 50, 0.0, 0.01), 200))
    yield Case("Steps cut and rewards lost", trial(plain, 1_000, drops=0.1, hides=0.2))
