"""A decision problem: its labels, its horizon, its rewards and its features."""

import hashlib
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl_client.fields import REWARD_TOLERANCE as REWARD_TOLERANCE
from ctpsrl_client.fields import folded as folded
from ctpsrl_client.identity import identity
from ctpsrl_client.messages import Message, Option, give

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
FEATURES_REMEDY = Message(
    "To tell contexts apart by many values or columns, {fix}.", fix=give("features", ..., ...)
)

# `str.isprintable` is too strict: it refuses no-break spaces and the joiners inside emoji.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")

Goal = Literal["max", "min"]
"""Whether a higher or a lower reward is better."""

FeatureKind = Literal["number", "category"]


class Feature(NamedTuple):
    """A property of the context that is known before a decision. Its index never changes."""

    name: str
    kind: FeatureKind


def canonical(label: str) -> str:
    """Return the form in which declared names must differ: Unicode NFC, with no outer spaces."""
    return unicodedata.normalize("NFC", label.strip())


def _first_few(labels: Sequence[str]) -> str:
    return ", ".join(map(repr, labels[:10])) + (", ..." if len(labels) > 10 else "")


class Labels(tuple[str, ...]):
    """Labels in their declared order. A label's index never changes."""

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {canonical(label): index for index, label in enumerate(self)}

    @cached_property
    def _by_identity(self) -> dict[str, int]:
        return {identity(label): index for index, label in reversed([*enumerate(self)])}

    @cached_property
    def bytes(self) -> int:
        """The total size of the labels in UTF-8."""
        return len("".join(self).encode(errors="replace"))

    def find(self, text: str) -> int | None:
        """Return a label's index, or None. `1.0` finds `1` unless it is declared itself."""
        if (index := self._indices.get(text if text in self._indices else canonical(text))) is None:
            index = self._indices.get(key := identity(text), self._by_identity.get(key))
        return index

    def require(self, text: str, kind: str) -> int:
        """Return a label's index, or refuse it. `kind` is "observation" or "action"."""
        if (index := self._indices.get(text)) is not None or (index := self.find(text)) is not None:
            return index
        raise Invalid(
            f"unknown_{kind}",
            f"The {kind} {text!r} is not declared. Use one of {_first_few(self)}, or append it to "
            "the problem's declaration.",
        )

    def extended(self, labels: Iterable[str]) -> "Labels":
        """Return these labels, followed by those of `labels` that are new."""
        return Labels((*self, *(new for new in labels if canonical(new) not in self._indices)))


@dataclass(frozen=True)
class Reward:
    """The possible rewards in ascending order: the declared values, or the two ends of a range."""

    values: tuple[float, ...]
    is_range: bool = False

    @property
    def low(self) -> float:
        return self.values[0]

    @property
    def high(self) -> float:
        return self.values[-1]

    def admits(self, reward: float) -> bool:
        if self.is_range:
            return self.low - REWARD_TOLERANCE <= reward <= self.high + REWARD_TOLERANCE
        values = self.values
        return reward in values or any(abs(reward - value) <= REWARD_TOLERANCE for value in values)

    def closest(self, reward: float) -> float:
        """Return the reward itself if it can occur, and otherwise the nearest one that can."""
        if self.admits(reward):
            return reward
        return min(
            self.values, key=lambda value: abs(value - min(max(reward, self.low), self.high))
        )

    def holds(self, other: "Reward") -> bool:
        """Return whether both are ranges and this one contains the other."""
        return self.is_range and other.is_range and self.low <= other.low <= other.high <= self.high

    def nearest(self, rewards: NDArray[np.float64]) -> NDArray[np.intp]:
        """Return the index of the declared value that is nearest to each reward."""
        values = np.asarray(self.values)
        return np.searchsorted((values[:-1] + values[1:]) / 2, rewards)

    def position(self, rewards: NDArray[np.float64]) -> NDArray[np.float64]:
        """Scale rewards to the interval from 0 to 1."""
        return np.clip((rewards - self.low) / ((self.high - self.low) or 1.0), 0.0, 1.0)

    def __str__(self) -> str:
        if self.is_range:
            return f"between {self.low:.15g} and {self.high:.15g}"
        shown = ", ".join(f"{value:.15g}" for value in self.values[:12])
        return f"one of {shown}{', ...' if len(self.values) > 12 else ''}"


@dataclass(frozen=True)
class Metric:
    """A result that is measured beside the reward, and is not optimised. Its index never changes.

    Without a `default`, the value of a decision for which none is reported is unknown. So is that
    of a decision that was made before the time `declared_at`.
    """

    name: str
    low: float
    high: float
    goal: Goal
    default: float | None = None
    declared_at: float = field(default=0.0, compare=False)

    @cached_property
    def range(self) -> Reward:
        return Reward((self.low, self.high), is_range=True)

    def sum_range(self, horizon: int) -> tuple[float, float]:
        """Return the range of the metric's sum over an episode, which may end at any step."""
        return min(self.low, horizon * self.low), max(self.high, horizon * self.high)

    def require_within_range(self, value: float) -> None:
        if not self.range.admits(value):
            raise Invalid(
                "metric_out_of_range",
                f"The metric {self.name!r} is {value:.15g}; it must be {self.range}. If it is "
                "right, widen the metric's range.",
            )


