"""The interface between an agent and its learner, and the values that pass through it.

A learner turns logs and live outcomes into rankings of the actions. It learns the rewards as they
were reported, and ranks by the rewards net of the actions' costs. Everything else that an agent
does, such as safe mode, launches and recording each outcome once, is the same for all learners.
To add one, subclass `Learner` and choose it in `ctpsrl.agent.decision_maker.create_learner`.
"""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.problem import ProblemSpec, Shape
from ctpsrl.inference.counts import Counts, Table
from ctpsrl.inference.rows import RowBatch
from ctpsrl.jit import Flags, Floats, Integers, Records

Model = TypeVar("Model")
Source = Literal["posterior", "doubt", "safe", "floor", "fallback", "pick", "recheck", "baseline"]
# An observation, an action, the reward and what followed, as `count_steps` takes them.
Step = tuple[int, int, float, int]
# What an agent's limit adds to the cost of each action, in the reward's units.
Prices = Floats | float
# A set of allowed actions (None for all), and how often it was seen.
SeenMask = tuple[tuple[int, ...] | None, float]


@dataclass(slots=True)
class Case:
    """A decision's context: its observation, its features as JSON, and the baseline action."""

    observation: int
    features: str | None = None
    baseline: int | None = None
    # The allowed actions that are available at the observation. None means all of them.
    offered: frozenset[int] | None = None
    # With features above horizon 1, the step and what is known of the one before it.
    step: int = field(default=0, kw_only=True)
    previous_action: int | None = field(default=None, kw_only=True)
    previous_reward: float | None = field(default=None, kw_only=True)


@dataclass(slots=True)
class Ranking:
    """The actions for one decision, best first. With features, it has their `expected` rewards.

    At horizon 1, `values` has the net reward by which each action was ranked, by its index.
    """

    actions: Sequence[int]
    source: Source
    bounds_version: int
    expected: Sequence[float] | None = None
    values: Floats | None = field(default=None, compare=False)

    def at(self, step: int, observation: int) -> "Ranking":
        return self

    def led_by(self, action: int, source: Source, shape: Shape) -> "Ranking":
        """Put an action first, by a lead that only the highest price can undo."""
        values = self.values
        if values is not None:
            values = values.copy()
            values[action] += shape.sign * (np.ptp(values) + widest_gap(shape))
        order = [action, *(each for each in self.actions if each != action)]
        return Ranking(order, source, self.bounds_version, self.expected, values)


def widest_gap(shape: Shape) -> float:
    """Return the most by which two net rewards can differ, or 1 if they are all equal."""
    return float(shape.reward.high - shape.reward.low + shape.action_costs.max()) or 1.0


@dataclass(frozen=True, eq=False)
class Policy:
    """A ranking of the actions, best first, at each `ranking[step, observation]`.

    One that episodes share carries its `prospects` or, at horizon 1, its net `values` by
    observation and action. Neither is stored.
    """

    ranking: NDArray[np.unsignedinteger]
    source: Source
    bounds_version: int
    id: int = field(default_factory=lambda: secrets.randbits(63))
    prospects: "Prospects | None" = None
    values: Floats | None = None

    def at(self, step: int, observation: int) -> Ranking:
        actions = self.ranking[step, observation].tolist()
        values = None if self.values is None else self.values[observation]
        return Ranking(actions, self.source, self.bounds_version, None, values)


class Prospect:
    """What a learner knows about testing one pair. Values are in the reward's units."""

    # The share of the observation's visits in which the action is allowed and not served.
    passed: float
    # How much less it returns than the served action, by the posterior and by its live outcomes.
    cost: float
    shortfall: float
    # Its number of live outcomes, the probability mass that its bounds fix, and the guard's ratio.
    rows: float
    fixed: float
    ratio: float
    # The served action's ratio minus 1, if this one beats that action's live outcomes, or else 0.
    displaces: float


class Prospects(NamedTuple):
    """The pairs that an episode could test, at the n observations that it is likely to visit."""

    observations: Integers  # (n,)
    visits: Floats  # (steps, n) the probability of each observation at each step
    pairs: Records[Prospect]  # (n * actions,)
    variances: Floats  # (n,) of the value of the next observation

    @classmethod
    def of_single_step(cls, case: Case, pairs: Records[Prospect]) -> Self:
        return cls(np.array([case.observation]), np.ones((1, 1)), pairs, np.zeros(1))


@dataclass(frozen=True, eq=False)
class Draw:
    """What an episode with features follows: weights that give each action's value in any state.

    `weights` is (actions, regressors), and is meaningful only for the agent's `design`-th set of
    regressors. In safe mode it has no columns.
    """

    weights: NDArray[np.float32]
    design: int
    source: Source
    bounds_version: int
    id: int = field(default_factory=lambda: secrets.randbits(63))


