"""The prior from which worlds are drawn, and the interface of the two kinds of simulation.

An agent's own posterior is built to explore. It holds that an untried action may earn anything in
the reward's range, so it would forecast huge gains where 3% of the customers buy. Worlds come from
a hierarchical model instead. The mean reward of action a in context x is

    logged(x) + trust (logged(x, a) - logged(x)) + level + context(x) + action(a) + both(x, a)

The first two terms are the confounded logs' means, whose differences between actions may be real
(trust 1) or due to selection (trust 0). The others are normal with unknown spreads. Randomised logs
and live outcomes update all of them. Each world has its own trust and spreads, from a Markov chain.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Reward
from ctpsrl.jit import Flags, Floats, Integers

T = TypeVar("T")

# The prior medians of the spreads of `level`, `context`, `action` and `both`, in log odds. A
# confounded log explains most of the first two, and leaves only its bias.
_SPREADS, _SPREADS_WITH_LOG = (1.0, 0.4, 0.2, 0.2), (0.2, 0.15, 0.2, 0.2)
_LOG_SPREAD_DEVIATION = 0.8
# A confounded log can have the order of two actions wrong. This gives that a chance of one in four.
_TRUST_MEAN, _TRUST_DEVIATION = 0.5, 0.75
_HYPERPARAMETERS = 5
BURN_IN = 60
# With fewer outcomes than this, not even the size of a typical reward is known.
_LEAST_OUTCOMES = 30


@dataclass(frozen=True)
class Noise:
    """The `level` of all known rewards as a position, and their `dispersion`.

    A reward whose mean position is m has the variance `dispersion` m (1 - m).
    """

    level: float
    dispersion: float

    @classmethod
    def of(cls, reward: Reward, rows: float, total: float, unexplained: float) -> "Noise":
        """Estimate it from the sum of the positions, and the sum of their squared residuals."""
        if rows < _LEAST_OUTCOMES:
            raise Invalid(
                "too_few_rows",
                f"A forecast needs at least {_LEAST_OUTCOMES} rewards, to know their size, and "
                f"there are {rows:.0f}. Upload a log, or run the agent in shadow mode and report "
                "every outcome.",
            )
        level = (total + 0.5) / (rows + 1)
        if len(reward.values) == 2 and not reward.is_range:
            return cls(level, 1.0)
        share = unexplained / rows / (level * (1 - level)) if total else 1.0
        return cls(level, min(max(share, 1e-6), 1.0))

    @property
    def variance(self) -> float:
        return self.dispersion * self.level * (1 - self.level)


class Hyperparameters(NamedTuple):
    trust: float
    level: float
    context: float
    action: float
    both: float

    @classmethod
    def of(cls, normals: Floats, noise: Noise, has_confounded_log: bool) -> "Hyperparameters":
        """Convert standard normal numbers to a draw from the prior."""
        # Effects are seldom large beside the noise, however wide the declared range is.
        unit = min(math.sqrt(noise.variance) / (noise.level * (1 - noise.level)), 1.0)
        medians = unit * np.array(_SPREADS_WITH_LOG if has_confounded_log else _SPREADS)
        spreads = medians * np.exp(_LOG_SPREAD_DEVIATION * normals[1:])
        return cls(_TRUST_MEAN + _TRUST_DEVIATION * normals[0], *spreads)


def markov_chain(
    condition: Callable[[Floats], tuple[float, T]], steps: int, generator: np.random.Generator
) -> Iterator[T]:
    """Sample the hyperparameters' posterior, and yield a result after every few `steps`.

    `condition` takes standard normal numbers, and returns their log likelihood and a result. The
    proposal, x' = sqrt(1 - b^2) x + b e, leaves the prior unchanged (preconditioned
    Crank-Nicolson), so only the likelihood decides whether it is accepted.
    """
    state = np.zeros(_HYPERPARAMETERS)
    likelihood, result = condition(state)
    for count in itertools.count(1):
        sizes = generator.random(_HYPERPARAMETERS) ** 2
        proposal = np.sqrt(1 - sizes**2) * state + sizes * generator.normal(size=_HYPERPARAMETERS)
        proposed = condition(proposal)
        if proposed[0] - likelihood > -generator.exponential():
            state, (likelihood, result) = proposal, proposed
        if count % steps == 0 and count >= BURN_IN:
            yield result


@dataclass(frozen=True, eq=False)
class Audience:
    """The cases that a launch will meet, with their `shares` of it and their `offered` actions."""

    observations: Integers
    shares: Floats
    offered: Flags


class Outcomes(NamedTuple):
    """Rewards by case and action: their number, and the sums of their positions and squares."""

    counts: Floats
    totals: Floats
    squares: Floats


class Player(Protocol):
    """A copy of the agent's learner, for one simulated launch.

    With features, `expected` has its model's mean positions (cases, actions) at the last draw.
    """

    expected: Floats | None = None

    def scores(self, cases: Integers, seed: int) -> Floats:
        """Make a draw for each of these cases, as net rewards of which the greatest is served."""

    def learn(self, outcomes: Outcomes) -> None: ...


class Simulator(Protocol):
    """Draws worlds for one kind of problem, and copies its agent.

    `fixed` has the probability mass that the agent's bounds fix, and `safe_scores` the scores of
    safe mode if the agent is in it. Both are (cases, actions).
    """

    audience: Audience
    noise: Noise
    fixed: Floats
    safe_scores: Floats | None

    def worlds(self, generator: np.random.Generator) -> Iterator[Floats]:
        """Yield mean positions (cases, actions + 1). The last column is as in `Baseline`."""

    def player(self) -> Player: ...


class Effort(NamedTuple):
    """Estimates, from sizes alone, of the seconds that the parts of a simulation take."""

    setup: float
    world: float
    update: float
    stretch: float