Costs = tuple[tuple[int, float], ...]
"""The actions that have a cost, in ascending order, each with its cost."""

ActionIndices = NDArray[np.int64] | None
"""Some actions, or None for all of them."""


@dataclass(frozen=True)
class Shape:
    """A problem's sizes, rewards and constraints. Inference and learning do not need its labels."""

    observations: int
    actions: int
    horizon: int
    reward: Reward
    goal: Goal = "max"
    # The least and the most that a whole episode can return, if the user knows.
    returns: tuple[float, float] | None = None
    # The pairs whose action does not exist at their observation.
    unavailable: frozenset[tuple[int, int]] = frozenset()
    costs: Costs = ()

    @cached_property
    def action_costs(self) -> NDArray[np.float64]:
        """The cost of each action, in the reward's units."""
        costs = np.zeros(self.actions)
        for action, cost in self.costs:
            costs[action] = cost
        return costs

    @cached_property
    def net_shifts(self) -> NDArray[np.float64]:
        """What each action's cost adds to its reward. A cost always makes the reward worse."""
        return -self.sign * self.action_costs

    @cached_property
    def available(self) -> NDArray[np.bool_]:
        """A mask of shape (observations, actions) of the actions that exist."""
        mask = np.ones((self.observations, self.actions), bool)
        if self.unavailable:
            mask[tuple(np.array(list(self.unavailable)).T)] = False
        return mask

    def return_limits(self, step: int = 0) -> tuple[float, float]:
        """Return the limits that `returns` puts on the sum of the rewards from `step` on.

        Each earlier step earned between `low` and `high`, so the sum lies in [min - step * high,
        max - step * low].
        """
        least, most = self.returns or (-math.inf, math.inf)
        return least - step * self.reward.high, most - step * self.reward.low

    @property
    def return_range(self) -> tuple[float, float]:
        """The least and the greatest return before costs. An episode may end after any step."""
        return replace(self, costs=()).net_range()

    def shift_range(self, actions: ActionIndices = None) -> tuple[float, float]:
        """Return the least and the greatest of the `net_shifts` of some actions, or of all."""
        shifts = self.net_shifts if actions is None else self.net_shifts[actions]
        return float(shifts.min()), float(shifts.max())

    def net_limits(self, step: int, actions: ActionIndices = None) -> tuple[float, float]:
        """Return `return_limits` net of costs, for a policy that takes only these actions."""
        (least, most), (low, high) = self.return_limits(step), self.shift_range(actions)
        left = self.horizon - step
        return least + min(low, left * low), most + max(high, left * high)

    def net_range(self, step: int = 0, actions: ActionIndices = None) -> tuple[float, float]:
        """Return the least and the greatest sum of the net rewards from `step` on."""
        (least, most), (lowest, highest) = self.net_limits(step, actions), self.shift_range(actions)
        low, high, left = self.reward.low + lowest, self.reward.high + highest, self.horizon - step
        return max(least, min(low, left * low)), min(most, max(high, left * high))

    @property
    def sign(self) -> int:
        """1 if higher is better and -1 otherwise, so that `sign * value` is to be maximised."""
        return 1 if self.goal == "max" else -1

    @property
    def pairs(self) -> int:
        """The number of pairs. The pair (o, a) has the index `o * actions + a`."""
        return self.observations * self.actions

    def require_within_limits(self) -> None:
        remedy = "Use fewer or coarser labels, or split the problem. " + FEATURES_REMEDY
        check = limits.require_within
        check("The number of observations", self.observations, limits.OBSERVATIONS, remedy)
        check("The number of actions", self.actions, limits.ACTIONS, remedy)
        check("The horizon", self.horizon, limits.HORIZON, "Use shorter episodes.")
        if self.horizon == 1:
            check("Observations x actions", self.pairs, limits.PAIRS_AT_HORIZON_1, remedy)
            return
        check("Above horizon 1, observations x actions", self.pairs, limits.PAIRS, remedy)
        cells = self.pairs * self.horizon
        check("Observations x actions x horizon", cells, limits.POLICY_CELLS, remedy)


Available = tuple[tuple[int, tuple[int, ...]], ...]
"""The observations whose actions are listed, each with those actions. All are ascending."""


