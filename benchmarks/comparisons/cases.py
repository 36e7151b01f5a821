"""The simulated comparisons.

Most put the truth at an end of what the logs allow, or nearly tie two ways of bounding it, because
those are the places where an interval can miss.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.comparisons.worlds import Logger, World, bias_of, coins, leaning
from ctpsrl.domain.problem import Reward
from ctpsrl.inference.comparison.policies import FixedPolicy, LoggedPolicy, Policy

EVEN, ONE, FAIR = np.array([0.5, 0.5]), np.ones(1), leaning(0.5, 0.5)


@dataclass(frozen=True, eq=False)
class Case:
    """A comparison in a world. By default it is of the first action against the second."""

    name: str
    world: World
    policy: Policy | None = None
    against: Policy | None = None

    @property
    def policies(self) -> tuple[Policy, Policy]:
        first, second = (FixedPolicy.of_actions(self.world.shape, action) for action in (0, 1))
        return self.policy or first, self.against or second


def trial(chances: np.ndarray, rows: int, policy: np.ndarray = FAIR, **more: object) -> World:
    observations = chances.shape[1]
    starts = 1 / np.arange(1, observations + 1) ** 0.5
    loggers = {"test": Logger(policy, rows, confounded=False)}
    return World(EVEN, starts / starts.sum(), chances, loggers, **more)


def logged_by(world: World, **loggers: Logger) -> World:
    return replace(world, loggers=loggers)


def small_logs() -> Iterator[Case]:
    for rates, rows in (((0.5, 0.5), 10), ((0.7, 0.2), 40), ((0.5, 0.4), 5000)):
        yield Case(f"Randomised, rates {rates[0]} and {rates[1]}", trial(coins(*rates), rows))
    yield Case("Randomised, rates 0.004 and 0.001", trial(coins(0.004, 0.001), 2000))
    yield Case("Randomised 1 to 19", trial(coins(0.1, 0.3), 400, leaning(0.05, 0.05)))
    yield Case(
        "Against the test's own policy", trial(coins(0.6, 0.3), 500), against=LoggedPolicy(0)
    )
    hiding = trial(coins(0.6, 0.3), 2000, hides=0.2)
    yield Case("A fifth of the successes unrecorded", hiding, against=LoggedPolicy(0))


def jackpots() -> Iterator[Case]:
    payouts, reward = np.array([0, 1, 5, 1000.0]), Reward((0.0, 1000.0), is_range=True)
    chances = np.array([[0.5, 0.3, 0.198, 0.002], [0.5, 0.3, 0.2, 0]]) * np.ones((2, 1, 1, 1))
    for rows in (300, 3000, 100_000):
        yield Case("A jackpot, 1 in 500", trial(chances, rows, payouts=payouts, reward=reward))
    narrow = np.array([[[[0.9, 0.1]] * 2], [[[0.1, 0.9]] * 2]])
    world = trial(
        narrow.round(), 0, payouts=np.array([40, 60.0]), reward=Reward((0.0, 100.0), True)
    )
    staff = Logger(leaning(1 / 3, 2 / 3), 100_000, gamma=2)
    yield Case("Rewards of 40 or 60 in a range of 100, gamma 2", logged_by(world, staff=staff))


def several_observations(generator: np.random.Generator) -> Iterator[Case]:
    for observations, rows in ((5, 100), (50, 5000), (300, 3000), (300, 60_000)):
        chances = coins(*generator.random((2, 1, observations)), observations=observations)
        yield Case(f"{observations} observations", trial(chances, rows))
    world = trial(coins(*generator.random((2, 1, 20)), observations=20), 2000)
    picks = [FixedPolicy.of_actions(world.shape, generator.integers(2, size=20)) for _ in range(2)]
    yield Case("Two policies that agree at half of 20", world, *picks)


def confounded() -> Iterator[Case]:
    for observations, rows in ((1, 200), (1, 20_000), (200, 2000), (200, 40_000)):
        where = f", {observations} observations" * (observations > 1)
        # The reward is the cause, which doubles or halves the odds of the first action.
        world = trial(coins([0, 1], [0, 1], observations=observations), 0)
        staff = Logger(leaning(1 / 3, 2 / 3), rows, gamma=2)
        yield Case(f"Bias exactly gamma 2{where}", logged_by(world, staff=staff))
        all_seen = Logger(leaning(0, 1), rows)
        yield Case(f"The worst bias, no gamma{where}", logged_by(world, staff=all_seen))
    causes, policy = np.array([0.99, 0.01]), leaning(0.3, 0.6)
    staff = Logger(policy, 20_000, gamma=bias_of(policy, causes))
    rare = World(causes, ONE, coins([0, 1], [0, 1]), {"staff": staff})
    yield Case("A rare reward at its gamma, against the log", rare, against=LoggedPolicy(0))


def intersected() -> Iterator[Case]:
    for observations, rows in ((1, 500), (100, 3000)):
        where = f", {observations} observations" * (observations > 1)
        world = trial(coins([0, 1], [0, 1], observations=observations), 0)
        alike = {str(k): Logger(leaning(0, 1), rows) for k in range(4)}
        yield Case(f"Four logs of one policy{where}", logged_by(world, **alike))
        opposite = {"x": Logger(leaning(0.9, 1), rows), "y": Logger(leaning(0, 0.1), rows)}
        yield Case(f"Two logs of opposite policies{where}", logged_by(world, **opposite))
        test = Logger(FAIR, rows // 3, confounded=False)
        mixed = logged_by(world, staff=Logger(leaning(0, 1), 5 * rows), test=test)
        yield Case(f"A large confounded log and a small test{where}", mixed)
        yield Case(f"Two tests{where}", logged_by(world, one=test, other=test))


def propensities() -> Iterator[Case]:
    for least, observations, rows in (
        (0.2, 1, 300),
        (0.01, 1, 400),
        (0.01, 1, 20_000),
        (0.1, 100, 2000),
    ):
        world = trial(coins([0.9, 0.1], [0.3, 0.4], observations=observations), 0)
        logger = Logger(leaning(least, 0.9), rows, confounded=False, logs_propensities=True)
        where = f", {observations} observations" * (observations > 1)
        yield Case(f"Propensities down to {least}{where}", logged_by(world, system=logger))
    never = Logger(leaning(0, 0.6), 2000, confounded=False, logs_propensities=True)
    world = logged_by(trial(coins([0.9, 0.1], [0.3, 0.4]), 0), system=never)
    yield Case("An action had no chance in half the cases", world)


def episodes(generator: np.random.Generator) -> Iterator[Case]:
    for observations, horizon, count in ((4, 5, 30), (4, 5, 3000), (40, 8, 500)):
        rates = generator.random((2, 2, observations))
        moves = generator.dirichlet(np.full(observations + 1, 0.3), (2, observations, 2))
        chances = coins(*rates, observations=observations)
        world = trial(chances, count, moves=moves, horizon=horizon)
        size = f"Horizon {horizon}, {observations} observations"
        yield Case(f"{size}, randomised", world)
        policy = leaning(0.35, 0.65)
        staff = logged_by(world, staff=Logger(policy, count, gamma=bias_of(policy, EVEN)))
        yield Case(f"{size}, at its gamma, against the log", staff, against=LoggedPolicy(0))
        picks = np.arange(observations) % 4 == 0
        yield Case(
            f"{size}, policies that mostly agree",
            world,
            against=FixedPolicy.of_actions(world.shape, picks * 1),
        )
    # The first action leads on to the second observation, which alone pays.
    moves = np.array([[[0.1, 0.8, 0.1], [0.8, 0.1, 0.1]]] * 2) * np.ones((2, 1, 1, 1))
    world = trial(coins(*[np.array([[0, 0.8]])] * 2, observations=2), 0, moves=moves, horizon=4)
    late = np.array([leaning(share, share) for share in (0.05, 0.05, 0.95, 0.95)])
    by_step = logged_by(world, staff=Logger(late, 5000, confounded=False))
    yield Case("Against a log whose policy depends on the step", by_step, against=LoggedPolicy(0))


def all_cases(seed: int) -> Iterator[Case]:
    generator = np.random.default_rng(seed)
    yield from small_logs()
    yield from jackpots()
    yield from several_observations(generator)
    yield from confounded()
    yield from intersected()
    yield from propensities()
    yield from episodes(generator)


def case_named(name: str, episodes: int) -> Case:
    """Return the case with this name whose datasets have this many episodes in all."""
    [case] = (c for c in all_cases(seed=7) if (c.name, c.world.episodes) == (name, episodes))
    return case
