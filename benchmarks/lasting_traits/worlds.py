"""Worlds in which each customer keeps a hidden trait, and whose policies' values are exact."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pyarrow as pa

from ctpsrl.domain.problem import Feature, Labels, ProblemSpec, Reward
from ctpsrl.inference.counts import END, NO_TRANSITION, UNKNOWN
from ctpsrl.inference.rows import RowBatch


@dataclass(frozen=True, eq=False)
class Logger:
    """The policy behind a log, and how that log is declared.

    Attributes:
        policy: The actions' probabilities, broadcast to (kinds, observations, actions).
        keeps: The probability of repeating the previous action instead.
        repeats: The number of episodes of each customer.
        drops: The probability that an episode's later steps are not logged, at each step.
        hides: The probability that a reward above the lowest is not logged.
    """

    policy: np.ndarray
    episodes: int
    confounded: bool = False
    gamma: float | None = None
    logs_propensities: bool = False
    keeps: float = 0.0
    repeats: int = 1
    drops: float = 0.0
    hides: float = 0.0


@dataclass(frozen=True, eq=False)
class World:
    """A world with several kinds of customer, each of which has its own Markov process.

    Attributes:
        kinds: The share of each kind.
        starts: The probability of each first observation, broadcast to (kinds, observations).
        outcomes: The joint probability of each payout and next observation, of shape (kinds,
            observations, actions, payouts, observations + 1). The last observation is the end.
        scores: If given, the feature of each kind. It is logged with some noise, beside a useless
            feature. Kinds with the same score differ only in a hidden trait.
        lasts: Whether the kind lasts. Otherwise it is drawn again at each step.
    """

    kinds: np.ndarray
    starts: np.ndarray
    outcomes: np.ndarray
    horizon: int
    loggers: Mapping[str, Logger] = field(default_factory=dict)
    payouts: tuple[float, ...] = (0.0, 1.0)
    scores: np.ndarray | None = None
    lasts: bool = True
    returns: tuple[float, float] | None = None

    @property
    def problem(self) -> ProblemSpec:
        labels = (Labels(map(str, range(size))) for size in self.outcomes.shape[1:3])
        names = () if self.scores is None else ("score", "noise")
        features = tuple(Feature(name, "number") for name in names)
        reward = Reward((min(self.payouts), max(self.payouts)), len(self.payouts) > 2)
        return ProblemSpec(*labels, self.horizon, reward, features=features, returns=self.returns)

    def values(self, policy: np.ndarray, keeps: float = 0.0) -> np.ndarray:
        """Return the value by kind and first observation, of a policy as `Logger` describes it."""
        policy = np.broadcast_to(policy, self.outcomes.shape[:3])
        rewards, moves = self.outcomes.sum(axis=4) @ self.payouts, self.outcomes.sum(axis=3)
        later = np.zeros(policy.shape)
        for _ in range(self.horizon):
            if not self.lasts:
                later = np.broadcast_to(np.tensordot(self.kinds, later, 1), later.shape)
            by_action = rewards + np.einsum("koan,kna->koa", moves[..., :-1], later)
            values = (policy * by_action).sum(axis=2)
            later = keeps * by_action + (1 - keeps) * values[..., None]
        return values

    def value(self, policy: np.ndarray, keeps: float = 0.0) -> float:
        return float(self.kinds @ (self.starts * self.values(policy, keeps)).sum(axis=1))

    def log(self, name: str, generator: np.random.Generator) -> RowBatch:
        logger, shape = self.loggers[name], self.outcomes.shape
        episodes, policy = np.arange(logger.episodes), np.broadcast_to(logger.policy, shape[:3])
        customers = _draw(np.tile(self.kinds, (logger.episodes, 1)), generator)
        kind, parts, previous = customers[episodes // logger.repeats], [], None
        at = _draw(np.broadcast_to(self.starts, shape[:2])[kind], generator)
        for step in range(self.horizon):
            if not self.lasts:
                kind = _draw(np.tile(self.kinds, (len(at), 1)), generator)
            chances = policy[kind, at]
            if previous is not None:
                chances = (1 - logger.keeps) * chances + logger.keeps * np.eye(shape[2])[previous]
            action = _draw(chances, generator)
            outcomes = self.outcomes[kind, at, action].reshape(len(at), -1)
            payout, following = np.divmod(_draw(outcomes, generator), shape[1] + 1)
            is_hidden = (generator.random(len(at)) < logger.hides) & (payout > 0)
            reward = np.where(is_hidden, np.nan, np.array(self.payouts)[payout])
            goes_on = (following < shape[1]) & (generator.random(len(at)) >= logger.drops)
            after = np.where(following == shape[1], END, np.where(goes_on, following, UNKNOWN))
            after = after if step + 1 < self.horizon else np.full(len(at), NO_TRANSITION)
            chance = chances[np.arange(len(at)), action]
            parts.append((episodes, 0 * at + step, kind, at, action, reward, after, chance))
            episodes, kind, at, previous = (x[goes_on] for x in (episodes, kind, following, action))
            if not len(at):
                break
        columns = [np.concatenate(each) for each in zip(*parts, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        episodes, steps, kind, at, action, reward, after, chance = (x[order] for x in columns)
        features = []
        if self.scores is not None:
            noise = generator.random((2, logger.episodes))[:, episodes]
            features = [self.scores[kind] + noise[0], noise[1]]
        units = pa.array(episodes // logger.repeats).cast(pa.string())
        return RowBatch(
            *(at, action, reward, np.ones(len(at)), features),
            propensities=chance if logger.logs_propensities else None,
            episodes=pa.array(episodes).cast(pa.string()),
            steps=steps * 1.0,
            following=after,
            units=units if logger.repeats > 1 else None,
        )

    def bias_of(self, policy: np.ndarray) -> float:
        """Return the true gamma of a policy, in a world with no features and two payouts.

        It is the most that the kind changes an action's odds, given any history.
        """
        policy, largest = np.broadcast_to(policy, self.outcomes.shape[:3]), 1.0
        beliefs = self.kinds[:, None] * np.broadcast_to(self.starts, policy.shape[:2])
        reached = [(at, each) for at, each in enumerate(beliefs.T) if each.any()]
        for _ in range(self.horizon):
            after = []
            for at, belief in reached:
                own, usual = policy[:, at], belief @ policy[:, at] / belief.sum()
                ratios = (own / (1 - own) * (1 - usual) / usual)[belief > 0]
                largest = max(largest, ratios.max(), 1 / ratios.min())
                joint = (belief[:, None] * own)[..., None, None] * self.outcomes[:, at]
                cells = product(*map(range, joint.shape[1:3]), range(len(beliefs.T)))
                after += [(c[2], joint[:, *c]) for c in cells if joint[:, *c].any()]
            reached = after
        return float(largest)


def _draw(chances: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    totals = chances.cumsum(axis=1)
    return (generator.random((len(chances), 1)) * totals[:, -1:] >= totals).sum(axis=1)


def dunning(pays: np.ndarray | list, horizon: int, **more) -> World:
    """Payment ends the episode, and the observation is the attempt. `pays` is (kinds, actions)."""
    pays = np.asarray(pays, float)
    outcomes = np.zeros((len(pays), horizon, pays.shape[1], 2, horizon + 1))
    for step in range(horizon):
        outcomes[:, step, :, 1, -1], outcomes[:, step, :, 0, step + 1] = pays, 1 - pays
    kinds = more.pop("kinds", np.full(len(pays), 1 / len(pays)))
    return World(np.asarray(kinds), np.eye(horizon)[0], outcomes, horizon, returns=(0, 1), **more)


def habits(trait: float, horizon: int, **more) -> World:
    """A visitor is idle or active. The second action activates, but those with the trait resist.

    The trait also lowers the reward, so the active visitors of a log look better than they are.
    """
    lean = np.array([trait, -trait])[:, None, None]
    activates = np.array([[0.1, 0.4], [0.5, 0.8]]) + lean * [0.5, 1]
    buys = np.array([[0.3, 0.2], [0.5, 0.4]]) + lean
    moves = np.stack([1 - activates, activates, 0 * activates], axis=-1)
    outcomes = np.stack([1 - buys, buys], axis=-1)[..., None] * moves[..., None, :]
    return World(np.array([0.5, 0.5]), np.array([1.0, 0.0]), outcomes, horizon, **more)


def at_random(
    seed: int, size: tuple[int, int, int], horizon: int, trait: float, ending: float = 0.1, **more
) -> World:
    """Draw a world of `size` (kinds, observations, actions). The kinds differ by `trait`."""
    generator, payouts = np.random.default_rng(seed), more.get("payouts", (0.0, 1.0))

    def table(prior: np.ndarray) -> np.ndarray:
        shared, own = generator.dirichlet(prior, size[1:]), generator.dirichlet(prior, size)
        return (1 - trait) * shared + trait * own

    paid = table(2 / (1 + np.abs(payouts)) if len(payouts) > 2 else np.ones(2))
    moves = table(np.full(size[1], min(1, 3 / size[1])))
    moves = np.concatenate([(1 - ending) * moves, np.full((*size, 1), ending)], axis=-1)
    starts = generator.dirichlet(np.ones(size[1]))
    outcomes = paid[..., None] * moves[..., None, :]
    return World(np.full(size[0], 1 / size[0]), starts, outcomes, horizon, **more)
