"""The interface between an agent and its learner, and the values that pass through it.

A learner turns logs and live outcomes into rankings of the actions. Everything else that an agent
does, such as safe mode, launches and recording each outcome once, is the same for all learners.
To add one, subclass `Learner` and choose it in `ctpsrl.agent.decision_maker.create_learner`.
"""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import Counts, Table
from ctpsrl.jit import Floats

Model = TypeVar("Model")
Source = Literal["posterior", "doubt", "safe", "floor", "fallback", "pick", "recheck", "baseline"]
# An observation, an action, the reward and what followed, as `step_cells` takes them.
Step = tuple[int, int, float, int]
# A set of allowed actions (None for all), and how often it was seen.
SeenMask = tuple[tuple[int, ...] | None, float]


@dataclass(slots=True)
class Case:
    """A decision's context: its observation, its features as JSON, and the baseline action."""

    observation: int
    features: str | None = None
    baseline: int | None = None


@dataclass(slots=True)
class Ranking:
    """The actions for one decision, best first. With features, it has their `expected` rewards."""

    actions: Sequence[int]
    source: Source
    bounds_version: int
    expected: Sequence[float] | None = None

    def at(self, step: int, observation: int) -> "Ranking":
        return self


@dataclass(frozen=True, eq=False)
class Policy:
    """A ranking of the actions, best first, at each `ranking[step, observation]`."""

    ranking: NDArray[np.unsignedinteger]
    source: Source
    bounds_version: int
    id: int = field(default_factory=lambda: secrets.randbits(63))

    def at(self, step: int, observation: int) -> Ranking:
        return Ranking(self.ranking[step, observation].tolist(), self.source, self.bounds_version)


class Release(NamedTuple):
    """A pair whose logged rewards or transitions are ignored, because live outcomes refute them."""

    table: Table
    observation: int
    action: int


class LiveCounts(NamedTuple):
    """A change to the live counts.

    `totals` replace the counts of their cells, and then `added` and `steps` are added. `masks`
    replace those of their observations.
    """

    totals: Counts | None = None
    added: Counts | None = None
    steps: Sequence[Step] = ()
    masks: Mapping[int, Sequence[SeenMask]] = {}


class Assessment(NamedTuple):
    """A learner's estimates of each action's value in some contexts.

    `scores` is (draws, cases, actions), and each draw would serve its highest score. `values` is
    (3, cases, actions): the posterior mean of the return, and its 5% and 95% quantiles.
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
    ) -> Sequence[Ranking | Policy]:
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

    def draw_policy(self, generator: np.random.Generator, bounds_version: int) -> Policy:
        """Draw a ranking for every step and observation."""
        raise TypeError(f"{type(self).__name__} needs a draw for each case.")

    def refuted(self) -> frozenset[Release]:
        """Return the pairs that `apply_guard` would release now."""
        return frozenset()

    def apply_guard(self) -> frozenset[Release]:
        """Release the pairs whose live outcomes refute their bounds, and return them."""
        return frozenset()