@dataclass(frozen=True)
class ProblemSpec:
    """A problem as it is declared. Instances are immutable; see `declaration` for changes."""

    observations: Labels
    actions: Labels
    horizon: int
    reward: Reward
    goal: Goal = "max"
    features: tuple[Feature, ...] = ()
    returns: tuple[float, float] | None = None
    available: Available = ()
    # The original reward range, if it has since been widened. Stored counts are scaled to it.
    first_reward: Reward | None = None
    # The names of the features that the user says were known before each action.
    known_beforehand: tuple[str, ...] = ()
    # The names of the features that are still read and stored, but that nothing uses.
    removed_features: tuple[str, ...] = ()
    costs: Costs = ()
    metrics: tuple[Metric, ...] = ()
    # In the result of `measuring`, the index of the metric, and the reward whose place it takes.
    measured: int | None = None
    replaced_reward: Reward | None = None

    @property
    def stored_reward(self) -> Reward:
        return self.first_reward or self.reward

    @cached_property
    def shape(self) -> Shape:
        sizes = len(self.observations), len(self.actions), self.horizon
        every = frozenset(range(len(self.actions)))
        unavailable = frozenset((o, a) for o, own in self.available for a in every.difference(own))
        return Shape(*sizes, self.reward, self.goal, self.returns, unavailable, self.costs)

    @cached_property
    def for_fitting(self) -> Self:
        """The problem as fitted models see it, so that they outlast new costs and metrics."""
        return replace(self, costs=(), metrics=()) if self.costs or self.metrics else self

    def measuring(self, index: int) -> Self:
        """Return the problem whose reward is one of the metrics, in the same stored rows."""
        metric, gross = self.metrics[index], self.for_fitting
        return replace(
            gross,
            reward=metric.range,
            goal=metric.goal,
            returns=None,
            first_reward=None,
            measured=index,
            replaced_reward=self.reward,
        )

    @cached_property
    def constraints(self) -> tuple[str, ...]:
        """The parts that `returns`, `available` and a widened reward range add to a fingerprint."""
        widened = (repr(self.reward),) if self.first_reward else ()
        if self.returns is None and not self.available:
            return widened
        return hashlib.sha256(repr((self.returns, self.available)).encode()).hexdigest(), *widened

    @cached_property
    def _available_at(self) -> dict[int, frozenset[int]]:
        return {observation: frozenset(actions) for observation, actions in self.available}

    def available_within(self, observations: Iterable[int]) -> Available:
        """Return `available` for segments, given the observation that each lies within."""
        own = dict(self.available)
        return tuple((segment, own[o]) for segment, o in enumerate(observations) if o in own)

    def offered(self, observation: int, allowed: frozenset[int] | None) -> frozenset[int] | None:
        """Return the `allowed` actions that are available. None means all actions."""
        if (available := self._available_at.get(observation)) is None:
            return allowed
        if allowed is not None and allowed.isdisjoint(available):
            raise self._unavailable(observation, "No action in `allowed` is")
        return available if allowed is None else allowed & available

    def require_available(self, observation: int, action: int) -> None:
        if not self.shape.available[observation, action]:
            raise self._unavailable(observation, f"The action {self.actions[action]!r} is not")

    def _unavailable(self, observation: int, subject: str) -> Invalid:
        labels = [self.actions[action] for action in sorted(self._available_at[observation])]
        return Invalid(
            "unavailable_action",
            f"{subject} available at {self.observations[observation]!r}. Use one of "
            f"{_first_few(labels)}"
            + Message(", or change the problem's {option}.", option=Option("available")),
        )

    @cached_property
    def feature_names(self) -> Labels:
        return Labels(name for name, _ in self.features)

    def feature_index(self, name: str) -> int:
        """Return a feature's index, or refuse its name."""
        names = self.feature_names
        if (index := names.find(name)) is not None:
            return index
        remedy = f"Use one of {_first_few(names)}." if names else "The problem has no features."
        raise Invalid("unknown_feature", f"The feature {name!r} is not declared. {remedy}")

    @cached_property
    def metric_names(self) -> Labels:
        return Labels(metric.name for metric in self.metrics)

    def metric_index(self, name: str) -> int:
        """Return a metric's index, or refuse its name."""
        names = self.metric_names
        if (index := names.find(name)) is not None:
            return index
        remedy = f"Use one of {_first_few(names)}." if names else "The problem has no metrics."
        raise Invalid("unknown_metric", f"The metric {name!r} is not declared. {remedy}")

    @cached_property
    def features_in_use(self) -> tuple[int, ...]:
        """The indices of the features that have not been removed."""
        removed = set(self.removed_features)
        return tuple(k for k, (name, _) in enumerate(self.features) if name not in removed)

    @property
    def goes_by_segments(self) -> bool:
        """Whether segments take the place of observations in the bounds.

        Those then get a subclass whose `observations` are the segments' rules.
        """
        return bool(self.features) and self.horizon > 1

    @property
    def declared(self) -> "ProblemSpec":
        return self

    def observation_of(self, text: str | None) -> int:
        if text is not None:
            return self.observations.require(text, "observation")
        if len(self.observations) > 1:
            detail = "The problem has several observations, so `observation` must be given."
            raise Invalid("observation_required", detail)
        return 0

    def observations_among(self, texts: Sequence[str]) -> Sequence[int]:
        """Return the named observations in declared order, or all if none is named."""
        if not texts:
            return range(len(self.observations))
        return sorted({self.observation_of(text) for text in texts})

    def step_of(self, step: int | None) -> int:
        if step is None:
            if self.horizon > 1:
                detail = "Above horizon 1, `step` must be given. It counts from 0."
                raise Invalid("step_required", detail)
            return 0
        if step >= self.horizon:
            raise Invalid(
                "step_past_horizon",
                f"Step {step} is past the horizon: steps run from 0 to {self.horizon - 1}. "
                "Begin a new episode.",
            )
        return step
