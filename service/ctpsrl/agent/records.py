"""The records that an agent keeps. Labels are indices, and times are seconds since 1970."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ctpsrl.jit import Floats
from ctpsrl.learners.base import Draw, Policy, Ranking, Source

# An episode's id and a step.
DecisionKey = tuple[str, int]

Arm = Literal["agent", "baseline"]


@dataclass
class Counters:
    """An agent's running totals.

    `draws` counts a seeded agent's draws, of which the n-th uses the seed's n-th random stream.
    Outcomes in the baseline arm count as `observed` instead of `learned`. `halted` is 0 unless
    `halt_on_harm` holds the traffic at 0, and then says why (see `launch.guardrails`). With a
    `half_life`, an outcome at the time `aged_at` has weight 1.
    """

    draws: int = 0
    episodes: int = 0
    decisions: int = 0
    learned: int = 0
    pending: int = 0
    late: int = 0
    observed: int = 0
    halted: int = 0
    corrected: int = 0
    out_of_range: int = 0
    aged_at: float = 0.0

    def seen(self, uses_baseline: bool) -> int:
        """Return the number of outcomes learned from, which is the clock of change detection."""
        return self.learned + self.observed * uses_baseline


@dataclass(slots=True)
class Decision:
    """A decision and what is known of its outcome.

    - `following` and `learned_following` are an observation's index, or END.
    - `features` and `next_features` are JSON objects. With a model of the features, `expected` is
      its prediction for the action, and `learned_number` numbers the outcomes as they are learned.
    - With features above horizon 1, `previous_action` and `previous_reward` are what was known of
      the step before when this one was decided.
    - `traffic` is the setting when the episode began, or None if it does not count for the lift.
    - `recommended` is None if it equals `action`, and `taken` is None without an override.
    - `reward` is as first reported, and `learned_reward` follows the JSON list `corrections`.
    - `cost` is what the action that was really taken cost when it became known, or None for 0.
    - `metrics` is a JSON list of the metrics' reported values by index. See `agent.metrics`.
    - `covariate` narrows the lift, if this is its unit's first episode. See `launch.covariates`.
    - `event` is the first event's id. `reports` lists what each event added to the reward and the
      metrics, unless the other fields imply it. See `agent.reports`.
    """

    episode: str
    step: int
    number: int
    observation: int
    allowed: str | None
    action: int
    source: Source
    bounds_version: int
    decided_at: float
    deadline: float | None
    default_reward: float | None
    reward: float | None = None
    following: int | None = None
    truncated: bool = False
    reward_late: bool = False
    following_late: bool = False
    rewarded_at: float | None = None
    learned_at: float | None = None
    learned_reward: float | None = None
    learned_following: int | None = None
    learned_number: int | None = None
    features: str | None = None
    next_features: str | None = None
    arm: Arm = "agent"
    traffic: float | None = None
    unit: str | None = None
    baseline: int | None = None
    recommended: int | None = None
    taken: int | None = None
    probability: float | None = None
    expected: float | None = None
    event: str | None = None
    corrections: str | None = None
    corrected_number: int | None = None
    previous_action: int | None = None
    previous_reward: float | None = None
    cost: float | None = None
    metrics: str | None = None
    covariate: float | None = None
    reports: str | None = None

    def charge(self, costs: Floats) -> None:
        """Set `cost`, given the present cost of each action."""
        self.cost = float(costs[self.action if self.taken is None else self.taken]) or None


def allowed_text(actions: Iterable[int] | None) -> str | None:
    """Return the canonical text in which a set of actions is stored and compared."""
    return None if actions is None else ",".join(map(str, sorted(actions)))


def allowed_actions(text: str | None) -> tuple[int, ...] | None:
    return None if text is None else tuple(map(int, text.split(",")))


@dataclass(slots=True)
class Votes:
    """The rankings from several posterior draws, which set the probabilities of one decision."""

    rankings: Sequence[Ranking]

    def at(self, step: int, observation: int) -> Ranking:
        return self.rankings[0]


Plan = Ranking | Votes | Policy | Draw
"""What an episode follows. At horizon 1, rankings are all that it needs."""


class Enrolment(NamedTuple):
    """An episode enters the launch with a `sign` of 1, or leaves it with -1.

    `number` is that of its first decision.
    """

    number: int
    is_agent: bool
    traffic: float
    sign: int


@dataclass
class OpenEpisode:
    """An unfinished episode, which keeps the policy, the window and the arm that it began with."""

    policy: Policy | Draw
    expires_at: float
    reward_window: float | None
    default_reward: float | None
    arm: Arm = "agent"
    traffic: float | None = None
    unit: str | None = None