class Release(NamedTuple):
    """A pair whose logged rewards or transitions are ignored, because live outcomes refute them."""

    table: Table
    observation: int
    action: int


class LiveCounts(NamedTuple):
    """A change to the live counts.

    `totals` replace the counts of their cells, and then `added` and `steps` are added. `masks`
    replace those of their observations. `design_effects` replace those of their observation, action
    and baseline action (-1 for all), as `repeat_customers` defines them.
    """

    totals: Counts | None = None
    added: Counts | None = None
    steps: Sequence[Step] = ()
    masks: Mapping[int, Sequence[SeenMask]] = {}
    design_effects: Mapping[tuple[int, int, int], float] = {}


class Assessment(NamedTuple):
    """A learner's estimates of each action's value in some contexts.

    `scores` is (draws, cases, actions), and each draw would serve its highest score. `values` is
    (3, cases, actions): the posterior mean of the return, and its 5% and 95% quantiles. Both are
    net of costs. At horizon 1, a score is in the reward's units.
    """

    scores: Floats
    values: Floats


class Learner(Protocol[Model]):
    """One agent's posterior. It is not thread-safe.

    A learner has two sources of live data, and uses either or both. Counts reach it through
    `update`. They are stored for every agent, so a learner that needs no more has nothing to save.
    A learner that needs whole rows has a `Model`, which is fitted and stored apart from serving,
    and reaches it through `load`.
    """

    released: frozenset[Release] = frozenset()
    """The pairs whose logs are ignored, because live outcomes have refuted them."""
    shares_draws: bool = False
    """Whether `draw_policy` is implemented, so that one draw can serve many episodes."""

    def configure(self, problem: ProblemSpec, retired: frozenset[int]) -> None:
        """Adopt the problem's present definition, and stop planning on the `retired` actions."""

    def rank(
        self, cases: Sequence[Case], seed: int, first: int, bounds_version: int
    ) -> Sequence[Ranking | Policy | Draw]:
        """Rank the actions for the episodes that begin with these cases, from one draw each.

        The k-th draw's random numbers must depend only on (seed, first + k), so that neither
        batching nor a restart changes a seeded agent's actions.
        """

    def assess(
        self, cases: Sequence[Case], step: int, draws: int | None, seconds: float
    ) -> Assessment:
        """Evaluate the actions. The random numbers are fixed, so only new data changes the result.

        Without `draws`, the learner chooses a number that takes no more than about `seconds`.
        """

    def mean_values(self, rows: RowBatch) -> Floats:
        """At horizon 1, return the posterior mean (rows, actions) of the net reward."""

    def draw_cost(self, cases: int) -> float:
        """Estimate the seconds that one draw takes if it covers this many cases."""

    def copy(self) -> Self:
        """Return a learner that later updates of this one do not affect."""

    def update(self, counts: LiveCounts) -> None:
        """Learn from a change to the live counts."""
        return

    def save(self) -> Model | None:
        """Return the state that cannot be rebuilt from the counts, if there is any."""
        return None

    def load(self, model: Model) -> None:
        """Use this model for all later decisions."""
        return

    def rank_safely(self, cases: Sequence[Case]) -> NDArray[np.uint16] | None:
        """Rank the actions by their worst case, or return None to use the observation's ranking."""
        return None

    def worst_cases(self, cases: Sequence[Case]) -> Floats | None:
        """At horizon 1, return the net rewards (cases, actions) behind `rank_safely`."""
        return None

    def draw_policy(
        self, generator: np.random.Generator, bounds_version: int, cases: Sequence[Case] = ()
    ) -> Policy:
        """Draw a ranking for every step and observation, for episodes that begin like `cases`."""
        raise TypeError(f"{type(self).__name__} needs a draw for each case.")

    def surprise(self, case: Case) -> float:
        """Sum max(L^2 - 1, 0) over the guard's ratios L that an episode from this case can meet."""
        return 0.0

    def prospects(
        self,
        plan: Ranking | Policy,
        case: Case,
        allowed: Flags,
        seed: int,
        number: int,
        prices: Prices = 0.0,
    ) -> Prospects | None:
        """Describe the tests that `doubt` could add to a plan from the draw (seed, number)."""
        return None

    def refuted(self) -> frozenset[Release]:
        """Return the pairs that `apply_guard` would release now."""
        return frozenset()

    def apply_guard(self) -> frozenset[Release]:
        """Release the pairs whose live outcomes refute their bounds, and return them."""
        return frozenset()
